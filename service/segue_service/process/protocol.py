"""uvicorn's HTTP protocol, with two additions that use only asyncio's and httptools' interfaces.

The URL and headers have a limit, without which one endless header would fill the worker's memory.
uvicorn's other parser, h11, has one, but is much slower. And a reply leaves in one write, not two.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from segue_service.errors import Failure
from segue_service.http.errors import error_response

MAX_HEAD_BYTES = 64 << 10
_BODY = error_response(Failure(431, f"The URL and headers are over {MAX_HEAD_BYTES:,} bytes.")).body
REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


class HttpProtocol(HttpToolsProtocol):
    _room = MAX_HEAD_BYTES
    """How much more may arrive before the parser must have found the head's end, or some body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._connection = transport
        super().connection_made(cast(asyncio.Transport, _PairedWrites(transport)))

    def data_received(self, data: bytes) -> None:
        while data and not self._connection.is_closing():
            if not self._room:
                self._connection.write(REFUSAL)
                return self._connection.close()
            part, data = data[: self._room], data[self._room :]
            self._room -= len(part)
            super().data_received(part)
        return None

    def on_headers_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_body(body)


class _PairedWrites:
    """A transport that holds a write, such as a reply's head, to send it with the next.

    Written apart, the head and the body each wake the caller, which slows a fast model's answer.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self._loop = asyncio.get_running_loop()
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held:
            self._held += data
            self._flush()
        else:
            self._held = data
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._held = self._held, b""
        if data and not self.is_closing():
            self._transport.write(data)
