"""What the live counts need to know of an event. It names no user.

A record comes from an event and the history before it. The service writes one as a line of the
feed when an event arrives, and `Records.of_log` gives the same records for a whole log.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, count
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
import orjson
import polars as pl

from segue.arrays import Array, Bools, Floats, Ints, owners
from segue.data.event_log import EventLog
from segue.data.event_types import EventMeanings, Meaning
from segue.data.visits import DAY, is_new_visit, visit_starts

BEFORE = 5
"""How many of the items before an event its record holds."""
LONGEST_VISIT = 500
"""Only so many of a visit's events count. A crawler's would push earlier ones out of its stored
history, and so could count for the same item again and again."""
MOST_SKEW_SECONDS = DAY
"""An event dated up to this far ahead is taken for a wrong clock or zone, and counts as it arrives.
A later date says nothing of when it happened, so that event doesn't count."""


class Taken(NamedTuple):
    """An event of interest in one user's history."""

    time: float
    item_id: str
    event_type: str | None = None
    context: Mapping[str, str] | None = None


def feed_lines(
    history: Sequence[tuple[float, str]], added: Sequence[Taken], now: float
) -> list[bytes]:
    """The feed's lines for events that join a history, which is of times and items, oldest first.

    An item that the user has already taken in this visit, or takes later, gets no line.
    """
    # Only the history's end is walked. Of the rest, only the added items' last events matter.
    earliest, wanted = min(own.time for own in added), {own.item_id for own in added}
    start = max(bisect_right(history, earliest, key=itemgetter(0)) - BEFORE, 0)
    events: list[tuple[float, str] | Taken] = [*history[start:], *added]
    events = [*history[:start], *sorted(events, key=itemgetter(0))]
    last_taken = {item: at for at, (_, item) in enumerate(history[:start]) if item in wanted}
    visit_start, oldest = start, min([max(start - LONGEST_VISIT, 0), *last_taken.values()])
    while visit_start > oldest and not is_new_visit(
        events[visit_start - 1][0], events[visit_start][0], by_day=False
    ):
        visit_start -= 1
    latest = {item_id: time for time, item_id in history[start:]}
    lines: list[bytes] = []
    for at, event in enumerate(events[start:], start):
        time, item_id = event[0], event[1]
        if at and is_new_visit(events[at - 1][0], time, by_day=False):
            visit_start = at
        last, last_taken[item_id] = last_taken.get(item_id, -1), at
        if not isinstance(event, Taken) or last >= visit_start or latest.get(item_id, time) > time:
            continue
        if at - visit_start >= LONGEST_VISIT or time > now + MOST_SKEW_SECONDS:
            continue
        line = {
            "item": item_id,
            "time": min(time, now),
            "type": event.event_type,
            "context": event.context or None,
            "before": [earlier[1] for earlier in reversed(events[max(at - BEFORE, 0) : at])],
            "in_visit": min(at - visit_start, BEFORE),
            "since": min(time, now) - min(events[last][0], now) if last >= 0 else None,
        }
        lines.append(orjson.dumps({key: own for key, own in line.items() if own is not None}))
    return lines


@dataclass(frozen=True)
class Records:
    """Many records as arrays, in the order in which they are to be folded."""

    ids: Sequence[str]
    """The item IDs that `items` numbers."""
    values: Sequence[str]
    """The context's values that `contexts` numbers, as `value_name` spells them."""
    contexts: Ints
    """[records, context columns]. -1 is no value."""
    items: Ints
    """[records, 1 + BEFORE]: the item, then those before it, nearest first. -1 pads."""
    times: Floats
    in_visit: Ints
    """How many of the items before it are of the same visit. With 0, it opens a visit."""
    since: Floats
    """The seconds since this user last took the item, or infinity."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)[2:]})

    @classmethod
    def parse(
        cls, lines: bytes, columns: Sequence[str], meanings: EventMeanings | None = None
    ) -> Self:
        """From the feed's lines. `columns` are the context's that count.

        With `meanings`, only the events that they take for interest are kept.
        """
        rows = orjson.loads(b"[%b]" % lines.strip().replace(b"\n", b","))
        types = {row.get("type") for row in rows}
        if meanings and (other := {own for own in types if meanings.of(own) != Meaning.INTEREST}):
            rows = [row for row in rows if row.get("type") not in other]
        codes: dict[str, int] = defaultdict(count().__next__)
        before = [row["before"] for row in rows]
        items = np.full((len(rows), 1 + BEFORE), -1, np.int32)
        items[:, 0] = [codes[row["item"]] for row in rows]
        is_given = np.arange(BEFORE) < np.fromiter(map(len, before), np.int64)[:, None]
        items[:, 1:][is_given] = np.fromiter(map(codes.__getitem__, chain(*before)), np.int32)

        values: list[str] = []
        contexts = np.empty((len(rows), len(columns)), np.int32)
        given = [row.get("context", {}) for row in rows] if columns else []
        for column, name in enumerate(columns):
            own: dict[str | None, int] = defaultdict(count(len(values)).__next__, {None: -1})
            contexts[:, column] = [own[context.get(name)] for context in given]
            values += [value_name(name, value) for value in own if value is not None]
        return cls(
            list(codes),
            values,
            contexts,
            items,
            np.array([row["time"] for row in rows], np.float64),
            np.array([row["in_visit"] for row in rows], np.int64),
            np.array([row.get("since", math.inf) for row in rows], np.float64),
        )

    @classmethod
    def of_log(cls, log: EventLog, chosen: Bools, columns: Sequence[str]) -> Self:
        """The records of these events of a log with times, in order of time."""
        times, users = log.times, owners(np.diff(log.offsets))
        assert times is not None
        opens = visit_starts(times, np.diff(users, prepend=-1) != 0, by_day=False)
        visit_start = opens.nonzero()[0][opens.cumsum() - 1]
        pairs = users * len(log.item_ids) + log.items
        order = pairs.argsort(kind="stable")
        last = np.full(len(pairs), -1)
        last[order[1:]] = np.where(np.diff(pairs[order]) == 0, order[:-1], -1)

        is_early = np.arange(len(pairs)) - visit_start < LONGEST_VISIT
        at = (chosen & (last < visit_start) & is_early).nonzero()[0]
        at = at[times[at].argsort(kind="stable")]
        items = np.empty((len(at), 1 + BEFORE), np.int32)
        for back in range(1 + BEFORE):
            is_own = at - back >= log.offsets[users[at]]
            items[:, back] = np.where(is_own, log.items[np.maximum(at - back, 0)], -1)
        context = None if log.context is None else log.context[at]
        return cls(
            log.item_ids.to_list(),
            *_contexts(context, columns, len(at)),
            items,
            times[at],
            np.minimum(at - visit_start[at], BEFORE),
            np.where(last[at] >= 0, times[at] - times[last[at]], math.inf),
        )


def value_name(column: str, value: str) -> str:
    """One name for a value of the context, which tells it from the same value of another column."""
    return f"{column}\0{value}"


def _contexts(
    frame: pl.DataFrame | None, columns: Sequence[str], rows: int
) -> tuple[list[str], Ints]:
    values: list[str] = []
    contexts = np.full((rows, len(columns)), -1, np.int32)
    for column, name in enumerate(columns):
        if frame is not None and name in frame.columns:
            own, codes = _numbered(frame[name].cast(pl.String))
            contexts[:, column] = np.where(codes >= 0, codes + len(values), -1)
            values += [value_name(name, value) for value in own]
    return values, contexts


def _numbered(names: pl.Series) -> tuple[list[str], Ints]:
    """The distinct names, and each one's place among them. A null's is -1."""
    distinct = names.drop_nulls().unique(maintain_order=True)
    codes = names.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
    return distinct.to_list(), codes.to_numpy()
