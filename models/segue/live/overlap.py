"""Which of the feed's events a bundle has already counted, from the log that it was made of."""

import math

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.bundle.manifest import Manifest
from segue.bundle.opening import Version
from segue.data.catalog import Catalog
from segue.data.visits import DAY
from segue.live.records import Records

TABLE = "live/newest"
"""The second and the item of the log's newest events, as sorted `keys`."""
MOST_EVENTS = 1_000_000
ITEM_BITS = 30


def keys(times: Floats, items: Ints) -> Ints:
    return np.floor(times).astype(np.int64) << ITEM_BITS | items


def log_ends_at(manifest: Manifest) -> float:
    """In whole seconds. It is 0 for a log without times, as that could be of any time."""
    data = manifest.data
    end = 0 if data.counted_until is None else data.counted_until + DAY * data.by_day
    return math.floor(min(end, manifest.created.timestamp()))


class Overlap:
    """An event after the end of the log is new. Of the others, only those that arrived late can be
    missing from the log, and they are looked for among its newest events.
    """

    def __init__(self, version: Version, catalog: Catalog) -> None:
        data, self._catalog = version.manifest.data, catalog
        self._keys = version.table(TABLE) if version.has(f"{TABLE}.npy") else np.zeros(0, np.int64)
        self._end, self.arrived_by = -math.inf, log_ends_at(version.manifest)
        """The log has all that arrived before this time, so a follower can start here."""
        if data.counted_until is not None:
            # A log may have rounded its times, so its whole last second is in doubt.
            self._end = math.floor(data.counted_until) + (DAY if data.by_day else 1)
        if data.counted_until and data.counted_until > self.arrived_by + 1 and not data.by_day:
            # A wrong clock has dated the log's end ahead. Its newest earlier event is a better one.
            earlier = self._keys[: self._keys.searchsorted(int(self.arrived_by) << ITEM_BITS)]
            self.arrived_by = float(earlier[-1] >> ITEM_BITS) if len(earlier) else self.arrived_by
        self._matched = np.zeros(len(self._keys) + 1, np.int32)
        """At the first of each run of equal keys: how many of the feed's events it stood for."""

    def uncounted(self, records: Records) -> Bools:
        """Of records that arrived after `arrived_by`. Give it each only once, in order."""
        is_new = records.times >= self._end
        oldest = self._keys[0] >> ITEM_BITS if len(self._keys) else math.inf
        if len(late := (~is_new & (records.times >= oldest)).nonzero()[0]):
            items = self._catalog.lookup(list(records.ids))[records.items[late, 0]]
            own = np.where(items < 0, -1, keys(records.times[late], items))
            order = own.argsort(kind="stable")
            own, late = own[order], late[order]
            firsts, ends = (self._keys.searchsorted(own, side) for side in ("left", "right"))
            turns = self._matched[firsts] + np.arange(len(own)) - own.searchsorted(own)
            is_new[late] = is_missing = turns >= ends - firsts
            np.add.at(self._matched, firsts[~is_missing], 1)
        return is_new
