"""Counts that follow events as they come: what is taken, where, and after or with what.

Training, evaluation, `refresh --log`, `score` and the service all add to them with `fold`.
"""

import io
import sys
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import orjson
import polars as pl

from segue.arrays import Array, Floats, Ints
from segue.bundle.opening import Version
from segue.data.catalog import as_read
from segue.kernels import fold as kernel
from segue.kernels.fold import ALL, CLOCK, FIXED_GROUPS, LIVE_EVENTS, SPANS, Tables
from segue.live.catalog import FEWEST_USERS, LiveCatalog
from segue.live.edits import ItemEdits
from segue.live.names import Names
from segue.live.records import Records, value_name

FILE = "live/counts.npz"
SHORTEST, LONGEST = 0, SPANS - 1
VALUES = 1_024
"""Numbers for the context's values, over all its columns. Three quarters can be in use at once."""
GROUP_SLOTS = 4_096
"""How many items are counted for each value."""
GROUP_BEST = 100
"""How many of a value's most taken items are ranked."""
PAIR_ROWS, PAIR_SLOTS = 32_768, 64
"""How many items have their neighbours counted, and how many neighbours each has."""
TRUSTED_EVENTS = 50
"""From this many events since training, the live counts have their whole say."""
LONGEST_ID_BYTES = 600
"""The most memory that a new item's ID may take. 256 characters fit, unless one is as rare as an
emoji."""
FADED = 0.02
"""A count under this is not stored."""

Saved = Mapping[str, Array]


class LiveCounts:
    """One thread may fold while others read. No table moves or shrinks, so they need no lock."""

    def __init__(
        self, catalog: LiveCatalog, columns: Sequence[str], half_lives: Sequence[float]
    ) -> None:
        self.catalog, self.columns = catalog, tuple(columns)
        self.half_lives = np.array(half_lives, np.float64)
        self.trained_items = len(catalog)
        """Scales `trained_shares` to a mean of 1. A refresh leaves it, unlike the catalog size."""
        self.clear()

    @classmethod
    def load(cls, version: Version, catalog: LiveCatalog, popularity: Floats) -> Self:
        """The counts as they stood at the end of the version's log."""
        manifest = version.manifest
        counts = cls(
            catalog, manifest.context_columns, manifest.models["trending"].config["half_lives"]
        )
        counts.trained_items = manifest.data.trained_items
        if version.has(FILE):
            with np.load(version.file(FILE)) as saved:
                counts.restore(saved)
        else:
            counts.seed(popularity, manifest.data.counted_until)
        return counts

    def clear(self) -> None:
        size, groups = self.catalog.size, len(FIXED_GROUPS) + VALUES * bool(self.columns)
        self.catalog.users = np.zeros(size, np.int32)
        self.tables = Tables(
            half_lives=self.half_lives,
            units=np.ones(SPANS),
            leaders=np.zeros(SPANS),
            state=np.array([-np.inf, 0, 0, 0]),
            witnesses=np.zeros(kernel.WITNESSES, np.int64),
            taken=np.zeros((size, SPANS), np.float32),
            users=self.catalog.users,
            first_met=np.zeros(size),
            totals=np.zeros((groups, SPANS)),
            group_keys=np.zeros((groups, GROUP_SLOTS), np.int32),
            group_counts=np.zeros((groups, GROUP_SLOTS, SPANS), np.float32),
            pair_rows=np.zeros(size, np.int32),
            pair_owners=np.zeros(PAIR_ROWS, np.int32),
            pair_keys=np.zeros((PAIR_ROWS, PAIR_SLOTS), np.int32),
            pair_counts=np.zeros((PAIR_ROWS, PAIR_SLOTS, 2 * SPANS), np.float32),
        )
        self.trained_shares = np.zeros(size, np.float32)
        """[items]: each one's share of the longest count when the models were trained."""
        self._review_new_items()
        self._values = Names({}, [""] * len(FIXED_GROUPS), VALUES)
        self._orders: dict[tuple[int, int], Ints] = {}

    @property
    def clock(self) -> float:
        """The time of the newest event. Minus infinity before the first."""
        return float(self.tables.state[CLOCK])

    @property
    def memory_seconds(self) -> float:
        """An event of this age has all but faded, even from the longest count."""
        return 4 * float(self.half_lives[LONGEST])

    def is_replaying(self, now: float) -> bool:
        """Whether the events since training are an old log's: even the newest is long past."""
        return now - self.clock > self.memory_seconds and self.trust(now) == 1

    def trust(self, at: float) -> float:
        """0 to 1: how far these counts should change a list for the moment `at`.

        It is 0 until events have come since training, and for a moment well before the newest.
        """
        state = self.tables.state
        if at < state[CLOCK] - self.half_lives[SHORTEST]:
            return 0.0
        return min(float(state[LIVE_EVENTS]) / TRUSTED_EVENTS, 1.0)

    def has_effect(self, at: float, context: Mapping[str, str]) -> bool:
        """Whether there is anything here, for this request, that the bundle's models don't know."""
        return self.trust(at) > 0 or bool(context and max([-1, *self.groups_of(context)]) >= 0)

    def fade(self, at: float) -> float:
        """What the shortest counts are worth at a later moment, if no event comes until then."""
        if not at > self.clock:
            return 1.0
        leader = self.tables.leaders[SHORTEST] / self.tables.units[SHORTEST]
        steps = min((at - self.clock) / self.half_lives[SHORTEST], kernel.LONGEST_STEP)
        return max(2**-steps, kernel.LEAST_LEADER / max(leader, kernel.LEAST_LEADER))

    def groups_of(self, context: Mapping[str, str]) -> list[int]:
        """The group of each column's value, or -1 where it has none or was never met."""
        index = self._values.index
        return [index.get(value_name(name, context.get(name, "")), -1) for name in self.columns]

    def has_followers(self, item: int) -> bool:
        """Whether an item that can be offered has been taken soon after this one."""
        if (row := self.tables.pair_rows[item] - 1) < 0:
            return False
        follows = self.tables.pair_counts[row, :, :SPANS].any(axis=1)
        return bool(self.catalog.offered[self.tables.pair_keys[row, follows] - 1].any())

    def context_values(self) -> dict[str, list[str]]:
        """Each context column's values that have been met, the most frequent first."""
        groups = dict(self._values.index)  # A fold may add to it meanwhile.
        names = sorted(groups, key=lambda name: -self.tables.totals[groups[name], LONGEST])
        starts = {column: value_name(column, "") for column in self.columns}
        return {
            column: [name.removeprefix(start) for name in names if name.startswith(start)]
            for column, start in starts.items()
        }

    def order(self, group: int, span: int) -> Ints:
        """The group's items that can be offered, the most taken first."""
        orders = self._orders  # A fold replaces it, so an order made meanwhile is not kept.
        if (order := orders.get((group, span))) is None:
            tables, items = self.tables, self.tables.group_keys[group].astype(np.int64) - 1
            counts = (
                tables.taken[items, span] if group == ALL else tables.group_counts[group, :, span]
            )
            # The bits of a positive float order as it does. Sorting them with the item in the low
            # half is ten times as quick as a stable argsort, and every fold calls for it again.
            keys = -counts.view(np.int32).astype(np.int64) << 32 | items
            keys = np.sort(keys[(items >= 0) & self.catalog.offered[items]])
            order = orders[group, span] = keys[: None if group == ALL else GROUP_BEST] & 0xFFFFFFFF
        return order

    def withhold(self, item_ids: pl.Series) -> None:
        self.catalog.withhold(item_ids)
        self._orders = {}

    def edit(self, edits: ItemEdits, are_all: bool = False) -> None:
        self.catalog.edit(edits, are_all)
        if are_all or edits.added:
            self._orders = {}

    def fold(self, records: Records) -> None:
        """Count these events, in this order."""
        start = 0
        while start < len(records):
            part = records[start : start + self.catalog.new.most_at_once]
            if len(part.values) > self._values.most_at_once:  # Only so many can be new at once.
                part = part[: max(_fitting(part.contexts, self._values.most_at_once), 1)]
            start += len(part)
            items = self._items(part)
            if not (is_named := items[:, 0] >= 0).all():
                part, items = part[is_named], items[is_named]
            groups = self._groups(part)
            in_visit, since = np.ascontiguousarray(part.in_visit), np.ascontiguousarray(part.since)
            kernel.fold(
                self.tables, items, groups, np.ascontiguousarray(part.times), in_visit, since
            )
            self.catalog.review(items[~self.catalog.offered[items[:, 0]], 0])
            self._orders = {}

    def _items(self, records: Records) -> Ints:
        """The records' items by the catalog's indices. New items get theirs here."""
        catalog, (codes, places) = self.catalog, _distinct(records.items, len(records.ids))
        ids = list(map(records.ids.__getitem__, codes.tolist()))
        items, taken = catalog.lookup(ids), places[:, 0]
        if (items[taken] < 0).any():
            new = taken[(items[taken] < 0) | (items[taken] >= len(catalog))]
            named = (as_read(ids[at]) for at in new.tolist())
            wanted = [id_ for id_ in named if sys.getsizeof(id_) <= LONGEST_ID_BYTES]
            self._forget_items(catalog.new.admit(wanted, self._item_strengths))
            items = catalog.lookup(ids)
        return np.append(items, -1)[places]

    def _groups(self, records: Records) -> Ints:
        codes, places = _distinct(records.contexts, len(records.values))
        names = [records.values[code] for code in codes.tolist()]
        gone = self._values.admit(names, lambda: self.tables.totals[:, LONGEST])
        for table in (self.tables.totals, self.tables.group_keys, self.tables.group_counts):
            table[gone] = 0
        return np.append(self._values.lookup(names), -1)[places]

    def _item_strengths(self) -> Floats:
        """An item that too few users have taken goes before any that is still being taken."""
        counts = self.tables.taken[:, LONGEST - 1] / self.tables.units[LONGEST - 1]
        return np.where(self.tables.users >= FEWEST_USERS, counts, counts / FEWEST_USERS)

    def _forget_items(self, items: Ints) -> None:
        if not len(items):
            return
        tables, is_gone = self.tables, np.append(False, self.catalog.mask_of(items))
        rows = tables.pair_rows[items]
        rows = rows[rows > 0] - 1
        tables.pair_owners[rows] = tables.pair_keys[rows] = tables.pair_counts[rows] = 0
        tables.taken[items] = tables.users[items] = tables.pair_rows[items] = 0
        self.catalog.review(items)
        for keys, counts in self._slot_tables().values():
            slots = is_gone[keys].nonzero()
            keys[slots] = counts[slots] = 0

    def seed(self, popularity: Floats, until: float | None) -> None:
        """Start a bundle that has no live counts from its popularity, worth only a few events."""
        tables, size = self.tables, len(popularity)
        counts = popularity * (kernel.LEAST_LEADER / max(float(popularity.max()), 1e-9))
        tables.taken[:size], tables.leaders[:] = counts[:, None], counts.max()
        tables.totals[ALL], tables.users[:size] = counts.sum(), popularity > 0
        tables.state[CLOCK] = -np.inf if until is None else until
        self.mark_trained()

    def mark_trained(self) -> None:
        """The models have learned all that has been folded so far."""
        tables = self.tables
        self.trained_shares[:] = tables.taken[:, LONGEST] / max(tables.totals[ALL, LONGEST], 1e-9)
        tables.state[LIVE_EVENTS] = 0

    def saved(self) -> dict[str, Array]:
        """A copy, without what has faded away. Only the bundle's own items outlast a restart."""
        tables, units, size = self.tables, self.tables.units, len(self.catalog.ids)
        saved = {
            "state": tables.state.copy(),
            "witnesses": tables.witnesses.copy(),
            "leaders": tables.leaders / units,
            "totals": tables.totals / units,
            "taken": (tables.taken[:size] / units).astype(np.float32),
            "pair_owners": tables.pair_owners.copy(),
            "values": np.frombuffer(orjson.dumps(self._values.index), np.uint8),
            "trained_shares": self.trained_shares[:size].copy(),
        }
        saved |= {name: getattr(tables, name)[:size].copy() for name in _BY_ITEM}
        for name, (keys, counts) in self._slot_tables().items():
            slots = keys.ravel().nonzero()[0]
            own = counts.reshape(keys.size, -1)[slots] / np.resize(units, counts.shape[2])
            kept = own.max(axis=1, initial=0) >= FADED
            saved[f"{name}_slots"] = slots[kept].astype(np.int32)
            saved[f"{name}_keys"] = keys.ravel()[slots[kept]]
            saved[f"{name}_counts"] = own[kept].astype(np.float32)
        return saved

    def restore(self, saved: Saved) -> None:
        """Go back to what `saved` gave. The catalog may have grown since."""
        self.clear()
        tables = self.tables
        for name in ("state", "witnesses", "leaders", "totals", "taken", "pair_owners", *_BY_ITEM):
            own = saved[name]
            getattr(tables, name)[: len(own)] = own
        shares = saved["trained_shares"]
        self.trained_shares[: len(shares)] = shares
        for name, (keys, counts) in self._slot_tables().items():
            slots = saved[f"{name}_slots"]
            keys.ravel()[slots] = saved[f"{name}_keys"]
            counts.reshape(keys.size, -1)[slots] = saved[f"{name}_counts"]
        self._values.restore(orjson.loads(saved["values"].tobytes()))
        self._review_new_items()

    def to_file(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **self.saved())
        return buffer.getvalue()

    def _review_new_items(self) -> None:
        self.catalog.review(np.arange(len(self.catalog), len(self.catalog.ids)))

    def _slot_tables(self) -> dict[str, tuple[Ints, Floats]]:
        tables = self.tables
        return {
            "group": (tables.group_keys, tables.group_counts),
            "pair": (tables.pair_keys, tables.pair_counts),
        }


_BY_ITEM = "users", "first_met", "pair_rows"


def _distinct(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct codes but -1, and each code's place among them, which for -1 is -1.

    Codes are under `size`.
    """
    if size > codes.size:
        distinct = np.unique(codes[codes >= 0])
        return distinct, np.where(codes >= 0, distinct.searchsorted(codes), -1)
    is_used = np.zeros(size + 1, np.bool_)
    is_used[codes] = True
    return is_used[:-1].nonzero()[0], np.append(is_used[:-1].cumsum() - 1, -1)[codes]


def _fitting(codes: Ints, most: int) -> int:
    """How many of the first rows have at most `most` distinct codes between them."""
    if codes.size <= most:
        return len(codes)
    firsts = np.sort(np.unique(codes, return_index=True)[1])
    return int(firsts[most]) // codes.shape[1] if len(firsts) > most else len(codes)
