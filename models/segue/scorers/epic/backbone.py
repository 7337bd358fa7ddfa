"""The masked-diffusion backbone, in its three forms (EPIC, Eq. 3–5).

Each can `propose`, for each state [batch, beams, 4], the target's hidden states and the logits of
its codes. It does so from a memory of the history: ISDSRec's user vector, [batch, width], or what
its own `encode` gives, [batch, length, width], newest first, with a mask.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.kernels.definitions import MASK, POSITIONS
from segue.scorers.epic.config import BackboneConfig, TrainedEpic
from segue.scorers.layers import MASKED, Dropout, RMSNorm, attend, mask_bias, split_last


class Block(nn.Module):
    """A Transformer layer with RMSNorm, SwiGLU and no biases."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = RMSNorm(config.dim)
        self.qkv = nn.Linear(config.dim, 3 * config.dim, bias=False)
        self.out = nn.Linear(config.dim, config.dim, bias=False)
        self.feed_forward_norm = RMSNorm(config.dim)
        self.up = nn.Linear(config.dim, 2 * config.feed_forward, bias=False)
        self.down = nn.Linear(config.feed_forward, config.dim, bias=False)
        self.dropout = Dropout(config.dropout)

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


class Codes(nn.Module):
    """One vocabulary for the codes of all positions, and for MASK."""

    def __init__(self, codes: int, dim: int, special: int) -> None:
        super().__init__()
        self.codes = codes
        self.weight = nn.Parameter(torch.randn(POSITIONS * codes + special, dim) * 0.02)

    def forward(self, state: Tensor) -> Tensor:
        """[..., 4] to [..., 4, dim]."""
        return F.embedding(self.tokens(state), self.weight)

    def tokens(self, state: Tensor) -> Tensor:
        tokens = state + self.codes * torch.arange(POSITIONS, device=state.device)
        return torch.where(state == MASK, POSITIONS * self.codes, tokens)

    def logits(self, hidden: Tensor) -> Tensor:
        """[..., 4, dim] to [..., 4, codes]: each position scores its own codes."""
        by_position = self.weight[: POSITIONS * self.codes].view(POSITIONS, self.codes, -1)
        rows = hidden.flatten(0, -3).transpose(0, 1) @ by_position.transpose(1, 2)
        return rows.transpose(0, 1).reshape(*hidden.shape[:-1], self.codes).float()


class UserVectorBackbone(nn.Module):
    """The cheapest form. ISDSRec has read the history, so no attention is left to do.

    A state is one vector, of its four positions side by side, which SwiGLU layers mix.
    """

    def __init__(self, trained: TrainedEpic) -> None:
        super().__init__()
        self.config = config = trained.backbone
        width, inner = POSITIONS * config.dim, config.feed_forward
        self.codes = Codes(trained.codes, config.dim, special=1)
        self.state = nn.Embedding(POSITIONS * trained.codes + 1, config.dim)
        self.user = nn.Linear(trained.vector_dim, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(config.layers))
        self.ups = nn.ModuleList(nn.Linear(width, 2 * inner) for _ in range(config.layers))
        self.downs = nn.ModuleList(nn.Linear(inner, width) for _ in range(config.layers))

    def propose(self, users: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        states = self.user(users)[:, None] + self.state(self.codes.tokens(state)).flatten(2)
        for norm, up, down in zip(self.norms, self.ups, self.downs, strict=True):
            gate, value = up(norm(states)).split(self.config.feed_forward, -1)
            states = states + down(F.silu(gate) * value)
        hidden = split_last(states.float(), POSITIONS)
        return hidden, self.codes.logits(hidden) / self.config.temperature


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
        self.dropout = Dropout(config.dropout)

    def encode(self, vectors: Tensor, sids: Tensor, mask: Tensor) -> Tensor:
        """The memory is each layer's keys and values, then the final states."""
        states = self.items(vectors) + self.positions[: mask.shape[1]]
        states = self.dropout(self.input_norm(states))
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


class BidirectionalBackbone(nn.Module):
    """The published form: the codes of the history and of the target all see each other."""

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
        """Nothing can be cached, so the memory is only the embedded codes."""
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


Backbone = UserVectorBackbone | CachedBackbone | BidirectionalBackbone
FORMS: dict[str, type[Backbone]] = {
    "user_vector": UserVectorBackbone,
    "cached": CachedBackbone,
    "bidirectional": BidirectionalBackbone,
}
