"""A call that fails, with the status and the JSON body that its caller gets."""

import threading
from typing import Any

CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    422: "invalid_request",
    429: "overloaded",
    431: "too_large",
    499: "caller_left",
    500: "internal_error",
    503: "unavailable",
}

device_lost = threading.Event()
"""Set once a GPU has failed for good. Like CUDA's own state, it is the whole process's."""


class Failure(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code or CODES[status]
        self.headers = {"Retry-After": "1"} if status in (429, 503) else headers

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}


def caller_left() -> Failure:
    return Failure(499, "The caller closed the connection.")


def overloaded() -> Failure:
    return Failure(429, "The service has more work than it can do in time. Try again.")


def gpu_failed() -> Failure:
    return Failure(503, "This worker's GPU has failed. Try again.", "device_lost")


def deadline_exceeded() -> Failure:
    return Failure(503, "The request waited past its deadline. Try again.", "deadline_exceeded")
