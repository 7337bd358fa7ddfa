"""One column of times, as Unix seconds."""

import re
import time
from calendar import month_name
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import polars as pl

from segue.arrays import Bools, Floats
from segue.data.moments import COMPACT_DATES
from segue.data.visits import DAY
from segue.errors import InputError
from segue.readers.cells import dates
from segue.readers.cells.numbers import read_numbers
from segue.readers.formats.header import spread_sample
from segue.readers.options import ReadOptions
from segue.readers.sources.table import as_text
from segue.readers.wording import cause, quoted

FAR_AHEAD = 30 * DAY
FIRST_REAL_SECOND = 1e8
"""1973. Numbers below this count steps or seconds from a start: they order events but date none."""

_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_SERIAL_OF_1970 = 25_569

Where = Callable[[int], str]
"""Gives a row's place, for a message."""


@dataclass(frozen=True)
class Times:
    seconds: pl.Series
    """Float64, null where a cell is empty or can't be read."""
    spelling: str
    is_absolute: bool = False
    """Whether the cells fix their moments with no help from --timezone."""

    @property
    def are_dates(self) -> bool:
        return self.seconds.abs().gt(FIRST_REAL_SECOND).any()


def check_time_options(options: ReadOptions) -> None:
    if (zone := options.timezone) is not None:
        try:
            pl.Series([datetime(2000, 1, 1)]).dt.replace_time_zone(zone or "?")
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise InputError(
                f"--timezone {quoted(zone)} is not a time zone. Use a name such as Europe/Paris."
            ) from error
    if (pattern := options.date_format) is not None:
        try:
            if not re.search("%-?[dejFDxcs+]", pattern):
                raise ValueError("it has no day")
            pl.Series(["1"]).str.to_datetime(pattern, strict=False)
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise InputError(
                f"--date-format {quoted(pattern)} can't be used ({cause(error)}). "
                'Write it like "%d/%m/%Y" or "%m/%d/%Y %H:%M".'
            ) from error


def read_times(cells: pl.Series, options: ReadOptions, where: Where) -> Times:
    if isinstance(cells.dtype, pl.Datetime):
        seconds = dates.to_seconds(cells, options.timezone)
        return Times(seconds, "stored times", cells.dtype.time_zone is not None)
    cells = cells if cells.dtype.is_numeric() else as_text(cells)
    sample = spread_sample(cells).cast(pl.String)
    pattern = options.date_format
    fits_flag = pattern and _is_majority(
        dates.parse(sample, dates.Layout(pattern), None).is_not_null()
    )
    if sample.str.contains(r"^\d([.,]\d{1,5})?E\+(09|1\d)$").all() and len(sample):
        raise InputError(
            f"{where(cells.is_not_null().arg_max() or 0)}: times such as {quoted(sample[0])} "
            "were rounded by a spreadsheet. Export the file again with that column as text."
        )
    is_text = fits_flag or not _is_majority(read_numbers(sample).is_not_null())
    times = _from_text(cells, options, where) if is_text else _from_numbers(cells, options)
    if not 0 < times.seconds.count() < cells.count():
        return times
    rest = dates.null_unless(cells, times.seconds.is_null())  # A column may mix the two.
    more = _from_numbers(rest, options) if is_text else _from_text(rest, options, where)
    return (
        replace(times, seconds=times.seconds.fill_null(more.seconds)) if more.are_dates else times
    )


def far_ahead(seconds: Floats) -> Bools:
    """The times that a long gap parts from both today and the rest of the log."""
    now = time.time()
    if not (seconds > now + FAR_AHEAD).any():
        return np.zeros(len(seconds), bool)
    # A log whose dates were all shifted into the future is still a log.
    middle = float(np.nanquantile(seconds, 0.5, method="lower"))
    gap = FAR_AHEAD if middle < now else max(366 * DAY, middle - np.nanmin(seconds))
    ahead = np.append(max(now, middle), np.unique(seconds[seconds > max(now, middle)]))
    return seconds >= ahead[1:][np.diff(ahead) > gap].min(initial=np.inf)


def _is_majority(chosen: pl.Series) -> bool:
    return chosen.sum() > len(chosen) / 2


def _from_numbers(cells: pl.Series, options: ReadOptions) -> Times:
    sample, zone = spread_sample(numbers := read_numbers(cells)), options.timezone
    usual = float(np.median(sample.to_numpy())) if len(sample) else 0
    if 19e6 < usual < 22e12 and (pattern := COMPACT_DATES.get(len(str(int(usual))))):
        layout = dates.Layout(pattern)
        digits = numbers.cast(pl.Int64, strict=False).cast(pl.String)
        if dates.parse(spread_sample(digits), layout, None).null_count() <= len(sample) / 20:
            return Times(dates.parse(digits, layout, zone), f"written as {pattern}")
    if sample.is_between(30_000, 60_000).sum() >= 0.95 * len(sample):
        days = dates.null_unless(numbers, numbers.is_between(10_000, 100_000)) - _SERIAL_OF_1970
        # A serial number is too coarse to hold a second exactly.
        moments = (days * 86_400_000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
        return Times(dates.to_seconds(moments, zone), "spreadsheet serial days")
    # No date from 1973 to 5138 can be taken for one in another unit, so each cell has its own.
    values = numbers.to_numpy()
    limits = [1e11, 1e14, 1e17]
    seconds = values / np.array(list(_UNITS.values()))[np.searchsorted(limits, values)]
    if usual < FIRST_REAL_SECOND:
        seconds[~(np.abs(seconds) < dates.LATEST)] = np.nan
        return Times(pl.Series(seconds, nan_to_null=True), "plain numbers")
    seconds[(seconds < min(FIRST_REAL_SECOND, usual / 10)) | (seconds > dates.LATEST)] = np.nan
    unit = list(_UNITS)[np.searchsorted(limits, usual)]
    return Times(pl.Series(seconds, nan_to_null=True), f"Unix {unit}", True)


def _from_text(cells: pl.Series, options: ReadOptions, where: Where) -> Times:
    rest, seconds = cells.cast(pl.String), pl.Series(dtype=pl.Float64).clear(len(cells))
    order = _day_month_order(where, rest, options.date_format)
    given = [dates.Layout(options.date_format)] if options.date_format else []
    counts: Counter[dates.Layout] = Counter()
    # A rare layout shows only once the common ones are out of the way.
    for attempt in range(4):
        rest = dates.tidy(rest) if attempt == 1 else rest
        found = (
            dates.layout_of(cell, order, bool(options.timezone)) for cell in spread_sample(rest)
        )
        for layout in list(dict.fromkeys([*given, *filter(None, found)]))[: dates.MOST_LAYOUTS]:
            with suppress(pl.exceptions.PolarsError):  # Junk can suggest a pattern that isn't one.
                if dates.parse(spread_sample(rest), layout, None).count():
                    parsed = dates.parse(rest, layout, options.timezone)
                    seconds, rest = (
                        seconds.fill_null(parsed),
                        dates.null_unless(rest, parsed.is_null()),
                    )
                    counts[layout] += parsed.count()
        if not rest.count():
            break
    usual = max(counts, key=counts.__getitem__, default=dates.Layout("text"))
    shown = usual.pattern.replace("%.f", "").replace(" %#z", "%z")
    return Times(seconds, f"written as {shown}", usual.hours_east is not None)


def _day_month_order(where: Where, cells: pl.Series, pattern: str | None) -> str:
    """Whether the day or the month comes first, from the flag or else from the whole column."""
    given = "".join(re.findall("%-?([dmyY])", pattern or "")).lower()
    if sorted(given) == ["d", "m", "y"] and "%Y-%m-%d" not in str(pattern):
        return given
    if not cells.str.contains(r"^(\D+|\d+:[\d:]+ )?\d\d?[-./ ]").any():
        return "dmy"
    if (short := cells.str.contains(r"^\d\d-\d\d-\d\d(\D|$)")).sum() > cells.count() / 2:
        row = short.arg_max() or 0
        raise InputError(
            f"{where(row)}: {quoted(cells[row])} could start or end with its year. "
            'Pass --date-format "%y-%m-%d", "%d-%m-%y" or "%m-%d-%y".'
        )
    by_day, by_month = cells.str.contains(dates.DAY_FIRST), cells.str.contains(dates.MONTH_FIRST)
    fewer, more = sorted([by_day.sum(), by_month.sum()])
    if fewer > more / 100:
        day_row, month_row = by_day.arg_max() or 0, by_month.arg_max() or 0
        raise InputError(
            f"{where(day_row)} has the day first ({quoted(cells[day_row])}), but "
            f"{where(month_row)} has the month first ({quoted(cells[month_row])}). "
            'Export the dates one way, or pass --date-format "%d/%m/%Y" or "%m/%d/%Y".'
        )
    if not more:
        first, second = (cells.str.extract(dates.EITHER_FIRST, at).cast(pl.Int8) for at in (2, 3))
        for row in (first != second).arg_true().head(1):
            raise InputError(
                f"{where(row)}: {quoted(cells[row])} could be {first[row]} "
                f"{month_name[second[row]]} or {second[row]} {month_name[first[row]]}. "
                'Pass --date-format "%d/%m/%Y" or "%m/%d/%Y".'
            )
    return "mdy" if by_month.sum() > by_day.sum() else "dmy"
