"""Numbers as people write them: 12,50 and 1,234.5 and $7."""

from collections.abc import Iterable

import polars as pl

MISSING = r"(?i)^(-?nan|-?inf(inity)?|n/?a|null|none|[-–—?]+|\\N|#[A-Z/0]+[!?]?)$"
"""What stands where a number is unknown."""

_CODES = (
    "AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN"
    "|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
# What each sign may stand for. Case and a final full stop don't matter.
_SIGNS = {"$": "USD CAD AUD NZD SGD HKD MXN ARS CLP COP TWD", "US$": "USD", "R$": "BRL", "£": "GBP"}
_SIGNS |= {"€": "EUR", "EURO": "EUR", "EUROS": "EUR", "ZŁ": "PLN", "KČ": "CZK", "FT": "HUF"}
_SIGNS |= {"KR": "SEK NOK DKK", "FR": "CHF", "LEI": "RON", "ЛВ": "BGN", "TL": "TRY", "₺": "TRY"}
_SIGNS |= {"РУБ": "RUB", "₽": "RUB", "ГРН": "UAH", "₹": "INR", "RS": "INR PKR", "RP": "IDR"}
_SIGNS |= {"¥": "JPY CNY", "円": "JPY", "元": "CNY", "₩": "KRW", "원": "KRW", "RM": "MYR"}
_WORDS = "|".join(filter(str.isalpha, [*_SIGNS, "บาท", "đ"]))
_CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}|{_CODES}|(?i:{_WORDS})\.?)"
_ANY_CURRENCY = r"(?:\p{L}{0,3}\p{Sc}|\p{L}{1,4}[./]{0,2})"
"""Under a name such as "price", any short word beside a number is taken for its currency."""
_UNIT = r"(?:%|k?g|lbs?|oz|[cm]m|ml|pcs)$"
_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d+)?$"
_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?([eE][-+]?\d+)?$"


def without_units(cells: pl.Series, is_price: bool = False) -> pl.Series:
    """Cells without a currency, spaces between thousands, or a unit that they all share."""
    cells = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    cells = cells.str.replace_all(r"(\d)[ '’](\d{3})", "${1}${2}").str.replace(r"[.,][-–]+", "")
    cells = cells.str.replace(r"^\((.*\d.*)\)$|^([\d.,]+)-$", "-${1}${2}")  # As accounts write -5.
    mark = f"(?:{_CURRENCY}|{_ANY_CURRENCY})" if is_price else _CURRENCY
    cells = cells.str.replace(rf"^(-?)(?:{mark} ?)?(-?[\d.,]*\d)(?: ?{mark})?$", "${1}${2}")
    if cells.str.extract(_UNIT, 0).drop_nulls().n_unique() == 1:
        cells = cells.str.replace(_UNIT, "").str.strip_chars()
    return cells


def currency_marks(cells: pl.Series) -> pl.Series:
    """The sign or code beside each price. Of both, as in "$5 CAD", the code."""
    cells = cells.str.normalize("NFKC")
    before = cells.str.extract(rf"^[-(]?({_CURRENCY}|[A-Z]{{3}}) ?-?\d")
    return cells.str.extract(rf"\d[-.,– ]*({_CURRENCY}|[A-Z]{{3}})$").fill_null(before)


def currency_names(marks: Iterable[str]) -> dict[str, str]:
    """One name for each currency among these marks, so that "zł" beside "PLN" is just one."""
    spelled = {mark: mark.upper().rstrip(".") for mark in marks}
    codes = {mark: _SIGNS.get(name, name).split() for mark, name in spelled.items()}
    certain = {found[0] for found in codes.values() if len(found) == 1}
    likely = {mark: certain.intersection(found) for mark, found in codes.items()}
    return {
        mark: min(found) if len(found) == 1 else spelled[mark] for mark, found in likely.items()
    }


def uses_decimal_comma(cells: pl.Series) -> bool | None:
    """What the cells that can be read only one way say. None if there are none."""
    point, comma = cells.str.contains(_POINT), cells.str.contains(_COMMA)
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    return for_comma > for_point if for_point or for_comma else None


def to_numbers(cells: pl.Series, decimal_comma: bool | None = None) -> pl.Series:
    """Float64, and null for a cell that is not a finite number."""
    if decimal_comma is None:
        decimal_comma = bool(uses_decimal_comma(cells))
    grouping, spelling = (".", _COMMA) if decimal_comma else (",", _POINT)
    plain = cells.str.replace_all(grouping, "", literal=True).str.replace(",", ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False)
    return pl.select(pl.when(cells.str.contains(spelling), numbers.is_finite()).then(numbers))[:, 0]


def read_ratings(cells: pl.Series) -> pl.Series:
    """Numbers, also from "4/5", "4.0 out of 5 stars" and "★★★½"."""
    if (numbers := cells.cast(pl.Float64, strict=False)).count() == cells.count():
        return numbers.set(~numbers.is_finite(), None)
    stars = cells.str.count_matches("[★⭐]") + cells.str.count_matches("½") / 2
    numbers = read_numbers(cells.str.replace(r"(?i) ?(/|out of|stars?|★).*", ""))
    return numbers.fill_null(stars.replace(0, None))


def read_numbers(cells: pl.Series) -> pl.Series:
    """A log's column as Float64. Only the cells that need it take the slow way."""
    numbers = cells.cast(pl.Float64, strict=False)
    rest = (numbers.is_null() & cells.is_not_null()).arg_true()
    if len(rest):
        numbers = numbers.scatter(rest, to_numbers(without_units(cells.gather(rest))))
    return numbers.fill_nan(None)
