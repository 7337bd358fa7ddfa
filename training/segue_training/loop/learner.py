"""A module with its optimisers and its batches. Under torchrun, every process has a copy."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from segue_training.config.settings import FitSettings
from segue_training.loop.distributed import rank, world_size
from segue_training.loop.run import release_memory

MAX_GRADIENT_NORM = 5
RELEASE_EVERY = 48
"""Steps between two returns of freed memory to the system."""

Losses = Callable[[np.random.Generator], Iterator[Tensor]]
"""One epoch's losses, a batch at a time."""


class _NextLoss(nn.Module):
    """Computes the next loss inside `forward`, which is what DistributedDataParallel watches."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.losses: Iterator[Tensor] = iter(())

    def forward(self) -> Tensor | None:
        return next(self.losses, None)


class Learner:
    def __init__(
        self, module: nn.Module, losses: Losses, settings: FitSettings, mixed_precision: bool
    ) -> None:
        self._module, self._losses = module, losses
        self._mixed_precision = mixed_precision
        self.optimisers = _optimisers(module, settings)
        self._next_loss = _NextLoss(module)
        self._forward: nn.Module | None = None
        self._loss: Tensor | None = None
        self._steps = 0

    def start_epoch(self, seed: Sequence[int]) -> None:
        """All processes draw the same batches, and each takes its share with its own dropout."""
        rng = np.random.default_rng(seed)
        torch.manual_seed(int(rng.integers(2**63)) ^ rank())
        self._module.train()
        self._next_loss.losses = self._losses(rng)
        if self._forward is None:
            self._forward = self._next_loss
            if world_size() > 1:
                self._forward = DistributedDataParallel(
                    self._next_loss, broadcast_buffers=False, find_unused_parameters=True
                )

    def next_loss(self) -> float | None:
        """The next batch's loss, or None at the epoch's end."""
        assert self._forward is not None
        device = next(self._module.parameters()).device.type
        with torch.autocast(device, torch.bfloat16, enabled=self._mixed_precision):
            self._loss = self._forward()
        return None if self._loss is None else self._loss.item()

    def step(self, learning_rate: float) -> None:
        """Descend the gradient of the last loss."""
        assert self._loss is not None
        self._loss.backward()
        dense = [p for group in self.optimisers[0].param_groups for p in group["params"]]
        nn.utils.clip_grad_norm_(dense, MAX_GRADIENT_NORM, foreach=True)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            optimiser.step()
            optimiser.zero_grad()
        if self._steps % RELEASE_EVERY == 0:
            release_memory()
        self._steps += 1

    def finish(self) -> None:
        """Drop DistributedDataParallel, and with it its hooks on the module's weights."""
        self._forward = self._loss = None


def _optimisers(module: nn.Module, settings: FitSettings) -> list[Optimizer]:
    """One for the dense weights, and one that steps only the rows used of any sparse embedding."""
    sparse = {m.weight for m in module.modules() if isinstance(m, nn.Embedding) and m.sparse}
    dense = [p for p in module.parameters() if p.requires_grad and p not in sparse]
    groups = [
        {"params": [p for p in dense if p.ndim >= 2], "weight_decay": settings.weight_decay},
        {"params": [p for p in dense if p.ndim < 2], "weight_decay": 0.0},
    ]
    kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return [kind(groups, fused=True), *(torch.optim.SparseAdam([table]) for table in sparse)]
