"""A backbone that can no longer be trained, kept so that the weights of those that were load."""

import torch
from torch import Tensor, nn

from segue.kernels.definitions import POSITIONS
from segue.scorers.epic.config import TrainedEpic
from segue.scorers.epic.network import Codes
from segue.scorers.epic.published.backbone import Block, RMSNorm
from segue.scorers.layers import MASKED, mask_bias, split_last


class CachedBackbone(nn.Module):
    """One token an item, and a history that never looks at the target.

    So the history's keys and values are computed once, for all beams and steps.
    """

    def __init__(self, trained: TrainedEpic) -> None:
        super().__init__()
        self.config = config = trained.backbone
        self.codes = Codes(trained.codes, config.dim, special=1)
        self.items = nn.Linear(trained.vector_dim, config.dim, bias=False)
        self.positions = nn.Parameter(torch.randn(config.max_length, config.dim) * 0.02)
        self.slots = nn.Parameter(torch.randn(POSITIONS, config.dim) * 0.02)
        self.newest = nn.Linear(config.dim, POSITIONS * config.dim, bias=False)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.history_norm = RMSNorm(config.dim)
        self.input_norm = RMSNorm(config.dim)
        self.norm = RMSNorm(config.dim)

    def encode(self, vectors: Tensor, sids: Tensor, mask: Tensor) -> Tensor:
        """The memory is each layer's keys and values, then the final states."""
        states = self.items(vectors) + self.positions[: mask.shape[1]]
        states = self.input_norm(states)
        bias, caches = mask_bias(mask)[:, None, None], []
        for block in self.blocks:
            states, cache = block(states, bias)
            caches.append(cache)
        return torch.cat([*caches, self.history_norm(states).to(caches[0].dtype)], -1)

    def propose(self, memory: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        *caches, final = memory.split(2 * self.config.dim, dim=-1)
        newest = split_last(self.newest(final[:, 0]), POSITIONS)[:, None]
        slots = (self.input_norm(self.codes(state) + self.slots) + newest).flatten(1, 2)
        # A request's beams form one sequence, in which a slot sees only the slots of its beam.
        beam = torch.arange(slots.shape[1], device=slots.device) // POSITIONS
        among_slots = ((beam[:, None] != beam) * MASKED).expand(slots.shape[0], -1, -1)
        to_history = mask_bias(mask)[:, None].expand(-1, slots.shape[1], -1)
        bias = torch.cat([to_history, among_slots], -1)[:, None]
        for block, cache in zip(self.blocks, caches, strict=True):
            slots, _ = block(slots, bias, cache)
        hidden = self.norm(slots).reshape(*state.shape, self.config.dim)
        return hidden, self.codes.logits(hidden) / self.config.temperature
