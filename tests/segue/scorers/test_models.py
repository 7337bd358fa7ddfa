"""The suite that every model and mode passes."""

import math

import pytest

from segue.ranking.model_kinds import MODELS

CHOICES = [
    ("popular", None),
    ("popular", "live"),
    ("followers", None),
    ("followers", "live"),
    ("repeats", None),
    ("together", None),
    ("trending", None),
    ("isdsrec", "clean"),
    ("isdsrec", "one_pass"),
    ("epic", "inline"),
    ("epic", "post_hoc"),
    ("epic", "backbone"),
    ("blend", None),
    ("blend", "counts"),
]
START = 1_750_000_000


@pytest.fixture(params=CHOICES, ids=lambda model_key: ":".join(filter(None, model_key)))
def model_key(request):
    return dict(zip(("model", "mode"), request.param, strict=True))


def ids(answer):
    return [item.item_id for item in answer.items]


def timed(items, gap):
    return [{"item_id": item, "timestamp": START + gap * n} for n, item in enumerate(items)]


def test_the_suite_covers_every_model_and_mode(recommender):
    assert recommender.registry.model_keys == CHOICES
    assert {model for model, _ in CHOICES} == set(MODELS)


@pytest.mark.parametrize("k", [1, 10, 237, 500])
def test_k_distinct_unseen_items_come_back_best_first(recommender, model_key, k):
    history = ["tent-plus", "sleeping-bag-plus"]
    answer = recommender.recommend(history, k, **model_key)
    scores = [item.score for item in answer.items]
    assert len(set(ids(answer)) - set(history)) == len(scores) == min(k, 232 - 2)
    assert scores == sorted(scores, reverse=True)
    assert (answer.model, answer.mode) == tuple(model_key.values())


def test_odd_histories_give_finite_scores(recommender, model_key):
    items = recommender.catalog.ids
    histories = [items[:1], timed(items[:1], 0), timed(items[:5], 0), items[:5], items[:1] * 9]
    histories += [
        timed(items[:2], -(10**9)),
        timed(items[:200], 1),
        timed(items[:3], 60) + items[3:5],
    ]
    for answer in recommender.recommend_batch(histories, **model_key):
        assert len(answer.items) == 10
        assert all(math.isfinite(item.score) for item in answer.items)


def test_batch_mates_and_padding_do_not_change_an_answer(recommender, model_key):
    items = recommender.catalog.ids
    histories = [
        timed(items[n : 2 * n], 3_600) if n % 2 else items[n : 2 * n] for n in range(1, 24)
    ]
    for history, together in zip(
        histories, recommender.recommend_batch(histories, **model_key), strict=True
    ):
        alone = recommender.recommend(history, **model_key)
        assert ids(together) == ids(alone)
        assert len(alone.items) == 10
        assert [i.score for i in together.items] == pytest.approx(
            [i.score for i in alone.items], abs=1e-3
        )


def test_a_history_with_times_is_read_in_their_order(recommender, model_key):
    history = timed(["camera-pro", "tent-plus", "guitar-basic"], 600)
    assert recommender.recommend(history[::-1], **model_key) == recommender.recommend(
        history, **model_key
    )


def test_unknown_items_are_skipped_and_listed(recommender, model_key):
    answer = recommender.recommend(["gone", "tent-plus", "gone", 7], **model_key)
    assert answer.unknown_items == ["gone", "7"]
    assert answer.items == recommender.recommend(["tent-plus"], **model_key).items


@pytest.mark.parametrize("history", [[], ["gone"]])
def test_with_nothing_known_the_answer_is_popular(recommender, model_key, history):
    answer = recommender.recommend(history, **model_key)
    if model_key["model"] == "trending":  # It needs no history.
        assert (
            answer.items
            == recommender.recommend(["tent-plus"], exclude_seen=False, **model_key).items
        )
    else:
        assert (answer.source, answer.model) == ("popular", "popular")
        assert ids(answer) == ids(recommender.recommend(model="popular"))


def test_exclude_seen_covers_the_whole_history_and_can_be_turned_off(recommender, model_key):
    history = recommender.catalog.ids[:200]
    assert not set(ids(recommender.recommend(history, 500, **model_key))) & set(history)
    assert set(ids(recommender.recommend(history, 500, exclude_seen=False, **model_key))) > set(
        history
    )


def test_asking_why_does_not_change_the_items(recommender, model_key):
    history = timed(["tent-plus", "sleeping-bag-plus", "camera-pro"], 86_400)
    explained = recommender.recommend(history, explain=True, **model_key)
    assert explained.items == recommender.recommend(history, **model_key).items
    why = explained.explanation
    assert why["question"] == "next_event"
    if model_key["mode"] == "backbone":  # It has no adapter, and so no attention.
        assert why["steps"][0]["feasible"] == 232
    elif model_key["model"] in ("isdsrec", "epic") or model_key == {"model": "blend", "mode": None}:
        assert [event["item_id"] for event in why["history"]] == [e["item_id"] for e in history]
    if model_key["model"] not in ("isdsrec", "epic"):
        assert [entry["item_id"] for entry in why["items"]] == ids(explained)
    if model_key["model"] in ("followers", "blend"):
        assert why["items"][0]["because"]["item_id"] in [event["item_id"] for event in history]


def test_a_cart_is_never_returned_and_its_order_changes_nothing(recommender, model_key):
    cart = ["tent-plus", "sleeping-bag-plus", "cups-pro", "gone"]
    for history in ([], ["camera-pro"], timed(["camera-pro"], 0)):
        answer = recommender.recommend(history, 500, cart=cart, **model_key)
        assert set(ids(answer)) == set(recommender.catalog.ids) - {
            *cart,
            *["camera-pro"][: len(history)],
        }
        assert (answer.model, answer.unknown_items) == (model_key["model"], ["gone"])
        assert answer == recommender.recommend(history, 500, cart=cart[::-1] * 2, **model_key)


def test_only_seen_returns_the_historys_items_of_the_types_named(recommender, model_key):
    history = [{"item_id": "cups-pro", "event_type": "Purchase"}, "tent-plus", "gone"]
    for wanted, expected in ((True, {"cups-pro", "tent-plus"}), (["purchase"], {"cups-pro"})):
        assert set(ids(recommender.recommend(history, only_seen=wanted, **model_key))) == expected
    assert recommender.recommend([], only_seen=True, **model_key).items == []


def test_events_after_at_are_not_read(recommender, model_key):
    history = timed(["tent-plus", "camera-pro"], 86_400)
    fields = model_key | {"at": START + 3_600, "exclude_seen": False}
    assert recommender.recommend(history, **fields) == recommender.recommend(history[:1], **fields)


def test_a_moment_years_after_the_log_gives_much_the_same_list(recommender, model_key):
    history = [{"item_id": "tent-plus", "timestamp": 10**9}]
    soon, late = (
        recommender.recommend(history, at=at, **model_key) for at in (10**9 + 10**8, START)
    )
    assert len(set(ids(soon)) & set(ids(late))) >= 5


def test_a_tent_leads_to_a_sleeping_bag(recommender, model_key):
    best = ids(recommender.recommend(["tent-plus"], 3, **model_key))
    follows = model_key["model"] not in ("popular", "repeats", "trending")
    assert any(item.startswith("sleeping-bag") for item in best) == follows


def test_isdsrec_explains_with_attention_and_retained_signal(recommender):
    history = ["camera-pro", "guitar-pro", "tent-plus"]
    answer = recommender.recommend(timed(history, 86_400), mode="one_pass", explain=True)
    events = answer.explanation["history"]
    assert [event["item_id"] for event in events] == history
    assert sum(event["attention"] for event in events) == pytest.approx(1)
    assert (
        0
        < events[0]["retained_signal"]
        < events[1]["retained_signal"]
        < events[2]["retained_signal"]
        < 1
    )
    assert 0 < answer.explanation["long_term_gate"] < 1


def test_epic_explains_the_path_to_its_first_item(recommender, bundle):
    from segue.bundle.opening import Bundle

    answer = recommender.recommend(["tent-plus"], mode="inline", explain=True)
    first, last = answer.explanation["steps"]
    sids = Bundle(bundle).open().table("epic/sids")
    [best] = recommender.catalog.lookup(ids(answer)[:1])
    assert first["feasible"] == len(sids)
    assert sids[best, first["position"]] == first["code"]
    assert last["feasible"] == (sids[:, first["position"]] == first["code"]).sum()
    assert ids(answer)[0] in [leader["item_id"] for leader in last["posterior"]]
