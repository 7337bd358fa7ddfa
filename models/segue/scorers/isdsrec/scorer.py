"""Ranking with ISDSRec: a history becomes one vector, and the index does the rest."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.data.history import History
from segue.runtimes import Graph, Runtime
from segue.scorers import popular
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec import events
from segue.scorers.isdsrec.compiled import load_compiled
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.encoded import Encoded
from segue.scorers.isdsrec.published.encoding import encode_published, graph_name
from segue.search.device_index import DeviceIndex
from segue.search.item_table import ItemTable
from segue.search.lists import NO_SCORES, Lists
from segue.search.query import EVERYTHING, NO_ITEMS, Explanation, Modes, Query, Ranked, Scorer
from segue.search.selection import Restrictions

TABLE = "isdsrec/items"
GRAPH = "isdsrec/user"
"""Serves both modes."""
MADE_UP_USERS = 600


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
        vectors: ItemTable,
        graph: Graph,
        is_compiled: bool = False,
        on_device: DeviceIndex | None = None,
    ) -> None:
        """`graph` takes a table first. `on_device` is the graph and the search as one call."""
        self._trained, self._step = trained, step
        self._graph, self._is_compiled, self._on_device = graph, is_compiled, on_device
        self.vectors, self.table = vectors, vectors.own
        self._one_step = np.array([[step]], np.int64)

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        batch = QueryBatch(queries, self.vectors.size)
        if queries[0].boosts and self.vectors.takes_boosts and all(own.boosts for own in queries):
            users, explanations = self.encode(batch)
            ranked = [Ranked(NO_ITEMS, NO_SCORES) for _ in queries]
        else:
            users, best, explanations = self.search(batch, batch.counts)
            ranked = best.ranked()
        for row, boosted in self.search_boosted(batch, users).items():
            ranked[row].boosted = boosted
        for row, explanation in explanations.items():
            ranked[row].explanation = explanation
        return ranked

    def search(self, batch: QueryBatch, counts: Ints) -> Found:
        if self._on_device is None or self.vectors.is_changed:
            users, explanations = self.encode(batch)
            return Found(users, self.vectors.top(users, counts, batch.allowed), explanations)
        items, inputs = events.read(batch, self._trained)
        arrays = items, *inputs, self._steps(len(items))
        best, outputs = self._on_device.run(arrays, counts, batch.allowed.within(len(self.table)))
        encoded = Encoded(items, inputs.windows, *outputs)
        return Found(encoded.users, best, encoded.explanations(batch.queries))

    def search_boosted(self, batch: QueryBatch, users: Floats) -> dict[int, Ranked]:
        """For the rows that have boosts, if the index can add those to its scores."""
        found = {}
        for row, query in enumerate(batch.queries):
            if query.boosts and self.vectors.takes_boosts:
                (logs, k), user = query.boosts, users[row : row + 1]
                allowed = batch.allowed if len(users) == 1 else Restrictions.of([query.allowed])
                [found[row]] = self.vectors.top(user, np.array([k]), allowed, logs).ranked()
        return found

    def encode(self, batch: QueryBatch) -> tuple[Floats, dict[int, Explanation]]:
        """Each query's user vector, and an explanation for the rows that ask for one."""
        queries = batch.queries
        if self._trained.is_published:
            groups = encode_published(batch, self._trained, self._step, self.vectors, self._graph)
            return _joined(queries, groups)
        items, inputs = events.read(batch, self._trained)
        if any([query.shared is not None for query in queries]):  # noqa: C419
            return _joined(queries, self._run_once(queries, items, inputs))
        if self._is_compiled or self._on_device:
            encoded = self._run(items, inputs)
            return encoded.users, encoded.explanations(queries)
        by_length = events.in_groups(items, inputs)
        return _joined(queries, ((rows, self._run(own, rest)) for rows, own, rest in by_length))

    def _run(self, items: Ints, inputs: events.Inputs) -> Encoded:
        # A graph on a device would be sent the whole table, so it gets only the rows that it reads.
        table = self.vectors.readable(items) if self._is_compiled else self.vectors.gathered(items)
        return Encoded(items, inputs[2], *self._graph(*table, *inputs, self._steps(len(items))))

    def _run_once(
        self, queries: Sequence[Query], items: Ints, inputs: events.Inputs
    ) -> Iterator[tuple[Sequence[int], Encoded]]:
        """A query at a time, but for those whose request has already run the same inputs."""
        for row, query in enumerate(queries):
            own = slice(row, row + 1), slice(np.count_nonzero(inputs.windows[row]))
            rest = events.Inputs._make([part[own] for part in inputs])
            key: Hashable = self, items[own].tobytes(), *[part.tobytes() for part in rest]
            shared = {} if query.shared is None else query.shared
            if (encoded := shared.get(key)) is None:
                encoded = shared[key] = self._run(items[own], rest)
            yield [row], encoded

    def _steps(self, rows: int) -> Ints:
        return self._one_step if rows == 1 else self._one_step.repeat(rows, axis=0)


def _joined(
    queries: Sequence[Query], groups: Iterator[tuple[Sequence[int], Encoded]]
) -> tuple[Floats, dict[int, Explanation]]:
    """From some rows of the batch at a time."""
    if len(queries) == 1:
        [(_, encoded)] = groups
        return encoded.users, encoded.explanations(queries)
    users: dict[int, Floats] = {}
    explanations: dict[int, Explanation] = {}
    for rows, encoded in groups:
        users.update(zip(rows, encoded.users, strict=True))
        own = encoded.explanations([queries[row] for row in rows])
        explanations |= {rows[at]: explanation for at, explanation in own.items()}
    return np.array([users[row] for row in range(len(queries))]), explanations


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    table, steps = version.table(TABLE), {"clean": 0, "one_pass": trained.step}
    is_compiled, on_device = runtime.prefers_compiled and not trained.is_published, None
    if trained.is_published:
        graphs = {mode: runtime.graph(graph_name(mode)) for mode in steps}
    elif is_compiled:
        graphs = dict.fromkeys(steps, load_compiled(version, trained))
    else:
        graphs = dict.fromkeys(steps, runtime.graph(GRAPH))
        on_device = runtime.searching(GRAPH, TABLE)

    def scorer(mode: str, vectors: ItemTable) -> IsdsrecScorer:
        return IsdsrecScorer(trained, steps[mode], vectors, graphs[mode], is_compiled, on_device)

    trials = partial(_made_up_users, scorer("one_pass", ItemTable(table)), popular.find(others))
    vectors = ItemTable(table, runtime.index(TABLE, trials if is_compiled else None))
    return {mode: scorer(mode, vectors) for mode in steps}


def _made_up_users(scorer: IsdsrecScorer, by_popularity: popular.PopularScorer) -> Floats:
    """Vectors of short histories of popular items, for a bundle that has recorded no basis."""
    rng, order = np.random.default_rng(0), by_popularity.order
    histories = [
        History(
            order[(rng.random(n) ** 2 * len(order)).astype(int)],
            np.full(n, np.nan),
            np.zeros(n, int),
        )
        for n in rng.integers(1, 5, MADE_UP_USERS)
    ]
    queries = [Query(history, 1, EVERYTHING) for history in histories]
    return scorer.encode(QueryBatch(queries, len(order)))[0]


def find(others: Mapping[str, Scorer]) -> IsdsrecScorer:
    """For the models that build on ISDSRec."""
    scorer = others["isdsrec:one_pass"]
    assert isinstance(scorer, IsdsrecScorer)
    return scorer
