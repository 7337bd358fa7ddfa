"""The few short values, such as a country or a kind of device, that say where an event happened."""

import re
import unicodedata

MOST_CONTEXT_COLUMNS = 8
MOST_CONTEXT_CHARACTERS = 64

_WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0+$")


def context_value(value: str | float | bool | None) -> str | None:
    """One spelling for logs, events and requests, in which 4, 4.0 and " 4" are the same value."""
    if value is None:
        return None
    text = str(value).lower() if isinstance(value, bool) else str(value).strip()
    text = _WHOLE_FLOAT.sub(r"\1", unicodedata.normalize("NFC", text))
    return text if 0 < len(text) <= MOST_CONTEXT_CHARACTERS else None
