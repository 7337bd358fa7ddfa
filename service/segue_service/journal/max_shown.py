"""Finds the items that `max_shown` leaves out, for the service and for `segue score`."""

import math
import time
from collections import Counter
from collections.abc import Iterable

import orjson

from segue_service.stores.store import Log, Store
from segue_service.stores.stored_history import user_hash

RECENT_LISTS = 200
"""How many of a user's newest lists count."""


async def recent_lists(store: Store, user_id: str) -> list[bytes]:
    return await store.read_newest(Log.IMPRESSIONS, user_hash(user_id), RECENT_LISTS)


def ignored_items(
    lists: Iterable[bytes], events: Iterable[tuple[str, float | None]], times: int, days: float
) -> list[str]:
    """The items shown `times` times in `days`, and since the user's last event on them.

    `events` holds the item and the time of each event of interest, oldest first. An event with no
    time may be the latest of all, so its item is never left out.
    """
    since = time.time() - days * 86_400
    last_event = {item: math.inf if at is None or math.isnan(at) else at for item, at in events}
    shown = Counter(
        item
        for impression in map(orjson.loads, lists)
        if (shown_at := impression["timestamp"]) >= since
        for item in impression["items"]
        if shown_at > last_event.get(item, 0)
    )
    return [item for item, count in shown.items() if count >= times]
