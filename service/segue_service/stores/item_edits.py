"""Edits to items. The store keeps each edited cell, and never lets it expire.

An edit's record in the feed carries its cells too, so that a worker need not read them back.
"""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import orjson

from segue.errors import RequestError
from segue.live.edits import ItemEdits, Kind
from segue_service.stores.feed import edit_line
from segue_service.stores.store import Store, Writes

EDIT = "items"
"""The name of an edit's record in the feed."""
KINDS = "item-columns"
"""What each edited column holds, as a JSON object."""
MAX_NEW_COLUMNS = 64


async def write_edits(store: Store, edits: ItemEdits, of_bundle: Collection[str]) -> None:
    """Store all of these or none. `of_bundle` are the columns whose kinds the bundle settles."""
    cells: dict[str, str | None] = {
        _key(name, item_id): orjson.dumps(value).decode()
        for name, values in edits.cells.items()
        for item_id, value in values.items()
    }
    line = edit_line(EDIT, kinds=edits.kinds, cells=edits.cells)

    def change(values: list[bytes | None]) -> tuple[Writes, None]:
        before = _kinds(values[0])
        for name, kind in edits.kinds.items():
            if name not in of_bundle and before.get(name, kind) is not kind:
                raise RequestError(f"items: the column {name!r} holds {before[name]}.")
        writes, after = Writes(cells=cells, feed=[line]), before | edits.kinds
        if after != before:
            writes.values[KINDS] = orjson.dumps(after)
        new = [name for name in after if name not in of_bundle]
        if len(new) > MAX_NEW_COLUMNS and new[-1] not in before:
            raise RequestError(
                f"items: {new[-1]!r} would be a new column, and edits can add {MAX_NEW_COLUMNS}."
            )
        return writes, None

    if cells:
        await store.update([KINDS], change)


async def drop_edits(store: Store, item_ids: Collection[str]) -> None:
    def change(values: list[bytes | None]) -> tuple[Writes, None]:
        keys = (_key(name, item_id) for name in _kinds(values[0]) for item_id in item_ids)
        return Writes(cells=dict.fromkeys(keys), feed=[edit_line(EDIT)]), None

    await store.update([KINDS], change)


async def read_edits(store: Store) -> ItemEdits:
    """Every edit. Of those that are made meanwhile, it may have any part."""
    edits, cursor = ItemEdits(), ""
    while True:
        cells, cursor = await store.read_cells(cursor)
        keys, values = (orjson.loads(f"[{','.join(own)}]") for own in (cells, cells.values()))
        for (name, item_id), value in zip(keys, values, strict=True):
            edits.cells.setdefault(name, {})[item_id] = value
        if not cursor:
            edits.kinds = await read_kinds(store)
            return edits
        await asyncio.sleep(0)  # SQLite's reads never yield.


async def read_kinds(store: Store) -> dict[str, Kind]:
    return _kinds((await store.read([KINDS]))[0])


def edits_in(records: Iterable[Mapping[str, Any]]) -> ItemEdits:
    """The feed's records of edits, in order, as one."""
    edits = ItemEdits()
    for record in records:
        edits.kinds |= {name: Kind(kind) for name, kind in record["kinds"].items()}
        for name, values in record["cells"].items():
            edits.cells.setdefault(name, {}).update(values)
    return edits


def _key(column: str, item_id: str) -> str:
    return orjson.dumps([column, item_id]).decode()


def _kinds(value: bytes | None) -> dict[str, Kind]:
    return {name: Kind(kind) for name, kind in orjson.loads(value or b"{}").items()}
