from itertools import product

import numpy as np
import pytest

from segue.errors import InputError
from segue.scorers.epic.config import AdapterConfig, BackboneConfig, TrainedEpic
from segue.scorers.epic.graphs import Epic
from segue_training.config.presets import load_settings
from segue_training.config.settings import narrow
from segue_training.trainers.epic.semantic_ids import assign, code_count

NONE = np.zeros((0, 4), int)


def test_a_colliding_item_moves_to_its_nearest_free_tuple():
    distances = np.random.default_rng(0).random((60, 4, 3))
    sids, collisions = assign(distances, lambda rows: rows, NONE)
    wanted = list(map(tuple, distances.argmin(axis=-1).tolist()))
    free = set(product(range(3), repeat=4)) - set(wanted)
    movers = [item for item, sid in enumerate(wanted) if wanted.index(sid) < item]
    expected = list(wanted)
    for item in sorted(movers, key=wanted.__getitem__):
        expected[item] = min(free, key=lambda codes: distances[item, range(4), codes].sum())
        free.remove(expected[item])
    assert list(map(tuple, sids.tolist())) == expected
    assert collisions == len(movers) > 0


def test_identical_items_get_distinct_ids_until_there_are_none_left():
    same = np.tile(np.random.default_rng(0).random((4, 4)), (256, 1, 1))
    sids, _ = assign(same, lambda rows: rows, NONE)
    assert len(np.unique(sids, axis=0)) == 256
    with pytest.raises(InputError, match="Every semantic ID is taken"):
        assign(same[:1], lambda rows: rows, sids)


@pytest.mark.parametrize(
    ("trained", "items", "codes"),
    [(12_000, 12_000, 256), (240, 240, 16), (10, 10, 4), (20, 10**5, 64)],
)
def test_a_small_catalog_has_fewer_codes(trained, items, codes):
    assert code_count(trained, items, 256) == codes


def test_the_published_form_has_the_published_sizes():
    epic = load_settings("paper").epic
    trained = TrainedEpic(
        backbone=narrow(epic.backbone, BackboneConfig), adapter=narrow(epic.adapter, AdapterConfig),
        decoder=epic.decoder, codes=256, resolve=3, vector_dim=128,
    )  # fmt: skip
    sizes = [sum(p.numel() for p in part.parameters()) for part in Epic(trained).children()]
    assert sizes == [6_847_488, 391_278 - 1]  # docs/models.md explains the one scalar.
