"""Which events a version's counts cover, so that each counts once whenever it arrives.

An event has a *cell*, a hash of its item and time, and a *tag*, a hash of its user and type.
User IDs are easy to guess, so tags are keyed with a secret that stays out of the bundle.
"""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from filelock import FileLock

from segue.arrays import Array, Bools, Ints, owners
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.event_log import EventLog
from segue_training.config.cache import cache_folder

CELLS, TAGS, KEY_CHECK = "ledger/cells", "ledger/tags", "ledger/key_check"
ANY_USER = 0
"""The tag of an event that was listed under a secret which this machine doesn't have."""


@dataclass(frozen=True)
class Ledger:
    cells: Array
    tags: Array
    secret: bytes

    @classmethod
    def of(cls, log: EventLog) -> Self:
        """Every event of a log with times, in the log's order."""
        assert log.times is not None
        secret = _secret()
        milliseconds = (log.times * 1000).round().astype(np.int64).view(np.uint64)
        cells = _mix(_digests(log.item_ids)[log.items, 0] ^ _mix(milliseconds))
        users = _digests(log.user_ids, secret)[owners(np.diff(log.offsets))]
        types = _digests(log.type_names or [""])[0 if log.types is None else log.types, 0]
        tags = _mix(_mix(users[:, 0] ^ cells ^ types) + users[:, 1])
        return cls(cells, np.maximum(tags.astype(np.uint32), ANY_USER + 1), secret)

    @classmethod
    def load(cls, version: Version, secret: bytes) -> Self:
        if not version.has(f"{CELLS}.npy"):
            return cls(np.zeros(0, np.uint64), np.zeros(0, np.uint32), secret)
        tags = version.table(TAGS)
        if not np.array_equal(version.table(KEY_CHECK), _digests([""], secret)):
            tags = np.full_like(tags, ANY_USER)
        return cls(version.table(CELLS), tags, secret)

    def save(self, draft: Draft) -> None:
        # Sorted, as the log's own order would show which events are one user's.
        order = self._keys().argsort()
        draft.save(CELLS, self.cells[order])
        draft.save(TAGS, self.tags[order])
        draft.save(KEY_CHECK, _digests([""], self.secret))

    def __getitem__(self, rows: Bools) -> Self:
        return type(self)(self.cells[rows], self.tags[rows], self.secret)

    def add(self, given: Self, times: Array, by_day: bool) -> tuple[Self, Bools]:
        """The ledger with the given events, and which of them it lacked.

        A listed event stands for one given event at most, so equal events all count.
        """
        found = _pair_off(given._keys(), self._keys())
        is_new, is_repeated = found < 0, np.zeros(len(self.cells), np.bool_)
        is_repeated[found[~is_new]] = True

        def match_by_cell(events: Bools, listed: Bools) -> None:
            rows, candidates = (events & is_new).nonzero()[0], (listed & ~is_repeated).nonzero()[0]
            found = _pair_off(given.cells[rows], self.cells[candidates])
            is_new[rows[found >= 0]] = False
            is_repeated[candidates[found[found >= 0]]] = True

        # A guest who signs in appears under another ID in later exports. Where the log repeats
        # earlier events, a listed one that has gone from the same item and moment is that event.
        first_repeated = times[~is_new].min(initial=np.inf)
        if not by_day:
            match_by_cell(times > first_repeated, self.tags != ANY_USER)
        match_by_cell(np.ones_like(is_new), self.tags == ANY_USER)

        rest = self[~is_repeated]
        cells, tags = np.append(rest.cells, given.cells), np.append(rest.tags, given.tags)
        return type(self)(cells, tags, self.secret), is_new

    def _keys(self) -> Array:
        return self.cells ^ _mix(self.tags.astype(np.uint64))


def _pair_off(wanted: Array, pool: Array) -> Ints:
    """For each wanted value, the position of an equal one that no other has taken, or -1."""
    order, pool_order = wanted.argsort(kind="stable"), pool.argsort(kind="stable")
    wanted, pool = wanted[order], pool[pool_order]
    places = pool.searchsorted(wanted) + np.arange(len(wanted)) - wanted.searchsorted(wanted)
    exists = places < pool.searchsorted(wanted, "right")
    found = np.full(len(wanted), -1)
    found[order[exists]] = pool_order[places[exists]]
    return found


def _digests(names: Iterable[str], secret: bytes = b"") -> Array:
    """[names, 2]: 128 bits for each, the same on every machine."""
    digest = partial(hashlib.blake2b, digest_size=16, key=secret)
    joined = b"".join(digest(name.encode()).digest() for name in names)
    return np.frombuffer(joined, "<u8").reshape(-1, 2)


def _mix(values: Array) -> Array:
    """SplitMix64's finaliser: each bit of the result depends on every bit of the value."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _secret() -> bytes:
    """Made on first use. With nowhere to keep it, it lasts for this run alone."""
    path, fresh = cache_folder() / "ledger.key", secrets.token_bytes(32)
    try:
        with FileLock(path.with_suffix(".lock")):
            if not path.exists() or path.stat().st_size != len(fresh):
                path.touch(0o600)
                path.write_bytes(fresh)
            return path.read_bytes()
    except OSError:
        return fresh
