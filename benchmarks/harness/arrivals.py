"""Requests that arrive at a fixed rate, whether or not replies come.

It uses bare sockets and epoll, as asyncio's streams cost about as much as a fast model's answer.
"""

import contextlib
import itertools
import resource
import select
import socket
import struct
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from benchmarks.harness.load import Run, Sample

MOST_CONNECTIONS = min(16_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100)
RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
"""Or the kernel would go on sending a flood's last requests during the next measurement."""
SPIN_SECONDS = 0.002
"""A sleep ends up to a millisecond late, which is longer than many replies take."""


@dataclass(slots=True)
class _Connection:
    socket: socket.socket
    due: float = 0
    """When its request was meant to be sent, or 0 while it has none."""
    unsent: bytes = b""
    received: bytes = b""


class Arrivals(contextlib.AbstractContextManager):
    """Keep-alive connections to one server. A request opens another if none is idle.

    One that finds `most_connections` in use is not sent, and gets the status 0.
    """

    def __init__(self, url, most_connections=MOST_CONNECTIONS):
        self._most = most_connections
        self._address = urlsplit(url).hostname, urlsplit(url).port
        self._poller, self._open, self._idle, self._samples = select.epoll(), {}, [], []

    def __exit__(self, *_):
        for connection in self._open.values():
            connection.socket.close()
        self._poller.close()

    def at_rate(self, requests, rate, seconds, is_exact=True, patience=3):
        """An exact rate keeps a core busy. The last replies have `patience` seconds to come."""
        started, endless, self._samples = time.perf_counter(), itertools.cycle(requests), []
        for number in range(int(rate * seconds)):
            due = started + number / rate
            self._poll(0)
            while (wait := due - time.perf_counter()) > 0:
                self._poll(max(0, wait - SPIN_SECONDS * is_exact))
            self._send(next(endless), due)
        give_up_at = time.perf_counter() + patience
        while len(self._idle) < len(self._open) and time.perf_counter() < give_up_at:
            self._poll(0 if is_exact else 0.1)
        for connection in [own for own in self._open.values() if own.due]:
            self._drop(connection)
        return Run(self._samples, started, started + seconds)

    def _send(self, request, due):
        if not self._idle and len(self._open) >= self._most:
            self._samples.append(Sample(due, 0, 0))
        elif self._idle:
            connection = self._idle.pop()
            connection.due = due
            try:
                connection.unsent = request[connection.socket.send(request) :]
            except OSError:
                self._drop(connection)
            if connection.unsent:
                self._poller.modify(connection.socket, select.EPOLLOUT)
        else:
            connection = _Connection(socket.socket(), due, request)
            connection.socket.setblocking(False)
            connection.socket.setsockopt(*RESET_ON_CLOSE)
            connection.socket.connect_ex(self._address)
            self._open[connection.socket.fileno()] = connection
            self._poller.register(connection.socket, select.EPOLLOUT)

    def _poll(self, seconds):
        for number, _ in self._poller.poll(seconds):
            connection = self._open[number]
            try:
                (self._write if connection.unsent else self._read)(connection)
            except OSError:
                self._drop(connection)

    def _write(self, connection):
        connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        if not connection.unsent:
            self._poller.modify(connection.socket, select.EPOLLIN)

    def _read(self, connection):
        if not (part := connection.socket.recv(1 << 16)):
            raise ConnectionError
        connection.received += part
        head, has_head, body = connection.received.partition(b"\r\n\r\n")
        if has_head and len(body) >= int(head.partition(b"content-length: ")[2].split()[0]):
            self._finish(connection, int(head[9:12]))
            self._idle.append(connection)

    def _drop(self, connection):
        if connection.due:
            self._finish(connection, 0)
        else:
            self._idle.remove(connection)
        del self._open[connection.socket.fileno()]
        connection.socket.close()

    def _finish(self, connection, status):
        self._samples.append(Sample(connection.due, time.perf_counter() - connection.due, status))
        connection.due, connection.unsent, connection.received = 0, b"", b""
