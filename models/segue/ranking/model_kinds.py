"""The models that a bundle can hold. A new model adds its line here."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from segue.bundle.opening import Version
from segue.runtimes import Runtime
from segue.search.query import Modes, Scorer, ScoreScale

if TYPE_CHECKING:
    from segue.runtimes.modules import TorchGraph


class Model(NamedTuple):
    """Where a model's parts are. They are imported late, as serving has no torch."""

    scorers: str | None
    """`(version, runtime, others)` to its `Modes`. `others` has the scorers listed above it.
    None for a model that has only live scorers: see `live_models.py`.
    """
    graphs: str | None = None
    """`(version)` to the torch module behind each of its graphs."""
    scale: ScoreScale = ScoreScale()


COUNTS, SEARCHED = ScoreScale(smoothing=1e-3), ScoreScale(takes_boosts=True)

MODELS = {
    "popular": Model("segue.scorers.popular:scorers", scale=COUNTS),
    "followers": Model("segue.scorers.followers:scorers", scale=COUNTS),
    "repeats": Model("segue.scorers.repeats:scorers", scale=COUNTS),
    "together": Model("segue.scorers.together:scorers", scale=COUNTS),
    "trending": Model(None, scale=COUNTS),
    "isdsrec": Model(
        "segue.scorers.isdsrec.scorer:scorers", "segue.scorers.isdsrec.graphs:load", SEARCHED
    ),
    "epic": Model("segue.scorers.epic.scorer:scorers", "segue.scorers.epic.graphs:load"),
    "blend": Model("segue.ranking.blend:scorers", scale=SEARCHED),
}


def load_scorers(
    model: str, version: Version, runtime: Runtime, others: Mapping[str, Scorer]
) -> Modes:
    loader = MODELS[model].scorers
    return resolve_name(loader)(version, runtime, others) if loader else {}


def load_graphs(version: Version) -> dict[str, "TorchGraph"]:
    """The torch module behind each of a version's graphs, by the graph's name."""
    loaders = (model.graphs for name, model in MODELS.items() if name in version.manifest.models)
    return {
        name: graph
        for loader in filter(None, loaders)
        for name, graph in resolve_name(loader)(version).items()
    }
