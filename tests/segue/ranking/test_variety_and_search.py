"""`diversity`, `candidate_weight`, and `/similar` for a user."""

import numpy as np
import pytest

from segue import Recommender
from segue.ranking.steering.diversity import Diversifier, ItemVectors
from segue.search.item_table import ItemTable
from segue.search.query import NO_ITEMS, Ranked

HISTORY = ["tent-plus", "lantern-pro"]
RESULTS = ["lead-pro", "new-1", "cups-pro", "camera-pro", "new-2", "cook-set-pro", "tuner-pro"]


def ids(answer):
    return [item.item_id for item in answer.items]


def vectors_of(text, learned):
    return ItemVectors(*(ItemTable(np.array(rows, np.float32)) for rows in (text, learned)))


@pytest.mark.parametrize("text", [[[1, 0], [0, 1]], [[], []]])
def test_an_item_that_has_no_vector_is_like_no_other(text):
    vectors = vectors_of(text, [[1, 0], [0, 1]]).of(np.array([1, 70_000]))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("diversity", "above", "expected"),
    [(0.1, [], [0, 1, 2]), (0.5, [], [0, 2, 1]), (0.5, [1], [2, 0, 1])],
)
@pytest.mark.parametrize("has_text", [True, False])
def test_a_twin_of_an_item_above_gives_way_to_a_less_likely_item(
    has_text, diversity, above, expected
):
    twins, others = [[1, 0], [1, 0], [0, 1]], [[0, 1], [1, 0], [0, 1]]
    vectors = vectors_of(twins, others) if has_text else vectors_of([[]] * 3, twins)
    diversifier = Diversifier(vectors, diversity, np.array(above) if above else NO_ITEMS)
    ranked = Ranked(np.arange(3), np.array([0, -0.1, -1.5]))
    assert diversifier.take(ranked, 3, None).items.tolist() == expected


@pytest.mark.parametrize("model", ["blend", "isdsrec", "followers"])
def test_more_diversity_shows_more_departments_under_the_same_first_item(recommender, model):
    histories, departments = [[item] for item in recommender.catalog.ids[::8]], []
    plain = recommender.recommend_batch(histories, model=model)
    for diversity in (0, 0.5, 1):
        answers = recommender.recommend_batch(
            histories, model=model, diversity=diversity, include=["category"]
        )
        assert [ids(answer)[0] for answer in answers] == [ids(answer)[0] for answer in plain]
        departments.append(sum(len({i.attributes["category"] for i in a.items}) for a in answers))
    assert departments[0] < departments[1] < departments[2]


def test_a_weight_of_one_keeps_the_order_and_one_of_zero_takes_the_models(recommender):
    for key in recommender.registry.model_keys:
        fields = {"candidates": [*RESULTS, RESULTS[0]], **key._asdict()}
        assert ids(recommender.recommend(HISTORY, candidate_weight=1, **fields)) == RESULTS
        by_model = recommender.recommend(HISTORY, **fields)
        answer = recommender.recommend(HISTORY, candidate_weight=0, **fields)
        assert [ids(answer).index(item) for item in answer.unknown_candidates] == [1, 4]
        scores = {item.item_id: item.score for item in by_model.items}
        assert [scores[item] for item in ids(answer) if item in scores] == [*scores.values()]


def test_the_higher_the_weight_the_less_items_move_and_k_defaults_to_all(recommender):
    results, moves = recommender.catalog.ids[::-3], []
    for weight in (0, 0.3, 0.7, 1):
        listed = ids(
            recommender.recommend(
                ["tent-pro"], candidates=results, candidate_weight=weight, exclude_seen=False
            )
        )
        moves.append(sum(abs(listed.index(item) - place) for place, item in enumerate(results)))
    assert moves[0] > moves[1] > moves[2] > moves[3] == 0
    assert ids(recommender.recommend(k=3, candidates=RESULTS, candidate_weight=1)) == RESULTS[:3]


@pytest.mark.parametrize(
    ("fields", "gone"),
    [
        ({"exclude": ["new-1", "lead-pro"]}, {"new-1", "lead-pro"}),
        ({"cart": ["new-2"]}, {"new-2"}),
        ({"history": ["new-1"], "exclude_seen": True}, {"new-1"}),
        ({"history": ["new-1"], "exclude_seen": False}, set()),
        ({"history": [{"item_id": "new-2", "event_type": "dislike"}]}, {"new-2"}),
        ({"filter": {"price": {"gt": 0}}}, {"new-1", "new-2"}),
    ],
)
def test_an_unknown_candidate_is_left_out_as_a_known_one_would_be(recommender, fields, gone):
    answer = recommender.recommend(candidates=RESULTS, candidate_weight=1, **fields)
    assert ids(answer) == [item for item in RESULTS if item not in gone]


def test_an_unknown_candidate_has_no_columns_and_can_be_sold_out(bundle):
    recommender = Recommender.load(bundle)
    recommender.set_unavailable(["new-2"])
    fields = {"candidate_weight": 1, "include": ["price"], "explain": True}
    answer = recommender.recommend(candidates=RESULTS[1:5], **fields)
    assert [(item.item_id, item.attributes["price"] is None) for item in answer.items] == [
        ("new-1", True),
        ("cups-pro", False),
        ("camera-pro", False),
    ]
    assert answer.explanation["rules"][0]["item_id"] == "new-1"


def test_similar_items_lean_to_a_users_taste_and_lack_their_dislikes(recommender):
    def places(history):
        answer = recommender.similar("tent-plus", 500, history=history, include=["category"])
        assert answer.items[0].attributes["category"] == "Camping"
        return np.mean(
            [n for n, i in enumerate(answer.items) if i.attributes["category"] == "Pets"]
        )

    assert places(["lead-pro", "collar-pro"]) < places([]) - 10
    first, *rest = ids(recommender.similar("tent-plus", 6))
    history = [{"item_id": first, "event_type": "dislike"}]
    assert ids(recommender.similar("tent-plus", 5, history=history)) == rest
