"""The list of erased users, by which exports and commands leave their events out.

It holds a hash and a time for each, and never expires, as a shop's old logs don't.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import orjson

from segue.arrays import Bools, Floats
from segue.data.event_log import EventLog
from segue_service.stores.store import Log, Record, Store
from segue_service.stores.stored_history import StoredHistory, history_key, user_hash

PAGE = 1_000


def erasure_record(user: str, time: float) -> Record:
    return Record(Log.ERASURES, "", orjson.dumps({"user": user, "time": time}))


def erasure_key(user: str) -> str:
    """Holds the time of a recent erasure, so that a worker can drop the lists it has queued."""
    return f"erased:{user}"


async def read_erasures(store: Store) -> dict[str, float]:
    """When each erased user, by hash, was last erased."""
    erased, position = {}, 0
    while entries := await store.read_log(Log.ERASURES, position, PAGE):
        records = (orjson.loads(entry.data) for entry in entries)
        erased.update({record["user"]: record["time"] for record in records})
        position = entries[-1].position
    return erased


async def last_erasure(store: Store) -> float | None:
    return max((await read_erasures(store)).values(), default=None)


async def without_erased(store: Store, log: EventLog) -> EventLog:
    """Drop the events from before their user's erasure. In a log with no times, all of theirs."""
    erased = await read_erasures(store)
    erased_at = np.repeat(await _erasure_times(store, erased, log.user_ids), np.diff(log.offsets))
    kept = log.keep(_is_kept(log.times, erased_at), "erased user")
    if log.dislikes is None:
        return kept
    erased_at = await _erasure_times(store, erased, log.dislikes["user_id"])
    dislikes = log.dislikes.filter(_is_kept(log.dislikes["timestamp"].to_numpy(), erased_at))
    return replace(kept, dislikes=dislikes)


def _is_kept(times: Floats | None, erased_at: Floats) -> Bools:
    never_erased = np.isnan(erased_at)
    return never_erased if times is None else never_erased | (times >= erased_at)


async def _erasure_times(store: Store, erased: dict[str, float], user_ids: Iterable[str]) -> Floats:
    """When each user was last erased, or NaN."""
    users, times = map(user_hash, user_ids), []
    while page := list(itertools.islice(users, PAGE)):
        # Segue 0.1 kept the time of an erasure only in the user's history.
        for user, value in zip(page, await store.read([*map(history_key, page)]), strict=True):
            is_marked = value and not value.endswith(b'"erased":null}')
            times.append(
                erased.get(user, StoredHistory.decode(value).erased if is_marked else None)
            )
    return np.array(times, np.float64)
