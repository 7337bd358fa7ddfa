"""The cursor of an endless list. It is all the state there is, so any worker can go on from it.

A cursor holds a short hash of each item shown, and a page is the best of the other items. So moving
counts, a growing history and a new version can reorder what is left, but not repeat or skip it.

    base64url(check, masked(items shown, anchor, hashes))

The check and the mask come from the request's own fields, and no secret. A forged cursor can only
leave items out, as `exclude` can, and a cursor outlives restarts and changes of key.
"""

import base64
import hashlib
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import orjson

from segue.arrays import Array, Ints, ranges
from segue.errors import RequestError
from segue.live.catalog import ROOM, LiveCatalog
from segue.ranking.promotions import MAX_ITEMS
from segue.ranking.request import ListRequest

HASH_BYTES = 5
"""Two of a list's 1,000 items share a hash, and so one is skipped, in one list of two million."""
CHECK_BYTES, COUNT_BYTES = 8, 2
NO_ANCHOR = bytes(HASH_BYTES)
MAY_CHANGE = ("k", "at", "cart", "history", "include", "explain")
"""From page to page. A cursor is bound to all of a request's other fields."""


def item_hash(item_id: str) -> bytes:
    return hashlib.blake2s(item_id.encode(), digest_size=HASH_BYTES).digest()


class Scroll(NamedTuple):
    """An endless list, as far as it has been read."""

    key: bytes
    """A digest of the user and the fields that may not change."""
    anchor: bytes
    """The hash of the newest item of a history that was sent. With no `user_id`, a later page is
    the same user's if its history still has that item.
    """
    shown: int = 0
    hashes: tuple[bytes, ...] = ()
    """Of the items shown, in order, and before them those of the page's other rows."""

    @classmethod
    def of(cls, request: ListRequest, user_id: str | None) -> Self:
        """Raises `RequestError` unless the cursor is true, or was made for this request."""
        others = {*MAY_CHANGE, "cursor", "user_id"}
        fields = request.model_dump(mode="json", exclude=others, exclude_none=True, warnings=False)
        key = hashlib.sha256(orjson.dumps([user_id, fields], option=orjson.OPT_SORT_KEYS)).digest()
        sent, anchor = request.history[::-1] if user_id is None else [], NO_ANCHOR
        if sent:
            newest = max(sent, key=lambda event: event.get("timestamp") or math.inf)
            anchor = item_hash(newest["item_id"])
        if not isinstance(request.cursor, str):
            return cls(key, anchor)
        body = _opened(request.cursor, key)
        starts = range(COUNT_BYTES, len(body), HASH_BYTES)
        earlier, *hashes = (body[start : start + HASH_BYTES] for start in starts)
        if earlier != NO_ANCHOR and all(item_hash(event["item_id"]) != earlier for event in sent):
            raise RequestError(
                "cursor: is from a request with another history. A history may grow from page to "
                "page, and must keep its newest item."
            )
        return cls(key, anchor, int.from_bytes(body[:COUNT_BYTES]), tuple(hashes))

    @property
    def room(self) -> int:
        return MAX_ITEMS - len(self.hashes)

    def next_cursor(self, item_ids: Sequence[str], other_rows: Iterable[str]) -> str | None:
        """The cursor once these items are shown too, or None if that fills it."""
        hashes = [*map(item_hash, other_rows), *self.hashes, *map(item_hash, item_ids)]
        newest_first = dict.fromkeys(reversed(hashes))
        if len(newest_first) >= MAX_ITEMS:
            return None
        shown = (self.shown + len(item_ids)).to_bytes(COUNT_BYTES)
        return _sealed(b"".join([shown, self.anchor, *reversed(newest_first)]), self.key)


def _sealed(body: bytes, key: bytes) -> str:
    check = hashlib.blake2s(body, digest_size=CHECK_BYTES, key=key).digest()
    return base64.urlsafe_b64encode(check + _masked(body, key + check)).decode().rstrip("=")


def _opened(cursor: str, key: bytes) -> bytes:
    with suppress(ValueError):
        data = base64.urlsafe_b64decode(cursor + "==")
        body = _masked(data[CHECK_BYTES:], key + data[:CHECK_BYTES])
        hashes, rest = divmod(len(body) - COUNT_BYTES, HASH_BYTES)
        if 0 < hashes <= MAX_ITEMS and not rest and _sealed(body, key) == cursor:
            return body
    raise RequestError(
        "cursor: is damaged, or is from another request. From page to page, only these fields may "
        f"change: {', '.join(MAY_CHANGE)}."
    )


def _masked(data: bytes, seed: bytes) -> bytes:
    """Its own inverse. A cursor that is found in a log can't be read without its request."""
    mask = hashlib.shake_128(seed).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


class ItemHashes:
    """Finds a cursor's items in this version's catalog, whichever version showed them."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self._cached_hash = lru_cache(ROOM)(item_hash)
        self._of_new_items = lru_cache(1)(self._hash_new_items)

    def find(self, hashes: Sequence[bytes]) -> Ints:
        """The new items that have these hashes, and then the bundle's, each in the same order."""
        known, items = self._of_bundle
        wanted = np.array(hashes, known.dtype)
        starts = known.searchsorted(wanted)
        counts = known.searchsorted(wanted, "right") - starts
        found = items[ranges(starts, counts)]
        if counts.all():
            return found
        new = self._of_new_items(self._catalog.new.changes)
        return np.append(self._catalog.known([new[own] for own in hashes if own in new]), found)

    @cached_property
    def _of_bundle(self) -> tuple[Array, Ints]:
        """The items' hashes in order, and the item that has each."""
        ids = self._catalog.ids[: len(self._catalog)]
        hashes = np.fromiter(map(item_hash, ids), f"S{HASH_BYTES}", len(ids))
        order = hashes.argsort()
        return hashes[order], order

    def _hash_new_items(self, changes: int) -> dict[bytes, str]:
        ids = self._catalog.ids[len(self._catalog) :]
        return dict(zip(map(self._cached_hash, ids), ids, strict=True))
