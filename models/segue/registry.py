"""The models that a bundle can hold. A new model adds its line here."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from segue.bundle import Version
from segue.query import Scorer
from segue.runtimes import Runtime

if TYPE_CHECKING:
    from segue.runtimes.modules import TorchGraph


class Model(NamedTuple):
    """Where a model's parts are. They are imported late, as serving has no torch."""

    scorers: str
    """`(version, runtime)` to a scorer for each mode."""
    graphs: str | None = None
    """`(version)` to the torch module behind each of its graphs."""


MODELS = {
    "popular": Model("segue.popular:scorers"),
    "isdsrec": Model("segue.isdsrec.scorer:scorers", "segue.isdsrec.graphs:load"),
}


def load_scorers(model: str, version: Version, runtime: Runtime) -> Mapping[str | None, Scorer]:
    return resolve_name(MODELS[model].scorers)(version, runtime)


def load_graphs(model: str, version: Version) -> Mapping[str, "TorchGraph"]:
    """The model's graphs as torch modules, by their names within the version."""
    target = MODELS[model].graphs
    load: Callable[[Version], Mapping[str, TorchGraph]] | None = (
        resolve_name(target) if target else None
    )
    return load(version) if load else {}
