"""An event log, from a user's files."""

from pathlib import Path

import numpy as np
import polars as pl

from segue.logs.options import ReadOptions
from segue.logs.report import Report
from segue.logs.tables import EventLog


def read_log(source: str | Path, options: ReadOptions = ReadOptions()) -> EventLog:  # noqa: B008
    parquet = str(source).endswith(".parquet")
    raw = pl.read_parquet(source) if parquet else pl.read_csv(source, infer_schema=False)
    names = {name.lower().replace("_", ""): name for name in raw.columns}
    item = options.item_column or names.get("itemid") or names["movieid"]
    time = options.time_column or names.get("timestamp")
    kind = options.type_column or names.get("eventtype")
    frame = raw.select(
        user=pl.col(options.user_column or names["userid"]).cast(pl.String),
        item=pl.col(item).cast(pl.String),
        time=pl.col(time).cast(pl.Float64) if time else pl.lit(0.0),
        type=pl.col(kind) if kind else pl.lit(""),
    ).sort("user", "time", maintain_order=True)
    users, items, types = (frame[name].unique().sort() for name in ("user", "item", "type"))
    codes = frame.select(pl.col("user", "item", "type").rank("dense").cast(pl.Int32) - 1)
    return EventLog(
        users,
        items,
        np.r_[0, np.bincount(codes["user"].to_numpy()).cumsum()],
        codes["item"].to_numpy(),
        frame["time"].to_numpy() if time else None,
        codes["type"].to_numpy() if kind else None,
        tuple(types) if kind else (),
        report=Report(len(raw), len(frame), len(users), len(items)),
    )
