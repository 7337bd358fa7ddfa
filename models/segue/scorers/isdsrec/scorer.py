"""Ranking with ISDSRec: a history becomes one vector, and the index does the rest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.runtimes import Graph, Runtime
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec import events
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.encoded import Encoded
from segue.scorers.isdsrec.published.encoding import encode_published, graph_name
from segue.search.device_index import DeviceIndex
from segue.search.exact_index import Index
from segue.search.lists import Lists
from segue.search.query import Explanation, Modes, Query, Ranked, Scorer

TABLE = "isdsrec/items"
GRAPH = "isdsrec/user"
"""Serves both modes."""


class Found(NamedTuple):
    users: Floats
    best: Lists
    explanations: dict[int, Explanation]
    """For the rows that ask for one."""


class IsdsrecScorer:
    """`one_pass` at a step above zero; `clean` at step 0."""

    def __init__(
        self,
        trained: TrainedIsdsrec,
        step: int,
        table: Floats,
        graph: Graph,
        index: Index,
        on_device: DeviceIndex | None = None,
    ) -> None:
        """`on_device` is the graph and the search as one call."""
        self._trained, self._step = trained, step
        self._graph, self._index, self._on_device = graph, index, on_device
        self.table = table

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        batch = QueryBatch(queries, len(self.table))
        _, best, explanations = self.search(batch, batch.counts)
        ranked = best.ranked()
        for row, explanation in explanations.items():
            ranked[row].explanation = explanation
        return ranked

    def search(self, batch: QueryBatch, counts: Ints) -> Found:
        if self._on_device is None:
            users, explanations = self.encode(batch)
            return Found(users, self._index.top(users, counts, batch.allowed), explanations)
        [(rows, items, inputs)] = events.read(batch, self._trained, in_groups=False)
        arrays = items, *inputs, self._steps(len(rows))
        best, outputs = self._on_device.run(arrays, counts, batch.allowed)
        encoded = Encoded(rows, items, inputs.windows, *outputs)
        return Found(encoded.users, best, encoded.explanations(batch))

    def encode(self, batch: QueryBatch) -> tuple[Floats, dict[int, Explanation]]:
        """Each query's user vector, and an explanation for the rows that ask for one."""
        users = np.empty((len(batch.queries), self.table.shape[1]), np.float32)
        explanations: dict[int, Explanation] = {}
        for group in self._run(batch):
            users[group.rows] = group.users
            explanations |= group.explanations(batch)
        return users, explanations

    def _run(self, batch: QueryBatch) -> Iterator[Encoded]:
        if self._trained.is_published:
            yield from encode_published(batch, self._trained, self._step, self.table, self._graph)
            return
        for rows, items, inputs in events.read(batch, self._trained, self._on_device is None):
            outputs = self._graph(items, *inputs, self._steps(len(rows)))
            yield Encoded(rows, items, inputs.windows, *outputs)

    def _steps(self, rows: int) -> Ints:
        return np.array([[self._step]] * rows)


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    table, index = version.table(TABLE), runtime.index(TABLE)
    steps = {"clean": 0, "one_pass": trained.step}
    if trained.is_published:
        graphs, on_device = {mode: runtime.graph(graph_name(mode)) for mode in steps}, None
    else:
        graphs = dict.fromkeys(steps, runtime.graph(GRAPH, TABLE))
        on_device = runtime.searching(GRAPH, TABLE)
    return {
        mode: IsdsrecScorer(trained, step, table, graphs[mode], index, on_device)
        for mode, step in steps.items()
    }


def find(others: Mapping[str, Scorer]) -> IsdsrecScorer:
    """For the models that build on ISDSRec."""
    scorer = others["isdsrec:one_pass"]
    assert isinstance(scorer, IsdsrecScorer)
    return scorer
