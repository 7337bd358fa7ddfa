"""An item file's columns as text, lists, numbers, dates or flags, and which describe an item."""

from collections.abc import Callable

import polars as pl

from segue.data.event_log import ItemTable
from segue.data.visits import DAY
from segue.errors import InputError
from segue.readers.cells import numbers
from segue.readers.cells.dates import null_unless
from segue.readers.cells.times import read_times
from segue.readers.formats.header import spread_sample
from segue.readers.formats.packed_cells import LIST_LITERAL, split_at, split_list_literals
from segue.readers.names import TEXT_ROLES, has_role, is_code, is_date_name, last_step, ranked
from segue.readers.options import DEFAULTS, ReadOptions
from segue.readers.sources.table import as_text
from segue.readers.wording import counted, listed, quoted

# Links, file names, dates, yes-and-no, and single words that hold digits or no letter.
_NOT_WORDS = (
    r"(?i)^(https?:|www\.|s3:|gs:|/|data:)|^\S+\.(jpe?g|png|gif|webp|html?)$|^(yes|no|y|n)$"
    r"|^[\x21-\x7e]*\d[\x21-\x7e]*$|^[\P{L}]*$|^\d{4}-\d\d-\d\d|^\d\d?.[a-z]{3}.\d{4}$|^\{.*:"
)
_DATE = r"^(\w+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\w{1,9}[-/. ]\w{1,9}[-/.,]? ?\b(19|20)\d\d)(\b|T)"
_TIME_OF_DAY = r"[1-9]\d?:|:\d?[1-9]|^\d{5}[.,]\d*[1-9]|\d{9}"
_NO_DATE = r"^(0000-00-00|0001-01-01|0$|(?i:nat)$)"
_NOT_ABOUT_THE_ITEM = ("status", "currency", "availability", "handle", "slug")


def item_table(frame: pl.DataFrame, options: ReadOptions, title: str | None = None) -> ItemTable:
    """Type the columns that follow `item_id`. `title` is the title's column, if a flag names it."""
    warnings: list[str] = []
    cells = frame.drop("item_id").get_columns()
    numeric = {
        column.name: numbers.without_units(
            null_unless(column, ~column.str.contains(numbers.MISSING)),
            has_role(column.name, "price"),
        )
        for column in cells
        if _may_be_numbers(column) and column.name != title
    }
    # A column such as 1,250 can be read two ways, and the file's other columns may say which.
    conventions = {numbers.uses_decimal_comma(column) for column in numeric.values()} - {None}
    comma = options.decimal_comma
    comma = conventions.pop() if comma is None and len(conventions) == 1 else comma

    typed, currencies = [], {}
    for column in cells:
        name = column.name
        found = as_text(column) if name == title else as_dates(column, options, warnings.append)
        if found is None and name in numeric:
            found = _as_numbers(numeric[name], comma, warnings)
        found = (_as_text_list_or_flag(column) if found is None else found).alias(name)
        if found.dtype.is_numeric():
            named, currencies[name] = _currencies(column, frame, options.currencies.get(name, ()))
        if len(mixed := currencies.get(name, ())) > 1:
            apart = [null_unless(found, named == one).alias(f"{name}_{one}") for one in mixed]
            typed += [as_text(column), *apart]
            warnings.append(
                f"Column {quoted(name)} mixes currencies, so it was kept as text. To compare "
                f"prices, filter on one of {listed(prices.name for prices in apart)}."
            )
        else:
            typed.append(found)
    texts = [column.name for column in typed if _describes_item(column) or column.name == title]
    plain = [column.name for column in typed if column.dtype == pl.String and column.name in texts]
    titles = ranked("title", plain) or ranked("description", plain)
    # A file with no header numbers its columns, and its first text is the title.
    title = title or next(iter(titles or filter(str.isdecimal, plain)), None)
    texts.sort(key=lambda name: name != title)
    currencies = {name: found for name, found in currencies.items() if found}
    frame = frame.with_columns({column.name: column for column in typed}.values())
    return ItemTable(frame, tuple(texts), title, tuple(warnings), currencies=currencies)


def as_dates(
    column: pl.Series, options: ReadOptions = DEFAULTS, warn: Callable[[str], object] = str
) -> pl.Series | None:
    """Dates, or times in UTC if any has a time of day. None if the column holds something else."""
    cells, name = as_text(column), column.name
    cells = null_unless(cells, ~cells.str.contains(f"{numbers.MISSING}|{_NO_DATE}"))
    sample = spread_sample(cells)
    is_dated = sample.str.contains(_DATE).all() and not is_code(name)
    if not len(sample) or has_role(name, "title") or not (is_dated or is_date_name(name)):
        return None
    if not sample.str.contains(_TIME_OF_DAY).any():  # A day is the same day in any zone.
        options = options.model_copy(update={"timezone": None})
    try:
        times = read_times(cells, options, lambda _: f"Column {quoted(name)} was kept as text")
    except InputError as error:
        warn(str(error))
        return None
    if not times.are_dates or times.seconds.count() < 0.9 * cells.count():
        return None
    for cell in cells.filter(times.seconds.is_null()).drop_nulls().head(1):
        warn(f"In column {quoted(name)}, what is no date, such as {quoted(cell)}, was left empty.")
    moments = (times.seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    return (moments.dt.date() if (times.seconds % DAY == 0).all() else moments).alias(name)


def _currencies(
    prices: pl.Series, frame: pl.DataFrame, known: tuple[str, ...]
) -> tuple[pl.Series, tuple[str, ...]]:
    """Each price's currency, by its cell or a column of them; and all, with the `known` ones."""
    marks = numbers.currency_marks(as_text(prices))
    for name in ranked("currency", frame.columns)[:1] if has_role(prices.name, "price") else ():
        marks = marks.fill_null(null_unless(as_text(frame[name]), prices.is_not_null()))
    names = numbers.currency_names([*marks.drop_nulls().unique(), *known])
    return marks.replace(names), tuple(sorted(set(names.values())))


def _may_be_numbers(column: pl.Series) -> bool:
    return (
        column.dtype == pl.String
        and not is_code(column.name)
        and not has_role(column.name, *TEXT_ROLES)
        and not column.str.contains(r"^(0\d+|\d{16,})$").any()
        and column.str.contains(r"^.{0,6}\d").sum() > column.count() / 4
    )


def _as_numbers(cells: pl.Series, comma: bool | None, warnings: list[str]) -> pl.Series | None:
    own = numbers.uses_decimal_comma(cells)
    values = numbers.to_numbers(cells, bool(comma) if own is None else own)
    unreadable = cells.filter(values.is_null()).drop_nulls()
    name = quoted(cells.name)
    if len(unreadable) >= values.count():
        return None
    if len(unreadable):
        # Sizes run 38, 40, XL and are text. A price is a number even if one says "call us".
        is_measure = has_role(cells.name, "price", "measure")
        warnings.append(
            f"Column {name} has {counted(len(unreadable), 'value')} that can't be read as a "
            f"number, such as {quoted(unreadable[0])}. "
            + ("Those were left empty." if is_measure else "The whole column was kept as text.")
        )
        if not is_measure:
            return None
    if own is None and comma is None:
        for cell in cells.filter(cells.str.contains("[.,]") & values.is_not_null()).head(1):
            warnings.append(
                f"In column {name}, {quoted(cell)} was read as {float(cell.replace(',', '')):g}. "
                "Pass --decimal-comma if the file writes decimals with a comma."
            )
    is_whole = ((values % 1 == 0) & (values.abs() < 2**53)).all()
    return values.cast(pl.Int64) if is_whole else values


def _as_text_list_or_flag(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
        if is_code(column.name) or has_role(column.name, *TEXT_ROLES):
            return column.cast(pl.String).str.strip_suffix(".0").replace("NaN", None)
        if column.dtype.is_integer():
            return column.cast(pl.Int64, strict=False)
        # By way of text, so that a 32-bit 19.99 doesn't become 19.9899998.
        values = column.cast(pl.String).cast(pl.Float64)
        return null_unless(values, values.is_finite())
    if column.dtype == pl.List:
        return column.list.eval(_plain(pl.element()))
    column = pl.select(_plain(pl.lit(column))).to_series()
    if not column.count() or has_role(column.name, "title"):
        return column
    if (lower := column.str.to_lowercase()).drop_nulls().is_in(["true", "false"]).all():
        return lower == "true"
    return _as_list(column)


def _plain(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.String).str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)


def _as_list(column: pl.Series) -> pl.Series:
    if column.str.contains(LIST_LITERAL).sum() >= 0.9 * column.count():
        return split_list_literals(column)
    if has_role(column.name, "description"):
        return column
    # Prose has commas, and now and then a bar. Only a plural name makes those a list.
    is_plural = has_role(column.name, "list")
    for separator in "|;," if is_plural else "|":
        uses = column.str.contains(separator, literal=True).sum()
        if uses > (0 if is_plural else column.count() / 10):
            return split_at(column, separator)
    return column


def _describes_item(column: pl.Series) -> bool:
    if column.dtype == pl.List:
        column = column.explode(empty_as_null=True).alias(column.name)
    if column.dtype != pl.String or not column.count():
        return False
    if has_role(column.name, "title", "description"):
        return True
    if has_role(column.name, "facet", "list"):
        return column.str.contains(r"\p{L}").sum() > column.count() / 2
    if is_code(column.name) or last_step(column.name) in _NOT_ABOUT_THE_ITEM:
        return False
    return column.str.contains(_NOT_WORDS).sum() < column.count() / 2
