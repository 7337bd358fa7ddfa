"""ISDSRec's settings. The defaults are the `default` preset's."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from segue.bundle.manifest import FrozenModel


class IsdsrecConfig(FrozenModel):
    form: Literal["causal", "bidirectional"] = Field(
        "causal",
        description="`causal` trains every prefix at once. The other is as published.",
    )
    dim: int = Field(128, ge=4, le=4096, description="Width of items and states.")
    layers: int = Field(2, ge=1, le=48, description="Transformer layers.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    feed_forward: int = Field(256, ge=1, le=16384, description="Feed-forward width.")
    max_length: int = Field(50, ge=1, le=1024, description="Newest events that the model reads.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout inside the denoiser.")
    input_dropout: float = Field(0.3, ge=0, lt=1, description="Dropout on the input states.")
    positions: Literal["newest", "oldest"] = Field(
        "newest", description="The event that positions count from, in the bidirectional form."
    )
    semantic_gain: float = Field(0.15, gt=0, description="Starting gain of Eq. 4's LayerNorm.")
    time_unit: float | None = Field(
        None, gt=0, description="Seconds in a unit of time. Unset: the log's median gap, to a day."
    )
    log_mean_gap: bool = Field(True, description="Take the logarithm of Eq. 31's mean gap.")
    steps: int = Field(100, ge=2, le=1000, description="T, the number of diffusion steps.")
    beta_end: float = Field(8e-3, gt=0, lt=1, description="The last base noise rate.")
    recency_decay: float = Field(0.8, ge=0, description="γ, the decay of the recency prior.")
    noise_modulation: float = Field(
        3.0, ge=0, description="λ_noise, the extra noise on old events. 0 is uniform noise."
    )
    matched_noise: bool = Field(
        False, description="Give a window's events their mean noise: the causal form's control."
    )
    inference_noise: bool = Field(
        False, description="Serve `one_pass` with a stored noise table, and not with ε = 0."
    )
    fixed_gate: float | None = Field(
        None, ge=0, le=1, description="A constant in place of the long/short gate."
    )

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.dim % self.heads:
            raise ValueError("dim must be a multiple of heads")
        if self.matched_noise and self.form != "causal":
            raise ValueError("matched_noise needs the causal form")
        return self


class TimeScales(FrozenModel):
    """What the time features are normalised by, measured on training prefixes."""

    timed: bool
    """Whether the training log had times. If not, a request's times only set its order."""
    unit: float
    gap_mean: float = 0
    gap_std: float = 1
    recency_std: float = 1
    behaviour_mean: tuple[float, ...] = (0,) * 6
    behaviour_std: tuple[float, ...] = (1,) * 6

    @property
    def typical_gap(self) -> float:
        """In units. Events without times are taken to be this far apart."""
        return max(math.expm1(self.gap_mean), 1.0) if self.timed else 1.0


class TrainedIsdsrec(FrozenModel):
    """All that a bundle needs to rebuild the network and its inputs."""

    settings: IsdsrecConfig
    scales: TimeScales
    trained_items: int
    event_types: int
    semantic_dim: int
    """0 for a model trained on IDs alone."""
    step: int
    """The diffusion step of `one_pass`."""
    unordered_ties: bool = False
    """Whether events at one time, such as an invoice's lines, were learned as a set."""
    by_day: bool = False
    """Whether a visit is a day."""
    beta_start: float = 1e-4
    """The first base noise rate. Like the next, it is no setting, but the weights depend on it."""
    beta_cap: float = 0.05
    """β_up, the cap on any noise rate."""

    @property
    def is_published(self) -> bool:
        return self.settings.form == "bidirectional"
