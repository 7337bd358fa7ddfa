"""The settings of the blend's training."""

from pydantic import Field

from segue.bundle.manifest import FrozenModel


class BlendSettings(FrozenModel):
    enabled: bool = Field(True, description="Fit a blend beside the models that were asked for.")
    cases: int = Field(
        20_000,
        ge=1,
        description="The most held-out cases of each question that it is fitted on.",
    )
    partner_gain: float | None = Field(
        0.02, description="EPIC joins if it surely raises NDCG@10 by this share. Unset: never."
    )
