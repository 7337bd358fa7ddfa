"""The users of a scoring job, each with a history, a context, a cart, exclusions and an arm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from segue.arrays import Ints, owners
from segue.bundle.manifest import Manifest
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.history import History
from segue.data.mapped_log import MappedLog
from segue.data.visits import log_end
from segue.errors import InputError
from segue.live.records import Records
from segue.ranking.request import MAX_CART
from segue.ranking.slots import Slot
from segue.readers.wording import quoted
from segue_service.batch.task import Batch
from segue_service.journal.max_shown import ignored_items, recent_lists
from segue_service.stores.client import StoreClient
from segue_service.stores.store import Store


class Users:
    """Everyone in the log or in the file of carts, sorted by ID."""

    def __init__(
        self,
        log: EventLog,
        carts: EventLog | None,
        catalog: Catalog,
        slots: Sequence[Slot],
        store: StoreClient,
        at: float | None,
    ) -> None:
        self._catalog, self._store = catalog, store
        self._max_shown = [slot.defaults.get("max_shown") for slot in slots]
        self.ids = log.user_ids
        self._carts: MappedLog | None = None
        if carts is not None:
            _check_cart_sizes(carts)
            self.ids = pl.concat([log.user_ids, carts.user_ids]).unique().sort()
            log = _with_users(log, self.ids)
            self._carts = MappedLog(_with_users(carts, self.ids), catalog, ())
        # The log's own event types, as `only_seen` may name one that the models don't tell apart.
        self._type_names = ("", *log.type_names)
        self._events = MappedLog(log, catalog, log.type_names)
        logs = filter(None, (self._events, self._carts))
        self.unknown_events = sum(int(np.count_nonzero(mapped.items < 0)) for mapped in logs)

        self._contexts = _last_contexts(log, at)
        self._arms = np.zeros(len(self.ids), np.int8)
        self._arm_names = [slot.arm for slot in slots]
        if experiment := slots[0].experiment:
            self._arms[:] = [self._arm_names.index(experiment.arm_of(user)) for user in self.ids]

    def columns(self) -> pl.DataFrame:
        """What the output says of each user: their ID, and their arm if there is an experiment."""
        frame = pl.DataFrame({"user_id": self.ids})
        if any(self._arm_names):
            return frame.with_columns(arm=pl.Series(self._arm_names).gather(self._arms))
        return frame

    def batches(self, size: int) -> Iterator[Batch]:
        for first in range(0, len(self.ids), size):
            last = first + size
            carts = self._carts.histories(first, last) if self._carts else []
            histories = self._events.histories(first, last)
            excluded = self._events.dislikes(first, last)
            if any(self._max_shown):
                ignored = self._store.run(partial(self._ignored, first, histories)) or {}
                for n, items in ignored.items():
                    excluded[n] = np.union1d(excluded[n], items)
            contexts = self._contexts[first:last].rows(named=True)
            yield Batch(
                first,
                histories,
                self._type_names,
                self._arms[first:last],
                {n: np.unique(cart.items) for n, cart in enumerate(carts) if len(cart.items)},
                {n: items for n, items in enumerate(excluded) if len(items)},
                [{name: own for name, own in row.items() if own} for row in contexts]
                or [{}] * len(histories),
            )

    async def _ignored(
        self, first: int, histories: Sequence[History], store: Store
    ) -> dict[int, Ints]:
        """What `max_shown` leaves out for a batch's users, going by the service's journal."""
        ignored = {}
        for n, history in enumerate(histories):
            limit = self._max_shown[self._arms[first + n]]
            if limit and (lists := await recent_lists(store, self.ids[first + n])):
                item_ids = (self._catalog.ids[item] for item in history.items.tolist())
                events = zip(item_ids, history.times.tolist(), strict=True)
                ignored[n] = self._catalog.known(
                    ignored_items(lists, events, limit.times, limit.days)
                )
        return ignored


def uncounted_events(log: EventLog, manifest: Manifest, at: float | None) -> Records | None:
    """The log's events after those that the version has counted, up to the moment `at`."""
    if log.times is None or not len(log.times) or (since := manifest.data.counted_until) is None:
        return None
    is_new = (log.times > since) & (log.times <= (log_end(log.times) if at is None else at))
    return Records.of_log(log, is_new, manifest.context_columns) if is_new.any() else None


def _last_contexts(log: EventLog, at: float | None) -> pl.DataFrame:
    """A row for each user, with each column's last value up to the moment `at`."""
    if log.context is None:
        return pl.DataFrame()
    users, columns = owners(np.diff(log.offsets)), []
    is_past = True if at is None or log.times is None else log.times <= at
    for column in log.context:
        events = (column.is_not_null().to_numpy() & is_past).nonzero()[0]
        last = np.full(len(log.user_ids), -1)
        np.maximum.at(last, users[events], events)
        columns.append(column.gather(pl.Series(last).replace(-1, None)))
    return pl.DataFrame(columns)


def _with_users(log: EventLog, user_ids: pl.Series) -> EventLog:
    """The log over more users, the added ones with no events."""
    starts = log.offsets[log.user_ids.search_sorted(user_ids).to_numpy()]
    return replace(log, user_ids=user_ids, offsets=np.append(starts, len(log.items)), guests=None)


def _check_cart_sizes(carts: EventLog) -> None:
    sizes = np.diff(carts.offsets)
    if sizes.max(initial=0) > MAX_CART:
        raise InputError(
            f"--carts: the user {quoted(carts.user_ids[int(sizes.argmax())])} has {sizes.max():,} "
            f"rows, and a cart holds at most {MAX_CART} items. Give only what is in carts now."
        )
