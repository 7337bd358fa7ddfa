import numpy as np
import pytest

from segue_training.trainers.isdsrec.imputation import fit_imputer

TENT, LAMP, NO_TEXT = np.eye(3, 2, dtype=np.float32)
UNKNOWN = [0, 0, -1]
IDS = np.array([[1, 0, 0], [0, 1, 0], [9, 9, 9], UNKNOWN], np.float32)


def imputed(text, counts, **options):
    return fit_imputer(IDS, np.array(text), np.array(counts, float), **options)(TENT[None])[0]


def test_a_new_item_takes_the_id_of_the_items_with_like_text_and_more_of_the_better_known():
    assert imputed([TENT, LAMP, NO_TEXT], [5, 5, 5]) == pytest.approx([1, 0, 0], abs=1e-3)
    assert imputed([TENT, TENT, NO_TEXT], [16, 1, 5]) == pytest.approx([8 / 9, 1 / 9, 0])


def test_where_few_items_have_sold_an_imputed_id_stays_near_the_unknown_one():
    text, counts = [TENT, LAMP, NO_TEXT] + [LAMP] * 18, [5, 5, 5] + [0] * 18
    assert imputed(text, counts) == pytest.approx([0.1, 0, -0.9], abs=1e-3)


def test_a_hidden_item_gives_nothing_of_its_id():
    hidden = np.array([True, False, False])
    assert imputed([TENT, LAMP, NO_TEXT], [5, 5, 5], left_out=hidden) == pytest.approx([0, 1, 0])
