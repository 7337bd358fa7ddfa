"""One column of times, as Unix seconds."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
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
    if fits_flag or not _is_majority(read_numbers(sample).is_not_null()):
        return _from_text(where, cells.cast(pl.String), options)
    if sample.str.contains(r"^\d([.,]\d{1,5})?E\+(09|1\d)$").all():
        raise InputError(
            f"{where(cells.is_not_null().arg_max() or 0)}: times such as {quoted(sample[0])} "
            "were rounded by a spreadsheet. Export the file again with that column as text."
        )
    numbers = _from_numbers(read_numbers(cells), options.timezone)
    rest = (numbers.seconds.is_null() & cells.is_not_null()).any()
    if rest and cells.dtype == pl.String:
        text = dates.null_unless(cells, numbers.seconds.is_null())
        seconds = numbers.seconds.fill_null(_from_text(where, text, options).seconds)
        return Times(seconds, numbers.spelling, numbers.is_absolute)
    return numbers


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


def _from_numbers(numbers: pl.Series, zone: str | None) -> Times:
    sample = spread_sample(numbers)
    usual = float(np.median(sample.to_numpy()))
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


def _from_text(where: Where, cells: pl.Series, options: ReadOptions) -> Times:
    order = _day_month_order(where, cells, options.date_format)
    seconds = np.full(len(cells), np.nan)
    rows, rest = cells.is_not_null().arg_true(), cells.drop_nulls()
    tried: dict[dates.Layout, int] = {}
    for attempt in range(4):
        # A rare layout shows only once the common ones are out of the way.
        rest = dates.tidy(rest) if attempt == 1 else rest
        found = [
            dates.layout_of(text, order, bool(options.timezone)) for text in spread_sample(rest)
        ]
        if options.date_format:
            found.insert(0, dates.Layout(options.date_format))
        tried = {layout: count for layout, count in tried.items() if count}
        for layout in list(dict.fromkeys(filter(None, found)))[: dates.MOST_LAYOUTS]:
            try:
                if not dates.parse(spread_sample(rest), layout, None).count():
                    continue
            except pl.exceptions.PolarsError:  # Junk can suggest a pattern that isn't one.
                continue
            parsed = dates.parse(rest, layout, options.timezone)
            seconds[rows.to_numpy()] = parsed.to_numpy()
            tried[layout] = tried.get(layout, 0) + parsed.count()
            rows, rest = rows.filter(parsed.is_null()), rest.filter(parsed.is_null())
    if tried and len(rest):
        numbers = rest.cast(pl.Float64, strict=False)
        if numbers.count() and (unix := _from_numbers(numbers, options.timezone)).are_dates:
            seconds[rows.to_numpy()] = unix.seconds.to_numpy()
    usual = max(tried, key=tried.__getitem__, default=dates.Layout("text"))
    shown = usual.pattern.replace("%.f", "").replace(" %#z", "%z")
    result = pl.Series(seconds, nan_to_null=True)
    return Times(result, f"written as {shown}", usual.hours_east is not None)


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
        _refuse_ambiguous(where, dates.null_unless(cells, cells.str.contains(dates.EITHER_FIRST)))
    return "mdy" if by_month.sum() > by_day.sum() else "dmy"


def _refuse_ambiguous(where: Where, cells: pl.Series) -> None:
    first, second = (cells.str.extract(dates.EITHER_FIRST, at).cast(pl.Int8) for at in (2, 3))
    for row in (first != second).arg_true().head(1):
        one, other = (
            datetime(2000, second[row], first[row]),
            datetime(2000, first[row], second[row]),
        )
        raise InputError(
            f"{where(row)}: {quoted(cells[row])} could be {one.day} {one:%B} or "
            f'{other.day} {other:%B}. Pass --date-format "%d/%m/%Y" or "%m/%d/%Y".'
        )
