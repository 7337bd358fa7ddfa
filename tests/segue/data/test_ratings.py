import numpy as np
import pytest

from segue.data.ratings import RatingMeanings, find_scale


@pytest.mark.parametrize(
    ("ratings", "low"),
    [
        ([1, 2, 3, 4, 5], [1, 2]),
        ([0.5, 2, 2.5, 4], [0.5, 2]),
        ([1, 4, 5, 9], [1, 4]),
        ([0, 40, 41, 90], [0, 40]),
        ([0, 1], [0]),
        ([-1, 0, 1], [-1]),
        ([-9.5, -2, -1, 8], [-9.5, -2]),
        ([1, 1], []),
        ([0, 0, 0, 2, 5], [2]),
        ([-1, 3, 10], [3]),
        ([55, 2, *[4] * 300], [2]),
    ],
)
def test_the_bottom_two_fifths_of_a_logs_scale_are_dislikes(ratings, low):
    meanings = RatingMeanings.from_options({"rating_scale": find_scale(np.array(ratings, float))})
    assert [rating for rating in ratings if meanings.of(rating) == "dislike"] == low


@pytest.mark.parametrize(
    ("reading", "meanings"),
    [
        ({}, "dislike dislike interest interest"),
        ({"keep_all": True}, "interest interest interest interest"),
        ({"min_rating": 2}, "dislike interest interest interest"),
        ({"min_rating": 4}, "dislike dislike ignored interest"),
    ],
)
def test_a_bundle_has_five_stars_unless_its_options_say_otherwise(reading, meanings):
    assert list(map(RatingMeanings.from_options(reading).of, [1, 2, 3, None])) == meanings.split()
