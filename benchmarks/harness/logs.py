"""Event logs, as frames and as the histories of requests."""

import numpy as np
import polars as pl

from segue.bundle.opening import Bundle
from segue.readers.events import read_log
from segue.readers.options import ReadOptions


def read_as_trained(bundle, source):
    return read_log(source, ReadOptions.model_validate(Bundle(bundle).peek().manifest.reading))


def events_of(log):
    """The events of the users who are not guests, with the columns that `/events` takes."""
    log = log.without_guests()
    users = np.arange(len(log.user_ids)).repeat(np.diff(log.offsets))
    columns = {"user_id": log.user_ids.gather(users), "item_id": log.item_ids.gather(log.items)}
    if log.times is not None:
        columns["timestamp"] = pl.Series(log.times)
    if log.types is not None:
        columns["event_type"] = pl.Series(log.type_names).gather(log.types)
    return pl.DataFrame(columns)


def read_histories(bundle, source, users=2_000):
    """By user ID, up to 200 of the newest events of some users, spread evenly over the log."""
    log = read_as_trained(bundle, source)
    item_ids, histories = log.item_ids.to_list(), {}
    for user in range(0, len(log.user_ids), max(1, len(log.user_ids) // users)):
        rows = range(log.offsets[user], log.offsets[user + 1])[-200:]
        histories[log.user_ids[user]] = [
            {"item_id": item_ids[log.items[row]]}
            | ({} if log.times is None else {"timestamp": float(log.times[row])})
            for row in rows
        ]
    return histories
