"""Every training setting. The defaults are the `default` preset's."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field

from segue.bundle.manifest import FrozenModel, HoldoutKind
from segue.ranking.entries import EventType
from segue.scorers.epic.config import AdapterConfig, BackboneConfig, DecoderConfig
from segue.scorers.isdsrec.config import IsdsrecConfig
from segue_training.config.blend import BlendSettings

Config = TypeVar("Config", bound=FrozenModel)


class FitSettings(FrozenModel):
    """How one stage is optimised."""

    epochs: int | None = Field(None, ge=1, description="Unset: from `effort` and the log's size.")
    effort: float = Field(7, gt=0, description="The epochs for a log of 100,000 examples.")
    batch_size: int | None = Field(None, ge=1, description="Unset: 32 to 512, by the log's size.")
    optimiser: Literal["adamw", "adam"] = Field("adamw", description="The optimiser.")
    learning_rate: float = Field(3e-3, gt=0, description="The peak learning rate.")
    schedule: Literal["one_cycle", "constant"] = Field("one_cycle", description="Its course.")
    warm_up: float = Field(0.1, ge=0, lt=1, description="The share of a cycle spent rising.")
    weight_decay: float = Field(0.05, ge=0, description="Weight decay on matrices and embeddings.")
    keep: Literal["best", "last"] = Field("best", description="The epoch whose weights are kept.")
    patience: int = Field(5, ge=1, description="Stop after this many validations with no gain.")


class IsdsrecSettings(FitSettings, IsdsrecConfig):
    effort: float = Field(
        6,
        gt=0,
        description="The epochs for a log of 100,000 examples. The causal form takes up to three "
        "times as many where items or users have many events each.",
    )
    diffusion_weight: float = Field(0.1, ge=0, description="λ_diff, the denoising loss's weight.")
    training_noise: bool = Field(True, description="False trains the Transformer on clean input.")
    inference_steps: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (20, 40, 50, 60, 80), min_length=1, description="The steps that validation chooses among."
    )
    negatives: int | None = Field(
        None,
        ge=1,
        description="Uniform negatives for each example, or in the causal form the items that a "
        "batch samples. Unset: by `softmax_items`.",
    )
    softmax_items: int = Field(
        5_000, ge=2, description="The largest catalog that each batch's softmax covers whole."
    )
    sampled_items: int | None = Field(
        None,
        ge=2,
        description="The items that a batch samples of a larger one. Unset: by its size.",
    )
    mask_seen: bool | None = Field(
        None, description="Keep a history's items out of its negatives. Unset: if repeats are rare."
    )
    dropout_events: float | None = Field(
        40,
        gt=0,
        description="Where items have more events each than this, `dropout` and `input_dropout` "
        "fall in proportion, down to a quarter. Unset: they never do.",
    )
    id_dropout: float = Field(
        5.0,
        ge=0,
        description="c: an item with n events hides its ID in c / (c + n) of batches, or in an "
        "m-th of that if m items have its text.",
    )
    detail_dropout: float = Field(
        0.05, ge=0, lt=1, description="The share of examples that hide times, and that hide types."
    )
    oldest_weight: float | None = Field(
        None,
        gt=0,
        le=1,
        description="In the causal form's loss, the weight of the log's oldest events against its "
        "newest. Unset: 0.2 under a holdout by time, and otherwise 1.",
    )
    mean_length: int | None = Field(
        8, ge=2, description="The bidirectional form cuts histories short, to this on average."
    )


class SidSettings(FrozenModel):
    quantiser: Literal["opq", "vqvae"] = Field("opq", description="What makes the codes.")
    source: Literal["isdsrec", "text"] = Field("isdsrec", description="The vectors that it reads.")
    epochs: int | None = Field(
        None, ge=1, description="The VQ-VAE's. Unset: by the catalog's size."
    )


class EpicStageSettings(FitSettings):
    # An epoch ranks too few events to tell it from the next: the best would often be luck.
    keep: Literal["best", "last"] = Field("last", description="The epoch whose weights are kept.")


class BackboneSettings(EpicStageSettings, BackboneConfig):
    form: Literal["user_vector", "bidirectional"] = Field(
        "user_vector",
        description="Read ISDSRec's user vector, or the history's codes as published.",
    )
    effort: float = Field(3, gt=0, description="The epochs for a log of 100,000 examples.")
    learning_rate: float = Field(8e-3, gt=0, description="The peak learning rate.")
    distillation: float = Field(0.8, ge=0, le=1, description="ISDSRec's share of the targets.")
    states: int = Field(2, ge=1, le=64, description="Masked states for each example.")


class AdapterSettings(EpicStageSettings, AdapterConfig):
    effort: float = Field(1, gt=0, description="The epochs for a log of 100,000 examples.")
    learning_rate: float = Field(1e-2, gt=0, description="The peak learning rate.")
    distillation: float = Field(0.5, ge=0, le=1, description="ISDSRec's share of the targets.")
    frontier: bool = Field(True, description="False takes the item loss in truncated supports too.")
    other_history: bool = Field(
        False, description="Train on another example's recent items, as an ablation."
    )


class EpicSettings(FrozenModel):
    sids: SidSettings = SidSettings()
    backbone: BackboneSettings = BackboneSettings()
    adapter: AdapterSettings = AdapterSettings()
    decoder: DecoderConfig = DecoderConfig()
    mean_length: int | None = Field(
        7, ge=2, description="Training cuts some histories short, to read this many on average."
    )
    validation_cases: int = Field(500, ge=1, description="The most events that an epoch ranks.")


class WarmSettings(FrozenModel):
    effort: float = Field(0.5, gt=0, description="Scales every stage's epochs.")


class TextSettings(FrozenModel):
    components: int | None = Field(
        192, ge=1, description="Principal components of the text vectors. Unset: keep them raw."
    )


class Settings(FrozenModel):
    models: tuple[str, ...] = Field(("isdsrec", "epic"), min_length=1, description="What to train.")
    encoder: str = Field(
        "auto", description="A sentence-transformers model, `none`, or `auto`: by the language."
    )
    holdout: HoldoutKind = Field("visits", description="Which events are kept back.")
    holdout_after: float | None = Field(
        None, description="Keep back only events newer than this Unix time."
    )
    shuffle_ties: bool | None = Field(
        None,
        description="Put each user's same-time events in a random order. Unset: under the `visits` "
        "holdout, as far as they are baskets or are sorted by item.",
    )
    target_events: tuple[EventType, ...] = Field((), description="The event types to predict.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the holdout and the training.")
    mixed_precision: bool = Field(True, description="Use bfloat16 where the hardware has it.")
    check_memory: bool = Field(True, description="Refuse a run that is not expected to fit.")
    validation_cases: int = Field(5_000, ge=1, description="The most events that one check ranks.")
    large_catalog: int = Field(
        50_000, ge=1_000, description="From this many items: an index, and sparse ID updates."
    )
    text: TextSettings = TextSettings()
    isdsrec: IsdsrecSettings = IsdsrecSettings()
    epic: EpicSettings = EpicSettings()
    blend: BlendSettings = BlendSettings()
    warm_start: WarmSettings = WarmSettings()

    def side_table_type(self, items: int) -> str:
        """For every table of vectors but ISDSRec's, which sets the scores that callers see."""
        return "float16" if items >= self.large_catalog else "float32"


def narrow(settings: FrozenModel, config: type[Config]) -> Config:
    """The part of a stage's settings that serving needs too."""
    return config(**settings.model_dump(include=set(config.model_fields)))
