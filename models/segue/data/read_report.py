"""How a log was read, and what it holds."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from segue.arrays import Ints, owners


@dataclass(frozen=True)
class Report:
    rows: int = 0
    """Every data row. `events`, `users` and `items` count what is kept."""
    events: int = 0
    users: int = 0
    items: int = 0
    first_timestamp: float | None = None
    last_timestamp: float | None = None
    files: int = 0
    format: str = ""
    columns: dict[str, str | None] = field(default_factory=dict)
    """Role to column. The user, item, time and type are always listed."""
    column_reasons: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    dropped_examples: dict[str, list[str]] = field(default_factory=dict)
    event_types: dict[str, int] = field(default_factory=dict)
    history_lengths: dict[str, int] = field(default_factory=dict)
    repeats: dict[str, int] = field(default_factory=dict)
    sample: list[dict[str, Any]] = field(default_factory=list)
    """The first rows kept, as they were understood."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    guests: int = 0
    """How many of `users` are only a guest's session or order."""
    event_meanings: dict[str, str] = field(default_factory=dict)
    """Every event type in the source, kept or not: interest, ignored or dislike."""
    rating_scale: tuple[float, float] | None = None

    def summary(self) -> dict[str, Any]:
        """Plain JSON. `sample`, the examples and the warnings may quote user IDs."""
        return asdict(self) | {"notes": list(self.notes), "warnings": list(self.warnings)}


def history_lengths(lengths: Ints) -> dict[str, int]:
    cuts = {"min": 0, "median": 0.5, "p90": 0.9, "max": 1}
    figures = np.quantile(lengths, list(cuts.values()), method="lower").tolist()
    return dict(zip(cuts, figures, strict=True)) | {"single_event": int((lengths == 1).sum())}


def repeats(lengths: Ints, items: Ints) -> dict[str, int]:
    """Events on an item that their user already had, and those that directly follow it."""
    pairs = owners(lengths) * (int(items.max()) + 1) + items
    in_a_row = int((pairs[1:] == pairs[:-1]).sum())
    pairs.sort()
    return {"seen_before": int((pairs[1:] == pairs[:-1]).sum()), "in_a_row": in_a_row}


def whole_if_possible(seconds: float) -> float:
    return int(seconds) if float(seconds).is_integer() else float(seconds)
