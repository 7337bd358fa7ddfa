"""The losses of EPIC's two stages."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segue.arrays import Bools, Floats, Ints, owners
from segue.epic.backbone import BidirectionalBackbone
from segue.epic.config import MASK
from segue.epic.feasible import FeasibleSets, Members, pack
from segue.epic.graphs import Epic
from segue.history import Windows
from segue.layers import mask_bias
from segue_training.dataset import Dataset
from segue_training.epic.lessons import Lessons, mask_states
from segue_training.fit import Plan
from segue_training.settings import AdapterSettings, EpicSettings

ROUND = 256
"""Sets of items are rounded up to a multiple of this, so that their shapes recur."""


class Objectives:
    def __init__(
        self,
        network: Epic,
        data: Dataset,
        lessons: Lessons,
        sids: Ints,
        vectors: Floats,
        settings: EpicSettings,
        device: torch.device,
    ) -> None:
        """`sids` and `vectors` are those of the trained items."""
        self._network, self._data, self._lessons, self._settings = network, data, lessons, settings
        self._sets = FeasibleSets(sids, network.trained.codes)
        self._tensor = partial(torch.as_tensor, device=device)
        self._sids = self._tensor(sids.astype(np.int64))
        self._vectors = torch.tensor(vectors, device=device)

    def backbone_epoch(self, plan: Plan, rng: np.random.Generator) -> Iterator[Tensor]:
        for batch in self._batches(plan, rng):
            losses = [
                self._backbone_loss(rows, windows, rng) * len(rows) for rows, windows in batch
            ]
            yield torch.stack(losses).sum() / sum(len(rows) for rows, _ in batch)

    def adapter_epoch(self, plan: Plan, rng: np.random.Generator) -> Iterator[Tensor]:
        self._network.backbone.eval()
        for batch in self._batches(plan, rng):
            yield self._adapter_loss(batch, rng)

    def _batches(
        self, plan: Plan, rng: np.random.Generator
    ) -> Iterator[list[tuple[Ints, Windows]]]:
        backbone, examples = self._settings.backbone, self._data.examples
        lengths = examples.reading_lengths(backbone.max_length, self._settings.mean_length, rng)
        for batch in plan.batches(self._data.weights, lengths, rng):
            yield [(rows, examples[rows].windows(lengths[rows].max())) for rows in batch]

    def _memory(self, windows: Windows) -> tuple[Tensor, Tensor]:
        items, mask = self._tensor(windows.items), self._tensor(windows.mask)
        return self._network.backbone.encode(self._vectors[items], self._sids[items], mask), mask

    def _backbone_loss(self, rows: Ints, windows: Windows, rng: np.random.Generator) -> Tensor:
        """Cross-entropy of the masked codes, over the lesson's items that agree with the state."""
        settings, lessons, tensor = self._settings.backbone, self._lessons, self._tensor
        weights = lessons.weights(rows, settings.distillation)
        drawn = self._sets.sids[lessons.draw(rows, weights, settings.states, rng)]
        states = tensor(mask_states(drawn, self._network.trained.resolve, rng))
        _, logits = self._network.backbone.propose(*self._memory(windows), states)

        sids = self._sids[tensor(lessons.items[rows])][:, None]  # [rows, 1, items, 4]
        masked = (states == MASK)[:, :, None]
        agrees = ((sids == states[:, :, None]) | masked).all(-1) * tensor(weights)[:, None]
        shares = agrees / agrees.sum(-1, keepdim=True).clamp(min=1e-12)
        codes = sids.mT.expand(-1, settings.states, -1, -1)
        surprise = -(logits.log_softmax(-1).gather(-1, codes) * shares[:, :, None]).sum(-1)
        loss = _mean_where_masked(surprise, states)
        if isinstance(backbone := self._network.backbone, BidirectionalBackbone):
            loss += settings.history_weight * self._history_loss(backbone, windows, drawn, rng)
        return loss

    def _history_loss(
        self,
        backbone: BidirectionalBackbone,
        windows: Windows,
        targets: Ints,
        rng: np.random.Generator,
    ) -> Tensor:
        """The published second pass, which masks the history's codes and shows the target's."""
        sids, tensor = self._sets.sids[windows.items].astype(np.int64), self._tensor
        hides = rng.random(sids.shape) < rng.random((len(sids), 1, 1))
        hides &= windows.mask[..., None]
        memory = backbone.codes(tensor(np.where(hides, MASK, sids))).flatten(2)
        hidden = backbone.read(memory, tensor(windows.mask), tensor(targets[:, :1]).long())
        surprise = _surprise(backbone.logits(hidden[:, 0, 1:]), tensor(sids))
        return (surprise * tensor(hides)).sum() / max(1, hides.sum())

    def _adapter_loss(self, batch: list[tuple[Ints, Windows]], rng: np.random.Generator) -> Tensor:
        """Eq. 21. Each example is one state of one beam."""
        network, settings, tensor = self._network, self._settings.adapter, self._tensor
        rows = np.concatenate([rows for rows, _ in batch])
        weights = self._lessons.weights(rows, settings.distillation)
        targets = self._lessons.draw(rows, weights, 1, rng)
        states = mask_states(self._sets.sids[targets], network.trained.resolve, rng)
        with torch.no_grad():
            by_group = tensor(states).split([len(rows) for rows, _ in batch])
            proposals = [
                network.backbone.propose(*self._memory(windows), group)
                for (_, windows), group in zip(batch, by_group, strict=True)
            ]
            hidden, logits = (torch.cat(parts) for parts in zip(*proposals, strict=True))
        members, sizes = self._supports(states[:, 0], logits[:, 0].log_softmax(-1).cpu().numpy())

        recent, present = _recent_items([windows for _, windows in batch], settings.recent)
        if settings.other_history:
            others = rng.permutation(len(rows))
            recent, present = recent[others], present[others]
        needed = np.unique(np.concatenate([members.items, recent.ravel()]))
        items = tensor(np.pad(needed, (0, -len(needed) % ROUND)))
        table = network.tuples(self._sids[items], self._vectors[items])
        row_of = np.zeros(len(self._sids), np.int64)
        row_of[needed] = np.arange(len(needed))
        history = F.embedding(tensor(row_of[recent]), table), tensor(present)
        summary = network.adapter.summarise(*history)

        token_losses, item_losses = [], []
        retained = np.bincount(members.beams, minlength=len(rows))
        for group, width, depth in _by_shape(retained, present.sum(axis=1)):
            at, own = tensor(group), members.select(np.isin(members.beams, group))
            own = own._replace(beams=owners(retained[group]))
            candidates, *support = pack(own, sizes[group, None], self._sets, width)
            places, in_support, sids, ambiguity = map(tensor, support)
            state = tensor(states[group])
            guidance = network.adapter(
                hidden[at], logits[at], state, summary[at],
                history[0][at, :depth], history[1][at, :depth],
                F.embedding(tensor(row_of[candidates]), table),
                places, in_support, sids, ambiguity,
            )  # fmt: skip
            right = self._sids[tensor(targets[group])]
            token_losses.append(
                _mean_where_masked(_surprise(guidance.logits, right), state) * len(group)
            )
            whole = tensor(sizes[group, None] <= self._settings.decoder.support)
            item_losses.append(
                item_loss(guidance.log_posterior, in_support, sids, right, state, whole, settings)
            )
        total, count = (torch.stack(parts).sum() for parts in zip(*item_losses, strict=True))
        token_loss = torch.stack(token_losses).sum() / len(rows)
        return token_loss + settings.item_weight * total / count.clamp(min=1)

    def _supports(self, states: Ints, log_p: Floats) -> tuple[Members, Ints]:
        """Each state's retained support, and the size of its whole feasible set."""
        sets, most = self._sets, min(self._settings.decoder.support, len(self._sets.sids))
        is_start = (states == MASK).all(axis=1)
        [starts], [others] = is_start.nonzero(), (~is_start).nonzero()
        members = sets.members(states[others], log_p[others])
        sizes = np.full(len(states), len(sets.sids))
        sizes[others] = np.bincount(members.beams, minlength=len(others))
        members = members.best(most)
        leaders = [sets.all_masked_scores(log_p[row]).argpartition(-most)[-most:] for row in starts]
        beams = np.concatenate([others[members.beams], starts.repeat(most)])
        order = beams.argsort(kind="stable")
        items = np.concatenate([members.items, *leaders])
        return Members(beams[order], items[order], np.zeros(len(order), np.float32)), sizes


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
    kernel = (-distance / settings.kernel_temperature + mask_bias(in_support)).softmax(-1)
    smoothing = settings.kernel_weight * (state == MASK).float().mean(-1, keepdim=True)
    losses = -((is_target + smoothing * kernel) * log_posterior).sum(-1)
    return (losses * counts).sum(), counts.sum()


def _surprise(logits: Tensor, codes: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, codes[..., None])[..., 0]


def _mean_where_masked(surprise: Tensor, states: Tensor) -> Tensor:
    masked = states == MASK
    return ((surprise * masked).sum(-1) / masked.sum(-1)).mean()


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
