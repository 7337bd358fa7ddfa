"""`segue recommend` gives what `Recommender.recommend` gives for the same fields."""

import json

import pytest
from typer.testing import CliRunner

from segue import Recommender
from segue.errors import InputError
from segue_cli import app

TIMED = [
    {"item_id": "tent-plus", "timestamp": "2025-03-08T10:00:00Z"},
    {"item_id": "camera-pro", "timestamp": "2025-03-01"},
]


@pytest.fixture
def recommend(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slots.toml").write_text('[slots.home]\nk = 3\ninclude = ["brand"]')

    def run(arguments):
        arguments = ["recommend", str(bundle), *arguments.split()]
        return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "200"})

    return run


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        (
            "tent-plus@2025-03-08T10:00:00Z camera-pro@2025-03-01 --at 2025-03-15",
            {"history": TIMED, "at": "2025-03-15"},
        ),
        ("me@example.com tent-plus", {"history": ["me@example.com", "tent-plus"]}),
        ("--cart tent-plus,gone --cart camera-pro", {"cart": ["tent-plus", "gone", "camera-pro"]}),
        ("tent-plus --only-seen", {"history": ["tent-plus"], "only_seen": True}),
        ("tent-plus --diversity 0.7", {"history": ["tent-plus"], "diversity": 0.7}),
        (
            '--context country=DE --boost price --boost {"items":["cups-pro"],"factor":1e6}',
            {"boost": [{"column": "price"}, {"items": ["cups-pro"], "factor": 1e6}]},
        ),
        ("--slots slots.toml --slot home", {"slot": "home"}),
        (
            "--slots slots.toml --slot home --k 10 --filter price>50",
            {"slot": "home", "k": 10, "filter": {"price": {"gt": 50}}},
        ),
    ],
)
def test_flags_stand_for_request_fields(recommend, bundle, arguments, fields):
    reply = json.loads(recommend(f"{arguments} --json").stdout)
    expected = Recommender.load(bundle, slots="slots.toml").recommend(**fields)
    assert reply["items"]
    assert reply == expected.to_reply(reply["request_id"])


def test_the_table_shows_included_columns_and_takes_items_with_and_without_times(
    recommend, recommender
):
    result = recommend("tent-plus@2025-03-01 camera-pro --k 1 --include brand")
    history = [{"item_id": "tent-plus", "timestamp": "2025-03-01"}, "camera-pro"]
    [best] = recommender.recommend(history, 1, include=["brand"]).items
    assert best.attributes["brand"] in result.stdout
    assert not result.stderr


def test_a_filter_that_matches_nothing_is_named(recommend):
    assert 'no item matches {"colour":{"in":["rde"]}}' in recommend("--filter colour=rde").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tent-plus@yesterday", "the time after the @ must be an ISO 8601 time"),
        ("--at 2999-01-01", "--at '2999-01-01' is more than a year in the future"),
        ("--boost brand", "--boost.0.column: the column 'brand' does not hold numbers"),
        ("--context DE", "--context 'DE' is not like country=DE"),
        ("--k 0", "--k: .* greater than or equal to 1"),
        ("--slots slots.toml --slot away", "--slot: there is no slot 'away'. There are: home"),
        ("--slots slots.toml", "--slots needs --slot"),
    ],
)
def test_a_bad_flag_is_named(recommend, arguments, message):
    with pytest.raises(InputError, match=message):
        recommend(arguments)
