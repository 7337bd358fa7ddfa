"""How the verdict, the terminal and the report write a result's numbers and times."""

from datetime import UTC, datetime

import numpy as np

from segue_service.stores.store import MICROSECONDS


def amount(value: float) -> str:
    """Such as 20,250 or 3.20 or 0.000412, and never with an exponent."""
    if abs(value) >= 1:
        return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.2f}".removesuffix(".00")
    return np.format_float_positional(value + 0.0, precision=3, fractional=False, trim="-")


def iso_time(microseconds: int | None) -> str | None:
    if microseconds is None:
        return None
    return datetime.fromtimestamp(microseconds // MICROSECONDS, UTC).isoformat()


def period(first: str, last: str) -> str:
    start, end = map(datetime.fromisoformat, (first, last))
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"


def caps_note(caps: dict[str, dict[str, float]]) -> str:
    """Says which figures were capped. Empty if none was."""
    each = [
        f"{metric} at {amount(cap['at'])} for {cap['users']:,} user{'s' * (cap['users'] != 1)}"
        for metric, cap in caps.items()
    ]
    why = "So that no bot or huge order decides, each user's figures were capped"
    return f"{why}: {', '.join(each)}." if each else ""
