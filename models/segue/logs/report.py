"""How a log was read."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Report:
    rows: int = 0
    events: int = 0
    users: int = 0
    items: int = 0
    warnings: tuple[str, ...] = field(default=())

    def summary(self) -> dict[str, Any]:
        return dict(vars(self))
