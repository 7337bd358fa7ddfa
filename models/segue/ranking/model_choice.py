"""The models and modes of one version, and which of them a request means."""

from typing import NamedTuple

from segue.bundle.opening import Version
from segue.data.visits import Question
from segue.embedding.edited import EditedTexts
from segue.errors import BundleError, RequestError
from segue.live.catalog import ROOM, LiveCatalog
from segue.live.counts import LiveCounts
from segue.ranking.live_models import live_scorers
from segue.ranking.model_kinds import MODELS, load_scorers
from segue.ranking.put_items import READERS, PutItems
from segue.runtimes import Runtime
from segue.scorers import popular, similar
from segue.scorers.narrowing import BundleScorer, Narrowing
from segue.search.query import Query, Scorer, ScoreScale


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
LIVE_POPULAR = ModelKey("popular", "live")
TRENDING = ModelKey("trending", None)
SIMILAR = ModelKey("similar", None)


def bundle_scorers(version: Version, runtime: Runtime) -> dict[str, Scorer]:
    """The version's own scorers by name, as in `isdsrec:clean`. They read no live count."""
    scorers: dict[str, Scorer] = {}
    for model in filter(version.manifest.models.__contains__, MODELS):
        for mode, scorer in load_scorers(model, version, runtime, dict(scorers)).items():
            scorers[str(ModelKey(model, mode))] = scorer
    return scorers


class LoadedModels:
    def __init__(self, version: Version, runtime: Runtime, room: int = ROOM) -> None:
        """`room` is for the items that live events may add."""
        self._models = version.manifest.models
        if unknown := self._models.keys() - MODELS.keys():
            raise BundleError(
                f"{version.path} has models that this Segue lacks: {', '.join(unknown)}. "
                "Upgrade Segue."
            )
        self.default_model = version.manifest.default_model
        self.of_bundle = own = bundle_scorers(version, runtime)
        catalog = LiveCatalog(version.catalog_frame(), version.manifest.title_column, room)
        self.live = live = LiveCounts.load(version, catalog, popular.find(own).popularity)
        nearest, by_popularity = similar.SimilarScorer(version, runtime), popular.find(own)
        self.put_items = put = PutItems(version, catalog, own, nearest.directions)
        self.edited_texts = EditedTexts(version, catalog, put)
        of_live = live_scorers(version, live, own, put.known)
        self.live_keys = set(map(ModelKey.parse, of_live))
        """The scorers that read live counts, and so know new items."""

        def served(name: str, scorer: Scorer) -> Scorer:
            vectors = put.vectors if ModelKey.parse(name).model in READERS else None
            return BundleScorer(scorer, Narrowing(catalog, vectors), by_popularity)

        named = {name: served(name, scorer) for name, scorer in own.items()} | of_live
        self.model_keys = sorted(map(ModelKey.parse, named), key=lambda k: [*MODELS].index(k.model))
        """All that a request can ask for."""
        self.scorers: dict[ModelKey, Scorer] = {key: named[str(key)] for key in self.model_keys}
        self.scorers[SIMILAR] = served(SIMILAR.model, nearest)
        self.question_defaults: dict[Question | None, ModelKey] = {
            question: ModelKey.parse(name)
            for question, name in version.manifest.question_defaults.items()
        }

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

    def is_live(self, key: ModelKey, query: Query) -> bool:
        """Whether live events or the context have a part in this scorer's answer."""
        return key in self.live_keys and self.live.has_effect(query.at, query.context)

    def set_default(self, model: str) -> None:
        """Have one model answer every question, in place of what validation chose."""
        self.default_model, self.question_defaults = self.choose(model).model, {}

    def scale(self, key: ModelKey) -> ScoreScale:
        if key == SIMILAR:
            return similar.SCALE
        return MODELS["blend" if key == LIVE_POPULAR else key.model].scale
