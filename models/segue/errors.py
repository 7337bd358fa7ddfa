"""The errors that a user can fix. Each message gives the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

SHORTCUT, FULL_CHECK = "[shortcut]", "[full check]"
"""Tags for a union's two ways to check one value. Only the second's faults are described."""


class SegueError(Exception):
    """A fault in what Segue was given. The command line prints it and exits 2."""


class InputError(SegueError):
    """A file, flag or setting can't be used."""


class BundleError(SegueError):
    """A bundle is missing, damaged, too new, or can't be written."""


class RequestError(SegueError):
    """A request is malformed, or asks for something that this bundle lacks."""


class DeviceLostError(SegueError):
    """A GPU has failed in a way that lasts until the process ends."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs the missing extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SegueError(
            f"{error.name} is not installed. In Segue's checkout, run: pip install '.[{extra}]'"
        ) from error


def describe(error: ValidationError, most: int = 3) -> str:
    """Name the first few fields at fault, without echoing their values."""
    faults = error.errors(include_url=False, include_input=False, include_context=False)
    faults, lines = [fault for fault in faults if SHORTCUT not in fault["loc"]] or faults, []
    for fault in faults[:most]:
        field = ".".join(str(part)[:64] for part in fault["loc"] if part != FULL_CHECK)
        cause = "unknown field" if fault["type"] == "extra_forbidden" else fault["msg"]
        cause = cause.removeprefix("Value error, ")
        lines.append(f"{field}: {cause}" if field else cause)
    if len(faults) > most:
        lines.append(f"and {len(faults) - most} more")
    return "; ".join(lines)
