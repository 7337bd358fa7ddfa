"""ISDSRec as it is served: from a history's items and pauses to the user's vector.

`Isdsrec.forward`, at the bottom, is the whole pass: embed the events, add noise by age, denoise,
read the question, and fuse long- and short-term preference. Its parts come first, in that order.

The network is causal: an event sees only older ones, so one pass trains every prefix. The paper
counts recency and positions from the newest event, which differs for each prefix. Here both are
biases between pairs of events. Rows are newest first, and padded on the right.

A CPU serves a compiled copy of this pass, `kernels/isdsrec.py`. Change the two together.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.kernels.definitions import FIRST, WIDEST_GAP
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec
from segue.scorers.isdsrec.events import QUESTIONS
from segue.scorers.layers import MASKED, Dropout, attend_by_head

HIDDEN = 64
"""The width of the small networks that read times."""
INIT_STD = 0.02
"""The starting scale of the embeddings."""


class ItemEncoder(nn.Module):
    """Gated fusion of an item's meaning and its ID (Eq. 4–6)."""

    def __init__(self, config: IsdsrecConfig, trained_items: int, semantic_dim: int) -> None:
        super().__init__()
        self.unknown_id = trained_items
        """One more row stands for every item that had no training event."""
        self.ids = nn.Embedding(trained_items + 1, config.dim)
        self.has_text = semantic_dim > 0
        if self.has_text:
            self.project = nn.Linear(semantic_dim, config.dim)
            self.norm = nn.LayerNorm(config.dim)
            self.gate = nn.Linear(2 * config.dim, config.dim)
            nn.init.constant_(self.norm.weight, config.semantic_gain)

    def forward(self, items: Tensor, semantic: Tensor) -> Tensor:
        """items: [n]. semantic: [n, semantic_dim]. Returns [n, dim]."""
        identity = self.ids(items.clamp(max=self.unknown_id))
        if not self.has_text:
            return identity
        projected = self.project(semantic)
        # Under mixed precision, keep to the narrow type: these tensors span the whole catalog.
        meaning, identity = self.norm(projected).to(projected.dtype), identity.to(projected.dtype)
        gate = self.gate(torch.cat([identity, meaning], -1)).sigmoid()
        return meaning + gate * (identity - meaning)


class Pairs(NamedTuple):
    """How each event i sees each event j of its row. [batch, i, j]."""

    visible: Tensor
    """1 where j is i, or an older event of i's window, and otherwise 0."""
    ages: Tensor
    """The time from j to i, in the log's units (Eq. 12)."""
    prior: Tensor
    """The recency prior of j when i is the newest event (Eq. 14–15)."""
    hidden: Tensor
    """0 where j is visible, and otherwise a logit that hides it."""


class TimeFeatures(nn.Module):
    """Everything that is derived from the pauses between events. It has no weights."""

    behaviour_mean: Tensor
    behaviour_std: Tensor

    def __init__(self, config: IsdsrecConfig, scales: TimeScales) -> None:
        super().__init__()
        self.scales, self.log_mean_gap = scales, config.log_mean_gap
        self.decay = config.recency_decay / scales.recency_std
        self.register_buffer("behaviour_mean", torch.tensor(scales.behaviour_mean), False)
        self.register_buffer("behaviour_std", torch.tensor(scales.behaviour_std), False)

    def gaps(self, pauses: Tensor) -> Tensor:
        """[..., 3]: the standardised gap (Eq. 7–8), whether it is known, and Eq. 10's boundary."""
        scales, pauses = self.scales, pauses[..., None]
        gaps = ((pauses.relu() / scales.unit).log1p() - scales.gap_mean) / scales.gap_std
        known = (pauses >= 0).float()
        return torch.cat([gaps.clamp(max=WIDEST_GAP) * known, known, (pauses == FIRST).float()], -1)

    def pairs(self, pauses: Tensor, windows: Tensor, older: Tensor) -> Pairs:
        """pauses, windows: [batch, length]. older: [length, length], true where j ≥ i."""
        # Where times are missing, events are a typical gap apart, so order stands in for recency.
        gaps = torch.where(pauses >= 0, pauses / self.scales.unit, self.scales.typical_gap).double()
        # Summed in 64 bits, or a year's pause would swallow the seconds that follow it.
        clock = gaps.cumsum(1) - gaps
        visible = ((windows[:, :, None] == windows[:, None]) & older).float()
        ages = (clock[:, None] - clock[:, :, None]).float() * visible
        return Pairs(visible, ages, (ages.log1p() * -self.decay).exp(), (1 - visible) * MASKED)

    def behaviour(self, pairs: Pairs, timed: Tensor) -> Tensor:
        """Eq. 31–32's statistics of each prefix, [batch, i, 6]. timed: [batch, i, 1]."""
        count, span = pairs.visible.sum(-1, True), pairs.ages.amax(-1, True)
        mean_gap, shares = span / (count - 1).clamp(min=1), pairs.visible / count
        mean = (pairs.prior * shares).sum(-1, True)
        spread = ((pairs.prior - mean).square() * shares).sum(-1, True).sqrt()
        if self.log_mean_gap:
            sizes = [torch.cat([count, span, mean_gap], -1).log1p()]
        else:
            sizes = [count.log1p(), span.log1p(), mean_gap]
        statistics = torch.cat([*sizes, timed, mean, spread], -1)
        return (statistics - self.behaviour_mean) / self.behaviour_std


def diffuse(clean: Tensor, noise: Tensor, retention: Tensor) -> Tensor:
    """Jump to a step of the forward process (Eq. 20). retention: [batch, length, 1]."""
    return retention.sqrt() * clean + (1 - retention).sqrt() * noise


def recover(noisy: Tensor, predicted_noise: Tensor, retention: Tensor) -> Tensor:
    """Undo `diffuse` in one step, with the noise that the denoiser predicts (Eq. 26)."""
    return (noisy - (1 - retention).sqrt() * predicted_noise) * retention.rsqrt()


def feed_forward(config: IsdsrecConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(config.dim),
        nn.Linear(config.dim, config.feed_forward),
        nn.GELU(),
        nn.Linear(config.feed_forward, config.dim),
    )


class Block(nn.Module):
    """A pre-LayerNorm Transformer layer, with attention biased by distance and by recency."""

    def __init__(self, config: IsdsrecConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.dim)
        self.queries = nn.Linear(config.dim, config.dim)
        self.keys_values = nn.Linear(config.dim, 2 * config.dim, bias=False)
        self.out = nn.Linear(config.dim, config.dim)
        self.feed_forward = feed_forward(config)
        self.dropout = Dropout(config.dropout)
        # The heads start out differently: the first looks at the last few events, the last at all.
        slopes = torch.linspace(1, 0, config.heads)
        self.by_distance = nn.Parameter(-slopes * torch.arange(config.max_length).log1p()[:, None])
        self.by_recency = nn.Parameter(torch.ones(config.heads, 1, 1))

    def forward(
        self, states: Tensor, pairs: Pairs, distances: Tensor, events: Tensor | None = None
    ) -> Tensor:
        """states: [batch, i, dim], which attend to events [batch, j, dim], or to themselves."""
        normed = self.norm(states)
        keys_values = self.keys_values(normed if events is None else self.norm(events))
        keys, values = keys_values.split(self.out.in_features, -1)
        bias = F.embedding(distances, self.by_distance).permute(2, 0, 1) + pairs.hidden[:, None]
        bias = bias + self.by_recency * pairs.prior[:, None]
        attended = attend_by_head(self.queries(normed), keys, values, bias)
        states = states + self.dropout(self.out(attended))
        return states + self.dropout(self.feed_forward(states))


class Answer(NamedTuple):
    users: Tensor
    """[batch, n, dim]: the user vector of each prefix that was asked about."""
    attention: Tensor
    """[batch, n, length]: the long-term branch's."""
    gate: Tensor
    """[batch, n, 1]."""
    retention: Tensor
    """[batch, length]."""
    predicted_noise: Tensor
    """[batch, length, dim]."""


class Isdsrec(nn.Module):
    """All layers but the last denoise the events. The last answers the question from them."""

    noise: Tensor
    betas: Tensor
    distances: Tensor
    older: Tensor

    def __init__(self, trained: TrainedIsdsrec) -> None:
        super().__init__()
        config, dim = trained.settings, trained.settings.dim
        self.config, self.timed = config, trained.scales.timed
        self.beta_cap = trained.beta_cap
        self.items = ItemEncoder(config, trained.trained_items, trained.semantic_dim)
        self.time = TimeFeatures(config, trained.scales)
        self.item_norm = nn.LayerNorm(dim)
        gap_output = nn.Linear(HIDDEN, dim, bias=False)
        self.gap = nn.Sequential(nn.Linear(3, HIDDEN), nn.GELU(), gap_output)
        self.types = nn.Embedding(trained.event_types + 1, dim) if trained.event_types else None
        self.dropout = Dropout(config.input_dropout)

        self.noise_level = nn.Linear(1, dim, bias=False)
        self.denoiser = nn.ModuleList(Block(config) for _ in range(config.layers - 1))
        self.head = nn.Linear(dim, dim)

        self.question = nn.Embedding(len(QUESTIONS), HIDDEN, padding_idx=0)
        self.context = nn.Linear(3 + 6, HIDDEN)
        self.to_query = nn.Linear(HIDDEN, 2 * dim, bias=False)
        self.readout = Block(config)
        self.relevance = nn.Sequential(
            nn.Linear(dim, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1, bias=False)
        )
        self.recency_weight = nn.Parameter(torch.ones(()))
        self.gate = nn.Linear(HIDDEN, 1)

        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=INIT_STD)
        # What is added to the items starts at zero, so that it can't drown them early on.
        for added in (gap_output, self.noise_level, self.head, self.question, self.to_query):
            nn.init.zeros_(added.weight)

        noise = torch.randn(config.max_length, dim) * config.inference_noise
        self.register_buffer("noise", noise)
        betas = torch.linspace(trained.beta_start, config.beta_end, config.steps)
        # Row t has the first t base noise rates (Eq. 16), and zeros after them.
        self.register_buffer("betas", betas.expand(config.steps + 1, -1).tril(-1), False)
        positions = torch.arange(config.max_length)
        self.register_buffer("distances", (positions - positions[:, None]).relu(), False)
        self.register_buffer("older", positions >= positions[:, None], False)

    def forward(
        self,
        vectors: Tensor,
        types: Tensor,
        pauses: Tensor,
        windows: Tensor,
        questions: Tensor,
        waits: Tensor,
        steps: Tensor,
        noise: Tensor | None = None,
    ) -> Answer:
        """Answer a question after each of the newest n events of every row.

        vectors, noise: [batch, length, dim]. types, pauses, windows: [batch, length].
        questions, waits: [batch, n]. steps: [batch, length or 1]. `events.Inputs` describes them.
        """
        length, count = windows.shape[1], int(questions.shape[1])
        distances = self.distances[:length, :length]
        pairs = self.time.pairs(pauses, windows, self.older[:length, :length])
        gaps = self.time.gaps(torch.cat([waits, pauses], 1))
        clean = self.item_norm(vectors) + self.gap(gaps[:, count:])  # Eq. 13
        if self.types is not None:
            clean = clean + self.types(types)
        clean = self.dropout(clean)

        retention = self._retention(pairs, windows, steps)
        if noise is None and self.config.inference_noise:
            noise = self.noise[:length]
        noisy = retention.sqrt() * clean if noise is None else diffuse(clean, noise, retention)
        # Eq. 23 adds the step and the prior. In training, that prior would tell each prefix how
        # soon its next event comes, so the denoiser gets only the noise level that they set.
        states = noisy + self.noise_level(1 - retention)
        for block in self.denoiser:
            states = block(states, pairs, distances)
        predicted_noise = self.head(states)
        recovered = recover(noisy, predicted_noise, retention)

        asked = Pairs(*(part[:, :count] for part in pairs))
        behaviour = self.time.behaviour(asked, timed=gaps[:, count : 2 * count, 1:2])
        context = self.context(torch.cat([gaps[:, :count], behaviour], -1))
        context = F.gelu(context + self.question(questions))  # Eq. 33, with the question.
        scale, shift = self.to_query(context).split(self.config.dim, -1)
        newest = states[:, :count] * (1 + scale) + shift
        short_term = self.readout(newest, asked, distances[:count], states)
        users, attention, gate = self._fuse(recovered, short_term, asked, context)
        return Answer(users, attention, gate, retention[..., 0], predicted_noise)

    def _retention(self, pairs: Pairs, windows: Tensor, steps: Tensor) -> Tensor:
        """The share of each event's variance that is still signal (Eq. 17–19). [batch, length, 1].

        An event is noised once for all prefixes, by its age at its window's newest event. That is
        where its prior is lowest.
        """
        factor = 1 + self.config.noise_modulation * (1 - pairs.prior.amin(1))
        rates = self.betas[steps] * factor[..., None]
        retention = (1 - rates.clamp(max=self.beta_cap)).prod(-1, True)
        if self.config.matched_noise:
            together = (windows[:, :, None] == windows[:, None]).float()
            return (together * retention.transpose(1, 2)).sum(-1, True) / together.sum(-1, True)
        return retention

    def _fuse(
        self, recovered: Tensor, short_term: Tensor, pairs: Pairs, context: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Pool the long-term preference, and mix it with the short-term one (Eq. 28–29, 34–35)."""
        relevance = self.relevance(recovered).transpose(1, 2)
        attention = (relevance + self.recency_weight * pairs.prior + pairs.hidden).softmax(-1)
        gate = self.gate(context).float().sigmoid()
        if self.config.fixed_gate is not None:
            gate = torch.full_like(gate, self.config.fixed_gate)
        return short_term + gate * (attention @ recovered - short_term), attention, gate
