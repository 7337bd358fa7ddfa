"""Folding held-out events into the live counts as time passes, between one case and the next."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.manifest import Manifest
from segue.bundle.opening import Version
from segue.data.event_log import EventLog
from segue.data.visits import log_end
from segue.live.catalog import ROOM
from segue.live.counts import SHORTEST, LiveCounts
from segue.live.records import Records
from segue.ranking.recommender import Recommender
from segue.runtimes import Runtime

LAG = 0.1
"""Cases within this share of the shortest half-life are ranked together, on the first's counts."""
LARGEST_BATCH = 256


def for_replay(version: Version, runtime: Runtime, log: EventLog) -> Recommender:
    """A recommender that has an index for each of the log's items, so that cases can name them.

    An item that the version lacks is still offered only once the replay has brought it users.
    """
    unknown = log.item_ids.filter(~log.item_ids.is_in(version.catalog_frame()["item_id"].implode()))
    recommender = Recommender(version, runtime, room=max(ROOM, 4 * len(unknown)))
    recommender.catalog.new.admit(unknown.to_list(), lambda: np.zeros(0))
    return recommender


class Replay:
    def __init__(self, live: LiveCounts, records: Records) -> None:
        """`records` are in order of time, and go on from the counts as they stand now."""
        self._live, self._records, self._start = live, records, live.saved()

    @classmethod
    def after_log_of(cls, manifest: Manifest, live: LiveCounts, log: EventLog) -> Self:
        """The events of `log` that come after those which a version has counted."""
        assert log.times is not None
        is_new = (log.times > (manifest.data.counted_until or 0)) & (
            log.times <= log_end(log.times)
        )
        return cls(live, Records.of_log(log, is_new, live.columns))

    def batches(self, times: Floats) -> Iterator[Ints]:
        """The places of these moments, earliest first, each batch once all before it is folded.

        Nothing that happens at a moment, or later, is folded before it. Afterwards the counts are
        as they were.
        """
        order = times.argsort(kind="stable")
        moments, lag = times[order], LAG * self._live.half_lives[SHORTEST]
        start = folded = 0
        try:
            while start < len(order):
                due = int(self._records.times.searchsorted(moments[start]))
                self._live.fold(self._records[folded:due])
                end = min(
                    int(moments.searchsorted(moments[start] + lag, "right")), start + LARGEST_BATCH
                )
                yield order[start:end]
                start, folded = end, due
        finally:
            self._live.restore(self._start)
