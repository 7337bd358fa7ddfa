from unittest.mock import patch

import numpy as np
import orjson
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from segue.data.event_log import EventLog
from segue.live.records import Records, Taken, feed_lines, value_name

NOW = 1_700_000_000
HOUR = 3_600


def lines(history, *added, now=NOW):
    return [orjson.loads(line) for line in feed_lines(history, [Taken(*a) for a in added], now)]


def test_a_record_has_the_items_before_it_and_how_many_share_its_visit():
    history = [(NOW - 9 * HOUR, "a"), (NOW - 9 * HOUR, "d"), (NOW - 60, "b"), (NOW - 30, "c")]
    assert lines(history, (NOW, "d", "view", {"country": "DE"})) == [
        {
            "item": "d",
            "time": NOW,
            "type": "view",
            "context": {"country": "DE"},
            "before": ["c", "b", "d", "a"],
            "in_visit": 2,
            "since": 9 * HOUR,
        }
    ]


def test_an_item_counts_once_a_visit_however_its_events_arrive():
    assert len(lines([], *[(NOW - n, "a") for n in range(100)])) == 1
    assert lines([(NOW - 10, "a")], (NOW, "a")) == []
    assert lines([(NOW, "a")], (NOW - 5 * HOUR, "a")) == []


def test_a_caller_who_pushes_an_item_out_of_their_history_still_counts_for_it_once():
    history, counted = [], []
    for call in range(3):
        added = [(NOW - 9 + call, item) for item in ["a", *(f"{call}-{n}" for n in range(1_000))]]
        counted += [line["item"] for line in lines(history, *added)]
        history = (history + added)[-1_000:]
    assert (counted.count("a"), len(counted)) == (1, 500)


def test_a_wrong_clock_counts_on_arrival_and_a_far_future_not_at_all():
    assert lines([], (NOW + 2 * HOUR, "a"))[0]["time"] == NOW
    assert lines([], (NOW + 25 * HOUR, "a")) == []


def spelled(records):
    return [
        (
            records.times[row],
            [records.ids[item] for item in records.items[row] if item >= 0],
            [records.values[value] for value in records.contexts[row] if value >= 0],
            records.in_visit[row],
            records.since[row],
        )
        for row in range(len(records))
    ]


EVENTS = st.tuples(
    st.sampled_from([0, 5, 1_800, 1_801, 50_000]),
    st.sampled_from("abcd"),
    st.sampled_from(["DE", "FR", None]),
)


@patch("segue.live.records.LONGEST_VISIT", 7)
@given(users=st.lists(st.lists(EVENTS, min_size=1, max_size=12), min_size=1, max_size=3))
def test_a_log_gives_the_records_that_its_events_give_one_by_one(users):
    feed, times = [], []
    for events in users:
        history, time = [], 1e9
        for pause, item, country in events:
            times.append(time := time + pause)
            taken = Taken(time, item, None, country and {"country": country, "other": "x"})
            feed += feed_lines(history, [taken], NOW)
            history.append((time, item))
    events = [event for own in users for event in own]
    log = EventLog(
        pl.Series(list(map(str, range(len(users))))),
        pl.Series(list("abcd")),
        np.cumsum([0, *map(len, users)]),
        np.array(["abcd".index(item) for _, item, _ in events]),
        np.array(times),
        context=pl.DataFrame({"country": [own[2] for own in events]}, {"country": pl.Categorical}),
    )
    of_log = spelled(Records.of_log(log, np.ones(len(events), bool), ["country"]))
    of_feed = spelled(Records.parse(b"\n".join(feed), ["country"]))
    assert of_log == sorted(of_feed, key=lambda record: record[0])
    assert {name for own in of_log for name in own[2]} <= {
        value_name("country", "DE"),
        value_name("country", "FR"),
    }
