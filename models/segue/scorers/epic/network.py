"""EPIC as it is served. At each step of the search, the backbone proposes codes for the open
positions of the next item's semantic ID, and the adapter corrects them from the items that fit.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.kernels.definitions import MASK, POSITIONS
from segue.scorers.epic.config import AdapterConfig, TrainedEpic
from segue.scorers.layers import mask_bias, split_last

EPSILON = 1e-12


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


class Backbone(nn.Module):
    """Predicts masked codes (Eq. 3–5). ISDSRec has read the history, so it needs no attention.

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
        """users: [batch, vector_dim]. state: [batch, beams, 4].

        Returns the hidden states [batch, beams, 4, dim], and the logits [batch, beams, 4, codes].
        """
        states = self.user(users)[:, None] + self.state(self.codes.tokens(state)).flatten(2)
        for norm, up, down in zip(self.norms, self.ups, self.downs, strict=True):
            gate, value = up(norm(states)).split(self.config.feed_forward, -1)
            states = states + down(F.silu(gate) * value)
        hidden = split_last(states.float(), POSITIONS)
        return hidden, self.codes.logits(hidden) / self.config.temperature


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(inputs), nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs)
    )


class TupleEncoder(nn.Module):
    """One vector for a whole semantic ID (Eq. 10–11)."""

    def __init__(self, config: AdapterConfig, code_dim: int, vector_dim: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(POSITIONS, code_dim))
        self.whole = _mlp(POSITIONS * code_dim, config.dim, config.dim)
        self.pair_input = nn.Linear(code_dim, config.dim, bias=False)
        self.pair_output = nn.Sequential(
            nn.LayerNorm(config.dim), nn.Linear(config.dim, config.dim)
        )
        self.pair_scale = nn.Parameter(torch.zeros(()))
        # The paper knows an item by its codes alone, which can't tell near neighbours apart.
        self.vectors = nn.Linear(vector_dim, config.dim) if config.item_vectors else None

    def forward(self, code_embeddings: Tensor, vectors: Tensor) -> Tensor:
        """code_embeddings: [n, 4, code_dim]. vectors: [n, vector_dim]. Returns [n, dim]."""
        codes = code_embeddings + self.positions
        heads = self.pair_input(codes).float()
        pairs = (heads.sum(1).square() - heads.square().sum(1)) / (POSITIONS * (POSITIONS - 1))
        encoded = self.whole(codes.flatten(1)) + self.pair_scale.tanh() * self.pair_output(pairs)
        if self.vectors is not None:
            encoded = encoded + self.vectors(vectors)
        return F.normalize(encoded.float(), dim=-1)


class Guidance(NamedTuple):
    log_posterior: Tensor
    """[batch, beams, M]."""
    logits: Tensor
    """[batch, beams, 4, codes]."""
    gate: Tensor
    """[batch, beams, 4]."""
    attention: Tensor
    """[batch, beams, K]."""


class Adapter(nn.Module):
    """Scores the items that a beam can still become, and guides its codes (Eq. 12–17, 22–25).

    A request's candidates are listed once, and each beam's support points into that list. So
    φ(i, r) is computed once for all of its beams, and padding a support costs almost nothing.
    """

    def __init__(self, trained: TrainedEpic) -> None:
        super().__init__()
        self.config = config = trained.adapter
        self.trained = trained
        hidden_dim = trained.backbone.dim
        self.tuples = TupleEncoder(config, hidden_dim, trained.vector_dim)
        self.query = _mlp(hidden_dim, config.dim, config.dim)
        self.gru = nn.GRUCell(config.dim, config.dim)
        self.history_scale = nn.Parameter(torch.zeros(()))
        self.recency_bias = nn.Parameter(torch.zeros(config.recent))
        self.transition = _mlp(2 * config.dim, config.transition_dim, 1)
        self.transition_scale = nn.Parameter(torch.tensor(config.transition_start))
        self.gate_hidden = nn.Linear(hidden_dim + 5, trained.gate_dim)
        self.gate_output = nn.Linear(trained.gate_dim, 1)
        nn.init.zeros_(self.gate_output.weight)
        nn.init.zeros_(self.gate_output.bias)

    def summarise(self, recent: Tensor, recent_mask: Tensor) -> Tensor:
        """The GRU of Eq. 12. recent: [batch, K, dim], newest first, so it is read backwards."""
        summary = torch.zeros_like(recent[:, 0])
        for back in reversed(range(recent.shape[1])):
            stepped = self.gru(recent[:, back], summary).float()
            summary = torch.where(recent_mask[:, back, None], stepped, summary)
        return summary

    def forward(
        self,
        hidden: Tensor,
        logits: Tensor,
        state: Tensor,
        summary: Tensor,
        recent: Tensor,
        recent_mask: Tensor,
        candidates: Tensor,
        support: Tensor,
        support_mask: Tensor,
        support_sids: Tensor,
        ambiguity: Tensor,
        scores: Tensor | None = None,
    ) -> Guidance:
        """Turn each beam's token logits into guided ones.

        hidden, logits, state: [batch, beams, 4, ...], from the backbone.
        candidates: [batch, n, dim]. support: [batch, beams, M], rows of `candidates`.
        support_sids: [batch, beams, M, 4]. ambiguity: [batch, beams], the paper's A_t.
        scores: [batch, n], ISDSRec's for the candidates, where the backbone reads its user vector.
        """
        log_posterior, attention = self.posterior(
            hidden, summary, recent, recent_mask, candidates, support, support_mask, scores
        )
        posterior = log_posterior.exp() * support_mask
        tokens = logits.softmax(-1)
        item_marginals = marginals(posterior, support_sids, logits)
        residual = safe_log(item_marginals) - safe_log(tokens)
        gate = self.gate(hidden, tokens, state, posterior, support_mask, ambiguity)
        guided = logits + gate[..., None] * residual.clamp(-self.trained.clip, self.trained.clip)
        return Guidance(log_posterior, guided, gate, attention)

    def posterior(
        self,
        hidden: Tensor,
        summary: Tensor,
        recent: Tensor,
        recent_mask: Tensor,
        candidates: Tensor,
        support: Tensor,
        support_mask: Tensor,
        scores: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """log π over each beam's support (Eq. 17), and the history attention."""
        energy, attention = self.energy(hidden, summary, recent, recent_mask, candidates, scores)
        return (energy.gather(-1, support) + mask_bias(support_mask)).log_softmax(-1), attention

    def energy(
        self,
        hidden: Tensor,
        summary: Tensor,
        recent: Tensor,
        recent_mask: Tensor,
        items: Tensor,
        scores: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Eq. 12–16, for every beam and candidate. Also returns the history attention.

        ISDSRec's `scores` take the place of the query's product with each item, which would
        otherwise have to learn the same again.
        """
        query = self.query(hidden.mean(2)) + self.history_scale.tanh() * summary[:, None]
        query = F.normalize(query.float(), dim=-1)
        bias = self.recency_bias[: recent.shape[1]] + mask_bias(recent_mask)[:, None]
        similarities = query @ recent.transpose(-1, -2)
        attention = (similarities / self.trained.history_temperature + bias).softmax(-1)
        if scores is None:
            energy = (query @ items.transpose(-1, -2)).float()
        else:
            energy = (scores * self.trained.temperature)[:, None].expand(-1, query.shape[1], -1)
        if self.config.transition:
            field = attention @ self.transitions(items, recent).transpose(-1, -2)
            energy = energy + self.transition_scale.tanh() * field
        return energy / self.trained.temperature, attention

    def transitions(self, items: Tensor, recent: Tensor) -> Tensor:
        """φ(i, r) of Eq. 14, [batch, n, K]: `self.transition` of `[z_i ⊙ z_r; |z_i − z_r|]`.

        That input would be most of EPIC's time and memory, so it is never built. The LayerNorm is
        folded into the first layer, and the product's half of the layer into the recent items.
        """
        norm, first, activation, last = self.transition
        assert isinstance(norm, nn.LayerNorm)
        assert isinstance(first, nn.Linear)
        weight, width = first.weight * norm.weight, 2 * items.shape[-1]
        of_product, of_distance = (weight - weight.mean(1, keepdim=True)).chunk(2, dim=1)
        hidden = items @ (recent[:, :, None] * of_product).flatten(1, 2).transpose(-1, -2)
        distance = (items.to(hidden.dtype)[:, :, None] - recent.to(hidden.dtype)[:, None]).abs()
        hidden = hidden.reshape(*distance.shape[:-1], -1) + F.linear(distance, of_distance)

        # The encodings are unit vectors, so the squares of |z_i − z_r| sum to 2 − 2 z_i · z_r.
        dots = (items @ recent.transpose(-1, -2)).float()
        mean = (dots + distance.sum(-1)) / width
        mean_square = (items.square() @ recent.square().transpose(-1, -2) + 2 - 2 * dots) / width
        scale = ((mean_square - mean.square()).clamp(min=0) + norm.eps).rsqrt()
        bias = first(norm.bias).to(hidden.dtype)
        return last(activation(hidden * scale.to(hidden.dtype)[..., None] + bias))[..., 0]

    def gate(
        self,
        hidden: Tensor,
        tokens: Tensor,
        state: Tensor,
        posterior: Tensor,
        support_mask: Tensor,
        ambiguity: Tensor,
    ) -> Tensor:
        """How far to trust the items' evidence at each position (Eq. 24)."""
        masked = (state == MASK).float()
        size = support_mask.sum(-1).float().clamp(min=2)
        # With one candidate the runner-up is this padding's 0, and the margin is 1.
        best_two = F.pad(posterior, (0, 1)).topk(2).values
        shared = torch.stack(
            [
                ambiguity,
                entropy(posterior) / size.log(),
                best_two[..., 0] - best_two[..., 1],
                masked.mean(-1),
            ],
            dim=-1,
        )
        token_entropy = entropy(tokens)[..., None] / math.log(tokens.shape[-1])
        evidence = [hidden, shared[:, :, None].expand(-1, -1, POSITIONS, -1), token_entropy]
        opening = self.gate_output(F.silu(self.gate_hidden(torch.cat(evidence, -1))))
        return self.config.feedback * opening[..., 0].float().tanh() * masked


def marginals(posterior: Tensor, support_sids: Tensor, like: Tensor) -> Tensor:
    """The posterior's mass on each code of each position (Eq. 22), in the shape of `like`."""
    mass = posterior[:, :, None].expand(-1, -1, POSITIONS, -1)
    return torch.zeros_like(like).scatter_add(-1, support_sids.transpose(-1, -2), mass)


def safe_log(probabilities: Tensor) -> Tensor:
    """The paper adds ε, but a graph optimiser may take so small a term for zero and remove it."""
    return probabilities.clamp(min=EPSILON).log()


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * safe_log(probabilities)).sum(-1)
