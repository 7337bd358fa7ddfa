"""An event log, from a user's data: choose the columns, drop what can't be used, and sort."""

from dataclasses import replace

import numpy as np
import polars as pl

from segue.data.context import context_value
from segue.data.event_log import EventLog, ItemTable
from segue.data.event_types import EventMeanings, event_type_name
from segue.data.read_report import Report
from segue.errors import InputError
from segue.readers.cells.ids import Coded, read_ids
from segue.readers.cells.times import check_time_options
from segue.readers.formats.header import WantedColumns
from segue.readers.items import possible_ids, read_item_file, read_items
from segue.readers.options import DEFAULTS, ReadOptions
from segue.readers.rows.columns import choose_log_columns
from segue.readers.rows.interest import drop_unusable
from segue.readers.rows.joining import COLUMN_OPTIONS, ParsedLog, join_logs, options_for
from segue.readers.rows.parsed import ParsedRows, tie_breaks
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
    log = replace(rows.to_log(), titles=titles, report=report).recounted()
    report = log.report
    if not report.events:
        reasons = "".join(
            f"  {reason}: {count:,}, at {'; '.join(report.dropped_examples[reason])}\n"
            for reason, count in report.dropped.items()
        )
        raise InputError(
            f"{name}: every row was dropped.\n{reasons}"
            "Check the columns and the flags. --keep-events keeps an event type."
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
    stances, context = np.zeros(len(table.frame), np.int8), _read_context(table, options)
    parsed = ParsedRows(users, items, types, seconds, stances, guest_ids, context)

    drops, scale = drop_unusable(columns, parsed, options, warnings)
    rows = parsed.in_order(np.flatnonzero(drops.kept | (stances < 0)), tie_breaks(columns))
    tied, groups = parsed.ties(rows[drops.kept[rows]])
    drops.drop(
        "duplicate",
        parsed.duplicates(tied, groups, columns),
        "they repeat another row's user, item, time and type. If they are separate events, "
        "pass --time-column with a finer time.",
    )
    warnings += [*drops.warnings(), *about_columns(columns, times, options)]
    warnings += about_ties(columns, tied, groups, len(rows))

    events = np.flatnonzero(drops.kept)
    titles = titles_in_log(columns, options.title_column, items.take(events), events)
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
        sample=parsed.sample(events[:SAMPLE_ROWS]),
        rating_scale=scale,
        notes=tuple(dict.fromkeys(note for part in table.parts for note in part.notes)),
        warnings=tuple(warnings),
    )
    return ParsedLog(
        table.name, parsed.take(rows[(drops.kept | (stances < 0))[rows]]), titles, report
    )


def _read_context(table: RawTable, options: ReadOptions) -> pl.DataFrame | None:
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
    return pl.DataFrame(context) if context else None


def _read_types(table: RawTable, column: str) -> Coded:
    types = Coded.of(table.text(column).fill_null(""))
    if len(types.values) > MOST_EVENT_TYPES:
        raise InputError(
            f"{table.name}: column {quoted(column)} has {len(types.values):,} values, over the "
            f"limit of {MOST_EVENT_TYPES} event types. Give --type-column another, or 'none'."
        )
    names = map(event_type_name, types.values.str.normalize("NFKC"))
    return types.respelled(pl.Series(list(names)))
