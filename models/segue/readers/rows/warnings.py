"""Warnings about a log that was read, but perhaps not as its owner would expect."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from segue.data.event_log import EventLog
from segue.data.event_types import event_type_key
from segue.readers.cells.times import Times
from segue.readers.formats.header import LINE
from segue.readers.names import ITEM_NAMES_FROM, UNNAMED, has_role, rank
from segue.readers.options import TYPE_OPTIONS, ReadOptions
from segue.readers.rows.choosing import ColumnChooser
from segue.readers.wording import listed, quoted

BUSIEST_SHARE = 0.1
"""A user with more of a log's events than this, and far more than most, is pointed out."""
TIES_SAMPLE = 100_000


def about_columns(
    columns: ColumnChooser, times: Times | None, options: ReadOptions
) -> Iterator[str]:
    table, chosen = columns.table, columns.chosen
    if not table.has_header and not (options.user_column and options.item_column):
        yield (
            f"There is no header, so column {chosen['user']} was taken for the user and column "
            f"{chosen['item']} for the item. --user-column and --item-column take numbers too."
        )
    if times is None and options.time_column is None:
        yield (
            "No time column was found, so row order is used, oldest first. "
            "Pass --time-column if there is one."
        )
    elif times and not times.are_dates:
        yield f"Column {quoted(chosen['time'])} holds small numbers. They were read as seconds."
    elif (
        times and table.has_header and not (options.time_column or has_role(chosen["time"], "time"))
    ):
        yield f"Column {quoted(chosen['time'])} was taken for the time. See --time-column."
    if not options.item_column and ITEM_NAMES_FROM <= rank("item", chosen["item"]) < UNNAMED:
        yield f"No item IDs were found, so the names in {quoted(chosen['item'])} are the IDs."


def about_ties(columns: ColumnChooser, tied: pl.DataFrame, events: int) -> Iterator[str]:
    table, chosen, sample = columns.table, columns.chosen, tied.head(TIES_SAMPLE)
    if "sequence" in chosen or len(tied) <= events / 2:
        return
    # The lines of one order, or the items of one record, are meant to share a time.
    unexplained = follows = sample["tie"].diff() == 0
    for name in filter(None, (LINE, chosen.get("order"))):
        cells = table.frame[name][sample["row"]]
        unexplained &= (cells != cells.shift()).fill_null(True)
    if unexplained.sum() > follows.sum() / 2:
        yield (
            f"{len(tied) / events:.0%} of events share their time in {quoted(chosen['time'])} with "
            "another by the same user, and nothing orders them but their place in the file. "
            "Pass --time-column if there is a finer time."
        )


def about_log(log: EventLog, options: ReadOptions) -> Iterator[str]:
    lengths = np.diff(log.offsets)
    busiest = int(lengths.argmax())
    stands_out = lengths[busiest] > max(20 * np.median(lengths), BUSIEST_SHARE * len(log.items))
    if stands_out and not options.guest_ids:
        yield (
            f"The user {quoted(log.user_ids[busiest])} has {lengths[busiest]:,} of the "
            f"{len(log.items):,} events, and was read as one person. If it stands for many, such "
            "as a till's customers, name it in --guest-ids."
        )
    if len(log.item_ids) == len(log.items) >= 20 and len(lengths) > 1:
        yield "No item occurs twice, so little can be learned. Check --item-column."
    names = list(log.report.event_meanings)
    known = {
        *names,
        *options.event_meanings,
        *(["return"] if "quantity" in log.report.columns else []),
    }
    for option in TYPE_OPTIONS:
        if absent := [
            name
            for name in getattr(options, option)
            if event_type_key(name) not in map(event_type_key, known)
        ]:
            has = f"only {listed(names)}" if names else "no event types"
            yield f"--{option.replace('_', '-')} names {listed(absent)}, but the log has {has}."
