"""Which of a log's columns is the time. Of several that agree, the finest is taken."""

import re
from contextlib import suppress
from dataclasses import replace

from segue.data.visits import DAY
from segue.errors import InputError
from segue.readers import names
from segue.readers.cells.times import Times, read_times
from segue.readers.formats.header import spread_sample
from segue.readers.options import ReadOptions
from segue.readers.rows.choosing import ColumnChooser, Evidence
from segue.readers.rows.columns import variety
from segue.readers.sources.table import RawTable, as_text
from segue.readers.wording import quoted

_CLOCK = r"(?i)^(1899-12-3\d )?\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?$"


def choose_time(columns: ColumnChooser) -> Times | None:
    options, warn = columns.options, columns.table.warnings.append
    if options.time_column and "time" not in columns.chosen:
        return None
    read, faults = _read_candidates(columns)
    users = columns.sample(columns.chosen["user"])
    varying = {name: variety(users, columns.sample(read[name].seconds)) for name in read}
    constant = [name for name, (varied, repeated) in varying.items() if repeated > 1 and not varied]

    def judge(name: str) -> Evidence:
        """A time fills most rows with dates, and varies within a user, unlike their sign-up's."""
        is_full = read[name].seconds.count() >= len(columns.table.frame) / 2
        if not (is_full and read[name].are_dates) or name in constant:
            return Evidence.AGAINST
        return Evidence.FOR if varying[name][0] else Evidence.NONE

    def agree(one: str, other: str) -> bool:
        """A date and a time in different zones can be a day and a half apart."""
        apart = (read[one].seconds - read[other].seconds).abs().drop_nulls()
        both_fine = _fineness(read[one])[0] and _fineness(read[other])[0]
        return (apart > (0.6 if both_fine else 1.6) * DAY).sum() <= len(apart) / 100

    best = columns.choose("time", judge, read, agree=agree)
    for name, fault in faults.items():
        if best not in read or not read[best].are_dates or _rank(name) < _rank(best):
            raise fault
    if best not in read:
        warn("No time column was found, so row order is used, oldest first. See --time-column.")
        return None
    reason, others = columns.reasons["time"], [name for name in read if read[name].are_dates]
    for other in others if len(read) > 1 else ():
        may_refine = not _fineness(read[best])[0] and _rank(other) != names.UPLOAD_TIME
        is_finer = _fineness(read[other]) > _fineness(read[best]) and judge(other) <= judge(best)
        is_peer = _rank(other) == _rank(best) or (may_refine and _fineness(read[other])[0])
        if is_peer and is_finer and agree(best, other):
            best, reason = other, f"agrees with {quoted(best)} and is finer"
    times, frame = read[best], columns.table.frame
    # A row that leaves the column empty has the next best time, as with viewed_at and paid_at.
    for other in others if times.seconds.has_nulls() else ():
        gaps = times.seconds.is_null() & frame[best].is_null() & read[other].seconds.is_not_null()
        if gaps.any() and other not in constant and names.has_role(other, "time"):
            times = replace(times, seconds=read[other].seconds.zip_with(gaps, times.seconds))
            reason += f", with {quoted(other)} in {gaps.sum():,} rows"
    zone = "" if times.is_absolute or not times.are_dates else f", in {options.timezone or 'UTC'}"
    columns.take("time", best, f"{reason}; {times.spelling}{zone}")
    if not times.are_dates:
        warn(f"Column {quoted(best)} holds small numbers. They were read as seconds.")
    elif columns.table.has_header and not (options.time_column or names.has_role(best, "time")):
        warn(f"Column {quoted(best)} was taken for the time. See --time-column.")
    return times


def _rank(name: str) -> int:
    return names.rank("time", name)


def _read_candidates(columns: ColumnChooser) -> tuple[dict[str, Times], dict[str, InputError]]:
    """The columns that may be the time, and why those that can't be read can't."""
    table, options, given = columns.table, columns.options, columns.chosen.get("time")
    samples = {name: as_text(spread_sample(table.frame[name])) for name in columns.free}
    dated = [name for name in samples if samples[name].str.contains(names.DATE_AND_CLOCK).all()]
    proposed = [
        name for name in sorted(samples, key=_rank) if names.may_be_time(name, name in dated)
    ]
    clocks = proposed if table.has_header else list(samples)
    clocks = [name for name in clocks if samples[name].str.contains(_CLOCK).all()]
    read, faults = {}, {}
    for name in [given] if given else proposed if table.has_header else []:
        try:
            is_utc = bool(re.search(r"(?i)[\W_](utc|gmt)\W*$", name))
            zoned = options.model_copy(update={"timezone": None}) if is_utc else options
            times = _read_with_clock(table, name, clocks, zoned) if name not in clocks else None
        except InputError as error:
            faults[name] = error
            continue
        # A name that only hints at a time, such as "watch_time", must also hold real dates.
        if times and (given or times.are_dates or names.has_role(name, "time")):
            seconds = columns.for_whole_orders(times.seconds, table.frame[name].is_null())
            read[name] = replace(times, seconds=seconds, is_absolute=times.is_absolute or is_utc)
    return read, faults


def _read_with_clock(table: RawTable, name: str, clocks: list[str], options: ReadOptions) -> Times:
    """Some logs keep the time of day apart from the date."""
    if clocks:
        # A workbook gives a date a midnight, and a time of day a date in 1899.
        day = table.text(name).str.replace(r"[ T]00:00:00(\.0+)?$", "")
        cells = (day + " " + table.text(clocks[0]).str.replace(r"^1899-12-3\d ", "")).fill_null(day)
        with suppress(InputError):
            if not spread_sample(day).str.contains(":").any():
                joined = read_times(cells, options, table.where)
                if joined.seconds.count():
                    return replace(joined, spelling=f"with {quoted(clocks[0])}, {joined.spelling}")
    return read_times(table.frame[name], options, table.where)


def _fineness(times: Times) -> tuple[bool, int, int, bool]:
    """Orders columns from the coarsest to the finest. It starts with having a time of day."""
    sample = spread_sample(times.seconds)
    has_clock = (sample % DAY).n_unique() > 2 or (sample % 1800 != 0).any()
    return has_clock, times.seconds.count(), times.seconds.n_unique(), times.is_absolute
