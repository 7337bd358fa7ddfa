"""From any exception to the error reply that the caller gets."""

import orjson
from starlette.responses import Response

from segue.errors import DeviceLostError, RequestError
from segue_service.errors import Failure, device_lost, gpu_failed
from segue_service.stores.store import StoreError
from segue_service.telemetry import logging


def as_failure(error: Exception, request_id: str) -> Failure:
    """What to tell the caller. Details that the caller should not see go to the log."""
    match error:
        case Failure():
            return error
        case RequestError():
            return Failure(422, str(error))
        case StoreError():
            logging.write(
                "error", "The history store failed", request_id=request_id, cause=str(error)
            )
            return Failure(503, "The history store is unavailable. Try again.", "store_unavailable")
        case DeviceLostError():
            logging.write("error", "The GPU failed", request_id=request_id, cause=str(error))
            device_lost.set()
            return gpu_failed()
        case MemoryError():
            logging.write("error", "Out of memory", request_id=request_id, cause=str(error))
            return Failure(503, "The service ran out of memory. Try again.", "out_of_memory")
    logging.write(
        "error", "A request failed", request_id=request_id, traceback=logging.trace(error)
    )
    return Failure(500, f"Something went wrong. The log has more, under {request_id}.")


def error_response(failure: Failure) -> Response:
    body = orjson.dumps(failure.body())
    return Response(body, failure.status, failure.headers, "application/json")
