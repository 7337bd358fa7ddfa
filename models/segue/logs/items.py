"""An item table, from a user's files."""

from pathlib import Path

import polars as pl

from segue.logs.options import ReadOptions
from segue.logs.tables import EventLog, ItemTable


def read_items(
    source: str | Path,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    log: EventLog | None = None,
) -> ItemTable:
    parquet = str(source).endswith(".parquet")
    raw = pl.read_parquet(source) if parquet else pl.read_csv(source, infer_schema=False)
    frame = raw.rename({raw.columns[0]: "item_id"})
    if "price" in frame.columns:
        frame = frame.cast({"price": pl.Float64})
    text = tuple(name for name in frame.columns[1:] if frame.schema[name] == pl.String)
    return ItemTable(frame, text, "title" if "title" in text else None)
