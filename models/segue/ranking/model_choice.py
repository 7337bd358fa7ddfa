"""The models and modes of one version, and which of them a request means."""

from typing import NamedTuple

from segue.bundle.opening import Version
from segue.data.visits import Question
from segue.errors import BundleError, RequestError
from segue.ranking.model_kinds import MODELS, load_scorers
from segue.runtimes import Runtime
from segue.scorers import similar
from segue.search.query import Scorer, ScoreScale


class ModelKey(NamedTuple):
    model: str
    mode: str | None

    @classmethod
    def parse(cls, name: str) -> "ModelKey":
        model, _, mode = name.partition(":")
        return cls(model, mode or None)

    def __str__(self) -> str:
        return f"{self.model}:{self.mode}" if self.mode else self.model


POPULAR = ModelKey("popular", None)
SIMILAR = ModelKey("similar", None)


class LoadedModels:
    def __init__(self, version: Version, runtime: Runtime) -> None:
        self._models = version.manifest.models
        if unknown := self._models.keys() - MODELS.keys():
            raise BundleError(
                f"{version.path} has models that this Segue lacks: {', '.join(unknown)}. "
                "Upgrade Segue."
            )
        self.default_model = version.manifest.default_model
        self.scorers: dict[ModelKey, Scorer] = {}
        for model in filter(self._models.__contains__, MODELS):
            for mode, scorer in load_scorers(model, version, runtime, self.by_name()).items():
                self.scorers[ModelKey(model, mode)] = scorer
        self.model_keys = list(self.scorers)
        """All that a request can ask for."""
        self.scorers[SIMILAR] = similar.SimilarScorer(version, runtime)
        self.question_defaults: dict[Question | None, ModelKey] = {
            question: ModelKey.parse(name)
            for question, name in version.manifest.question_defaults.items()
        }

    def by_name(self) -> dict[str, Scorer]:
        return {str(model_key): scorer for model_key, scorer in self.scorers.items()}

    def choose(
        self, model: str | None = None, mode: str | None = None, question: Question | None = None
    ) -> ModelKey:
        """Fill in the defaults. A mode alone means the model that has it."""
        if model is None and mode is None and question in self.question_defaults:
            return self.question_defaults[question]
        if model is None:
            owners = [key.model for key in self.model_keys if mode and key.mode == mode]
            model = owners[0] if len(owners) == 1 else self.default_model
        if model not in self._models:
            raise RequestError(
                f"model: this bundle has no {model!r}. It has: {', '.join(self._models)}."
            )
        key = ModelKey(model, mode or self._models[model].default_mode)
        if key not in self.scorers:
            modes = [other.mode for other in self.model_keys if other.model == model and other.mode]
            raise RequestError(
                f"mode: {model} has no mode {mode!r}. It has: {', '.join(modes) or 'none'}."
            )
        return key

    def set_default(self, model: str) -> None:
        """Have one model answer every question, in place of what validation chose."""
        self.default_model, self.question_defaults = self.choose(model).model, {}

    def scale(self, key: ModelKey) -> ScoreScale:
        return similar.SCALE if key == SIMILAR else MODELS[key.model].scale
