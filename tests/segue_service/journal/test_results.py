import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from exports import DAY, START, experiment, with_outlier, write_export
from segue.errors import InputError
from segue_cli import app
from segue_service.journal import results as measuring
from segue_service.journal import statistics
from segue_service.journal.folder import Meanings, write_meanings
from segue_service.journal.results import Question, results
from segue_service.journal.statistics import Sample


def shown(request, time, user, items, slot="home", arm=None, **fields):
    test = {"experiment": "spring", "definition": "1", "arm": arm, "share": 0.5} if arm else {}
    ids = {"request_id": request, "user_id": user}
    return {**ids, "timestamp": time, "items": list(items), "slot": slot, **test, **fields}


def did(time, user, item, kind="click", **fields):
    return {"timestamp": time, "user_id": user, "item_id": item, "event_type": kind, **fields}


def credited(found, metric="clicks"):
    return {name: slot["credited"][metric] for name, slot in found["slots"].items()}


def test_credit_equals_a_scan_of_every_list(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "BATCH_ITEMS", 1)
    rng = np.random.default_rng(0)

    def pick(values):
        return values[rng.integers(len(values))]

    users, items = ["a", "b", "c", "d"], list("abcdefgh")
    lists = [
        shown(f"r{n}", rng.uniform(0, 9 * DAY), pick([*users, None]), rng.choice(items, 2), f"s{n}")
        for n in range(60)
    ]
    ids = [None] * 60 + [f"r{n}" for n in range(70)]
    events = [
        did(rng.uniform(0, 9 * DAY), pick(users), pick(items), request_id=pick(ids))
        for _ in range(300)
    ]
    expected = {each["slot"]: 0 for each in lists}
    for event in events:
        ages = [(event["timestamp"] - each["timestamp"], each) for each in lists]
        named = [
            (age, each)
            for age, each in ages
            if each["request_id"] == event["request_id"] and abs(age) <= 2 * DAY
        ]
        showing = [
            (age, each)
            for age, each in ages
            if each["user_id"] == event["user_id"]
            and event["item_id"] in each["items"]
            and 0 <= age <= 2 * DAY
        ]
        if named or showing:
            expected[min(named or showing)[1]["slot"]] += 1
    for part in range(3):
        write_export(tmp_path, lists[part::3], events[part::3])
    assert sum(expected.values()) > 100
    assert credited(results(tmp_path, Question(window_days=2))) == expected


def test_an_unknown_request_id_falls_back_to_the_item_and_is_reported(tmp_path):
    events = [did(5, "u", "a", request_id="typo"), did(5, "u", "z", request_id="typo")]
    found = results(write_export(tmp_path, [shown("r", 1, "u", "ab")], events), Question())
    assert (credited(found), found["events"]["not_credited"]) == ({"home": 1}, 1)
    assert "request_id that no list within the window has: 2" in found["warnings"][0]


def test_among_a_batchs_lists_the_users_own_with_that_item_is_credited(tmp_path):
    lists = [shown("r", 1, "u", "a", "own"), shown("r", 2, "u", "b", "other item")]
    lists.append(shown("r", 3, "v", "a", "other user"))
    found = results(write_export(tmp_path, lists, [did(5, "u", "a", request_id="r")]), Question())
    assert credited(found) == {"own": 1, "other item": 0, "other user": 0}


def test_an_event_dated_to_the_second_still_follows_its_list(tmp_path):
    write_export(tmp_path, [shown("r", 10.2, "u", "a")], [did(10, "u", "a")])
    [part] = (tmp_path / "events").iterdir()
    arrival = pl.col("timestamp") + pl.duration(milliseconds=700)
    pl.read_parquet(part).with_columns(received_at=arrival).write_parquet(part)
    assert credited(results(tmp_path, Question())) == {"home": 1}


def test_types_count_by_their_whole_names_and_are_listed(tmp_path):
    clicks = ["view", "sale_banner_click", "view_order_history", "view_return_policy", None]
    events = [did(5, "u", "a", kind, value=kind and 99) for kind in clicks]
    events += [did(5, "u", "a", kind, value=9) for kind in ("impression", "order_failed")]
    events += [did(5, "u", "a", "purchase", value=50), did(5, "u", "b", None, value=12)]
    write_export(tmp_path, [shown("r", 1, "u", "ab"), shown("s", 9, "v", "a")], events)
    home = results(tmp_path, Question())["slots"]["home"]
    assert home["credited"] == {"clicks": 5, "conversions": 2, "value": 62}
    assert (home["click_rate"], home["users"]) == (0.5, 2)
    # The two users' values are 62 and 0, so the standard error is 31.
    expected = {"mean": 31, "low": 0, "high": 31 + 1.96 * 31}
    assert home["per_user"]["value"] == pytest.approx(expected, abs=0.01)
    chosen = results(tmp_path, Question(conversion_events=["View Order History"]))
    assert (credited(chosen, "value"), chosen["warnings"]) == ({"home": 99 + 12}, [])
    printed = CliRunner().invoke(app, ["results", str(tmp_path)]).stdout
    assert 'Counted as conversions: "purchase"\n' in printed
    assert 'Not counted: "impression", "order_failed"\n' in printed


@pytest.mark.parametrize(
    ("story", "conversions", "value"),
    [
        ("0 order_placed 50, 1 order_shipped 50, 3 order_delivered 50", 1, 50),
        ("1 order_shipped 50, 2 order_shipped 50, 3 order_delivered 50", 2, 100),
        ("0 checkout_completed 0, 0.001 order_placed 50", 1, 50),
        ("0 order 5, 0 order 5, 0.001 purchase 5, 0.001 purchase 5", 2, 10),
        ("0 rent 5, 2 buy 50", 2, 55),
        ("0 order_placed 50, 1 order_cancelled 0", 0, 0),
        ("0 purchase 50, 0 refund 50", 0, 0),
        ("0 purchase 50, 30 return 50", 0, 0),
        ("0 purchase 50, 1 refund 10, 2 purchase -5", 1, 40),
        ("0 purchase 50, 1 refund 10, 2 refund 5", 1, 35),
        ("0 purchase 20, 1 purchase 50, 2 cancel 0, 3 refund 50", 1, 20),
        ("0 purchase 20, 1 purchase 50, 2 cancel 0, 3 cancel 0", 0, 0),
        ("0 purchase 50, 1 cancel 0, 2 purchase 30", 1, 30),
        ("-2 purchase 50, 1 refund 50", 0, 0),
        ("0 refund 50, 1 purchase 30", 1, 30),
    ],
)
def test_an_order_counts_once_less_what_was_undone(tmp_path, story, conversions, value):
    steps = map(str.split, story.split(", "))
    events = [did(5 + float(day) * DAY, "u", "a", kind, value=float(v)) for day, kind, v in steps]
    events.append(did(DAY / 2, "someone else", "a", "refund"))
    write_export(tmp_path, [shown("r", 1, "u", "a", arm="ours")], events)
    found = results(tmp_path, Question())
    ours = found["experiments"]["spring"]["arms"]["ours"]
    expected = pytest.approx({"clicks": 0, "conversions": conversions, "value": value})
    assert ours["credited"] == expected
    assert {metric: figure["mean"] for metric, figure in ours["per_user"].items()} == expected
    assert found["events"]["unmatched_refunds"] == 1 + story.startswith("0 refund")


def test_a_rating_is_a_click_unless_it_is_low_on_the_bundles_scale(tmp_path):
    events = [did(5, "u", "a", "rate", rating=rating) for rating in (1, 4, 5)]
    write_export(tmp_path, [shown("r", 1, "u", "a")], events)
    assert credited(results(tmp_path, Question())) == {"home": 2}
    write_meanings(tmp_path, Meanings.from_options({"rating_scale": (0, 10)}))
    assert credited(results(tmp_path, Question())) == {"home": 1}


def test_returning_one_of_several_leaves_the_rest(tmp_path):
    events = [did(5, "u", "a", "buy", value=30, quantity=3), did(9, "u", "a", "buy", quantity=-1)]
    found = results(write_export(tmp_path, [shown("r", 1, "u", "a")], events), Question())
    expected = {"clicks": 0, "conversions": 1, "value": 20}
    assert found["slots"]["home"]["credited"] == pytest.approx(expected)


def test_an_external_arms_lists_do_not_dilute_its_slot(tmp_path):
    lists = [shown("1", 1, "u", "a", arm="ours"), shown("2", 1, "v", "", arm="theirs")]
    found = results(write_export(tmp_path, lists, [did(5, user, "a") for user in "uv"]), Question())
    home, theirs = found["slots"]["home"], found["experiments"]["spring"]["arms"]["theirs"]
    assert (home["lists"], home["click_rate"], home["per_user"]["clicks"]["mean"]) == (1, 1, 1)
    assert (theirs["external"], theirs["lists"], theirs["click_rate"]) == (True, 1, None)
    assert theirs["per_user"]["clicks"]["mean"] == 1


def test_since_leaves_out_earlier_lists_and_events_and_the_dates_are_given(tmp_path):
    lists = [shown(str(day), day * DAY, "u", "a") for day in range(4)]
    write_export(tmp_path, lists, [did(day * DAY + 5, "u", "a") for day in range(4)])
    found = results(tmp_path, Question(since=datetime.fromtimestamp(START + 1.5 * DAY, UTC)))
    assert (found["lists"], found["events"]["total"]) == (2, 2)
    dates = [datetime.fromisoformat(found[end]).timestamp() for end in ("first_list", "last_list")]
    assert dates == [START + 2 * DAY, START + 3 * DAY]


def test_arms_are_compared_on_all_events_after_a_users_first_list(tmp_path):
    lists = [shown("1", 10, "u", "a", arm="ours"), shown("2", 20, "u", "", arm="theirs")]
    lists += [shown("3", 10, "v", "", arm="theirs"), shown("4", 10, "w", "", arm="theirs")]
    lists.append(shown("5", 10, None, "a"))
    times = [("u", 5), ("u", 15), ("v", 15), ("v", 16), ("v", 17), ("v", 8 * DAY), ("x", 15)]
    write_export(tmp_path, lists, [did(time, user, "z", "purchase") for user, time in times])
    spring = results(tmp_path, Question())["experiments"]["spring"]
    figures = {
        name: (arm["users"], arm["per_user"]["conversions"]["mean"], arm["credited"]["conversions"])
        for name, arm in spring["arms"].items()
    }
    assert (figures, spring["winner"]) == ({"ours": (1, 1, 0), "theirs": (2, 1.5, 0)}, None)


def judged(folder, impressions, events, **question):
    write_export(folder, impressions, events)
    return results(folder, Question(**question))["experiments"]["spring"]


@pytest.mark.parametrize(
    ("rates", "winner"),
    [
        ({"a": 0.2, "b": 0.2}, None),
        ({"a": 0.2, "b": 0.4}, "b"),
        ({"a": 0.4, "b": 0.1, "c": 0.2}, "a"),
        ({"a": 0.4, "b": 0.1, "c": 0.4}, None),
    ],
)
def test_the_winner_is_the_arm_that_beats_every_other(tmp_path, rates, winner):
    spring = judged(tmp_path, *experiment(np.random.default_rng(0), 6_000, rates))
    assert (spring["winner"], spring["warnings"]) == (winner, [])
    assert (spring["needed"] is None) == bool(winner)


def test_the_better_arm_comes_first_and_arms_that_have_lost_are_named(tmp_path):
    rates = {"a": 0.1, "b": 0.4, "c": 0.4}
    spring = judged(tmp_path, *experiment(np.random.default_rng(0), 6_000, rates))
    beaten_by = {name: arm["beaten_by"] for name, arm in spring["arms"].items()}
    assert beaten_by == {"a": ["b", "c"], "b": [], "c": []}
    assert "a has lost to b and c." in spring["verdict"]
    assert all(c["lift"] >= 0 for c in spring["comparisons"] if c["metric"] == "conversions")
    assert len(str(spring["needed"]["more_users"]).rstrip("0")) <= 2


@pytest.mark.parametrize("arm", "ab")
@pytest.mark.parametrize(("outlier", "metric"), [("order", "value"), ("bot", "conversions")])
def test_one_outlier_is_capped_and_hides_no_winner(tmp_path, outlier, metric, arm):
    impressions, events = experiment(np.random.default_rng(0), 6_000, {"a": 0.2, "b": 0.4})
    spring = judged(tmp_path, *with_outlier(impressions, events, outlier, arm), metric=metric)
    assert spring["winner"] == "b"
    assert 1 <= spring["caps"][metric]["users"] <= 20
    assert "figures were capped" in CliRunner().invoke(app, ["results", str(tmp_path)]).stdout


def test_a_cap_spares_ordinary_buyers_however_few_users_buy():
    assert statistics.cap(np.r_[np.zeros(100_000), np.arange(1, 101)]) == 99


def test_slots_that_split_users_differently_under_one_name_give_no_winner(tmp_path):
    impressions, events = experiment(np.random.default_rng(0), 6_000, {"a": 0.2, "b": 0.4})
    write_export(tmp_path, [shown("r", 1, "u", "a", "cart", "a", share=0.9)], [])
    spring = judged(tmp_path, impressions, events)
    assert (spring["winner"], spring["arms"]["a"]["beaten_by"]) == (None, [])
    assert "different arms or shares" in spring["warnings"][0]


@pytest.mark.parametrize("kept", [0.8, 0])
def test_an_arm_that_loses_users_gets_a_warning_and_no_winner(tmp_path, kept):
    impressions, events = experiment(np.random.default_rng(0), 6_000, {"a": 0.2, "b": 0.4})
    impressions = impressions.filter((pl.col("arm") == "b") | (pl.col("user_id") < 6_000 * kept))
    spring = judged(tmp_path, impressions, events)
    assert spring["winner"] is None
    assert "sizes don't match their shares" in spring["warnings"][0]


def test_a_changed_experiment_has_no_winner_until_the_old_lists_are_left_out(tmp_path):
    impressions, events = experiment(np.random.default_rng(0), 6_000, {"a": 0.2, "b": 0.4})
    is_new = pl.col("timestamp") > 2 * DAY
    spring = judged(tmp_path, impressions.with_columns(definition=is_new), events)
    assert spring["winner"] is None
    assert sum(arm["users"] for arm in spring["arms"].values()) == len(impressions.filter(is_new))
    since = spring["warnings"][0].rpartition("--since ")[2].removesuffix(".")
    assert (
        0 <= START + 2 * DAY - datetime.fromisoformat(since).replace(tzinfo=UTC).timestamp() < DAY
    )
    printed = CliRunner().invoke(app, ["results", str(tmp_path), "--since", since, "--json"]).stdout
    assert json.loads(printed)["experiments"]["spring"]["winner"] == "b"


def test_equal_arms_seldom_get_a_winner_however_often_they_are_looked_at():
    rng, winners = np.random.default_rng(0), 0
    for _ in range(200):
        a, b = rng.poisson(0.3, (2, 5_000))
        looks = ({"a": Sample.of(a[:n]), "b": Sample.of(b[:n])} for n in range(100, 5_001, 100))
        winners += any(map(statistics.winner, looks))
    assert winners <= 10


def test_a_lift_is_found_at_about_the_size_that_is_asked_for():
    def found(users):
        arms = (rng.poisson([0.3, 0.36], (users // 2, 2)).T for _ in range(200))
        samples = ({"a": Sample.of(a), "b": Sample.of(b)} for a, b in arms)
        return np.mean([statistics.winner(each) == "b" for each in samples])

    rng = np.random.default_rng(0)
    needed = statistics.users_needed(Sample(1_000, 0.33, 0.33), [0.5, 0.5], 0.2)
    assert found(needed // 2) < 0.7 < 0.8 <= found(needed)


def test_the_report_keeps_text_as_text_and_says_when_shoppers_are_simulated(tmp_path):
    markup = "<script>alert(1)</script>"
    lists = [shown("r", 1, "simulated-1", "a", markup, markup, experiment=markup)]
    write_export(tmp_path, lists, [did(2, "simulated-1", "a", markup)])
    done = CliRunner().invoke(app, ["results", str(tmp_path), "--report", str(tmp_path / "r.html")])
    page = (tmp_path / "r.html").read_text("utf-8")
    assert ("<script>" in page, "&lt;script&gt;" in page) == (False, True)
    assert "shoppers are simulated" in page
    assert "shoppers are simulated" in done.stdout


def test_an_empty_missing_or_damaged_export_gets_a_clear_result(tmp_path):
    with pytest.raises(InputError, match="--out of `segue export`"):
        results(tmp_path, Question())
    found = results(write_export(tmp_path, [], []), Question())
    assert (found["slots"], found["experiments"]) == ({}, {})
    assert "No list was shown" in found["warnings"][0]
    [part] = (write_export(tmp_path, [shown("r", 1, "u", "a")], []) / "impressions").iterdir()
    assert credited(results(tmp_path, Question())) == {"home": 0}
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{part.name} is damaged"):
        results(tmp_path, Question())
