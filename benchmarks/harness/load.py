"""Load from this process, for what wrk can't do: other routes, and each reply's status."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import numpy as np
import orjson


def message(path: str, body: object = None, method: str = "POST") -> bytes:
    content = b"" if body is None else orjson.dumps(body)
    head = f"{method} {path} HTTP/1.1\r\nhost: segue\r\ncontent-type: application/json\r\n"
    head += f"content-length: {len(content)}\r\n\r\n"
    return head.encode() + content


class Sample(NamedTuple):
    due: float
    """When the request was meant to be sent, so that the generator's own delays count too."""
    seconds: float
    status: int
    """0 if the connection broke."""


@dataclass
class Run:
    samples: list[Sample]
    started: float
    ended: float

    @property
    def statuses(self) -> dict[int, int]:
        return dict(Counter(sample.status for sample in self.samples))

    @property
    def rate(self) -> float:
        """Successful replies a second, of those that arrived before the load ended."""
        served = sum(s.status == 200 and s.due + s.seconds <= self.ended for s in self.samples)
        return served / (self.ended - self.started)

    def milliseconds(self, percentile: float) -> float:
        served = [sample.seconds for sample in self.samples if sample.status == 200]
        return float(np.percentile(served, percentile)) * 1000


class Callers:
    """Keep-alive connections on bare sockets, as an HTTP client would cost more than the server."""

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def send(self, request: bytes) -> Sample:
        due = time.perf_counter()
        try:
            while self._idle and self._idle[-1][0].at_eof():
                self._idle.pop()[1].close()
            reader, writer = (
                self._idle.pop()
                if self._idle
                else await asyncio.open_connection(self._address.hostname, self._address.port)
            )
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        except (OSError, EOFError):
            return Sample(due, time.perf_counter() - due, 0)
        self._idle.append((reader, writer))
        return Sample(due, time.perf_counter() - due, int(head[9:12]))

    async def in_turn(self, requests: Iterable[bytes], seconds: float, callers: int = 1) -> Run:
        """Each caller waits for its reply before it sends again."""
        started, samples, endless = time.perf_counter(), [], itertools.cycle(requests)

        async def call() -> None:
            while time.perf_counter() < started + seconds:
                samples.append(await self.send(next(endless)))

        await asyncio.gather(*(call() for _ in range(callers)))
        return Run(samples, started, time.perf_counter())
