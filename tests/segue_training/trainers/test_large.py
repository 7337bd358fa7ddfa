"""The paths of a large catalog, on a small one with the threshold lowered."""

import numpy as np
import pytest
import torch

from segue import Recommender
from segue.errors import InputError
from segue.ranking.loading import open_runtime
from segue.readers.items import read_items
from segue.search.faiss_process import make_cells
from segue.search.ivf_index import IvfIndex
from segue.search.query import EVERYTHING
from segue.search.selection import Restrictions
from segue_training.config.settings import FitSettings, Settings
from segue_training.loop import memory
from segue_training.loop.fit import Plan, fit
from segue_training.loop.run import Run
from segue_training.release.refresh import refresh
from tiny import Notes, ring_log, train_tiny


@pytest.mark.slow
def test_every_model_learns_and_refresh_keeps_the_index_current(tmp_path):
    log, out = ring_log(tmp_path / "log.csv", users=1_200, items=1_100), tmp_path / "out"
    sampled = {"softmax_items": 100, "sampled_items": 100}
    version = train_tiny(log, out, large_catalog=1_000, isdsrec=sampled).version
    manifest = version.manifest
    assert manifest.models["isdsrec"].facts["index_recall@10"] >= 0.98
    assert version.table("epic/tuples").dtype == "float16"
    assert manifest.validation["popular"]["ndcg@10"] < 0.05
    assert min(manifest.validation[name]["ndcg@10"] for name in ("isdsrec", "epic", "blend")) > 0.3

    (tmp_path / "new.csv").write_text("item_id,title\nkite,A Red Kite\n")
    refreshed = refresh(out, read_items(tmp_path / "new.csv"), Notes())[0].version
    for name in ("isdsrec/items", "directions"):
        table, index = refreshed.table(name), open_runtime(refreshed).index(name)
        assert isinstance(index, IvfIndex)
        vector = table[:1].astype("f4")
        everything = index.top(vector, np.array([2_000]), Restrictions.of([EVERYTHING]))
        assert len(everything.items) == manifest.data.items + 1
        cells = make_cells("from_bytes", refreshed.file(f"{name}.faiss").read_bytes())
        assert len(cells.search(vector, 2_000, 2_000, None)[0]) == len(table)
    assert Recommender.load(out, runtime="torch").recommend(["kite"]).unknown_items == []


def test_a_sparse_embedding_changes_only_the_rows_that_a_batch_reads(tmp_path):
    table = torch.nn.Embedding(5, 2, sparse=True)
    module, before = torch.nn.Sequential(table, torch.nn.Linear(2, 1)), table.weight.clone()

    def losses(rng):
        yield module(torch.tensor([1, 3, 3])).sum()

    run = Run(torch.device("cpu"), 0, False, tmp_path, Notes())
    fit("stage", module, losses, lambda: None, Plan(2, 3, 1), FitSettings(), run)
    assert (table.weight != before).any(1).tolist() == [False, True, False, True, False]


def test_a_run_that_would_not_fit_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "usable_bytes", lambda: 500_000_000)
    with pytest.raises(InputError, match=r"900 events and 30 items needs .* and 0.5 GB is free"):
        train_tiny(ring_log(tmp_path / "log.csv"), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    memory.check_memory(900, 30, False, Settings(check_memory=False))


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_container_s_limit_counts(tmp_path, name):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("max\n")
    assert memory.usable_bytes(tmp_path) > 1_000_000
    (tmp_path / name).write_text("1000000\n")
    assert memory.usable_bytes(tmp_path) == 1_000_000
