"""An event log, from a user's data: choose the columns, drop what can't be used, and sort."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from segue.data.event_log import EventLog, ItemTable
from segue.data.event_types import event_type_key
from segue.errors import InputError
from segue.readers.cells.times import check_time_options
from segue.readers.formats.header import WantedColumns
from segue.readers.items import possible_ids, read_item_file, read_items
from segue.readers.options import DEFAULTS, FLAGGED_ROLES, TYPE_OPTIONS, ReadOptions
from segue.readers.rows.columns import choose_log_columns
from segue.readers.rows.joining import join_logs
from segue.readers.rows.parsed import parse, to_log
from segue.readers.sources.files import NoRowsError
from segue.readers.sources.postgres import is_postgres
from segue.readers.sources.table import RawTable, Source, read_raw
from segue.readers.wording import listed, quoted

BUSIEST_SHARE = 0.1
"""A user with more of a log's events than this, and far more than most, is pointed out."""


def read_log_and_items(
    source: Source | list[Source], item_source: Source | None, options: ReadOptions = DEFAULTS
) -> tuple[EventLog, ItemTable | None]:
    """Read both, so that each helps to find the other's column of item IDs."""
    if item_source is None:
        return read_log(source, options), None
    table = read_item_file(item_source, options)
    log = read_log(source, options, possible_ids(table, options))
    return log, read_items(table, options, log)


def read_log(
    source: Source | list[Source],
    options: ReadOptions = DEFAULTS,
    known_items: pl.Series | None = None,
) -> EventLog:
    """Read a log from a path, a URL or a data frame. A list of those is read as one log."""
    check_time_options(options)
    tables, empty = _read_tables(source if isinstance(source, list | tuple) else [source], options)
    choices = [choose_log_columns(table, options, known_items) for table in tables]
    needs = {"type": "--ignore-events"} if options.ignore_events else {}
    needs |= {"rating": "--min-rating"} if options.min_rating is not None else {}
    for role, flag in needs.items():
        if not any(role in columns.chosen or columns.table.is_export for columns in choices):
            raise choices[0].missing(role, f", which {flag} needs")
    logs = list(map(parse, choices))
    del tables, choices
    name, rows, titles, report = logs[0] if len(logs) == 1 else join_logs(logs)
    log = replace(to_log(rows), titles=titles, report=report).recounted()
    if not log.report.events:
        reasons = "".join(
            f"  {reason}: {count:,}, at {'; '.join(report.dropped_examples[reason])}\n"
            for reason, count in report.dropped.items()
        )
        raise InputError(
            f"{name}: every row was dropped.\n{reasons}"
            "Check the columns and the flags. --keep-events and --keep-all keep more rows."
        )
    warnings = (*report.warnings, *empty, *_warnings_about(log, options))
    return replace(log, report=replace(log.report, warnings=warnings))


def _read_tables(
    sources: Sequence[Source], options: ReadOptions
) -> tuple[list[RawTable], list[str]]:
    """The sources that have rows, and a warning for each that has none."""
    if options.query and not any(map(is_postgres, sources)):
        raise InputError("--query needs a postgresql:// URL as the log. For a file, use --where.")
    named = [*map(options.column, FLAGGED_ROLES), options.title_column, *options.context_columns]
    given = tuple(filter(None, named + [condition.column for condition in options.conditions]))
    wanted = WantedColumns(
        True, given, options.encoding, options.sheet, options.query, options.item_column
    )
    tables, empty = [], []
    for source in sources:
        try:
            tables.append(read_raw(source, wanted))
        except NoRowsError as error:
            empty.append(str(error))
    if not tables:
        raise InputError(empty[0] if empty else "No log was given.")
    # A flag that names a column is for the logs that have it.
    optional = [name for name in given if any(table.find(name) for table in tables)]
    optional += options.context_columns if options.context_is_optional else ()
    for table in tables:
        table.may_lack = given if table.is_export else optional
    return tables, empty


def _warnings_about(log: EventLog, options: ReadOptions) -> Iterator[str]:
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
    returns = ["return"] if "quantity" in log.report.columns else []
    known = set(map(event_type_key, [*names, *options.event_meanings, *returns]))
    for option in TYPE_OPTIONS:
        if absent := [own for own in getattr(options, option) if event_type_key(own) not in known]:
            has = f"only {listed(names)}" if names else "no event types"
            yield f"--{option.replace('_', '-')} names {listed(absent)}, but the log has {has}."
