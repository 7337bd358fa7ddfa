"""Users' histories, in either store. Each change is atomic, together with its logs' records."""

import asyncio
import math
import threading
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import orjson

from segue.data.event_types import EventMeanings, Meaning
from segue.data.ratings import LOW_RATING_TYPE, RatingMeanings
from segue.errors import RequestError
from segue.live.records import Taken, feed_lines
from segue.ranking.entries import Event
from segue_service.store_options import StoreOptions
from segue_service.stores.erasures import Erasures, Markers
from segue_service.stores.events import UserEvent
from segue_service.stores.store import GUESTS_PREFIX, Log, Record, Store, Writes
from segue_service.stores.stored_history import (
    Added,
    Row,
    StoredHistory,
    history_key,
    kept_rows,
    row_time,
    user_hash,
)

Counts = tuple[int, int]
"""How many events were accepted, and how many were duplicates."""

READ_USERS = 32
"""The most histories that are fetched at once."""
SLICE_SECONDS = 0.001
"""How long reading or changing histories goes on before other requests get a turn."""
MAX_GUESTS = 1_000
"""The most merged guests that are remembered for one user, to be erased with them."""


class Histories:
    def __init__(
        self,
        store: Store,
        options: StoreOptions,
        journal_days: float | None = None,
        reading: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        """With `journal_days`, events and merges are also appended to the journal.

        `reading` gives that of the live version's manifest, for what types and ratings mean.
        """
        self._store, self._erasures = store, Erasures(store)
        self._max_length = options.history_length
        self._lifetime = options.history_seconds
        self._has_journal = journal_days is not None
        self._reading = reading

    async def read(
        self, user_ids: Sequence[str], most_events: float = math.inf
    ) -> list[list[Event]]:
        """Each user's events, oldest first. Stops with an error once past `most_events` in all."""
        histories: list[list[Event]] = []
        total, pause_at = 0, time.perf_counter() + SLICE_SECONDS
        for start in range(0, len(user_ids), READ_USERS):
            keys = [history_key(user_hash(user)) for user in user_ids[start : start + READ_USERS]]
            for value in await self._store.read(keys):
                if histories and time.perf_counter() > pause_at:
                    await asyncio.sleep(0)
                    pause_at = time.perf_counter() + SLICE_SECONDS
                rows = StoredHistory.decode(value).events
                if len(rows) > self._max_length:
                    rows = kept_rows(rows, self._max_length, self._meanings())
                histories.append(_events(rows))
                if (total := total + len(histories[-1])) > most_events:
                    raise RequestError(
                        f"requests: their histories have over {most_events:,} entries, "
                        "stored ones included. Send fewer requests."
                    )
        return histories

    async def add(self, events: Iterable[UserEvent]) -> Counts:
        by_user: dict[str, list[UserEvent]] = defaultdict(list)
        for event in events:
            by_user[user_hash(event["user_id"])].append(event)
        meanings, ratings = self._meanings(), RatingMeanings.from_options(self._reading())

        def add(user: str, history: StoredHistory, erased_at: float, writes: Writes) -> Added:
            now, before = time.time(), history.events.copy()
            arrived = [e for e in by_user[user] if _time(e, math.inf) >= erased_at]
            rated = [(event, _rated(event, meanings, ratings)) for event in arrived]
            sent = [event for event, meaning in rated if meaning is not Meaning.IGNORED]
            rows = [_row(e, meaning, now) for e, meaning in rated if meaning is not Meaning.IGNORED]
            history.like(
                (event["item_id"], _time(event, now))
                for event, meaning in rated
                if meaning is Meaning.INTEREST and ratings.affirms(event.get("rating"))
            )
            added = history.add(rows, self._max_length, meanings)
            if self._has_journal:
                left_out = [event for event, meaning in rated if meaning is Meaning.IGNORED]
                journaled = [*(sent[n] for n in added.new), *left_out]
                writes.records += [_event_record(user, event, now) for event in journaled]
            taken = [
                Taken(_time(sent[n], now), rows[n][1], rows[n][2], _context(sent[n]))
                for n in added.accepted
                if meanings.of(rows[n][2]) is Meaning.INTEREST
            ]
            if taken:
                writes.feed += feed_lines(_of_interest(before, meanings), taken, now)
            return added

        return await self._extend(list(by_user), add)

    async def add_missing(self, rows: Mapping[str, Sequence[Row]]) -> Counts:
        """Add the events of a log that each history lacks. They reach neither journal nor feed."""
        by_user = {user_hash(user_id): own for user_id, own in rows.items()}
        meanings = self._meanings()

        def add(user: str, history: StoredHistory, erased_at: float, _: Writes) -> Added:
            return history.add_missing(_since(by_user[user], erased_at), self._max_length, meanings)

        return await self._extend(list(by_user), add)

    async def merge(self, guest_id: str, user_id: str) -> int:
        """Move a guest's events to a user, and say how many were new."""
        guest, user = user_hash(guest_id), user_hash(user_id)
        if guest == user:
            return 0

        def change(values: list[bytes | None], markers: Markers) -> tuple[Writes, int]:
            of_guest, of_user = map(StoredHistory.decode, values[:2])
            writes, moved = Writes(), 0
            # A guest with no events may still have been shown lists, which the journal has.
            if not (of_guest.events or self._has_journal):
                return writes, moved
            erased_at = markers.erased_at(user, of_user)
            if of_guest.events:
                of_user.like(of_guest.liked.items())
                rows = _since(of_guest.events, erased_at)
                if len(rows) < len(of_guest.events) and erased_at > markers.erased_at(guest):
                    markers.add(writes, guest, erased_at)
                moved = len(of_user.add(rows, self._max_length, self._meanings()).accepted)
                self._save(writes, user, of_user)
                self._save(writes, guest, StoredHistory(erased=of_guest.erased))
            guests = list(dict.fromkeys([*_guests(values[2]), *_guests(values[3]), guest]))
            writes.values[GUESTS_PREFIX + user] = orjson.dumps(guests[-MAX_GUESTS:])
            if self._has_journal:
                merge = {"guest_id": guest_id, "user_id": user_id, "merged_at": time.time()}
                writes.records.append(Record(Log.MERGES, guest, orjson.dumps(merge)))
            return writes, moved

        keys = [history_key(guest), history_key(user), GUESTS_PREFIX + user, GUESTS_PREFIX + guest]
        return await self._erasures.update([guest, user], keys, change)

    async def erase(self, user_id: str) -> int:
        """Leave only a marker of a user and of each merged guest. Says how many events they had."""
        user = user_hash(user_id)
        # A log's IDs are trimmed and have their accents composed when it is read.
        as_read = user_hash(unicodedata.normalize("NFC", user_id.strip()))
        [listed] = await self._store.read([GUESTS_PREFIX + user])
        guests = [guest for guest in _guests(listed) if guest != user]

        def change(values: list[bytes | None], markers: Markers) -> tuple[Writes, int | None]:
            if values[0] != listed:
                return Writes(), None
            now, writes = time.time(), Writes(erased_owners=[user, *guests])
            for owner in {user, as_read, *guests}:
                markers.add(writes, owner, now)
            writes.values |= {GUESTS_PREFIX + owner: None for owner in (user, *guests)}
            writes.values[history_key(user)] = None
            events = StoredHistory.decode(values[1]).events
            # What a guest's ID has done since its merge may be someone else's. Only resends go.
            erased = {tuple(row[:3]) for row in events} | {tuple(r[1:]) for r in events if r[3]}
            for guest, history in zip(guests, map(StoredHistory.decode, values[2:]), strict=True):
                rest = [r for r in history.events if erased.isdisjoint(map(tuple, (r[:3], r[1:])))]
                if len(rest) < len(history.events):
                    history.replace_events(rest)
                    self._save(writes, guest, history)
            return writes, len(events)

        keys = [GUESTS_PREFIX + user, *map(history_key, [user, *guests])]
        if (count := await self._erasures.update([], keys, change)) is None:
            return await self.erase(user_id)  # Another guest was merged meanwhile.
        await self._store.purge()
        return count

    async def _extend(
        self, users: Sequence[str], add: Callable[[str, StoredHistory, float, Writes], Added]
    ) -> Counts:
        loop_thread = threading.get_ident()

        def change(values: list[bytes | None], markers: Markers) -> tuple[Writes, Counts]:
            writes, accepted, duplicates = Writes(), 0, 0
            pause_at = time.perf_counter() + SLICE_SECONDS
            for user, value in zip(users, values, strict=True):
                history = StoredHistory.decode(value)
                added = add(user, history, markers.erased_at(user, history), writes)
                accepted, duplicates = accepted + len(added.accepted), duplicates + added.duplicates
                if added.accepted:
                    self._save(writes, user, history)
                if time.perf_counter() > pause_at and threading.get_ident() != loop_thread:
                    time.sleep(0)  # Hands the GIL to the event loop.
                    pause_at = time.perf_counter() + SLICE_SECONDS
            return writes, (accepted, duplicates)

        return await self._erasures.update(users, [*map(history_key, users)], change)

    def _save(self, writes: Writes, user: str, history: StoredHistory) -> None:
        writes.set(history_key(user), history.encode(), self._lifetime)

    def _meanings(self) -> EventMeanings:
        return EventMeanings.from_options(self._reading())


def _guests(value: bytes | None) -> list[str]:
    return orjson.loads(value or b"[]")


def _time(event: UserEvent, default: float) -> float:
    return default if (timestamp := event.get("timestamp")) is None else timestamp


def _context(event: UserEvent) -> dict[str, str] | None:
    return cast(dict[str, str] | None, event.get("context"))


def _rated(event: UserEvent, meanings: EventMeanings, ratings: RatingMeanings) -> Meaning | None:
    """What an event's rating means. None if it has none, or if its type is not one of interest."""
    if event.get("rating") is None or meanings.of(event.get("event_type")) is not Meaning.INTEREST:
        return None
    return ratings.of(event["rating"])


def _row(event: UserEvent, rated: Meaning | None, now: float) -> Row:
    event_type = LOW_RATING_TYPE if rated is Meaning.DISLIKE else event.get("event_type")
    return _time(event, now), event["item_id"], event_type, event.get("event_id")


def _of_interest(rows: Sequence[Row], meanings: EventMeanings) -> list[tuple[float, str]]:
    types = {name for name in {row[2] for row in rows} if meanings.of(name) is Meaning.INTEREST}
    return [(time, item) for time, item, name, _ in rows if time is not None and name in types]


def _since(rows: Iterable[Row], erased_at: float) -> list[Row]:
    return [row for row in rows if row_time(row) >= erased_at]


def _event_record(user: str, event: UserEvent, now: float) -> Record:
    sent = {name: value for name, value in event.items() if value is not None}
    return Record(Log.EVENTS, user, orjson.dumps({"timestamp": now, **sent, "received_at": now}))


def _events(rows: Iterable[Row]) -> list[Event]:
    return [
        {"item_id": item_id, "timestamp": time, "event_type": kind}
        if kind
        else {"item_id": item_id, "timestamp": time}
        for time, item_id, kind, _ in rows
    ]
