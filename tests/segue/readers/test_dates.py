"""Dates in an item file, from its cells to a request's filter and a reply."""

import shutil
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from segue import Recommender
from segue.data.event_log import ItemTable
from segue.errors import RequestError
from segue.live.catalog import LiveCatalog
from segue.ranking.filters import Filters
from segue.ranking.request import Request
from segue_cli import app
from segue_training.release.refresh import refresh
from tiny import Notes

NOON = datetime(2024, 7, 15, 12, tzinfo=UTC)
CATALOG = LiveCatalog(
    pl.DataFrame(
        {
            "item_id": list("abcd"),
            "day": [date(2024, 1, 15), date(2024, 7, 15), date(2199, 9, 1), None],
            "moment": [NOON.replace(hour=9), NOON, NOON.replace(hour=15), None],
            "price": [1, 2, 3, 4],
        }
    )
)


def kept(filters, conditions, now=None):
    masks = filters.masks(Request(filter=conditions).filter, now=now)
    return "".join(CATALOG.frame["item_id"].filter(np.all(masks, axis=0)[:4]))


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"day": {"gte": "2024-06-01"}}, "bc"),
        ({"day": {"gt": date(2024, 1, 15), "lt": "2199-09-01"}}, "b"),
        ({"day": {"lte": "now"}}, "ab"),
        ({"day": "2024-07-15"}, "b"),
        ({"day": {"not_in": ["2024-07-15"]}}, "acd"),
        ({"moment": {"lte": "2024-07-15T14:00+02:00"}}, "ab"),
        ({"moment": {"gt": NOON.timestamp()}}, "c"),
    ],
)
def test_filters_compare_dates(conditions, expected):
    assert kept(Filters(CATALOG), conditions) == expected


def test_now_moves_and_a_mask_is_built_again_only_when_it_passes_a_date():
    filters, noon = Filters(CATALOG), NOON.timestamp()
    moments = [noon - 86400, noon - 1, noon, noon + 1, noon + 2, noon + 86400]
    found = {
        test: [kept(filters, {"moment": {test: "now"}}, now) for now in moments]
        for test in ("lt", "lte")
    }
    assert found == {
        "lt": ["", "a", "a", "ab", "ab", "abc"],
        "lte": ["", "a", "ab", "ab", "ab", "abc"],
    }
    conditions = Request(filter={"moment": {"lt": "now"}}).filter
    assert len({filters.period(conditions, now) for now in moments}) == 5
    first, second = (filters.masks(conditions, now=noon + later)[0] for later in (1, 60))
    assert first is second


def test_a_date_and_a_number_are_not_compared():
    for conditions in ({"price": {"lt": "now"}}, {"item_id": {"lt": "2024-01-01"}}, {"day": "x"}):
        with pytest.raises(RequestError, match="dates"):
            kept(Filters(CATALOG), conditions)
    with pytest.raises(ValidationError, match="ISO 8601"):
        Request(filter={"day": {"lt": "1/2/2024"}})


def test_a_reply_gives_dates_as_iso_text():
    assert CATALOG.attributes(np.array([1, 3]), ["day", "moment"]) == [
        {"day": "2024-07-15", "moment": "2024-07-15T12:00:00Z"},
        {"day": None, "moment": None},
    ]


def test_a_refresh_turns_an_older_catalogs_text_into_dates_for_every_command(
    bundle, shop, tmp_path
):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    bundle = shutil.copytree(bundle, tmp_path / "bundle")
    text = pl.DataFrame(
        {"item_id": ["tent-basic", "tent-pro"], "from": ["2024-01-15", "2199-09-01"]}
    )
    refresh(bundle, ItemTable(text, (), None), Notes())  # As 0.2 read such a column.
    (tmp_path / "items.csv").write_text("item_id,from,category\ntent-plus,2024-07-15,Sale\n")
    assert "title" not in run("refresh", bundle, "--items", tmp_path / "items.csv").output

    live = {"from": {"gte": "2024-06-01", "lte": "now"}}
    recommender = Recommender.load(bundle)
    (item,) = recommender.recommend([], 5, filter=live, include=["from"]).items
    assert (item.item_id, item.attributes) == ("tent-plus", {"from": "2024-07-15"})
    boost = [{"filter": live, "factor": 1e9}]
    firsts = [
        recommender.recommend([], 1, boost=boost, at=at).items[0] for at in ("2024-07-01", NOON)
    ]
    assert [first.item_id == "tent-plus" for first in firsts] == [False, True]
    out = tmp_path / "top.csv"
    run("score", bundle, shop.log, "--out", out, "--filter", "from>now", "--include", "from")
    assert pl.read_csv(out)["item_id", "from"].unique().rows() == [("tent-pro", "2199-09-01")]
