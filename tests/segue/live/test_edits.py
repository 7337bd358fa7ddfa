"""Edits to a catalog, against a plain table that has had the same changes."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds import Feed
from segue.live import column
from segue.live.catalog import LiveCatalog
from segue.live.counts import LiveCounts
from segue.live.edits import ItemEdits, Kind
from segue.ranking.conditions import Condition
from segue.ranking.filters import Filters

FRAME = pl.DataFrame(
    {
        "item_id": ["a", "b", "c"],
        "price": [1, 5, None],
        "tags": [["x"], ["y"], None],
        "from": [date(2020, 1, 1), date(2030, 1, 1), None],
    }
)
KINDS = {"price": Kind.NUMBER, "tags": Kind.LIST, "from": Kind.DATE, "brand": Kind.TEXT}
CELLS = st.fixed_dictionaries(
    {},
    optional={
        "price": st.sampled_from([None, 2, 9.5]),
        "tags": st.sampled_from([None, [], ["x", "z"]]),
        "from": st.sampled_from([None, "2021-02-03", "2029-02-03T04:05:06Z"]),
        "brand": st.sampled_from([None, "Acme"]),
    },
)
TESTS = [
    ("price", {"lte": 3}, lambda value: value is not None and value <= 3),
    ("tags", {"not_in": ["x"]}, lambda value: "x" not in (value or ())),
    ("from", {"lte": "now"}, lambda value: value is not None and value < "2025"),
    ("brand", {"in": ["Acme"]}, lambda value: value == "Acme"),
]
NOW = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


def edits_of(rows):
    cells = {"item_id": {id_: id_ for id_ in rows if id_ not in "abc"}}
    for id_, row in rows.items():
        for name, value in row.items():
            cells.setdefault(name, {})[id_] = value
    return ItemEdits({"item_id": Kind.TEXT} | KINDS, cells)


def comparable(row):
    """A date is spelled as its midnight once any cell of its column has a time of day."""
    return row | {"from": row["from"] and row["from"].removesuffix("T00:00:00Z")}


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.sampled_from("abcde"), CELLS), max_size=5), st.booleans())
def test_values_and_cached_filters_follow_any_edits(calls, merges_often):
    catalog, every = LiveCatalog(FRAME), {}
    filters = Filters(catalog)
    blank = dict.fromkeys(KINDS)
    plain = {
        row.pop("item_id"): blank | row for row in catalog.attributes(np.arange(3), FRAME.columns)
    }
    catalog.new.admit(["clicked", "e"], None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(column, "FEWEST_MERGED", 1 if merges_often else 99)
        for rows in [{}, *calls]:
            catalog.edit(edits_of(rows))
            for id_, row in rows.items():
                plain[id_], every[id_] = plain.get(id_, blank) | row, every.get(id_, {}) | row
            found = catalog.attributes(catalog.lookup(plain), KINDS)
            assert list(map(comparable, found)) == list(plain.values())
            for name, condition, passes in TESTS:
                [mask] = filters.masks({name: Condition.model_validate(condition)}, now=NOW)
                wanted = {id_ for id_, row in plain.items() if passes(row[name])}
                assert {catalog.ids[item] for item in mask.nonzero()[0]} == wanted
    whole = LiveCatalog(edits_of(every).applied_to(FRAME))
    assert whole.ids == sorted(plain)
    assert list(map(comparable, whole.attributes(whole.lookup(plain), KINDS))) == [*plain.values()]


def test_a_boosts_key_changes_only_when_its_filter_passes_other_items():
    catalog, cheap = LiveCatalog(FRAME), {"price": Condition(lte=3)}
    filters, keys = Filters(catalog), []
    for price in (1, 2, 4):
        catalog.edit(edits_of({"a": {"price": price}}))
        keys.append(filters.period(cheap, None))
    assert keys[0] == keys[1] != keys[2]


def test_an_edit_that_this_versions_column_cannot_hold_is_passed_over():
    edits = ItemEdits({"price": Kind.TEXT}, {"price": {"a": "call us", "b": None, "gone": 1}})
    assert edits.applied_to(FRAME)["price"].to_list() == [1, None, None]
    (catalog := LiveCatalog(FRAME)).edit(edits)
    assert catalog.column("price", "filter").to_list() == [1, None, None]


def test_a_put_item_is_offered_at_once_outlasts_a_flood_and_goes_with_its_edits():
    catalog = LiveCatalog(FRAME, room=16)
    feed = Feed(LiveCounts(catalog, [], [60, 120, 240, 480]))
    feed.live.withhold(pl.Series([" e"]))
    feed.live.edit(edits_of({"a": {"price": 7}, "d": {"price": 3}, "e": {}}))
    feed.send([(n, f"x{n}", 1e9) for n in range(200)])
    items = catalog.lookup("ade")
    assert catalog.values("price", items).to_list() == [7, 3, None]
    assert catalog.offered[items].tolist() == [True, True, False]
    assert len(catalog.ids) <= 3 + 16 + 2
    feed.live.edit(ItemEdits(), are_all=True)
    assert catalog.values("price", items).to_list() == [1, None, None]
    assert (catalog.offered.sum(), catalog.columns) == (3, FRAME.columns)
