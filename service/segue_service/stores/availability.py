"""Which items are unavailable. The store has the list, and each worker keeps a copy of it.

The list may hold a million IDs. So it is stored in pieces, of which a change writes and a worker
reads only those that differ. It is handled in threads, and by polars, which releases the GIL.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import orjson
import polars as pl

from segue.errors import RequestError
from segue_service.stores.feed import edit_line
from segue_service.stores.store import Store, StoreError, Writes

EDIT = "availability"
"""The name of a change's record in the feed."""
REVISION = "unavailable:revision"
"""A token for each piece, which changes with it, separated by spaces."""
MAX_UNAVAILABLE = 1_000_000
PIECE_ITEMS = 50_000
NO_ITEMS = pl.Series([], dtype=pl.String)


class Piece(NamedTuple):
    token: bytes
    items: pl.Series


async def read_unavailable(store: Store) -> pl.Series:
    return _joined(await _read_pieces(store, []))


class Availability:
    def __init__(self, store: Store, apply: Callable[[pl.Series], None]) -> None:
        """`apply` is called in a thread, with the whole list, whenever that has changed."""
        self._store = store
        self._apply = apply
        self._pieces: list[Piece] = []
        self._refreshing = asyncio.Lock()
        self._changing = asyncio.Lock()
        self.is_known = False
        """False until the store has answered once."""

    async def set(self, unavailable: Sequence[str], available: Sequence[str], replace: bool) -> int:
        """Change the list, and say how long it now is."""
        async with self._changing:
            # The change is worked out before the transaction, which holds up every other write.
            while True:
                before = await _read_pieces(self._store, self._pieces)
                kept = [] if replace else before
                after = await asyncio.to_thread(_changed, kept, unavailable, available)
                writes = await asyncio.to_thread(_writes, before, after)
                if await self._store.update([REVISION], partial(_if_still, before, writes)):
                    break
            with suppress(StoreError):  # The change is stored, and the feed will bring it back.
                await self.reread()
        return sum(len(piece.items) for piece in after)

    async def listed(self) -> pl.Series:
        await self.reread()
        return _joined(self._pieces)

    async def reread(self) -> None:
        """Take up any change."""
        async with self._refreshing:
            pieces = await _read_pieces(self._store, self._pieces)
            if _tokens(pieces) != _tokens(self._pieces):
                await asyncio.to_thread(self._apply, _joined(pieces))
                self._pieces = pieces
            self.is_known = True


def _piece_key(number: int) -> str:
    """Each piece is a JSON array of item IDs."""
    return f"unavailable:items:{number}" if number else "unavailable:items"


async def _read_pieces(store: Store, known: Sequence[Piece]) -> list[Piece]:
    """The pieces of one revision. Those that are `known` are not read again."""
    by_token = dict(known)
    [revision] = await store.read([REVISION])
    while True:
        tokens = (revision or b"").split()
        missing = next((n for n, token in enumerate(tokens) if token not in by_token), None)
        if missing is None:
            return [Piece(token, by_token[token]) for token in tokens]
        revision, value = await store.read([REVISION, _piece_key(missing)])
        if tokens[missing] in (revision or b"").split():
            by_token[tokens[missing]] = await asyncio.to_thread(_decode, value)


def _changed(
    pieces: Sequence[Piece], unavailable: Sequence[str], available: Sequence[str]
) -> list[Piece]:
    """The pieces after a change. One that is untouched keeps its token."""
    added, removed = (pl.Series(ids, dtype=pl.String) for ids in (unavailable, available))
    listed = _joined(pieces)
    already = listed.filter(listed.is_in(added.implode()))
    added = added.filter(~added.is_in(already.implode())).unique()
    is_kept = ~listed.is_in(removed.implode())
    if int(is_kept.sum()) + len(added) > MAX_UNAVAILABLE:
        raise RequestError(f"unavailable: at most {MAX_UNAVAILABLE:,} items can be.")
    changed = []
    for piece in pieces:
        kept, is_kept = piece.items.filter(is_kept[: len(piece.items)]), is_kept[len(piece.items) :]
        room = max(0, PIECE_ITEMS - len(kept))
        fill, added = added[:room], added[room:]
        is_same = len(kept) == len(piece.items) and fill.is_empty()
        changed.append(piece if is_same else _new_piece(pl.concat([kept, fill])))
    starts = range(0, len(added), PIECE_ITEMS)
    return changed + [_new_piece(added[start : start + PIECE_ITEMS]) for start in starts]


def _writes(before: Sequence[Piece], after: Sequence[Piece]) -> Writes:
    writes, old_tokens = Writes(), _tokens(before)
    if _tokens(after) != old_tokens:
        writes.values[REVISION] = b" ".join(_tokens(after)) or None
        writes.feed.append(edit_line(EDIT))
    for number, (token, items) in enumerate(after):
        if token not in old_tokens:
            writes.values[_piece_key(number)] = orjson.dumps(items.to_list())
    for number in range(len(after), len(before)):
        writes.values[_piece_key(number)] = None
    return writes


def _if_still(
    before: Sequence[Piece], writes: Writes, values: list[bytes | None]
) -> tuple[Writes, bool]:
    """Write, unless another worker has changed the list since `before`."""
    return (writes, True) if (values[0] or b"").split() == _tokens(before) else (Writes(), False)


def _new_piece(items: pl.Series) -> Piece:
    return Piece(os.urandom(8).hex().encode(), items)


def _tokens(pieces: Sequence[Piece]) -> list[bytes]:
    return [piece.token for piece in pieces]


def _joined(pieces: Sequence[Piece]) -> pl.Series:
    return pl.concat([NO_ITEMS, *(piece.items for piece in pieces)])


def _decode(value: bytes | None) -> pl.Series:
    text = pl.Series([value or b"[]"]).cast(pl.String)
    return text.str.json_decode(pl.List(pl.String))[0]
