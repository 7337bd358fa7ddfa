import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch  # noqa: F401  As in training, where it shares the process with FAISS.
from hypothesis import given
from hypothesis import strategies as st

from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.runtimes.onnx import OnnxRuntime
from segue.search.byte_index import Basis, ByteIndex, fit_basis
from segue.search.exact_index import ExactIndex
from segue.search.faiss_process import make_cells, needs_child
from segue.search.ivf_index import IvfIndex
from segue.search.query import EVERYTHING, Allowed, Query
from segue.search.selection import Restrictions
from segue_training.trainers import indexes


def top(index, vectors, queries):
    allowed = Restrictions.of([query.allowed for query in queries])
    return index.top(vectors, np.array([query.k for query in queries]), allowed).ranked()


@given(
    st.integers(0, 10**6),
    st.integers(1, 900),
    st.integers(1, 40),
    st.sampled_from([None, 0.01, 0.5]),
)
def test_top_equals_a_full_sort_of_the_allowed_items(seed, size, k, share):
    rng = np.random.default_rng(seed)
    table = rng.integers(-9, 10, (size, 3)).astype(np.float32)  # Whole numbers, so many ties.
    vector = np.array([[1, 2, 3]], np.float32)
    mask = None if share is None else rng.random(size) < share
    excluded = rng.integers(size, size=5)
    [ranked] = top(ExactIndex(table), vector, [Query(None, k, Allowed(excluded, mask))])

    allowed = [i for i in range(size) if i not in excluded and (mask is None or mask[i])]
    assert ranked.items.tolist() == sorted(allowed, key=lambda i: -table[i] @ vector[0])[:k]
    assert ranked.scores.tolist() == (table[ranked.items] @ vector[0]).tolist()


def test_the_width_follows_the_directions_that_scores_use_and_filters_read_them_all():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(6_000, 64)).astype(np.float32)
    users = (rng.normal(size=(200, 10)) @ rng.normal(size=(10, 64))).astype(np.float32)
    basis, recall = fit_basis(table, users)
    assert (basis.width, recall) == (16, 1)
    large = rng.normal(size=(40_000, 64)).astype(np.float32)
    blurred = users[:30] + rng.normal(size=(30, 64)).astype(np.float32)
    found = top(ByteIndex(large, basis), blurred, [Query(None, 100, EVERYTHING)] * 30)
    exact = np.argsort(-blurred @ large.T)[:, :100]
    assert np.mean([np.isin(own, r.items) for own, r in zip(exact, found, strict=True)]) >= 0.998
    assert fit_basis(table, table[:200])[0].width == 64

    # This basis takes the items to vary far less than they do, so a narrow pass rescores too few.
    index = ByteIndex(table, Basis.of(table / 100)._replace(width=16))
    mask, best = np.arange(6_000) > 0, np.argsort(-table[1:] @ users[0])[:10] + 1
    [plain, filtered] = top(
        index, users[[0, 0]], [Query(None, 10, Allowed(np.array([0]), own)) for own in (None, mask)]
    )
    assert plain.items.tolist() != filtered.items.tolist() == best.tolist()


def clustered(rng, size, dim=16):
    centres = rng.normal(size=(40, dim))
    rows = centres[rng.integers(40, size=size)] + 0.4 * rng.normal(size=(size, dim))
    return rows.astype(np.float32)


@pytest.fixture(scope="module", params=[ByteIndex, IvfIndex])
def indexed(request, tmp_path_factory):
    """A table with its index, written as training writes it and opened as serving opens it."""
    table, trials = np.split(clustered(np.random.default_rng(0), 12_400), [12_000])
    draft = Draft(tmp_path_factory.mktemp("index"))
    draft.save("table", table)
    if request.param is ByteIndex:
        assert indexes.write_basis(draft, "table", table, trials[:200])["recall@10"] >= 0.998
    else:
        assert indexes.write_ivf(draft, "table", table, trials[:200])["recall@10"] >= 0.98
    index = OnnxRuntime(Version(draft.path, SimpleNamespace(files={}))).index("table")
    assert isinstance(index, request.param)
    return table, index, trials[200:]


@pytest.mark.parametrize("k", [10, 500])
@pytest.mark.parametrize("share", [None, 0.9, 0.4, 0.01])
def test_an_index_finds_nearly_all_that_exact_search_does_with_exact_scores(indexed, k, share):
    table, index, vectors = indexed
    mask = share and np.random.default_rng(1).random(len(table)) < share
    queries = [Query(None, k, Allowed(np.argsort(-table @ v)[:3], mask)) for v in vectors]
    hits = []
    for vector, query, ranked in zip(vectors, queries, top(index, vectors, queries), strict=True):
        best = [i for i in np.argsort(-table @ vector)[3:].tolist() if mask is None or mask[i]][:k]
        assert len(set(ranked.items)) == len(best)
        assert query.allowed.keeps(ranked.items).all()
        assert ranked.scores == pytest.approx(np.sort(table[ranked.items] @ vector)[::-1], abs=1e-4)
        hits.append(np.isin(best, ranked.items).mean())
    assert np.mean(hits) >= (0.9999 if isinstance(index, ByteIndex) else 0.98)


def test_k_come_back_when_every_allowed_item_is_far_from_the_vector(indexed):
    table, index, vectors = indexed
    worst = np.argsort(table @ vectors[0])
    for allowed in (
        Allowed(worst[:0], np.isin(range(len(table)), worst[:4_500])),
        Allowed(worst[7:]),
    ):
        [ranked] = top(index, vectors[:1], [Query(None, 10, allowed)])
        assert len(ranked.items) == min(10, allowed.as_mask(len(table)).sum())
        assert allowed.keeps(ranked.items).all()


def test_batch_mates_change_no_answer_of_an_index(indexed):
    _, index, vectors = indexed
    vectors = vectors[:40] * np.geomspace(1e-3, 1e3, 40, dtype=np.float32)[:, None]
    query = Query(None, 10, EVERYTHING)
    for vector, together in zip(vectors, top(index, vectors, [query] * 40), strict=True):
        assert top(index, vector[None], [query])[0].items.tolist() == together.items.tolist()


def test_the_minus_one_of_faiss_never_becomes_an_item():
    table = clustered(np.random.default_rng(2), 5_000)
    table[-1] = 100 * table[0]  # What -1 would be read as, and far the best.
    cells = make_cells("from_bytes", indexes.build_ivf(table[:-1], table[:20])[0])
    assert 0 < len(cells.search(table[:1], 2_000, 1, None)[0]) < 2_000
    index = IvfIndex(table, cells)
    index.probes = 1
    [ranked] = top(index, table[:1], [Query(None, 2_000, EVERYTHING)])
    assert len(ranked.items) == 2_000
    assert ranked.items.min() >= 0


SEARCH = """
import sys, pathlib, numpy
from segue.search.ivf_index import IvfIndex
from segue.search.query import EVERYTHING
from segue.search.selection import Restrictions
from segue.search.faiss_process import make_cells
sys.platform, table = "darwin", numpy.load("table.npy")
cells = make_cells("fit", table, 8)
cells.add(table)
pathlib.Path("cells").write_bytes(cells.to_bytes(2))
index = IvfIndex.open(table, pathlib.Path("cells"))
ranked = index.top(table[:1], numpy.array([10]), Restrictions.of([EVERYTHING]))
print("faiss" in sys.modules, ranked.items.tolist())
"""


def test_on_a_mac_an_index_is_built_and_searched_without_loading_faiss(tmp_path):
    np.save(tmp_path / "table.npy", table := clustered(np.random.default_rng(3), 2_000))
    found = subprocess.check_output([sys.executable, "-c", SEARCH], cwd=tmp_path, text=True)
    index = IvfIndex.open(table, tmp_path / "cells")
    [expected] = top(index, table[:1], [Query(None, 10, EVERYTHING)])
    assert found.strip() == f"False {expected.items.tolist()}"


@pytest.mark.parametrize(("platform", "apart"), [("linux", False), ("win32", True)])
def test_only_on_linux_does_faiss_share_a_process_with_torch(monkeypatch, platform, apart):
    monkeypatch.setattr(sys, "platform", platform)
    assert needs_child() == apart
