"""ISDSRec as published: each event sees the whole history.

Histories are newest first, and padded on the right.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.scorers.isdsrec.config import IsdsrecConfig, TrainedIsdsrec
from segue.scorers.isdsrec.network import INIT_STD, ItemEncoder, diffuse, feed_forward, recover
from segue.scorers.isdsrec.published.inputs import OBSERVED
from segue.scorers.layers import Dropout, attend, mask_bias, split_last


class InputStates(nn.Module):
    """The clean state of each event (Eq. 9–10 and 13), which here also reads its type."""

    def __init__(self, config: IsdsrecConfig, event_types: int) -> None:
        super().__init__()
        self.from_newest = config.positions == "newest"
        self.gap = nn.Sequential(nn.Linear(1, 64), nn.GELU(), nn.Linear(64, config.dim))
        self.no_gap = nn.Embedding(3, config.dim)
        self.positions = nn.Embedding(config.max_length, config.dim)
        self.types = nn.Embedding(event_types + 1, config.dim) if event_types else None
        self.norm = nn.LayerNorm(config.dim)
        self.dropout = Dropout(config.input_dropout)

    def forward(
        self, vectors: Tensor, types: Tensor, gaps: Tensor, gap_kinds: Tensor, mask: Tensor
    ) -> Tensor:
        """vectors: [batch, length, dim]. The others: [batch, length]."""
        observed = (gap_kinds == OBSERVED)[..., None]
        gap = torch.where(observed, self.gap(gaps[..., None]).float(), self.no_gap(gap_kinds))
        positions = torch.arange(mask.shape[1], device=mask.device)
        if not self.from_newest:
            positions = (mask.sum(1, keepdim=True) - 1 - positions).clamp(min=0)
        states = vectors.float() + gap + self.positions(positions)
        if self.types is not None:
            states = states + self.types(types)
        return self.dropout(self.norm(states))


class Block(nn.Module):
    """A pre-LayerNorm, bidirectional Transformer layer."""

    def __init__(self, config: IsdsrecConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(config.dim)
        self.qkv = nn.Linear(config.dim, 3 * config.dim)
        self.out = nn.Linear(config.dim, config.dim)
        self.feed_forward = feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        qkv = split_last(self.qkv(self.attention_norm(states)), 3 * self.heads)
        queries, keys, values = qkv.transpose(1, 2).split(self.heads, dim=1)
        attended = attend(queries, keys, values, bias).transpose(1, 2).flatten(2)
        states = states + self.dropout(self.out(attended))
        return states + self.dropout(self.feed_forward(states))


class Denoiser(nn.Module):
    """Predicts the injected noise, given the step and each event's recency (Eq. 22–25)."""

    def __init__(self, config: IsdsrecConfig) -> None:
        super().__init__()
        self.steps = nn.Embedding(config.steps + 1, config.dim)
        self.recency = nn.Linear(1, config.dim)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Linear(config.dim, config.dim)

    def forward(self, noisy: Tensor, steps: Tensor, prior: Tensor, mask: Tensor) -> Tensor:
        """noisy: [batch, length, dim]. steps: [batch]. prior, mask: [batch, length]."""
        states = noisy + self.steps(steps)[:, None] + self.recency(prior[..., None])
        bias = mask_bias(mask)[:, None, None]
        for block in self.blocks:
            states = block(states, bias)
        return self.head(states).float()


class Preference(nn.Module):
    """Long- and short-term preference, weighed by how the user behaves (Eq. 28–30, 33–35)."""

    def __init__(self, config: IsdsrecConfig) -> None:
        super().__init__()
        self.fixed_gate = config.fixed_gate
        self.hidden = nn.Linear(config.dim, config.dim)
        self.relevance = nn.Linear(config.dim, 1, bias=False)
        self.recency_weight = nn.Parameter(torch.ones(()))
        self.behaviour = nn.Linear(6, config.dim)
        self.gate = nn.Linear(config.dim, 1)

    def forward(
        self, states: Tensor, prior: Tensor, mask: Tensor, behaviour: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the user [batch, dim], the attention [batch, length] and the gate [batch, 1]."""
        relevance = self.relevance(self.hidden(states).tanh()).squeeze(-1)
        attention = (relevance + self.recency_weight * prior + mask_bias(mask)).softmax(-1)
        long_term = (attention[..., None] * states).sum(1)
        gate = self.gate(F.gelu(self.behaviour(behaviour))).float().sigmoid()
        if self.fixed_gate is not None:
            gate = torch.full_like(gate, self.fixed_gate)
        return gate * long_term + (1 - gate) * states[:, 0], attention, gate


class PublishedIsdsrec(nn.Module):
    noise: Tensor

    def __init__(self, trained: TrainedIsdsrec) -> None:
        super().__init__()
        config = trained.settings
        self.items = ItemEncoder(config, trained.trained_items, trained.semantic_dim)
        self.inputs = InputStates(config, trained.event_types)
        self.denoiser = Denoiser(config)
        self.preference = Preference(config)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=INIT_STD)
        # The paper draws fresh noise for each request. A fixed table keeps answers repeatable.
        noise = torch.randn(config.max_length, config.dim) * config.inference_noise
        self.register_buffer("noise", noise)

    def one_pass(
        self,
        clean: Tensor,
        noise: Tensor,
        retention: Tensor,
        steps: Tensor,
        prior: Tensor,
        mask: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Perturb once and denoise once. Returns the recovered states and the predicted noise."""
        retention = retention[..., None]
        noisy = diffuse(clean, noise, retention)
        predicted_noise = self.denoiser(noisy, steps, prior, mask)
        return recover(noisy, predicted_noise, retention), predicted_noise
