import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from segue.bundle.manifest import Holdout
from segue.kernels.definitions import MASK
from segue.readers.events import read_log
from segue.scorers.isdsrec.config import IsdsrecConfig, TrainedIsdsrec
from segue.scorers.isdsrec.published.network import PublishedIsdsrec
from segue.scorers.layers import Dropout
from segue_training.config.settings import AdapterSettings, narrow
from segue_training.data.dataset import build_dataset
from segue_training.loop.softmax import Targets, sampled_cross_entropy, table_cross_entropy
from segue_training.trainers.epic.adapter_loss import item_loss
from segue_training.trainers.epic.targets import mask_states
from segue_training.trainers.isdsrec.items import hiding_chances
from segue_training.trainers.isdsrec.published.objective import PublishedObjective
from segue_training.trainers.isdsrec.scales import fit_scales
from tiny import ring_log, tiny_settings


def test_table_softmax_has_the_gradients_of_plain_cross_entropy():
    torch.manual_seed(0)
    users, table = torch.randn(300, 4, requires_grad=True), torch.randn(9, 4, requires_grad=True)
    examples, items = torch.randint(300, (700,)).sort().values, torch.randint(8, (700,))
    targets = Targets(examples, items, torch.rand(700).softmax(0))
    offsets = torch.randn(5, 9), torch.randint(5, (300,))
    hidden = torch.tensor([0, 299]), torch.tensor([8, 8])
    logits = users @ table.T + offsets[0][offsets[1]]
    logits[hidden] = -1e4
    plain = F.cross_entropy(logits[examples], items, reduction="none") @ targets.weights
    ours = table_cross_entropy(users, table, targets, hidden, offsets)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(2 * loss, (users, table)) for loss in (ours, plain))
    )


def test_sampled_negatives_are_never_the_target_or_a_seen_item():
    table, target = (
        torch.tensor([[0.0], [0], [0], [0], [0], [50]]),
        torch.zeros(64, dtype=torch.long),
    )
    seen = torch.arange(64), torch.full((64,), 5)
    for negatives, in_softmax in ((2, 3), (100, 5)):
        loss = sampled_cross_entropy(torch.ones(64, 1), table, target, seen, negatives)
        assert loss.item() == pytest.approx(math.log(in_softmax))


def test_joint_loss_adds_the_mean_squared_noise_error_over_real_events(tmp_path):
    data = build_dataset(
        read_log(ring_log(tmp_path / "log.csv")), None, Holdout(kind="sample", seed=0)
    )
    settings = tiny_settings(
        isdsrec={"form": "bidirectional", "training_noise": False, "mask_seen": False}
    ).isdsrec
    scales = fit_scales(data.examples, settings)
    trained = TrainedIsdsrec(
        settings=narrow(settings, IsdsrecConfig),
        scales=scales,
        trained_items=30,
        event_types=0,
        semantic_dim=0,
        step=1,
    )
    network = PublishedIsdsrec(trained).requires_grad_(False)
    network.items.ids.weight.zero_()  # Every item scores 0, and the predicted noise is always 3.
    network.denoiser.head.weight.zero_()
    network.denoiser.head.bias.fill_(3)
    objective = PublishedObjective(network, data, np.zeros((30, 0), "f4"), settings, trained)
    batch = data.examples[:20]
    loss = objective.loss(batch, [batch.windows(12)], np.random.default_rng(0))
    assert loss.item() == pytest.approx(math.log(30) + 0.1 * 3**2)


def test_items_with_one_text_share_one_chance_of_hiding_their_id():
    counts, texts = np.array([5, 5, 15, 5]), np.array([[1, 0], [0, 1], [1, 0], [1, 1]], "f4")
    assert hiding_chances(counts, texts, 5).tolist() == [0.25, 0.5, 0.125, 0.5]


def test_an_item_with_no_text_never_hides_its_id():
    counts, texts = np.array([5, 5]), np.array([[1, 0], [0, 0]], "f4")
    assert hiding_chances(counts, texts, 5).tolist() == [0.5, 0]
    assert hiding_chances(counts, texts[:, :0], 5).tolist() == [0, 0]


def loss_of(size, is_whole, **settings):
    sids = torch.tensor([[[[0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 1]]]])
    in_support = (torch.arange(3) < size)[None, None]
    log_posterior = torch.tensor([[[0.5, 0.3, 0.2]]]).log()
    state, whole = torch.tensor([[[0, MASK, MASK, MASK]]]), torch.tensor([[is_whole]])
    total, count = item_loss(
        log_posterior, in_support, sids, sids[:, :, 0], state, whole, AdapterSettings(**settings)
    )
    return total.item(), count.item()


def test_item_loss_on_the_frontier_is_the_papers():
    kernel = np.exp(-np.array([0, 0.25, 0.75]) / 0.1)
    smooth = -(kernel / kernel.sum()) @ np.log([0.5, 0.3, 0.2])
    assert loss_of(3, True) == (pytest.approx(-math.log(0.5) + 0.05 * 0.75 * smooth), 1)


def test_item_loss_is_zero_off_the_frontier():
    assert loss_of(1, True) == loss_of(3, False) == (0, 0)
    assert loss_of(3, False, frontier=False) == loss_of(3, True)


def test_the_published_masking_hides_one_to_four_codes_equally_often():
    states = mask_states(np.zeros((8_000, 1, 4), int), 3, np.random.default_rng(0))
    shares = np.bincount((states == MASK).sum(axis=-1).ravel()) / 8_000
    assert shares == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.02)
    assert (states == MASK).mean(axis=(0, 1)) == pytest.approx([0.625] * 4, abs=0.02)


def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(20_000, 8))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.3] * 8, abs=0.015)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
