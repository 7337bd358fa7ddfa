import numpy as np
import pytest

from segue.scorers.epic import top_candidates
from segue.scorers.epic.top_candidates import TopCandidates
from segue.search.query import Allowed


@pytest.mark.parametrize(("items", "codes"), [(500, 64), (3_000, 64), (300, 8)])
@pytest.mark.parametrize("share", [None, 0.5, 0.002])
def test_the_top_candidates_of_a_small_catalog_equal_a_scan(items, codes, share):
    rng = np.random.default_rng(0)
    sids = rng.integers(codes, size=(items, 4)).astype(np.int16)
    candidates = TopCandidates(sids, codes)
    for k in (1, 20, 200):
        log_p = rng.normal(size=(4, codes)).astype(np.float32)
        scores = np.array([sum(log_p[at, code] for at, code in enumerate(sid)) for sid in sids])
        order = np.argsort(-scores)
        allowed = Allowed(order[:2], share and rng.random(items) < share)
        best = order[allowed.as_mask(items)[order]][:k]

        found = candidates.top(log_p, k, allowed)
        assert found.scores == pytest.approx(scores[best], abs=1e-5)
        assert found.scores == pytest.approx(scores[found.items], abs=1e-5)
        assert len(set(found.items)) == len(best)


@pytest.mark.parametrize("share", [None, 0.5, 0.0002])
def test_a_large_catalog_gives_nearly_the_same_from_a_small_part_of_it(share, monkeypatch):
    rng, read = np.random.default_rng(0), []
    sids = rng.integers(256, size=(300_000, 4)).astype(np.int16)
    candidates, score = TopCandidates(sids, 256), top_candidates.all_masked_scores
    monkeypatch.setattr(
        top_candidates, "all_masked_scores", lambda *a: read.append(len(a[-1])) or score(*a)
    )
    allowed = Allowed(np.arange(5), share and rng.random(len(sids)) < share)
    log_p = rng.normal(size=(4, 256)).astype(np.float32)
    order = np.argsort(-log_p[np.arange(4), sids].sum(axis=1))
    best = order[allowed.as_mask(len(sids))[order]][:20]

    found = candidates.top(log_p, 20, allowed).items
    assert len(set(found)) == 20
    assert allowed.keeps(found).all()
    assert np.isin(best, found).mean() >= 0.8
    assert read[0] < len(sids) / 50 or share == 0.0002
