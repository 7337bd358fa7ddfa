"""An event log, from a user's data: choose the columns, drop what can't be used, and sort."""

from dataclasses import replace

import numpy as np
import polars as pl

from segue.data.context import context_value
from segue.data.event_log import EventLog, ItemTable
from segue.data.event_types import EventMeanings, event_type_name
from segue.data.read_report import Report, whole_if_possible
from segue.errors import InputError
from segue.readers.cells.ids import Coded, read_ids
from segue.readers.cells.times import check_time_options
from segue.readers.formats.header import WantedColumns
from segue.readers.items import possible_ids, read_item_file, read_items
from segue.readers.options import DEFAULTS, ReadOptions
from segue.readers.rows.columns import choose_log_columns
from segue.readers.rows.interest import ReadCells, drop_unusable
from segue.readers.rows.joining import COLUMN_OPTIONS, ParsedLog, join_logs, options_for
from segue.readers.rows.parsed import EVENT, duplicates, in_order, tied_rows, to_log
from segue.readers.rows.time_column import choose_time
from segue.readers.rows.titles import titles_in_log
from segue.readers.rows.users import read_users
from segue.readers.rows.warnings import about_columns, about_log, about_ties
from segue.readers.sources.files import NoRowsError
from segue.readers.sources.postgres import is_postgres
from segue.readers.sources.table import RawTable, Source, read_raw
from segue.readers.wording import quoted

MOST_EVENT_TYPES = 500
SAMPLE_ROWS = 5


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
    sources = list(source) if isinstance(source, list | tuple) else [source]
    tables, empty = _read_tables(sources, options)
    logs = [_parse(table, options_for(table, tables, options), known_items) for table in tables]
    del tables
    name, rows, titles, report = logs[0] if len(logs) == 1 else join_logs(logs)
    log = replace(to_log(rows), titles=titles, report=report).recounted()
    report = log.report
    if not report.events:
        reasons = "".join(
            f"  {reason}: {count:,}, at {'; '.join(report.dropped_examples[reason])}\n"
            for reason, count in report.dropped.items()
        )
        raise InputError(
            f"{name}: every row was dropped.\n{reasons}"
            "Check the columns and the flags. --keep-events and --keep-all keep more rows."
        )
    warnings = (*report.warnings, *empty, *about_log(log, options))
    return replace(log, report=replace(report, warnings=warnings))


def _read_tables(sources: list[Source], options: ReadOptions) -> tuple[list[RawTable], list[str]]:
    """The sources that have rows, and a warning for each that has none."""
    if options.query and not any(map(is_postgres, sources)):
        raise InputError(
            "--query needs a log that is a postgresql:// URL. For a file, use --where."
        )
    named = [getattr(options, option) for option in (*COLUMN_OPTIONS, "title_column")]
    named += options.context_columns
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
    return tables, empty


def _parse(table: RawTable, options: ReadOptions, known_items: pl.Series | None) -> ParsedLog:
    """One source's log. Its report still lacks the figures that `recounted` gives."""
    columns = choose_log_columns(table, options, known_items)
    times = choose_time(columns, options)
    table, chosen = columns.table, columns.chosen
    warnings = [message for part in table.parts for message in part.warnings]
    seconds = times.seconds.to_numpy() if times else None
    users, guest_ids = read_users(columns, seconds, options.guest_ids, warnings)
    items = read_ids(table, chosen["item"], warnings)
    types = _read_types(table, chosen["type"]) if "type" in chosen else None
    stances = np.zeros(len(table.frame), np.int8)
    cells = ReadCells(users, items, types, seconds, stances)
    drops, scale = drop_unusable(columns, cells, options, warnings)
    rows = pl.select(
        user_id=users.cells(),
        item_id=items.cells(),
        timestamp=times.seconds if times else None,
        event_type=types.cells() if types else None,
        is_guest=users.where(users.values.is_in(guest_ids.implode())),
        stance=stances,
        context=_read_context(table, options),
    ).with_row_index("row")
    ordered = in_order(rows.filter(drops.kept | (stances < 0)), columns)
    tied = tied_rows(ordered.filter(pl.col("stance") >= 0))
    drops.drop(
        "duplicate",
        rows["row"].is_in(duplicates(tied, columns).implode()),
        "they repeat another row's user, item, time and type. If they are separate events, "
        "pass --time-column with a finer time.",
    )
    warnings += [*drops.warnings(), *about_columns(columns, times, options)]
    warnings += about_ties(columns, tied, len(ordered))
    titles = titles_in_log(columns, options.title_column, rows["row", "item_id"].filter(drops.kept))
    sample = rows.select(EVENT)[np.flatnonzero(drops.kept)[:SAMPLE_ROWS]].to_dicts()
    if titles and titles.title_column:
        columns.take("title", titles.title_column, "used when there is no item file")
    meanings = EventMeanings.from_options(dict(options))
    report = Report(
        rows=len(table.frame),
        files=len(table.parts),
        format=table.parts[0].format,
        columns={**dict.fromkeys(("user", "item", "time", "type")), **chosen},
        column_reasons=columns.reasons,
        dropped=drops.counts,
        dropped_examples=drops.examples,
        event_meanings={name: meanings.of(name).value for name in types.values if name}
        if types
        else {},
        sample=[
            row | {"timestamp": times and whole_if_possible(row["timestamp"])} for row in sample
        ],
        rating_scale=scale,
        notes=tuple(dict.fromkeys(note for part in table.parts for note in part.notes)),
        warnings=tuple(warnings),
    )
    usable = (drops.kept | (stances < 0))[ordered["row"].to_numpy()]
    return ParsedLog(table.name, ordered.filter(usable), titles, report)


def _read_context(table: RawTable, options: ReadOptions) -> pl.Series | None:
    context = {}
    for name in options.context_columns:
        is_needed = not options.context_is_optional
        column = table.named(name, "--context-columns") if is_needed else table.find(name)
        if column and column in table.columns:
            coded = Coded.of(table.text(column))
            values = pl.Series([*map(context_value, coded.values), None], dtype=pl.Categorical)
            context[name] = values.gather(coded.codes)
        else:
            context[name] = pl.Series(dtype=pl.Categorical).clear(len(table.frame))
    return pl.DataFrame(context).to_struct() if context else None


def _read_types(table: RawTable, column: str) -> Coded:
    types = Coded.of(table.text(column).fill_null(""))
    if len(types.values) > MOST_EVENT_TYPES:
        raise InputError(
            f"{table.name}: column {quoted(column)} has {len(types.values):,} values, over the "
            f"limit of {MOST_EVENT_TYPES} event types. Give --type-column another, or 'none'."
        )
    names = map(event_type_name, types.values.str.normalize("NFKC"))
    return types.respelled(pl.Series(list(names)))
