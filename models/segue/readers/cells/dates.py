"""Dates written as text. A sample shows which layouts a column has, and polars parses each."""

import re
from typing import NamedTuple

import polars as pl

MOST_LAYOUTS = 40
EARLIEST, LATEST = -2_208_988_800, 7_258_118_400
"""1900 and 2200. What lies outside is a placeholder, such as 0001-01-01 or 9999-12-31."""

# Only abbreviations with one common meaning: CST, IST and BST each have several.
_HOURS_EAST = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_HOURS_EAST |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_TOKENS = re.compile(
    r"(?P<clock>(?<!\d)\d\d?:\d\d(?P<second>:\d\d(?P<fraction>[.,]\d+)?)?(?P<half> ?[ap]m\b)?"
    r"|(?<=\d{8}T)\d{6}(?P<tail>\.\d+)?)"
    r"(?P<offset> ?(?P<prefix>GMT|UTC)?[-+]\d\d(:?\d\d)?(?!\d))?"
    r"|(?P<month>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
    r"|(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)"
    r"|(?P<number>\d+)|(?P<word>[a-z]+)|(?P<other>\(.*\)|.)",
    re.IGNORECASE,
)
_OVER_12, _UP_TO_12 = r"(1[3-9]|2\d|3[01])", r"(0?[1-9]|1[0-2])"
_PAIR = r"^([A-Za-z]+,? |\d+:[\d:]+ )?{}[-./ ] ?{}[-./, ] ?\d\d"
DAY_FIRST, MONTH_FIRST = _PAIR.format(_OVER_12, _UP_TO_12), _PAIR.format(_UP_TO_12, _OVER_12)
EITHER_FIRST = _PAIR.format(_UP_TO_12, _UP_TO_12)


class Layout(NamedTuple):
    pattern: str
    hours_east: int | None = None
    """Set if the text itself says which zone it is in."""


def layout_of(text: str, order: str, has_zone_flag: bool) -> Layout | None:
    """The strftime pattern of one date. `order` places numbers that could go either way: "dmy"."""
    pieces, numbers, east = [], [], None
    for token in _TOKENS.finditer(text[:100]):
        if token["clock"]:
            pieces.append(_clock(token))
            east = 0 if token["offset"] else east
        elif token["number"]:
            numbers.append(token[0])
            pieces.append("\0")
        elif token["month"] or token["weekday"]:
            pieces.append("%B" if token["month"] else "%A")
        else:
            if token[0].upper() in _HOURS_EAST and east is None:
                east = _HOURS_EAST[token[0].upper()]
            elif re.fullmatch("[A-Z]{2,4}T", token[0]) and east is None and not has_zone_flag:
                return None
            pieces.append(token[0].replace("%", "%%"))
    fields = _date_fields(numbers, "%B" in pieces, order, text)
    if fields is None or "\0" in text:
        return None
    return Layout("".join(fields.pop(0) if piece == "\0" else piece for piece in pieces), east)


def _clock(token: re.Match[str]) -> str:
    pattern = "%I:%M" if token["half"] else "%H:%M"
    if ":" not in token["clock"]:
        pattern = "%H%M%S%.f"
    elif token["second"]:
        pattern += ":%S%.f"
    if token["half"]:
        pattern += " %p"
    return pattern + (f" {token['prefix'] or ''}%#z" if token["offset"] else "")


def _date_fields(numbers: list[str], named_month: bool, order: str, text: str) -> list[str] | None:
    long = [len(number) == 4 for number in numbers]
    if len(numbers) == 1 and len(numbers[0]) == 8 and not named_month:
        return ["%Y%m%d"]
    if len(numbers) != 3 - named_month:
        return None
    if long[0]:
        order = order if order[0] == "y" else "ymd"
    elif long[-1] or named_month:
        order = order.replace("y", "") + "y"
    year = "%Y" if any(long) else "%y"
    return [year if part == "y" else f"%{part}" for part in order if part != "m" or not named_month]


def parse(cells: pl.Series, layout: Layout, zone: str | None) -> pl.Series:
    """Unix seconds, and null for the cells in another layout."""
    repeats = cells.head(1_000).n_unique() < 500  # As the lines of an order do. Else a cache costs.
    moments = cells.str.to_datetime(layout.pattern, time_unit="us", strict=False, cache=repeats)
    if layout.hours_east is None:
        return to_seconds(moments, zone)
    return to_seconds(moments, None) - 3600 * layout.hours_east


def to_seconds(moments: pl.Series, zone: str | None) -> pl.Series:
    if zone and isinstance(moments.dtype, pl.Datetime) and moments.dtype.time_zone is None:
        # An hour that clocks skip is read as if they had not yet changed.
        now, hour_before = (
            local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.epoch()
            for local in (moments, moments.dt.offset_by("-1h"))
        )
        micros = now.fill_null(hour_before + 3_600_000_000)
    else:
        micros = moments.dt.epoch("us")
    seconds = micros // 1_000_000 + (micros % 1_000_000) / 1e6
    return null_unless(seconds, seconds.is_between(EARLIEST, LATEST))


def null_unless(values: pl.Series, chosen: pl.Series) -> pl.Series:
    """The values, with null for those not chosen."""
    return pl.select(pl.when(chosen).then(values)).to_series()


def tidy(cells: pl.Series) -> pl.Series:
    """Rewrite what strftime has no code for: 2nd, Sept., p.m. and a decimal comma."""
    cells = cells.str.normalize("NFKC").str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
    cells = cells.str.replace(r"(?i)\b(sep)t\b", "${1}").str.replace(r"(?i)([ap])\.m\.", "${1}m")
    return cells.str.replace(r"(:\d\d:\d\d),(\d)", "${1}.${2}")
