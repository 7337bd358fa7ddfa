"""What a caller gets back."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(slots=True)
class ScoredItem:
    item_id: str
    score: float
    attributes: dict[str, Any] = field(default_factory=dict)
    """The item-file columns that the request named in `include`."""


@dataclass(slots=True)
class Recommendation:
    items: list[ScoredItem]
    """Distinct, and best first."""
    model: str
    mode: str | None
    version: str
    source: Literal["model", "popular"]
    unknown_items: list[str]
    degraded: list[str] = field(default_factory=list)
    explanation: dict[str, Any] | None = None
    unknown_candidates: list[str] = field(default_factory=list)
    slot: str | None = None
    arm: str | None = None
    cursor: str | None = None
    """For the next page of an endless list, or None at its end."""
    is_paged: bool = False
    """Whether the request had a `cursor`."""

    def to_reply(self, request_id: str | None = None) -> dict[str, Any]:
        """The JSON of the HTTP reply."""
        reply: dict[str, Any] = {
            "request_id": request_id or new_request_id(),
            "items": [
                {"item_id": item.item_id, "score": item.score, **item.attributes}
                for item in self.items
            ],
            "model": self.model,
            "mode": self.mode,
            "version": self.version,
            "source": self.source,
            "unknown_items": self.unknown_items,
            "unknown_candidates": self.unknown_candidates,
            "degraded": self.degraded,
        }
        if self.slot is not None:
            reply["slot"] = self.slot
        if self.arm is not None:
            reply["arm"] = self.arm
        if self.is_paged:
            reply["cursor"] = self.cursor
        if self.explanation is not None:
            reply["explanation"] = self.explanation
        return reply


def new_request_id() -> str:
    return os.urandom(12).hex()
