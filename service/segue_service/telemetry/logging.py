"""The service's log.

Under `segue serve` it is JSON lines on stderr. A thread writes them, so a slow reader never holds
up a request. Inside another program it goes to the standard logger `segue`.
"""

import atexit
import contextlib
import logging
import os
import threading
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

import orjson

FLUSH_SECONDS = 0.05
ATOMIC_BYTES = 4_096
"""A pipe keeps a write of this size whole, so that workers' lines never mix."""

_logger = logging.getLogger("segue")
_levels = {name.lower(): level for name, level in logging.getLevelNamesMapping().items()}
_is_captured, _stopping = threading.Event(), threading.Event()
_waiting: deque[bytes] = deque(maxlen=20_000)


def write(level: str, message: str, **fields: Any) -> None:
    if _is_captured.is_set():
        _waiting.append(_line(level, message, fields))
    elif _logger.isEnabledFor(_levels[level]):
        text = orjson.dumps(fields, default=str).decode()
        _logger.log(_levels[level], "%s %s", message, text, extra={"fields": fields})


def trace(error: BaseException) -> str:
    return printable("".join(traceback.format_exception(error)))


def printable(text: str) -> str:
    """Without the lone surrogates of an undecodable path, which JSON can't hold."""
    return text.encode(errors="replace").decode()


def capture() -> None:
    """Write JSON lines from now on, for the libraries' logs and warnings too."""
    if _is_captured.is_set():
        return
    _is_captured.set()
    logging.basicConfig(handlers=[_Handler()], force=True)
    logging.captureWarnings(True)
    _writer.start()
    atexit.register(stop)


def stop() -> None:
    """Write the last lines, unless nothing is reading them."""
    _stopping.set()
    _writer.join(1)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write(record.levelname.lower(), printable(self.format(record)), logger=record.name)


def _keep_writing() -> None:
    while not _stopping.wait(FLUSH_SECONDS):
        _flush()
    _flush()


_writer = threading.Thread(target=_keep_writing, name="logs", daemon=True)


def _flush() -> None:
    chunk = b""
    with contextlib.suppress(OSError):
        while _waiting:
            line = _waiting.popleft()
            if chunk and len(chunk) + len(line) > ATOMIC_BYTES:
                os.write(2, chunk)
                chunk = b""
            chunk += line
        if chunk:
            os.write(2, chunk)


def _line(level: str, message: str, fields: dict[str, Any]) -> bytes:
    line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
    try:
        return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # A field that JSON can't hold must not fail the caller.
        return _line(level, printable(message), {name: ascii(fields[name]) for name in fields})
