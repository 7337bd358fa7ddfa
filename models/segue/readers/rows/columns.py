"""Which of a log's columns is the user, the item and so on: what each role's values look like."""

import re
from functools import partial

import polars as pl

from segue.readers import names
from segue.readers.cells.numbers import read_ratings
from segue.readers.cells.times import read_times
from segue.readers.formats.header import spread_sample
from segue.readers.names import WHO, has_role, key, rank, ranked
from segue.readers.options import FLAGGED_ROLES, ReadOptions
from segue.readers.rows.choosing import ColumnChooser, Evidence
from segue.readers.sources.table import RawTable
from segue.readers.wording import quoted

FALLBACKS = ("email", "alias", "visitor", "device", "session", "order")
"""What identifies a row with no user, from the longest-lived identity to the shortest.

An alias is a second user ID, such as `client_id` beside `user_id`.
"""
ENOUGH_ROWS = 8
"""Fewer rows than this can't speak against a column."""
ENOUGH_LINES = 50
"""Orders with this many lines and no item twice are being misread."""

_YEAR_1980 = 315_532_800
_ORDER_NUMBER = r"^#?[A-Z-]{0,6}\d{3,}\S*$"
_CLEARLY_A_TIME = r"\d[-/.]\d\d?[-/.]\d|^1[0-8]\d{8}(\d{3})?$"


def choose_log_columns(
    table: RawTable, options: ReadOptions, known_items: pl.Series | None
) -> ColumnChooser:
    """Every role but the time, which `choose_time` finds. `known_items` are an item file's IDs."""
    # A flag for a column that only the other logs have, or that `segue export` named, is unsaid.
    said: dict[str, str | None] = {
        f"{role}_column": None
        for role in FLAGGED_ROLES
        if (name := options.column(role))
        and (table.is_export or (name in table.may_lack and not table.find(name)))
    }
    said |= {"time_column": "timestamp"} if table.is_export else {}
    columns = ColumnChooser(table, options := options.model_copy(update=said))
    for role in FLAGGED_ROLES:
        columns.by_flag(role, options.column(role))
    columns.reserved = [table.find(name) for name in options.context_columns]
    if not table.has_header:
        _by_position(columns)
    _choose_identities(columns)
    if options.type_column is None:
        _choose_type(columns)
    if "item" not in columns.chosen:
        _choose_item(columns, known_items)
    item = columns.chosen["item"]
    if item != (second := re.sub(r"(?<!\d)1(?!\d)", "2", item)) and second in table.names:
        fault = f"{quoted(item)} and {quoted(second)} each hold one item of a row"
        if not options.item_column:
            raise table.refusal(f"{fault}. Export a row for each item, or pass --item-column.")
        table.warnings.append(f"{fault}, and only the first was read. Export a row for each item.")
    if options.rating_column is None:
        columns.choose("rating", partial(_as_rating, columns))
    columns.choose("sequence")
    columns.choose("quantity")
    return columns


def _choose_item(columns: ColumnChooser, known_items: pl.Series | None) -> None:
    table, preferred = columns.table, [columns.options.found_item_column]
    if known_items is not None:
        samples = (columns.sample(name).drop_nulls() for name in ranked("item", columns.free))
        known = known_items.implode()
        preferred += [ids.name for ids in samples if ids.is_in(known).sum() > len(ids) / 2]
    if not (item := columns.choose("item", partial(_as_item, columns), None, preferred)):
        raise columns.missing("item")
    # A doubtful name such as "app_id" needs more values than "web" and "ios".
    is_doubtful = rank("item", item) == 1 and len(table.frame) >= ENOUGH_ROWS
    if is_doubtful and item not in preferred and table.text(item).drop_nulls().n_unique() <= 2:
        raise columns.missing("item")
    is_unique = columns.sample(item).is_unique().all() and table.frame[item].is_unique().all()
    is_of_orders = "order" in columns.chosen and len(table.frame) >= ENOUGH_LINES
    if is_unique and is_of_orders and item not in preferred:
        raise columns.missing("item", ", as no value occurs twice")
    if rank("item", item) >= names.ITEM_NAMES_FROM:
        table.warnings.append(f"No item IDs were found, so the names in {quoted(item)} are used.")


def variety(groups: pl.Series, values: pl.Series) -> tuple[int, int]:
    """How many groups have several different values, and how many have several rows."""
    pairs = pl.DataFrame({"group": groups, "value": values}).drop_nulls()
    counts = pairs.group_by("group").agg(pl.col("value").n_unique(), pl.len())
    return int((counts["value"] > 1).sum()), int((counts["len"] > 1).sum())


def _as_user(columns: ColumnChooser, name: str) -> Evidence:
    """A user comes back at other times, unlike an ID for each order, and outnumbers the staff."""
    times = list(map(columns.sample, ranked("time", columns.table.columns)[:1]))
    peers = [own for own in columns.table.columns if rank("user", own) == rank("user", name)]
    returning = {
        ids.name: ids.drop_nulls().n_unique()
        for ids in map(columns.sample, peers)
        if any(variety(ids, moments)[0] for moments in times)
    }
    if name not in returning:
        return Evidence.NONE
    return Evidence.AGAINST if 2 * returning[name] < max(returning.values()) else Evidence.FOR


def _choose_order(columns: ColumnChooser) -> None:
    """An order's number is on all its lines. Shopify's "Name" holds such numbers, as #1001."""
    counts = {
        name: columns.table.frame[name].count()
        for name in ranked("order", columns.free)
        if rank("order", name) < names.VAGUE_FROM["order"]
        or ("." not in name and columns.sample(name).str.contains(_ORDER_NUMBER).all())
    }
    columns.choose("order", among=[n for n in counts if counts[n] >= 0.9 * max(counts.values())])


def _choose_type(columns: ColumnChooser) -> None:
    """A column that says only "track" or "struct" of every item gives way to one of actions."""
    others = [name for name in columns.free if rank("item", name) >= names.VAGUE_FROM["item"]]
    found = {name: _as_type(columns, name) for name in others}
    item = columns.chosen.get("item") or next(iter(ranked("item", columns.free)), None)

    def is_telling(name: str) -> bool:
        values = columns.sample(name).filter(columns.sample(item or name).is_not_null()).unique()
        return len(values) > 1 or names.is_event_word("".join(values.drop_nulls()))

    if any(found[name] is Evidence.FOR and is_telling(name) for name in others):
        others = list(filter(is_telling, others))
    columns.choose("type", found.__getitem__, others, [name for name in others if "." not in name])


def _as_type(columns: ColumnChooser, name: str) -> Evidence:
    """A type has a few values that name actions. Under any other name, several of them must."""
    cells = columns.sample(name).drop_nulls()
    values, is_named = cells.unique(), has_role(name, "type")
    words = list(filter(names.is_event_word, values)) if len(values) <= 200 else []
    is_common = len(words) > 1 and cells.is_in(words).sum() >= len(cells) / 3
    return Evidence.FOR if is_common or (words and is_named) else Evidence.AGAINST


def _as_item(columns: ColumnChooser, name: str) -> Evidence:
    """Items recur across users. An order line's own ID doesn't, and a count is not in a list."""
    cells, users = columns.sample(name), columns.sample(columns.chosen["user"])
    is_count = key(name).endswith("s") and cells.str.contains(r"^\d\d?(\.0)?$").all()
    is_others_name = "." in name and rank("item", name) == rank("item", "name")
    if is_others_name or (is_count and name not in columns.table.lists):
        return Evidence.AGAINST
    titles = [own for own in columns.free if rank("item", own) == names.ITEM_NAMES_FROM]
    if any(columns.sample(title).count() > 2 * cells.count() for title in titles):
        return Evidence.AGAINST  # Most of this shop's products have a name, but no SKU.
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
    columns.choose("user", partial(_as_user, columns))
    for role in ("visitor", "device", "session"):
        columns.choose(role)
    _choose_order(columns)
    table, chosen = columns.table, columns.chosen
    # Many people share a name, so only another ID or an email can stand in for a user.
    for name in ranked("user", columns.free):
        role = "email" if "mail" in key(name) else "alias"
        is_id = rank("user", name) <= rank("user", "email")
        if role not in chosen and is_id and _as_user(columns, name) is not Evidence.AGAINST:
            columns.take(role, name, "by its name")
    if "device" in chosen and "order" in chosen:
        orders = table.frame[chosen["order"]].filter(table.frame[chosen["device"]].is_not_null())
        if orders.count() > 0.9 * len(orders):  # A device that only takes orders is a till.
            del chosen["device"], columns.reasons["device"]
    if "user" not in chosen:
        # Orders alone are histories only where the log has a user column, and it is empty.
        roles = [*WHO, "order"] if ranked("user", table.names) else WHO
        if not (found := [role for role in roles if role in chosen]):
            raise columns.missing("user")
        columns.take("user", chosen.pop(found[0]), columns.reasons.pop(found[0]))


def _by_position(columns: ColumnChooser) -> None:
    """With no header, the order is user, item and rating, and the time is what reads as one."""
    table, options, reason = columns.table, columns.options, "by its position"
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
    if roles and len(free) >= len(roles):
        table.warnings.append(
            f"There is no header, so column {columns.chosen['user']} was taken for the user and "
            f"column {columns.chosen['item']} for the item. --user-column and --item-column take "
            "numbers too."
        )
    for name in free[len(roles) :] if options.rating_column is None else ():
        if spread_sample(table.text(name)).str.contains(r"^(10|\d)([.,]\d+)?$").all():
            columns.take("rating", name, reason)
            break
