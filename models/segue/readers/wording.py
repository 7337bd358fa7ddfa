"""Users' own text, made safe to show in a message or on a terminal."""

import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object, most: int = 60) -> str:
    """Cut a value short, and spell out the characters that would steer a terminal."""
    text = str(value)
    text = text if len(text) <= most else text[: most - 1] + "…"
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(value: object) -> str:
    return f'"{printable(value)}"'


def listed(values: Iterable[object], most: int = 12) -> str:
    every = list(values)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(quoted, every[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cause(error: BaseException) -> str:
    """The first line of a library's message. The rest is advice for programmers."""
    return printable(str(error).strip().partition("\n")[0], 200)


def without_password(text: str) -> str:
    """Hide the password of any URL or connection string in a text."""
    text = re.sub(r"(?i)(password=)('[^']*'|[^&\s]*)", r"\1***", text)
    return re.sub(r"(?s)(\w:/+[^:/]*:)(?!\d+/[^@?]*\?\w+=).*@", r"\1***@", text)
