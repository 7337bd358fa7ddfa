"""Ranking with ISDSRec: a history becomes one vector, and the index does the rest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.data.history import similar_lengths
from segue.runtimes import Graph, Runtime
from segue.scorers.batch import Batch
from segue.scorers.isdsrec import events
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.features import features
from segue.scorers.isdsrec.schedule import Schedule
from segue.search.device_index import DeviceIndex
from segue.search.exact_index import Index
from segue.search.lists import Lists
from segue.search.query import Explanation, Modes, Query, Ranked, Scorer

TABLE = "isdsrec/items"
CAUSAL_GRAPH = "isdsrec/user"
"""Serves both modes. The bidirectional form has a graph for each, named after the mode."""


class Encoded(NamedTuple):
    """One call of the graph. What has a value for each event is [rows, length], newest first."""

    rows: Ints
    items: Ints
    present: Ints
    """0 for padding."""
    users: Floats
    attention: Floats
    gate: Floats
    retention: Floats

    def explanations(self, batch: Batch) -> dict[int, Explanation]:
        rows = enumerate(self.rows.tolist())
        return {row: self._explain(at) for at, row in rows if batch.queries[row].explain}

    def _explain(self, row: int) -> Explanation:
        history = [
            {
                "item": int(self.items[row, event]),
                "attention": float(self.attention[row, event]),
                "retained_signal": float(self.retention[row, event]),
            }
            for event in self.present[row].nonzero()[0][::-1]
        ]
        return {"long_term_gate": float(self.gate[row, 0]), "history": history}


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
        """`on_device` is the causal form's graph and the search as one call."""
        self._trained, self._step = trained, step
        self._graph, self._index, self._on_device = graph, index, on_device
        self._schedule = Schedule(trained.settings)
        self._run = self._causal if trained.settings.form == "causal" else self._bidirectional
        self.table = table

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        batch = Batch(queries, len(self.table))
        _, best, explanations = self.search(batch, batch.counts)
        ranked = best.ranked()
        for row, explanation in explanations.items():
            ranked[row].explanation = explanation
        return ranked

    def search(self, batch: Batch, counts: Ints) -> Found:
        if self._on_device is None:
            users, explanations = self.encode(batch)
            return Found(users, self._index.top(users, counts, batch.allowed), explanations)
        [(rows, items, inputs)] = events.read(batch, self._trained, in_groups=False)
        arrays = items, *inputs, self._steps(len(rows))
        best, outputs = self._on_device.run(arrays, counts, batch.allowed)
        encoded = Encoded(rows, items, inputs.windows, *outputs)
        return Found(encoded.users, best, encoded.explanations(batch))

    def encode(self, batch: Batch) -> tuple[Floats, dict[int, Explanation]]:
        """Each query's user vector, and an explanation for the rows that ask for one."""
        users = np.empty((len(batch.queries), self.table.shape[1]), np.float32)
        explanations: dict[int, Explanation] = {}
        for group in self._run(batch):
            users[group.rows] = group.users
            explanations |= group.explanations(batch)
        return users, explanations

    def _causal(self, batch: Batch) -> Iterator[Encoded]:
        for rows, items, inputs in events.read(batch, self._trained, self._on_device is None):
            outputs = self._graph(items, *inputs, self._steps(len(rows)))
            yield Encoded(rows, items, inputs.windows, *outputs)

    def _bidirectional(self, batch: Batch) -> Iterator[Encoded]:
        config = self._trained.settings
        timeline, starts, ends = batch.sequences.timeline()
        for rows in similar_lengths(np.minimum(ends - starts, config.max_length)):
            windows = timeline.windows(starts[rows], ends[rows], config.max_length)
            inputs = features(windows, config, self._trained.scales)
            steps = np.full(len(rows), self._step)
            retention = self._schedule.retention(inputs.prior, steps)
            diffusion = (retention, steps) if self._step else ()
            users, attention, gate = self._graph(self.table[windows.items], *inputs, *diffusion)
            present = windows.mask.view(np.uint8)
            yield Encoded(rows, windows.items, present, users, attention, gate, retention)

    def _steps(self, rows: int) -> Ints:
        return np.array([[self._step]] * rows)


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    table, index = version.table(TABLE), runtime.index(TABLE)
    steps = {"clean": 0, "one_pass": trained.step}
    if trained.settings.form == "causal":
        graphs = dict.fromkeys(steps, runtime.graph(CAUSAL_GRAPH, TABLE))
        on_device = runtime.searching(CAUSAL_GRAPH, TABLE)
    else:
        graphs, on_device = {mode: runtime.graph(f"isdsrec/{mode}") for mode in steps}, None
    return {
        mode: IsdsrecScorer(trained, step, table, graphs[mode], index, on_device)
        for mode, step in steps.items()
    }


def find(others: Mapping[str, Scorer]) -> IsdsrecScorer:
    """For the models that build on ISDSRec."""
    scorer = others["isdsrec:one_pass"]
    assert isinstance(scorer, IsdsrecScorer)
    return scorer
