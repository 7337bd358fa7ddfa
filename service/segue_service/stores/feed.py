"""The feed: one ordered log of what has changed, which every worker follows.

Each transaction appends one entry, of lines of JSON that each end with a newline. They are either
events' records, which name no user, or one edit's record, which says what has changed.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from itertools import compress
from typing import Any, NamedTuple

import orjson

from segue_service.stores.store import MICROSECONDS, Entries, Log, LogState, Store, StoreError
from segue_service.telemetry import logging

MAX_BYTES = 1 << 30
MAX_SHARE = 0.25
"""The feed's records take at most `MAX_BYTES`, and this share of what the store could hold."""
PAGE_BYTES = 256 << 10
"""A page that holds up the event loop for about a millisecond."""
MOST_ENTRIES = 1_000
"""In one page, as the entries ahead may be far larger than those behind."""
TRIM_ENTRIES = 250

Reread = Callable[[], Awaitable[None]]
Apply = Callable[[list[dict[str, Any]]], Awaitable[None]]

_EDIT = b'{"edit":'


def edit_line(name: str, **details: Any) -> bytes:
    """An edit's record, which must be the only line of its transaction."""
    return orjson.dumps({"edit": name, **details})


class Gap(StrEnum):
    """Why a reader can't go on from its place."""

    TRIMMED = "trimmed"
    """Entries were removed before it read them. It goes on from the oldest that is left."""
    EMPTIED = "emptied"
    """The store was emptied or replaced. It goes on from the start of the new feed."""
    REWOUND = "rewound"
    """The store has lost entries that it had read, as in a failover. It goes on with new ones."""


class Page(NamedTuple):
    events: Entries
    """The entries that hold events, in order. Their data can be joined and parsed as one."""
    edits: list[tuple[int, dict[str, Any]]]
    """Each with its position."""
    gap: Gap | None = None
    """If set, the page is empty, and whatever an edit could have changed must be read again."""


class FeedReader:
    """Keeps a place in the feed. It hands over each entry once, and in order."""

    def __init__(self, store: Store, after: int = 0) -> None:
        """Starts after a position, which is a time of arrival in Unix microseconds."""
        self._store = store
        self.position = after
        self.is_caught_up = False
        self.seconds_behind = 0.0
        """How much later the feed's last entry arrived than the last one read."""
        self._known: LogState | None = None
        """The feed's state when it was last read."""
        self._is_at_entry = False
        """Whether `position` is that of an entry, whose absence then means something."""
        self._entry_bytes = float(PAGE_BYTES)

    async def last_position(self) -> int:
        state = await self._state()
        return state.last if state else 0

    async def read(self, page_bytes: int = PAGE_BYTES) -> Page:
        """The next entries. A failed read leaves the place as it was.

        The page has about `page_bytes`, going by the size of the entries before it.
        """
        # While there is a backlog the state need not be read, which halves the calls.
        is_behind = self._is_at_entry and self._known and self._known.last > self.position
        state = self._known if is_behind else await self._state()
        entries = Entries([], [])
        if (gap := self._gap(state)) is None and state and state.last > self.position:
            entries, state, gap = await self._read_entries(state, page_bytes)
        if gap:
            self._pass_over(gap, state)
            return Page(Entries([], []), [], gap)
        positions, data = entries
        if positions:
            self.position, self._is_at_entry = positions[-1], True
        self._known = state
        last = state.last if state else 0
        self.is_caught_up = not is_behind and self.position >= last
        self.seconds_behind = max(0, last - self.position) / MICROSECONDS
        is_events = [not lines.startswith(_EDIT) for lines in data]
        if all(is_events):
            return Page(Entries(positions, data), [])
        events = Entries([*compress(positions, is_events)], [*compress(data, is_events)])
        edits = (entry for entry in zip(*entries, strict=True) if entry[1].startswith(_EDIT))
        return Page(events, [(position, orjson.loads(line)) for position, line in edits])

    async def _state(self) -> LogState | None:
        return (await self._store.logs()).get(Log.FEED)

    async def _read_entries(
        self, state: LogState, page_bytes: int
    ) -> tuple[Entries, LogState | None, Gap | None]:
        limit = min(math.ceil(page_bytes / self._entry_bytes), MOST_ENTRIES)
        # The last entry read is read again. While it is there, nothing after it can be missing.
        positions, data = await self._store.read_feed(max(self.position - 1, 0), limit + 1)
        if positions:
            self._entry_bytes = sum(map(len, data)) / len(data)
            if positions[0] == self.position:
                return Entries(positions[1:], data[1:]), state, None
        self._known, now = state, await self._state()
        is_lost = self._is_at_entry and now and now.trimmed < self.position
        return Entries(positions, data), now, self._gap(now) or (Gap.REWOUND if is_lost else None)

    def _gap(self, state: LogState | None) -> Gap | None:
        if self._known and (state is None or state.started != self._known.started):
            return Gap.EMPTIED
        if state and state.trimmed > self.position:
            return Gap.TRIMMED
        if state and self._is_at_entry and state.last < self.position:
            return Gap.REWOUND
        return None

    def _pass_over(self, gap: Gap, state: LogState | None) -> None:
        if gap is Gap.EMPTIED or state is None:
            self.position = 0
        else:
            self.position = min(max(self.position, state.trimmed), state.last)
        self._known = state
        self._is_at_entry = self.is_caught_up = False


class Follower:
    """Keeps one reader's state up with the store. Only one poll may run at a time."""

    def __init__(
        self,
        store: Store,
        rereads: Mapping[str, Reread],
        on_events: Callable[[Entries], Awaitable[None]] | None = None,
        appliers: Mapping[str, Apply] | None = None,
        after: float = math.inf,
    ) -> None:
        """`rereads` has, for each name of an edit, what reads that state from the store.

        `appliers` take the records that carry their details, in place of that. Events are handed
        over from the position `after`, or from the feed's end if that is earlier.
        """
        self.reader = FeedReader(store)
        self.store_is_up = True
        """Whether the last poll was answered. While not, requests don't wait for the store."""
        self._rereads, self._on_events, self._appliers = rereads, on_events, appliers or {}
        self._after: float | None = after
        self._stale = set(rereads)
        self._read_through: dict[str, int] = {}
        """For each name, the position up to which its last reread has every edit."""
        self._read_at = time.monotonic()

    @property
    def lag_seconds(self) -> float:
        """How old a change can be that this worker has not yet taken up."""
        return self.reader.seconds_behind + time.monotonic() - self._read_at

    async def poll(self) -> None:
        """Take up all that is new. If the store doesn't answer, what was last known stands."""
        try:
            while not await self._take_page():
                await asyncio.sleep(0)  # SQLite's reads never yield.
        except StoreError as error:
            if self.store_is_up:
                logging.write("error", "The history store is down", cause=str(error))
            self.store_is_up = False

    async def _take_page(self) -> bool:
        if self._after is not None:
            self.reader.position = int(min(self._after, await self.reader.last_position()))
            self._after = None
        page, self._read_at = await self.reader.read(), time.monotonic()
        if page.gap:
            logging.write("warning", "The feed has a gap", cause=page.gap)
            self._stale.update(self._rereads)
        for name in self._rereads:
            known = self._read_through.get(name, 0)
            if edits := [own for at, own in page.edits if own["edit"] == name and at > known]:
                await self._take_edits(name, edits)
        if page.events.data and self._on_events:
            try:
                await self._on_events(page.events)
            except Exception as error:  # A damaged entry must not keep workers from starting.
                logging.write("error", "Events were passed over", traceback=logging.trace(error))
        for name in sorted(self._stale):
            last = await self.reader.last_position()
            await self._rereads[name]()
            self._read_through[name] = last
            self._stale.discard(name)
        if not self.store_is_up:
            logging.write("info", "The history store is back")
        self.store_is_up = True
        return self.reader.is_caught_up

    async def _take_edits(self, name: str, edits: list[dict[str, Any]]) -> None:
        can_apply = name in self._appliers and all(len(edit) > 1 for edit in edits)
        if can_apply and name not in self._stale:
            try:
                return await self._appliers[name](edits)
            except Exception as error:
                logging.write("error", "Edits must be read again", traceback=logging.trace(error))
        return self._stale.add(name)


async def trim_feed(store: Store, seconds: float, capacity: int = 0) -> None:
    """Remove entries that arrived over `seconds` ago, and the oldest ones past the size bound.

    `capacity` is the store's, in bytes, if it is known. Safe to run in many workers at once.
    """
    oldest_kept = (time.time() - seconds) * MICROSECONDS
    max_bytes, limit = min(MAX_BYTES, MAX_SHARE * capacity or math.inf), 1
    while True:
        positions, data = await store.read_feed(0, limit)
        # The size is read second, so that if another worker trims between, this one trims less.
        state = (await store.logs()).get(Log.FEED)
        excess, due = (state.size if state else 0) - max_bytes, 0
        while due < len(data) and (excess > 0 or positions[due] < oldest_kept):
            excess -= len(data[due])
            due += 1
        if due:
            await store.trim(Log.FEED, positions[due - 1])
        if due < limit:
            return
        limit = min(4 * limit, TRIM_ENTRIES)
