"""Training the adapter over the frozen backbone (EPIC, Eq. 18–21)."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segue.arrays import Bools, Floats, Ints, owners, products
from segue.data.history import Windows
from segue.kernels.definitions import MASK
from segue.scorers.epic.feasible import Members, pack
from segue.scorers.epic.graphs import Epic
from segue.scorers.layers import mask_bias
from segue.search.query import EVERYTHING
from segue_training.config.settings import AdapterSettings
from segue_training.loop.fit import ROUND, Plan
from segue_training.trainers.epic.targets import mask_states
from segue_training.trainers.epic.training_data import (
    HistoryGroups,
    TrainingData,
    negative_log_likelihood,
    token_loss,
)

ITEM_WEIGHT = 0.05
"""β, the weight of the item loss."""
KERNEL_WEIGHT, KERNEL_TEMPERATURE = 0.05, 0.1
"""η and τ_S, which spread the item loss over items with similar semantic IDs."""


def adapter_losses(
    network: Epic, data: TrainingData, plan: Plan, rng: np.random.Generator
) -> Iterator[Tensor]:
    return (_batch_loss(network, data, batch, rng) for batch in data.batches(plan, rng))


def _batch_loss(
    network: Epic, data: TrainingData, batch: HistoryGroups, rng: np.random.Generator
) -> Tensor:
    """Eq. 21. Each example is one state of one beam."""
    settings, most = data.settings.adapter, data.settings.decoder.support
    soft_targets, sets, tensor = data.soft_targets, data.sets, data.tensor
    rows = np.concatenate([rows for rows, _ in batch])
    targets = sets.sids[
        soft_targets.draw(rows, soft_targets.weights(rows, settings.distillation), 1, rng)
    ]
    states = mask_states(targets, network.trained.resolve, rng)
    hidden, logits = _propose(network, data, batch, tensor(states))
    members, sizes = _supports(data, states[:, 0], logits[:, 0].log_softmax(-1).cpu().numpy())

    items, present = _recent_items([windows for _, windows in batch], settings.recent)
    if settings.other_history:
        others = rng.permutation(len(rows))
        items, present = items[others], present[others]
    encodings = _encodings(network, data, np.append(members.items, items))
    recent, recent_mask = encodings(items), tensor(present)
    with torch.autocast(recent.device.type, enabled=False):  # Small, and rounding would add up.
        summary = network.adapter.summarise(recent, recent_mask)

    losses = []
    retained = np.bincount(members.beams, minlength=len(rows))
    for group, width, depth in _by_shape(retained, present.sum(axis=1)):
        own = members.select(np.isin(members.beams, group))._replace(beams=owners(retained[group]))
        support = pack(own, sizes[group, None], sets, width)
        places, in_support, sids, ambiguity = map(tensor, support[1:])
        at, state, right = tensor(group), tensor(states[group]), tensor(targets[group]).long()
        history = summary[at], recent[at, :depth], recent_mask[at, :depth]
        candidates = encodings(support.candidates), places, in_support, sids, ambiguity
        scores = None
        if network.trained.reads_users:
            scores = tensor(products(data.table, support.candidates, data.users(rows[group])))
        log_posterior, guided, _, _ = network.adapter(
            hidden[at], logits[at], state, *history, *candidates, scores
        )
        is_whole = tensor(sizes[group, None] <= most)
        on_items = item_loss(log_posterior, in_support, sids, right, state, is_whole, settings)
        losses.append((token_loss(negative_log_likelihood(guided, right), state), *on_items))
    tokens, total, count = (torch.stack(parts).sum() for parts in zip(*losses, strict=True))
    return tokens / len(rows) + ITEM_WEIGHT * total / count.clamp(min=1)


def item_loss(
    log_posterior: Tensor,
    in_support: Tensor,
    support_sids: Tensor,
    target_sids: Tensor,
    state: Tensor,
    is_whole: Tensor,
    settings: AdapterSettings,
) -> tuple[Tensor, Tensor]:
    """The sum of Eq. 20 over states, and the number of states on the frontier.

    log_posterior, in_support: [batch, beams, M]. target_sids, state: [batch, beams, 4].
    is_whole: [batch, beams], true where the support is the whole feasible set.
    """
    distance = (support_sids != target_sids[:, :, None]).float().mean(-1)
    is_target = (distance == 0) & in_support
    counts = is_target.any(-1)
    if settings.frontier:
        counts = counts & is_whole & (in_support.sum(-1) >= 2)
    kernel = (-distance / KERNEL_TEMPERATURE + mask_bias(in_support)).softmax(-1)
    smoothing = KERNEL_WEIGHT * (state == MASK).float().mean(-1, keepdim=True)
    losses = -((is_target + smoothing * kernel) * log_posterior).sum(-1)
    return (losses * counts).sum(), counts.sum()


@torch.no_grad()
def _propose(
    network: Epic, data: TrainingData, batch: HistoryGroups, states: Tensor
) -> tuple[Tensor, Tensor]:
    groups = zip(batch, states.split([len(rows) for rows, _ in batch]), strict=True)
    proposals = [data.propose(network, *group, own) for group, own in groups]
    hidden, logits = zip(*proposals, strict=True)
    return torch.cat(hidden), torch.cat(logits)


def _encodings(network: Epic, data: TrainingData, items: Ints) -> Callable[[Ints], Tensor]:
    """Encode each of these items once, and give a way to look them up."""
    needed, row_of = np.unique(items), np.zeros(len(data.sids), np.int64)
    row_of[needed] = np.arange(len(needed))
    padded = data.tensor(np.pad(needed, (0, -len(needed) % ROUND)))
    table = network.tuples(data.sids[padded], data.vectors[padded])
    return lambda wanted: F.embedding(data.tensor(row_of[wanted]), table)


def _supports(data: TrainingData, states: Ints, log_p: Floats) -> tuple[Members, Ints]:
    """Each state's retained support, and the size of its whole feasible set."""
    sets = data.sets
    most = min(data.settings.decoder.support, len(sets.sids))
    is_start = (states == MASK).all(axis=1)
    [starts], [others] = is_start.nonzero(), (~is_start).nonzero()
    members = sets.members(states[others], log_p[others])
    sizes = np.full(len(states), len(sets.sids))
    sizes[others] = np.bincount(members.beams, minlength=len(others))
    members = members.best(most)
    best = [data.top_candidates.top(log_p[row], most, EVERYTHING).items for row in starts]
    beams = np.concatenate([others[members.beams], starts.repeat(most)])
    order = beams.argsort(kind="stable")
    items = np.concatenate([members.items, *best])
    return Members(beams[order], items[order], np.zeros(len(order), np.float32)), sizes


def _recent_items(groups: list[Windows], most: int) -> tuple[Ints, Bools]:
    widen = [((0, 0), (0, max(0, most - windows.mask.shape[1]))) for windows in groups]
    items = [np.pad(w.items[:, :most], pad) for w, pad in zip(groups, widen, strict=True)]
    masks = [np.pad(w.mask[:, :most], pad) for w, pad in zip(groups, widen, strict=True)]
    return np.concatenate(items), np.concatenate(masks)


def _by_shape(widths: Ints, depths: Ints) -> Iterator[tuple[Ints, int, int]]:
    """Equal groups of rows with like support and history sizes, and the sizes to pad them to.

    The transition field costs the product of the two, and is most of the adapter's cost.
    """
    for half in np.array_split(depths.argsort(kind="stable"), 2):
        for rows in np.array_split(half[widths[half].argsort(kind="stable")], 3):
            if len(rows):
                yield np.sort(rows), -(-widths[rows].max() // 16) * 16, depths[rows].max()
