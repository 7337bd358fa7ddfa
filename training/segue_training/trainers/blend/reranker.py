"""Fitting the small network that orders a request's candidates."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from segue.arrays import Floats, Ints, owners
from segue.ranking.reranker import Weights
from segue_training.evaluation.metrics import ideal_dcg
from segue_training.trainers.blend.examples import K, LabelledLists

HIDDEN = 32
FEWEST_LISTS = 60
"""With fewer, nothing is fitted."""
BATCH, CHECKS = 64, 9
EPOCHS, FEWEST_STEPS, MOST_STEPS = 10, 45, 900
LEARNING_RATE, TUNING_RATE = 0.02, 0.005
"""From the start, and when going on from fitted weights."""
NEGATIVES = 120
"""About how many wrong candidates of each list a step reads."""
PRIOR_SPREAD = 0.1
"""How far a weight is expected to move. It holds them back only where lists are few."""
HELD_BACK, MOST_HELD_BACK = 5, 200
"""One user in five, up to 200 users, decides when to stop."""


class _Network(nn.Module):
    """Works on standardised features. `weights` folds the standardisation in."""

    def __init__(self, features: Floats, start: Weights) -> None:
        super().__init__()
        sample = torch.from_numpy(features[:: len(features) // 200_000 + 1]).float()
        self.mean, spread = sample.mean(0), sample.std(0, correction=0)
        self.low, self.high = sample.amin(0), sample.amax(0)
        if start.low and start.high:  # What an earlier fit has met stays in range.
            self.low = self.low.minimum(torch.tensor(start.low))
            self.high = self.high.maximum(torch.tensor(start.high))
        # A feature that is rarely set would get a huge scale from its spread alone.
        self.scale = spread.maximum((self.high - self.low) / 10).clamp(min=1e-3)
        self.linear = nn.Parameter(torch.tensor(start.linear) * self.scale)
        self.hidden = nn.Linear(len(self.mean), HIDDEN)
        self.output = nn.Parameter(torch.zeros(HIDDEN))
        if start.hidden:
            hidden = torch.tensor(start.hidden)
            self.hidden.weight.data = hidden * self.scale
            self.hidden.bias.data = torch.tensor(start.bias) + hidden @ self.mean
            self.output.data = torch.tensor(start.output)

    def forward(self, features: Tensor) -> Tensor:
        features = (features.float() - self.mean) / self.scale
        return features @ self.linear + self.hidden(features).relu() @ self.output

    def weights(self) -> Weights:
        hidden = self.hidden.weight / self.scale
        return Weights(
            linear=(self.linear / self.scale).tolist(),
            hidden=hidden.tolist(),
            bias=(self.hidden.bias - hidden @ self.mean).tolist(),
            output=self.output.tolist(),
            low=self.low.tolist(),
            high=self.high.tolist(),
        )


def prior(names: Sequence[str]) -> Weights:
    """What ranks when there is nothing to fit on: ISDSRec alone, or else a sum of counts."""
    trusted = {"isdsrec"} if "isdsrec" in names else {"after_by_recency", "together", "is_own"}
    linear = [1.0 if name in trusted else 0.0 for name in names]
    return Weights(linear=linear, hidden=[], bias=[], output=[])


def widened(weights: Weights, had: Sequence[str], names: Sequence[str]) -> Weights:
    """The same network over more features. Those that it lacked start with no weight."""

    def spread(row: list[float]) -> list[float]:
        by_name = dict(zip(had, row, strict=True))
        return [by_name.get(name, 0.0) for name in names]

    rows = {"linear": weights.linear, "low": weights.low, "high": weights.high}
    changes = {name: spread(row) for name, row in rows.items() if row}
    return weights.model_copy(update=changes | {"hidden": list(map(spread, weights.hidden))})


def fit_reranker(lists: LabelledLists, start: Weights, seed: int) -> Weights:
    """Raise the likelihood of each list's right items, as far as held-back users bear it out."""
    rng = np.random.default_rng(seed)
    users = rng.permutation(np.unique(lists.users))
    held = min(len(users) // HELD_BACK, MOST_HELD_BACK)
    is_held = np.isin(lists.users, users[:held])
    fitted, held_back = (~is_held).nonzero()[0], is_held.nonzero()[0][:1_000]
    if not len(held_back):
        return start
    torch.manual_seed(seed)
    network = _Network(lists.features, start)
    epochs = EPOCHS / 2 if start.hidden else EPOCHS
    steps = int(np.clip(epochs * len(fitted) / BATCH, FEWEST_STEPS, MOST_STEPS))
    learning_rate = TUNING_RATE if start.hidden else LEARNING_RATE
    optimiser = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    lowest, best = np.inf, network
    # A hidden layer that starts at random has no place to be held to.
    held_near = [network.linear, network.output, *([network.hidden.weight] if start.hidden else [])]
    firsts = [weight.detach().clone() for weight in held_near]
    for step in range(steps + 1):
        if step % (steps // CHECKS) == 0 or step == steps:
            with torch.no_grad():
                loss = _loss(network, lists, held_back, np.random.default_rng(seed)).item()
            if loss < lowest:
                lowest, best = loss, copy.deepcopy(network)
        optimiser.zero_grad()
        moved = sum(
            (now - first).square().sum() for now, first in zip(held_near, firsts, strict=True)
        )
        penalty = moved / (2 * PRIOR_SPREAD**2 * len(fitted))
        (_loss(network, lists, rng.choice(fitted, BATCH), rng) + penalty).backward()
        optimiser.step()
        schedule.step()
    return best.weights()


def _loss(
    network: _Network, lists: LabelledLists, chosen: Ints, rng: np.random.Generator
) -> Tensor:
    """Softmax cross-entropy over each list, with its wrong candidates sampled."""
    rows, owner = lists.rows_of(chosen), owners(lists.lengths[chosen])
    is_right = lists.is_right[rows]
    chance = np.where(is_right, 1, np.minimum(1, NEGATIVES / lists.lengths[chosen])[owner])
    kept = rng.random(len(rows)) < chance
    scores = network(torch.from_numpy(lists.features.take(rows[kept], axis=0)))
    group, right = torch.from_numpy(owner[kept]), torch.from_numpy(is_right[kept])
    # A sampled candidate stands for those that were left out.
    logits = scores - torch.from_numpy(np.log(chance[kept], dtype=np.float32))
    top = torch.zeros(len(chosen)).scatter_reduce(
        0, group, logits.detach(), "amax", include_self=False
    )
    totals = torch.zeros(len(chosen)).index_add(0, group, (logits - top[group]).exp())
    losses = (totals.log() + top)[group[right]] - scores[right]
    # As in NDCG, each item of a large basket counts for less.
    weights = torch.from_numpy(1 / ideal_dcg(lists.answers[chosen], K)).float()[group[right]]
    return (losses * weights).sum() / weights.sum()
