"""Who has been erased, and when.

A user's marker is a keyed hash of their ID, with the time. It never expires, as a shop's old logs
don't. It is kept twice: as a key, which each write consults, and in a log, which commands read.
"""

import asyncio
import hmac
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson

from segue.arrays import Bools, Floats
from segue.data.event_log import EventLog
from segue_service.stores.erasure_key import SEALED_KEY, Sealer
from segue_service.stores.store import (
    HISTORY_PREFIX,
    NOT_ERASED,
    Log,
    Record,
    Result,
    Store,
    Writes,
)
from segue_service.stores.stored_history import StoredHistory, history_key, user_hash

PAGE = 1_000


@dataclass
class Markers:
    """The markers that one transaction has read, and may add to."""

    _sealer: Sealer
    _key: bytes | None
    _times: dict[str, float]

    def erased_at(self, user: str, history: StoredHistory | None = None) -> float:
        """When the user with this hash was last erased, or minus infinity."""
        in_history = history and history.erased
        return max(self._times.get(user, -math.inf), in_history or -math.inf)

    def add(self, writes: Writes, user: str, at: float, recorded_at: float | None = None) -> None:
        """Erase what a user did before `at`."""
        if self._key is None:
            self._key = os.urandom(32)
            writes.values[SEALED_KEY] = self._sealer.seal(self._key)
        marker = _marker(self._key, user)
        writes.values[_marker_key(marker)] = orjson.dumps(at)
        record = {"marker": marker, "time": at, "recorded_at": recorded_at or time.time()}
        writes.records.append(Record(Log.ERASURES, "", orjson.dumps(record)))


class Erasures:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sealed: bytes | None = None
        self._resealed_with: list[bytes] | None = None

    async def read_key(self) -> bytes | None:
        """The markers' key, if anyone has been erased."""
        [self._sealed] = await self._store.read([SEALED_KEY])
        return self._sealed and self._store.sealer.unseal(self._sealed)

    async def update(
        self,
        users: Sequence[str],
        keys: Sequence[str],
        change: Callable[[list[bytes | None], Markers], tuple[Writes, Result]],
    ) -> Result:
        """`Store.update`, which also reads the markers of the users with these hashes."""
        sealer, sealed = self._store.sealer, self._sealed
        key = sealer.unseal(sealed) if sealed else None
        marker_keys = [_marker_key(_marker(key, user)) for user in users] if key else []

        def with_markers(values: list[bytes | None]) -> tuple[Writes, list[Result]]:
            if values[-1] != sealed:
                return Writes(), []
            found = zip(users, values[len(keys) : -1], strict=False)
            markers = Markers(sealer, key, {user: float(at) for user, at in found if at})
            writes, result = change(values[: len(keys)], markers)
            return writes, [result]

        if results := await self._store.update([*keys, *marker_keys, SEALED_KEY], with_markers):
            return results[0]
        await self.read_key()  # The store has a key that this worker had not yet seen.
        return await self.update(users, keys, change)

    async def reseal(self) -> None:
        """Seal the key with this worker's secrets, if they are new. Call it now and then."""
        sealer = self._store.sealer

        def change(values: list[bytes | None]) -> tuple[Writes, bool]:
            resealed = values[0] and sealer.seal(sealer.unseal(values[0]), values[0])
            is_new = resealed != values[0]
            return Writes({SEALED_KEY: resealed} if is_new else {}), is_new

        if await self._store.read([SEALED_KEY]) == [None]:
            return
        if (secrets := await asyncio.to_thread(lambda: sealer.secrets)) != self._resealed_with:
            if await self._store.update([SEALED_KEY], change):
                await self._store.purge()
            self._resealed_with = secrets

    async def upgrade(self, marked: Iterable[str], lifetime: float | None) -> bool:
        """Replace some plain hashes of Segue 0.1 and 0.2 with markers. True if none is left to see.

        They are in one log, and in the histories whose keys are `marked`.
        """
        entries = await self._store.read_log(Log.PLAIN_ERASURES, 0, PAGE)
        times = {key.removeprefix(HISTORY_PREFIX): -math.inf for key in marked}
        times |= _latest((orjson.loads(entry.data) for entry in entries), "user")

        def change(values: list[bytes | None], markers: Markers) -> tuple[Writes, None]:
            writes = Writes()
            for (user, at), value in zip(times.items(), values, strict=True):
                history = StoredHistory.decode(value)
                if (at := max(at, history.erased or at)) > markers.erased_at(user):
                    markers.add(writes, user, at, recorded_at=at)
                if history.erased is not None:
                    writes.set(history_key(user), replace(history, erased=None).encode(), lifetime)
                writes.values[f"erased:{user}"] = None
            return writes, None

        if times:
            await self.update(list(times), [*map(history_key, times)], change)
            if entries:
                await self._store.trim(Log.PLAIN_ERASURES, entries[-1].position)
            await self._store.purge()
        return len(entries) < PAGE


@dataclass(frozen=True)
class ErasureTimes:
    """When each erased user was last erased."""

    _key: bytes | None
    _by_marker: Mapping[str, float]
    _by_plain_hash: Mapping[str, float]

    def get(self, user: str) -> float | None:
        """For the user with this hash."""
        marked = self._by_marker.get(_marker(self._key, user)) if self._key else None
        return max(filter(None, [marked, self._by_plain_hash.get(user)]), default=None)

    def __bool__(self) -> bool:
        return bool(self._by_marker or self._by_plain_hash)


async def read_erasures(store: Store) -> ErasureTimes:
    # In this order, so that an erasure which is being upgraded is met in one log or the other.
    plain = _latest([record async for record in _records(store, Log.PLAIN_ERASURES)], "user")
    marked = _latest([record async for record in _records(store, Log.ERASURES)], "marker")
    return ErasureTimes(await Erasures(store).read_key(), marked, plain)


async def last_erasure(store: Store) -> float | None:
    times = [record["time"] async for record in _records(store, Log.PLAIN_ERASURES)]
    times += [record["recorded_at"] async for record in _records(store, Log.ERASURES)]
    return max(times, default=None)


async def without_erased(store: Store, log: EventLog) -> EventLog:
    """Drop the events from before their user's erasure. In a log with no times, all of theirs."""
    user_ids = [*log.user_ids, *(() if log.dislikes is None else log.dislikes["user_id"])]
    of_users, of_dislikes = np.split(await _erasure_times(store, user_ids), [len(log.user_ids)])
    kept = log.keep(_is_kept(log.times, np.repeat(of_users, np.diff(log.offsets))), "erased user")
    if log.dislikes is None:
        return kept
    dislikes = log.dislikes.filter(_is_kept(log.dislikes["timestamp"].to_numpy(), of_dislikes))
    return replace(kept, dislikes=dislikes)


def _is_kept(times: Floats | None, erased_at: Floats) -> Bools:
    never_erased = np.isnan(erased_at)
    return never_erased if times is None else never_erased | (times >= erased_at)


async def _erasure_times(store: Store, user_ids: Sequence[str]) -> Floats:
    """When each user was last erased, or NaN."""
    users, in_history = map(user_hash, user_ids), []
    # Segue 0.1 kept the time of an erasure only in the user's history.
    while page := list(itertools.islice(users, PAGE)):
        for value in await store.read([*map(history_key, page)]):
            is_marked = value and not value.endswith(NOT_ERASED)
            in_history.append(StoredHistory.decode(value).erased if is_marked else None)
    times = np.array(in_history, np.float64)
    if erased := await read_erasures(store):
        logged = [erased.get(user_hash(user_id)) for user_id in user_ids]
        np.fmax(times, np.array(logged, np.float64), out=times)
    return times


async def _records(store: Store, log: Log) -> AsyncIterator[dict[str, Any]]:
    position = 0
    while entries := await store.read_log(log, position, PAGE):
        for entry in entries:
            yield orjson.loads(entry.data)
        position = entries[-1].position


def _latest(records: Iterable[dict[str, Any]], who: str) -> dict[str, float]:
    return {record[who]: record["time"] for record in sorted(records, key=lambda r: r["time"])}


def _marker(key: bytes, user: str) -> str:
    return hmac.digest(key, user.encode(), "sha256")[:16].hex()


def _marker_key(marker: str) -> str:
    return f"erasure:{marker}"
