"""EPIC's settings. The defaults are the `default` preset's."""

from typing import Literal, Self

from pydantic import Field, model_validator

from segue.bundle.manifest import FrozenModel
from segue.kernels.definitions import POSITIONS

Mode = Literal["inline", "post_hoc", "backbone"]


class BackboneConfig(FrozenModel):
    form: Literal["user_vector", "bidirectional", "cached"] = "user_vector"
    dim: int = Field(64, ge=4, le=4096, description="Width of each position's state.")
    layers: int = Field(1, ge=1, le=48, description="Layers.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    feed_forward: int = Field(256, ge=1, le=16384, description="SwiGLU width.")
    max_length: int = Field(20, ge=1, le=1024, description="Newest events that the model reads.")
    temperature: float = Field(1.0, gt=0, description="Divides the logits.")

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads:
            raise ValueError("dim must be a multiple of heads")
        return self


class AdapterConfig(FrozenModel):
    dim: int = Field(32, ge=2, le=4096, description="Width of the item encodings.")
    transition_dim: int = Field(16, ge=1, le=4096, description="Hidden width of f_trans.")
    recent: int = Field(8, ge=1, le=64, description="K, the recent items that it compares with.")
    item_vectors: bool = Field(True, description="Add ISDSRec's item vector to Eq. 11.")
    transition: bool = Field(True, description="False removes the transition field.")
    transition_start: float = Field(0.5, description="γ_T's starting value.")
    feedback: float = Field(1.0, ge=0, description="λ_F, the largest size of the gate.")


class DecoderConfig(FrozenModel):
    beam: int = Field(8, ge=1, le=512, description="Beam width.")
    support: int = Field(64, ge=2, le=4096, description="M, the items that a posterior is over.")
    resolve: int | None = Field(
        None,
        ge=1,
        lt=POSITIONS,
        description="Positions that the search resolves. Unset: until a feasible set fits in M.",
    )
    completion: Literal["posterior", "guided_tokens", "tokens"] = Field(
        "posterior",
        description="What scores a beam's items: log π, or their remaining codes after or before "
        "the last guidance.",
    )
    prior_weight: float = Field(0.0, ge=0, description="w, the weight of the all-masked score.")


class TrainedEpic(FrozenModel):
    """All that a bundle needs to rebuild the networks and the decoder."""

    backbone: BackboneConfig
    adapter: AdapterConfig
    decoder: DecoderConfig
    codes: int
    """At each position."""
    resolve: int
    vector_dim: int
    gate_dim: int = 32
    """The hidden width of f_g. This and the rest are no settings, but weights depend on them."""
    temperature: float = 0.1
    """κ, the posterior's temperature."""
    history_temperature: float = 0.25
    """τ_H, the attention's temperature."""
    clip: float = 8
    """c, the largest size of the residual."""

    @property
    def reads_users(self) -> bool:
        """Whether ISDSRec encodes the history, for the backbone and for the adapter."""
        return self.backbone.form == "user_vector"
