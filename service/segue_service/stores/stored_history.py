"""One user's stored history, and the rules by which events join it."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import orjson

from segue.data.event_types import EventMeanings, Meaning
from segue_service.stores.store import HISTORY_PREFIX

Row = tuple[float | None, str, str | None, str | None]
"""An event's time, item, type and ID. Only one imported from a log with no times lacks a time."""


def user_hash(user_id: str) -> str:
    """What stands for a user in keys. It keeps IDs out of them, and fits any ID in any key."""
    return hashlib.sha256(user_id.encode()).hexdigest()[:32]


def history_key(user: str) -> str:
    """The key of the history of the user with this hash."""
    return HISTORY_PREFIX + user


class Added(NamedTuple):
    new: list[int]
    """The positions of the rows that were not duplicates."""
    accepted: list[int]
    """Those of the new rows for which the history has room."""
    duplicates: int


@dataclass(slots=True)
class StoredHistory:
    """Stored as JSON: `{"events": [[time, item, type, id], ...], "erased": null}`."""

    events: list[Row] = field(default_factory=list)
    """Oldest first, and in order of arrival where times are equal."""
    liked: dict[str, float] = field(default_factory=dict)
    """When each item was last rated highly, which its event's type doesn't tell."""
    erased: float | None = None
    """Where Segue 0.1 and 0.2 kept the time of an erasure. It lasts until `Erasures.upgrade`."""

    @classmethod
    def decode(cls, value: bytes | None) -> Self:
        return cls(**orjson.loads(value)) if value else cls()

    def encode(self) -> bytes | None:
        if not self.events and self.erased is None:
            return None
        liked = {"liked": self.liked} if self.liked else {}
        return orjson.dumps({"events": self.events, **liked, "erased": self.erased})

    def add(self, rows: Sequence[Row], max_length: int, meanings: EventMeanings) -> Added:
        """Put each row in its place by time, unless its item, type and ID are all here already."""
        ids = {row[3] for row in rows} - {None}
        present = {tuple(event[1:]) for event in self.events if event[3] in ids}
        new = []
        for position, row in enumerate(rows):
            if row[3] is None or tuple(row[1:]) not in present:
                new.append(position)
                present.add(tuple(row[1:]))
        self.events += [rows[position] for position in new]
        accepted = self._settle(rows, new, max_length, meanings)
        return Added(new, accepted, len(rows) - len(new))

    def add_missing(self, rows: Sequence[Row], max_length: int, meanings: EventMeanings) -> Added:
        """`add` for a log's rows, which have no IDs: those that are here already are duplicates."""
        present = Counter(tuple(event[:3]) for event in self.events)
        new = []
        for position in reversed(range(len(rows))):
            present[rows[position][:3]] -= 1
            if present[rows[position][:3]] < 0:
                new.append(position)
        new.reverse()
        # A full history has dropped some events, and they must not push out others of their time.
        at = 0 if len(self.events) >= max_length else len(self.events)
        self.events[at:at] = [rows[position] for position in new]
        accepted = self._settle(rows, new, max_length, meanings)
        return Added(new, accepted, len(rows) - len(new))

    def like(self, times: Iterable[tuple[str, float]]) -> None:
        """Note items' high ratings, before their events are added."""
        for item_id, time in times:
            self.liked[item_id] = max(time, self.liked.get(item_id, time))

    def replace_events(self, events: list[Row]) -> None:
        self.events = events
        if self.liked:
            items = {event[1] for event in events}
            self.liked = {item: time for item, time in self.liked.items() if item in items}

    def _settle(
        self, rows: Sequence[Row], new: list[int], max_length: int, meanings: EventMeanings
    ) -> list[int]:
        """Sort the events and cut them to length. Says which of the new rows are left."""
        self.events.sort(key=row_time)
        if len(self.events) <= max_length and not self.liked:
            return new
        self.replace_events(kept_rows(self.events, max_length, meanings, self.liked))
        # Equal rows may be real repeats, so they are told apart by identity.
        kept = set(map(id, self.events))
        return [position for position in new if id(rows[position]) in kept]


def kept_rows(
    rows: Sequence[Row],
    max_length: int,
    meanings: EventMeanings,
    liked: Mapping[str, float] | None = None,
) -> list[Row]:
    """What a history keeps of these rows, which are oldest first.

    Ignored events, such as impressions, go first. Then the oldest go, but half the room is reserved
    for the newest purchases and likes, and a quarter for the dislikes that still stand.
    """
    types = {row[2] for row in rows}
    ignoring = {name for name in types if meanings.of(name) is Meaning.IGNORED}
    disliking = {name for name in types if meanings.of(name) is Meaning.DISLIKE}
    deciding = disliking | set(filter(meanings.affirms, types))
    decisions = [
        position
        for position, (time, item_id, event_type, _) in enumerate(rows)
        if event_type in deciding
        or (liked and liked.get(item_id, math.nan) == time and event_type not in ignoring)
    ]
    likes, dislikes, undone, decided, rated = [], [], set(), set(), set()
    for position in reversed(decisions):
        time, item_id, event_type, _ = rows[position]
        if event_type in disliking:
            if item_id in rated:
                undone.add(position)  # Dropped, as the history that a request gets has no ratings.
            elif item_id not in decided:
                dislikes.append(position)
        else:
            likes.append(position)
            if liked and liked.get(item_id, math.nan) == time:
                rated.add(item_id)
        decided.add(item_id)
    spared = {*likes[: max_length // 2], *dislikes[: max_length // 4], *undone}
    first_to_go = itertools.chain(
        (at for at, row in enumerate(rows) if row[2] in ignoring) if ignoring else (),
        (at for at, row in enumerate(rows) if at not in spared and row[2] not in ignoring),
    )
    excess = max(0, len(rows) - len(undone) - max_length)
    dropped = undone.union(itertools.islice(first_to_go, excess))
    return [row for position, row in enumerate(rows) if position not in dropped]


def row_time(row: Row) -> float:
    return -math.inf if row[0] is None else row[0]
