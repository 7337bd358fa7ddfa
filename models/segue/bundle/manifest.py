"""`manifest.json`: everything about a bundle's version that is not a table or a graph."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from segue.data.visits import DAY, Question

FORMAT_VERSION = 3
LONGEST_HALF_LIFE = 30 * DAY

HoldoutKind = Literal["visits", "sample", "leave-one-out", "time"]
Figures = dict[str, dict[str, float]]
"""Scorer name, as in `isdsrec:clean`, to metric name, as in `ndcg@10`, to its value."""


class FrozenModel(BaseModel):
    """Settings or facts that never change once made, and that refuse a key they don't know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataSummary(FrozenModel):
    events: int
    users: int
    items: int
    """The whole catalog."""
    trained_items: int
    """The catalog's first items: those with training events, and so with an ID embedding."""
    first_timestamp: float | None
    last_timestamp: float | None
    repeat_share: float
    """The share of a user's training targets that they had met before, averaged over users."""
    fingerprint: str
    """Recognises the same events in any file, without storing any of them."""
    by_day: bool = False
    """Whether the log is dated by the day, so that a visit is a day."""
    end: float | None = None
    """The log's last time, leaving aside a few mistyped dates far past the rest."""
    counted_until: float | None = None
    """The last time that the counts cover. `segue refresh --log` moves it on."""
    half_life: float = LONGEST_HALF_LIFE
    """How fast popularity fades, in seconds: a quarter of the log's span, up to 30 days."""
    event_rate: float | None = None
    """The log's usual events a second. Counts fade more slowly while far fewer arrive."""
    longest_absence: float | None = None
    """A user's time away fades their own earlier purchases by this many seconds at most."""
    unlisted_until: float | None = None
    """If set, the counts cover every event up to this time, though the ledger doesn't list them."""


class Holdout(FrozenModel):
    """With the log, this is enough to find the held-out events again."""

    kind: HoldoutKind
    seed: int
    target_events: tuple[str, ...] = ()
    after: float | None = None
    """If set, only events newer than this Unix time were held out."""
    cuts: tuple[float, float] | None = None
    """For a holdout by time: the last times of training and of validation."""
    shuffle_ties: bool = False
    """Whether each user's events that share a time were put in a random order."""
    tie_noise: float = 0
    """Short of that, the share of ties that training shuffles anew in each epoch."""
    basket_share: float = 0
    """From 0 to 1: how far training treats the log as one of baskets, and not of single events."""
    learned: bool = False
    """Whether this version went on to learn the held-out period. See `Version.measured`."""

    @property
    def is_by_time(self) -> bool:
        """The other kinds cut visits in two, and so can judge only the next event."""
        return self.kind in ("visits", "time")


class Epoch(FrozenModel):
    loss: float
    validation: float | None
    seconds: float
    examples: int


class ModelEntry(FrozenModel):
    config: dict[str, Any]
    """The model's own config, with what training fitted and chose."""
    default_mode: str | None
    facts: dict[str, float] = {}
    """What training reports about the model, such as its parameter count."""
    curves: dict[str, list[Epoch]] = {}


class Manifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    version: str
    created: datetime
    first_trained: datetime | None = None
    """When the log was read that the weights' oldest ancestor learned from. None if unknown."""
    default_model: str
    question_defaults: dict[Question, str] = {}
    """For each question that validation could judge, what answers it: a model or `model:mode`."""
    exclude_seen: bool
    event_types: tuple[str, ...]
    title_column: str | None
    text_columns: tuple[str, ...]
    encoder: str | None
    encoder_revision: str | None = None
    """A hub model's commit, or a hash of a folder's files."""
    encoder_files: dict[str, str] = {}
    """The SHA-256 of the encoder's graph and of its tokenizer, if the bundle carries them."""
    data: DataSummary
    holdout: Holdout
    reading: dict[str, Any]
    """How the log was read, for later commands to read it alike."""
    training: dict[str, Any]
    """Every training setting."""
    models: dict[str, ModelEntry]
    validation: Figures = {}
    validation_events: int = 0
    verdicts: dict[Question, dict[str, Any]] = {}
    """How each question's default did against the best rule, as `train` measured it."""
    files: dict[str, str] = {}
    """Each file's SHA-256, by its path within the version."""

    @property
    def context_columns(self) -> tuple[str, ...]:
        return tuple(self.reading.get("context_columns", ()))

    @property
    def trained_until(self) -> float | None:
        """The networks have learned no event after this time. None for a log without times."""
        if self.holdout.cuts and not self.holdout.learned:
            return self.holdout.cuts[0]
        return self.data.end

    @property
    def fitted_until(self) -> float | None:
        """Neither the networks nor the blend have learned an event after this time."""
        if (trained := self.trained_until) is None:
            return None
        return max(trained, self.holdout.cuts[1]) if self.holdout.cuts else trained

    @property
    def known_until(self) -> float | None:
        """No part of the version has seen an event after this time: only later ones can test it."""
        if (fitted := self.fitted_until) is None:
            return None
        return max(fitted, self.data.counted_until or fitted)
