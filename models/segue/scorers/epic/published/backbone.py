"""EPIC's masked-diffusion backbone as published (Eq. 3–5). Histories are newest first."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.kernels.definitions import POSITIONS
from segue.scorers.epic.config import BackboneConfig, TrainedEpic
from segue.scorers.epic.network import Codes
from segue.scorers.layers import Dropout, attend, mask_bias, split_last

DROPOUT = 0.1


class RMSNorm(nn.Module):
    """torch's own, written out in operations that the ONNX exporter knows."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, states: Tensor) -> Tensor:
        states = states.float()
        return states / (states.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt() * self.weight


class Block(nn.Module):
    """A Transformer layer with SwiGLU and no biases."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = RMSNorm(config.dim)
        self.qkv = nn.Linear(config.dim, 3 * config.dim, bias=False)
        self.out = nn.Linear(config.dim, config.dim, bias=False)
        self.feed_forward_norm = RMSNorm(config.dim)
        self.up = nn.Linear(config.dim, 2 * config.feed_forward, bias=False)
        self.down = nn.Linear(config.feed_forward, config.dim, bias=False)
        self.dropout = Dropout(DROPOUT)

    def forward(
        self, states: Tensor, bias: Tensor, cache: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the new states, and their keys and values [batch, tokens, 2 · dim].

        The states attend to the keys and values in `cache`, and then to their own.
        """
        qkv = self.qkv(self.attention_norm(states))
        queries, own = qkv.split([states.shape[-1], 2 * states.shape[-1]], dim=-1)
        visible = own if cache is None else torch.cat([cache.to(own.dtype), own], 1)
        keys, values = split_last(visible, 2 * self.heads).transpose(1, 2).chunk(2, dim=1)
        queries = split_last(queries, self.heads).transpose(1, 2)
        attended = attend(queries, keys, values, bias).transpose(1, 2).flatten(2)
        states = states + self.dropout(self.out(attended))
        gate, up = self.up(self.feed_forward_norm(states)).chunk(2, dim=-1)
        return states + self.dropout(self.down(F.silu(gate) * up)), own


class PublishedBackbone(nn.Module):
    """The codes of the history and of the target all see each other."""

    def __init__(self, trained: TrainedEpic) -> None:
        super().__init__()
        self.config = config = trained.backbone
        # The published vocabulary has two more special tokens, which decoding never uses.
        self.codes = Codes(trained.codes, config.dim, special=3)
        self.head = Codes(trained.codes, config.dim, special=3)
        items = config.max_length + 1
        self.item_positions = nn.Parameter(torch.randn(items, 1, config.dim) * 0.02)
        self.token_positions = nn.Parameter(torch.randn(items, POSITIONS, config.dim) * 0.02)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = RMSNorm(config.dim)

    def encode(self, vectors: Tensor, sids: Tensor, mask: Tensor) -> Tensor:
        """The memory of a history, [batch, length, 4 · dim], is only its embedded codes."""
        return self.codes(sids).flatten(2)

    def propose(self, memory: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.read(memory, mask, state)[:, :, 0]
        return hidden, self.logits(hidden)

    def read(self, memory: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        """The hidden states of the target and then the history, [batch, beams, items, 4, dim]."""
        batch, beams, items = state.shape[0], state.shape[1], mask.shape[1] + 1
        history = split_last(memory, POSITIONS)[:, None].expand(-1, beams, -1, -1, -1)
        states = torch.cat([self.codes(state)[:, :, None], history], 2)
        states = states + self.item_positions[:items] + self.token_positions[:items]
        states = states.reshape(batch * beams, items * POSITIONS, -1)
        bias = F.pad(mask_bias(mask), (1, 0))[:, None, :, None].expand(-1, beams, -1, POSITIONS)
        bias = bias.reshape(batch * beams, 1, 1, items * POSITIONS)
        for block in self.blocks:
            states, _ = block(states, bias)
        return self.norm(states).reshape(batch, beams, items, POSITIONS, -1)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head.logits(hidden) / self.config.temperature
