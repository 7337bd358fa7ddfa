"""Counts what the lists are like. A request only adds to plain numbers and lists, which go to
Prometheus and to the other workers in bulk, since one Prometheus counter costs more than all this.
"""

from collections import defaultdict
from collections.abc import Callable

from segue.live.catalog import LiveCatalog
from segue.ranking.jobs import Job
from segue.ranking.recommendation import Recommendation
from segue_service.stores.activity import Shown
from segue_service.telemetry.metrics import Metrics


class Tally:
    def __init__(self, metrics: Metrics, catalog: Callable[[], LiveCatalog]) -> None:
        self._metrics, self._catalog = metrics, catalog
        self._lists: dict[tuple[str | None, str | None], int] = defaultdict(int)
        self._item_ids: list[str] = []
        self._history_items = 0
        self._shown = Shown()

    def count(self, job: Job, answer: Recommendation, store_failed: bool) -> None:
        self._lists[answer.slot, answer.arm] += 1
        if job.plan.slot.external:
            return
        items, query = answer.items, job.query
        self._shown.lists += 1
        self._item_ids += [item.item_id for item in items]
        self._history_items += len(query.history.items)
        if len(items) < query.k:
            self._count_short(job, answer)
        if store_failed or job.fell_back or job.unknown_items:
            self._count_fallback(job, answer.slot or "", store_failed)
        if job.plan.mistakes or job.unplaced_pins:
            for mistake in job.mistakes:
                self._metrics.mistakes(mistake.rule, answer.slot or "").inc()

    def flush(self) -> None:
        """Bring this worker's Prometheus counters up to date."""
        if not self._lists:
            return
        metrics, item_ids = self._metrics, self._item_ids
        for (slot, arm), lists in self._lists.items():
            metrics.impressions(slot or "", arm or "").inc(lists)
        metrics.answered_items.inc(len(item_ids))
        metrics.answered_new_items.inc(self._catalog().count_new(item_ids))
        metrics.history_items.inc(self._history_items)
        self._shown.items.update(item_ids)
        self._lists.clear()
        self._item_ids, self._history_items = [], 0

    def take(self) -> Shown:
        """What has been shown since the last call."""
        self.flush()
        shown, self._shown = self._shown, Shown()
        return shown

    def _count_short(self, job: Job, answer: Recommendation) -> None:
        """A list is not short for the end of a cursor, of `only_seen` or of its candidates."""
        request, length = job.request, len(answer.items)
        if (job.scroll and job.scroll.shown) or getattr(request, "only_seen", None):
            return
        if request.candidates is None or length < len(set(request.candidates)):
            lists = self._metrics.short_lists if length else self._metrics.empty_lists
            lists(answer.slot or "").inc()
            self._shown.quality["short" if length else "empty"] += 1

    def _count_fallback(self, job: Job, slot: str, store_failed: bool) -> None:
        metrics, quality, unknown = self._metrics, self._shown.quality, len(job.unknown_items)
        if store_failed or job.fell_back:
            reason = "unknown_items" if unknown else "no_history"
            metrics.fallbacks("history_store" if store_failed else reason, slot).inc()
            quality["fallback"] += 1
        if unknown:
            metrics.unknown_items.inc(unknown)
            self._history_items += unknown
            quality["unknown_items"] += 1
