"""Loads the users of an event log into the history store."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from segue.data.event_log import EventLog
from segue.data.event_types import EventMeanings
from segue_service.settings import StoreSettings
from segue_service.stores import opened_store
from segue_service.stores.erasures import without_erased
from segue_service.stores.histories import Histories
from segue_service.stores.stored_history import Row, kept_rows, row_time

CHUNK_USERS = 500
CHUNK_EVENTS = 20_000
"""Each chunk is one write, short enough that a running service's own writes get through."""


@dataclass
class Imported:
    users: int
    events: int
    accepted: int = 0
    duplicates: int = 0
    skipped: int = 0
    """`past_history_length` and `erased` together."""
    past_history_length: int = 0
    """Events for which their user's history, being full, has no room."""
    erased: int = 0
    """Events from before their user's erasure."""


async def import_log(
    log: EventLog,
    settings: StoreSettings,
    reading: Mapping[str, Any],
    advance: Callable[[int], None],
) -> Imported:
    """`reading` is the bundle's, and says what each type of event means."""
    imported = Imported(len(log.user_ids), _size(log))
    async with opened_store(settings) as store:
        histories = Histories(store, settings, reading=lambda: reading)
        log, meanings = await without_erased(store, log), EventMeanings.from_options(reading)
        for chunk in _chunks(_rows_by_user(log), settings.history_length, meanings):
            accepted, duplicates = await histories.add_missing(chunk)
            imported.accepted += accepted
            imported.duplicates += duplicates
            advance(len(chunk))
    imported.skipped = imported.events - imported.accepted - imported.duplicates
    imported.erased = imported.events - _size(log)
    imported.past_history_length = imported.skipped - imported.erased
    return imported


def _size(log: EventLog) -> int:
    return len(log.items) + (0 if log.dislikes is None else len(log.dislikes))


def _rows_by_user(log: EventLog) -> Iterator[tuple[str, list[Row]]]:
    """Each user's events and dislikes, oldest first."""
    dislikes: dict[str, list[Row]] = defaultdict(list)
    for user_id, item_id, time, event_type in () if log.dislikes is None else log.dislikes.rows():
        dislikes[user_id].append((None if math.isnan(time) else time, item_id, event_type, None))
    item_ids = log.item_ids.to_list()
    for user_id, start, end in zip(log.user_ids, log.offsets[:-1], log.offsets[1:], strict=True):
        own = slice(start, end)
        items = [item_ids[item] for item in log.items[own].tolist()]
        blank = [None] * len(items)
        times = blank if log.times is None else log.times[own].tolist()
        types = blank if log.types is None else [log.type_names[t] or None for t in log.types[own]]
        rows = [*zip(times, items, types, blank, strict=True), *dislikes.pop(user_id, ())]
        yield user_id, sorted(rows, key=row_time)
    for user_id, rows in dislikes.items():
        yield user_id, sorted(rows, key=row_time)


def _chunks(
    users: Iterator[tuple[str, list[Row]]], max_length: int, meanings: EventMeanings
) -> Iterator[dict[str, list[Row]]]:
    chunk: dict[str, list[Row]] = {}
    events = 0
    for user_id, rows in users:
        chunk[user_id] = kept_rows(rows, max_length, meanings) if len(rows) > max_length else rows
        events += len(chunk[user_id])
        if len(chunk) >= CHUNK_USERS or events >= CHUNK_EVENTS:
            yield chunk
            chunk, events = {}, 0
    if chunk:
        yield chunk
