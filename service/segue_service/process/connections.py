"""One caller's connection: uvicorn's, with limits of time and size that it has no settings for."""

import asyncio
import errno
import socket
import time
from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from segue_service.errors import Failure
from segue_service.process.limits import Limits
from segue_service.process.refusals import Refusals, raw_reply

MAX_HEAD_BYTES = 64 << 10
PIPELINED_BYTES = 3 << 10
"""About what uvicorn keeps for each request that waits behind another on its connection."""
ACCEPT_AT_ONCE = 32
PROBE_SECONDS = 0.1
REPLY_START = b"HTTP/1.1 "
HEAD_TOO_LARGE = Failure(431, f"The URL and headers are over {MAX_HEAD_BYTES:,} bytes.")
NOT_HTTP = Failure(400, "This is not a valid HTTP request.")


class Connection(HttpToolsProtocol):
    """Gives a caller `--idle-seconds` to start a request, to finish it, and to read the reply."""

    def __init__(
        self, listener: socket.socket, limits: Limits, refusals: Refusals, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self._listener, self._limits, self._refusals = listener, limits, refusals
        self._another = partial(Connection, listener, limits, refusals, **shared)
        self.waiting_since: float | None = time.monotonic()
        self._head_bytes: int | None = 0
        """Of the request that is arriving. None while its body is."""
        self._unanswered_bytes = self._unsent_bytes = self._counted_bytes = 0
        self._refused_in_a_row = 0
        self._is_idle = True
        self._is_half_closed = False
        self._fault = NOT_HTTP

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # So that the batcher can see who has left, with no task watching each request.
        self.app_state = {**self.app_state, "has_left": transport.is_closing}
        self._watch()
        self._limits.add(self)
        if self._limits.opening < ACCEPT_AT_ONCE:
            self._accept_more()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        self._limits.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._refusals.send_held(self.transport)
        can_refuse = self._is_idle and not self._unsent_bytes
        if can_refuse and self._refusals.refuse(data, self.transport, self._refused_in_a_row):
            self._refused_in_a_row += 1
            self.waiting_since = time.monotonic()
            return
        self._refused_in_a_row = 0
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        # uvicorn throws away the rest of a body that has been refused.
        if self._head_bytes is not None or not self.cycle.response_complete:
            self._unanswered_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._close_with(HEAD_TOO_LARGE)
        self._count_buffers()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A caller that has finished sending may still be reading, so it gets its reply."""
        self._refusals.send_held(self.transport)
        cycle = self.cycle
        if cycle is None or cycle.response_complete or (cycle.more_body and not self.pipeline):
            return False
        if not self._is_half_closed:
            self._is_half_closed, cycle.keep_alive = True, False
            self.loop.call_later(PROBE_SECONDS, self._probe)
        return True

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_idle, self.waiting_since = False, time.monotonic()

    def on_headers_complete(self) -> None:
        if self._unanswered_bytes > MAX_HEAD_BYTES:
            size = sum(len(name) + len(value) + len(b": \r\n") for name, value in self.headers)
            if len(self.url) + size > MAX_HEAD_BYTES:
                self._fault = HEAD_TOO_LARGE
                raise ValueError  # Stops the parser, and uvicorn then calls `send_400_response`.
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0
        if not self.cycle.response_complete:
            self.waiting_since = None

    def on_response_complete(self) -> None:
        waiting = len(self.pipeline)
        self._is_idle = not waiting and self._head_bytes == 0 and self.scope is self.cycle.scope
        self._unanswered_bytes = self._unanswered_bytes * waiting // (waiting + 1)
        self.waiting_since = time.monotonic()
        if waiting:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # All that uvicorn would add is a timer for each request, and `_watch` does that job.
            self.flow.resume_reading()
        self._count_buffers(is_reply=True)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.waiting_since = time.monotonic()
        self._unsent_bytes = self.transport.get_write_buffer_size()
        self._count_buffers(is_reply=True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unsent_bytes = 0
        self._count_buffers(is_reply=True)

    def shutdown(self) -> None:
        self._refusals.send_held(self.transport)
        super().shutdown()

    def send_400_response(self, msg: str) -> None:
        self._close_with(self._fault)

    def evict(self) -> None:
        if self._unsent_bytes or self.pipeline:
            self.transport.abort()
        elif self._is_idle and self.cycle:
            self.shutdown()
        else:
            self._close_with(Failure(503, "The service has too many connections. Try again."))

    def _close_with(self, failure: Failure) -> None:
        if not self.transport.is_closing():
            self.transport.write(raw_reply(failure, b"connection: close"))
            self.transport.close()

    def _count_buffers(self, is_reply: bool = False) -> None:
        """A request counts until it is whole, and a reply until the caller has read it."""
        size = self._unsent_bytes
        if self.waiting_since is not None or self.pipeline:
            size += self._unanswered_bytes + PIPELINED_BYTES * len(self.pipeline)
        if size or self._counted_bytes:
            self._counted_bytes = size
            self._limits.set_buffered(self, size, is_reply)

    def _probe(self) -> None:
        """Find out whether a caller that has stopped sending has left, to drop its work if so.

        Only writing can tell, as a closed socket answers with a reset. So the first bytes of the
        reply, which are the same for any status, are sent ahead.
        """
        if self.transport.is_closing() or self.cycle.response_started or self.pipeline:
            return
        if self.cycle.transport is self.transport:
            self.transport.write(REPLY_START)
            self.cycle.transport = _AfterReplyStart(self.transport)  # type: ignore[assignment]
        elif self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
        self.loop.call_later(PROBE_SECONDS / 5, self._probe)

    def _accept_more(self) -> None:
        """Take in others who are waiting to connect.

        uvloop accepts one connection for each pass of its loop, and under load a pass is long.
        New callers, probes among them, would wait for seconds where no deadline can see them.
        Taking in all of them at once would leave the models no time.
        """
        for _ in range(
            min(ACCEPT_AT_ONCE - self._limits.opening, self._limits.spare_connections())
        ):
            try:
                accepted, _ = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._limits.warn_of_files()
                return
            self._limits.opening += 1
            self.tasks.add(task := self.loop.create_task(self._open(accepted)))
            task.add_done_callback(self.tasks.discard)

    async def _open(self, accepted: socket.socket) -> None:
        def another() -> Connection:
            self._limits.opening -= 1
            return self._another()

        await self.loop.connect_accepted_socket(another, accepted)

    def _watch(self) -> None:
        waited = 0 if self.waiting_since is None else time.monotonic() - self.waiting_since
        if waited < self.timeout_keep_alive:
            self._watchdog = self.loop.call_later(self.timeout_keep_alive - waited, self._watch)
        else:
            self.transport.abort()


def send_whole(send: Any, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> bool:
    """Send a reply in one system call, where uvicorn's `send` takes two and checks each header.

    So no header may hold a caller's text. False if the connection needs more than a plain write.
    """
    cycle: RequestResponseCycle = send.__self__
    if cycle.flow.write_paused or cycle.disconnected or not cycle.keep_alive:
        return False
    lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
    cycle.response_started = cycle.response_complete = True
    cycle.waiting_for_100_continue = False
    cycle.transport.write(b"".join([STATUS_LINE[status], lines, b"\r\n\r\n", body]))
    cycle.message_event.set()
    cycle.on_response()
    return True


class _AfterReplyStart:
    """A transport on which `REPLY_START` has been sent already."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._sent = transport, REPLY_START
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        self._transport.write(data.removeprefix(self._sent))
        self._sent = b""
