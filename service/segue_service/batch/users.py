"""The users of a scoring job, each with a history, a cart, exclusions and an experiment's arm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from segue.arrays import Ints
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.history import History
from segue.data.mapped_log import MappedLog
from segue.errors import InputError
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
            yield Batch(
                first,
                histories,
                self._type_names,
                self._arms[first:last],
                {n: np.unique(cart.items) for n, cart in enumerate(carts) if len(cart.items)},
                {n: items for n, items in enumerate(excluded) if len(items)},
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
