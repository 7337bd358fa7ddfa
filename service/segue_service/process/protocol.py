"""uvicorn's httptools protocol, with a limit on the URL and headers.

Without one, an endless header would fill the worker's memory. uvicorn has such a limit only with
its other parser, h11, which costs well over a tenth: see the row `h11` of `benchmarks serving`.
This overrides only callbacks of asyncio and httptools.
"""

import asyncio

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
        super().connection_made(transport)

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
