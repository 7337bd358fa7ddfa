"""Training in two processes, as torchrun starts them."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from segue import Recommender
from segue.bundle.manifest import Holdout
from segue.bundle.opening import Bundle
from segue.readers.events import read_log
from segue.scorers.isdsrec.config import IsdsrecConfig, TrainedIsdsrec
from segue.scorers.isdsrec.network import Isdsrec
from segue_training.config.settings import IsdsrecSettings, narrow
from segue_training.data.dataset import build_dataset
from segue_training.loop.distributed import Team, run_together
from segue_training.loop.learner import Learner
from segue_training.trainers.isdsrec.objective import Objective
from segue_training.trainers.isdsrec.scales import fit_scales
from tiny import ring_log

TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
NOTHING_RANDOM = IsdsrecSettings(
    form="causal", dim=8, heads=2, feed_forward=8, max_length=6, batch_size=48, dropout=0,
    input_dropout=0, detail_dropout=0, training_noise=False,
)  # fmt: skip
SMALL = """
encoder = "none"
mixed_precision = false
validation_cases = 100
blend.enabled = false
isdsrec = { dim = 16, feed_forward = 16, max_length = 6, epochs = 6, learning_rate = 0.02 }
epic.validation_cases = 20
epic.backbone = { dim = 8, heads = 1, layers = 1, feed_forward = 8, epochs = 2 }
epic.adapter = { dim = 8, transition_dim = 4, recent = 2, epochs = 1 }
"""


@pytest.fixture(autouse=True)
def importable_and_on_loopback(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@patch("segue_training.loop.learner.MAX_GRADIENT_NORM", 1e9)  # Clipping would hide a wrong scale.
def first_gradient(log):
    """Of the first batch, from however many processes there are. Adam's first moment holds it."""
    data = build_dataset(read_log(log), None, Holdout(kind="sample", seed=0))
    trained = TrainedIsdsrec(
        settings=narrow(NOTHING_RANDOM, IsdsrecConfig),
        scales=fit_scales(data.examples, NOTHING_RANDOM),
        trained_items=30,
        event_types=0,
        semantic_dim=0,
        step=1,
    )
    torch.manual_seed(0)
    network = Isdsrec(trained)
    objective = Objective(network, data, np.zeros((30, 0), "f4"), NOTHING_RANDOM)
    learner = Learner(network, objective.epoch, NOTHING_RANDOM, mixed_precision=False)
    team = Team(learner)
    team.call("start_epoch", [0])
    own_loss = team.call("next_loss")
    team.call("step", 0.0)
    moments = learner.optimisers[0].state
    return own_loss, {
        n: moments[p]["exp_avg"] for n, p in network.named_parameters() if p in moments
    }


@pytest.mark.slow
def test_two_processes_give_the_gradient_that_one_gives(tmp_path):
    log = ring_log(tmp_path / "log.csv")
    subprocess.run([*TORCHRUN, __file__, log], check=True, timeout=600)
    (half_loss, together), (loss, alone) = torch.load(tmp_path / "result.pt"), first_gradient(log)
    assert half_loss != pytest.approx(loss)
    assert alone["items.ids.weight"].abs().max() > 1e-3
    torch.testing.assert_close(together, alone, atol=1e-6, rtol=1e-3)


@pytest.mark.slow
def test_torchrun_resumes_a_stopped_run_and_writes_one_version(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    out, log = tmp_path / "out", ring_log(tmp_path / "log.csv")
    command = [*TORCHRUN, "-m", "segue_training", log, "--out", out, "--holdout", "sample"]
    command += ["--config", tmp_path / "small.toml", "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any("isdsrec: epoch" in line for line in first.stderr)
        first.terminate()
        first.stderr.read()
    assert Bundle(out).versions() == []

    second = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert second.returncode == 0, second.stderr
    assert second.stderr.count("isdsrec: resuming after epoch") == 1
    assert len(Bundle(out).versions()) == 1
    assert Recommender.load(out).recommend(["i3", "i4"], model="isdsrec").items[0].item_id == "i5"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    run_together(lambda: torch.save(first_gradient(path), path.with_name("result.pt")))
