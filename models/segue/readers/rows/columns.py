"""Which of a log's columns is the user, the item and so on: what each role's values look like."""

from functools import partial

import polars as pl

from segue.readers.cells.numbers import read_ratings
from segue.readers.cells.times import read_times
from segue.readers.formats.header import spread_sample
from segue.readers.names import VAGUE_FROM, WHO, has_role, is_event_word, key, rank, ranked
from segue.readers.options import ReadOptions
from segue.readers.rows.choosing import ColumnChooser, Evidence
from segue.readers.sources.table import RawTable

FALLBACKS = ("email", "alias", "visitor", "device", "session", "order")
"""What identifies a row with no user, from the longest-lived identity to the shortest.

An alias is a second user ID, such as `client_id` beside `user_id`.
"""
ENOUGH_ROWS = 8
"""Fewer rows than this can't speak against a column."""

_YEAR_1980 = 315_532_800
_CLEARLY_A_TIME = r"\d[-/.]\d\d?[-/.]\d|^1[0-8]\d{8}(\d{3})?$"


def choose_log_columns(
    table: RawTable, options: ReadOptions, known_items: pl.Series | None
) -> ColumnChooser:
    """Every role but the time, which `choose_time` finds. `known_items` are an item file's IDs."""
    columns = ColumnChooser(table)
    for role in ("user", "item", "time", "type", "rating"):
        columns.by_flag(role, f"--{role}-column", getattr(options, f"{role}_column"))
    columns.reserved = [table.find(name) for name in options.context_columns]
    if not table.has_header:
        _by_position(columns, options)
    _choose_identities(columns)
    if options.type_column is None:
        others = [name for name in columns.free if rank("item", name) >= VAGUE_FROM["item"]]
        columns.choose("type", "--type-column", partial(_as_type, columns), others)
    preferred = [options.found_item_column]
    if known_items is not None:
        samples = (columns.sample(name).drop_nulls() for name in ranked("item", columns.free))
        known = known_items.implode()
        preferred += [ids.name for ids in samples if ids.is_in(known).sum() > len(ids) / 2]
    if not columns.choose("item", "--item-column", partial(_as_item, columns), None, preferred):
        raise columns.missing("item", "--item-column")
    if options.rating_column is None:
        columns.choose("rating", "--rating-column", partial(_as_rating, columns))
    columns.choose("sequence")
    columns.choose("quantity")
    if options.ignore_events and "type" not in columns.chosen:
        raise columns.missing("type", "--type-column", "--ignore-events")
    if options.min_rating is not None and "rating" not in columns.chosen:
        raise columns.missing("rating", "--rating-column", "--min-rating")
    return columns


def variety(groups: pl.Series, values: pl.Series) -> tuple[int, int]:
    """How many groups have several different values, and how many have several rows."""
    pairs = pl.DataFrame({"group": groups, "value": values}).drop_nulls()
    counts = pairs.group_by("group").agg(pl.col("value").n_unique(), pl.len())
    return int((counts["value"] > 1).sum()), int((counts["len"] > 1).sum())


def _as_user(columns: ColumnChooser, name: str) -> Evidence:
    """A user comes back at other times. Some shops also have a customer ID for each order."""
    times = map(columns.sample, ranked("time", columns.table.columns)[:1])
    comes_back = any(variety(columns.sample(name), moments)[0] for moments in times)
    return Evidence.FOR if comes_back else Evidence.NONE


def _as_order(columns: ColumnChooser, name: str) -> Evidence:
    """Shopify's "Name" holds order numbers, such as #1001."""
    is_numbered = columns.sample(name).str.contains(r"^#?[A-Z-]{0,6}\d{3,}\S*$").all()
    is_own = rank("order", name) < VAGUE_FROM["order"] or (is_numbered and "." not in name)
    return Evidence.NONE if is_own else Evidence.AGAINST


def _as_type(columns: ColumnChooser, name: str) -> Evidence:
    """A type has a few values that name actions. Under any other name, several of them must."""
    cells = columns.sample(name).drop_nulls()
    values, is_named = cells.unique(), has_role(name, "type")
    words = list(filter(is_event_word, values)) if len(values) <= 200 else []
    is_common = len(words) > 1 and cells.is_in(words).sum() >= len(cells) / 3
    return Evidence.FOR if is_common or (words and is_named) else Evidence.AGAINST


def _as_item(columns: ColumnChooser, name: str) -> Evidence:
    """Items recur across users. An order line's own ID doesn't, and a count is not in a list."""
    cells, users = columns.sample(name), columns.sample(columns.chosen["user"])
    is_count = key(name).endswith("s") and cells.str.contains(r"^\d\d?(\.0)?$").all()
    is_others_name = "." in name and rank("item", name) == rank("item", "name")
    if is_others_name or (is_count and name not in columns.table.lists):
        return Evidence.AGAINST
    shared, repeated = variety(cells, users)
    distinct = cells.drop_nulls().n_unique()
    if shared > 1 and distinct > 2:
        return Evidence.FOR
    is_telling = cells.count() >= ENOUGH_ROWS and users.n_unique() > 1
    return Evidence.AGAINST if is_telling and (not repeated or distinct == 1) else Evidence.NONE


def _as_rating(columns: ColumnChooser, name: str) -> Evidence:
    """Users rate one item differently, and in steps. An item's average rating is neither."""
    ratings = read_ratings(columns.sample(name))
    varied, repeated = variety(columns.sample(columns.chosen["item"]), ratings)
    in_steps = (ratings % 0.5 == 0).all()
    if rank("rating", name) == 0:
        is_own = varied or repeated < (ENOUGH_ROWS if in_steps else 1)
    else:
        is_own = in_steps and (varied or not repeated)
    return Evidence.NONE if is_own and ratings.count() else Evidence.AGAINST


def _choose_identities(columns: ColumnChooser) -> None:
    columns.choose("user", "--user-column", partial(_as_user, columns))
    for role in ("visitor", "device", "session"):
        columns.choose(role)
    columns.choose("order", None, partial(_as_order, columns))
    table, chosen = columns.table, columns.chosen
    # Many people share a name, so only another ID or an email can stand in for a user.
    for name in ranked("user", columns.free):
        role = "email" if "mail" in key(name) else "alias"
        if role not in chosen and rank("user", name) <= rank("user", "email"):
            columns.take(role, name, "by its name")
    if "device" in chosen and "order" in chosen:
        orders = table.frame[chosen["order"]].filter(table.frame[chosen["device"]].is_not_null())
        if orders.count() > 0.9 * len(orders):  # A device that only takes orders is a till.
            del chosen["device"], columns.reasons["device"]
    if "user" not in chosen:
        # Orders alone are histories only where the log has a user column, and it is empty.
        roles = [*WHO, "order"] if ranked("user", table.names) else WHO
        if not (found := [role for role in roles if role in chosen]):
            raise columns.missing("user", "--user-column")
        columns.take("user", chosen.pop(found[0]), columns.reasons.pop(found[0]))


def _by_position(columns: ColumnChooser, options: ReadOptions) -> None:
    """With no header, the order is user, item and rating, and the time is what reads as one."""
    table, reason = columns.table, "by its position"
    for name in reversed(columns.free if options.time_column is None else []):
        # IDs can pass for times, so where IDs belong a column must plainly look like one.
        is_plain = spread_sample(table.text(name)).str.contains(_CLEARLY_A_TIME).all()
        if len(table.columns) > 2 and (is_plain or name not in table.columns[:2]):
            seconds = read_times(table.frame[name], options, table.where).seconds
            if seconds.gt(_YEAR_1980).sum() > len(seconds) / 2:
                columns.take("time", name, "by its values")
                break
    free = columns.free
    roles = [role for role in ("user", "item") if role not in columns.chosen]
    if len(free) > len(roles):
        numbers = table.text(free[0]).cast(pl.Int64, strict=False)
        if len(numbers) > 2 and numbers.diff()[1:].eq_missing(1).all():  # A row number.
            free = free[1:]
    for role, name in zip(roles, free, strict=False):
        columns.take(role, name, reason)
    for name in free[len(roles) :] if options.rating_column is None else ():
        if spread_sample(table.text(name)).str.contains(r"^(10|\d)([.,]\d+)?$").all():
            columns.take("rating", name, reason)
            break
