"""Ranking with EPIC: the beams of a search become a list of items."""

from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels.semantic_ids import all_masked_scores
from segue.runtimes import Runtime
from segue.scorers.batch import QueryBatch
from segue.scorers.epic.config import Mode, TrainedEpic
from segue.scorers.epic.decoder import Decoder, Graphs, Histories, ItemTables, Search
from segue.scorers.epic.explain import explain
from segue.scorers.epic.feasible import FeasibleSets
from segue.scorers.isdsrec import scorer as isdsrec
from segue.search.item_table import ItemTable
from segue.search.query import Modes, Query, Ranked, Scorer

SIDS, VECTORS, TUPLES = "epic/sids", "epic/vectors", "epic/tuples"
WEIGHTS = "epic/weights.safetensors"

CPU_BATCH, GPU_BATCH = 8, 128
"""Requests searched at once. Each takes megabytes, which on a CPU should stay in the cache."""

UserVectors = Callable[[QueryBatch], tuple[Floats, object]]
"""`IsdsrecScorer.encode`."""


class EpicScorer:
    def __init__(
        self, trained: TrainedEpic, decoder: Decoder, users: UserVectors, mode: Mode, batch: int
    ) -> None:
        self._trained, self.decoder, self._mode, self._batch = trained, decoder, mode, batch
        self._users = users

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        whole = QueryBatch(queries, self.decoder.tables.vectors.size)
        users = self._users(whole)[0] if self._trained.reads_users else None
        timeline, starts, ends = whole.sequences.timeline()
        order = (ends - starts).argsort(kind="stable")
        ranked: dict[int, Ranked] = {}
        for start in range(0, len(order), self._batch):
            rows = order[start : start + self._batch]
            windows = timeline.windows(starts[rows], ends[rows], self._trained.backbone.max_length)
            histories = Histories(windows, None if users is None else users[rows])
            search = self.decoder.search(histories, [queries[row] for row in rows], self._mode)
            for request, row in enumerate(rows.tolist()):
                ranked[row], beam = self._complete(search, request, queries[row].k)
                if queries[row].explain:
                    history = windows.items[request, windows.mask[request]]
                    ranked[row].explanation = explain(search.steps, request, beam, history)
        return [ranked[row] for row in range(len(queries))]

    def _complete(self, search: Search, request: int, k: int) -> tuple[Ranked, int]:
        """One request's k best items, and the beam that the best of them came from."""
        last, config = search.steps[-1], self._trained.decoder
        members = last.members
        if last.posterior is not None and config.completion == "posterior":
            members = last.posterior
        width = last.scores.shape[1]
        low, high = members.beams.searchsorted([request * width, (request + 1) * width])
        beams, items = members.beams[low:high] % width, members.items[low:high]
        scores = last.scores[request, beams] + members.scores[low:high]
        prior = all_masked_scores(search.all_masked[request], search.sids, items)
        scores += config.prior_weight * prior

        order = (-scores).argsort(kind="stable")
        if self._trained.resolve > 1:  # Beams that resolved other positions can share an item.
            order = order[np.sort(np.unique(items[order], return_index=True)[1])]
        order = order[:k]
        ranked = _filled(items[order], scores[order], search.by_prior[request], k)
        return ranked, int(beams[order[0]]) if len(order) else 0


def _filled(items: Ints, scores: Floats, by_prior: Ranked, k: int) -> Ranked:
    """A beam reaches only so many items. The rest of k follow them, in the order of G."""
    if len(items) < k:
        rest = np.isin(by_prior.items, items, invert=True).nonzero()[0][: k - len(items)]
        below = scores.min(initial=0) + by_prior.scores[rest]
        items, scores = np.append(items, by_prior.items[rest]), np.append(scores, below)
    return Ranked(items, scores)


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    trained = TrainedEpic.model_validate(version.manifest.models["epic"].config)
    graphs = Graphs.load(trained, runtime.graph)
    sets = FeasibleSets(version.table(SIDS), trained.codes)
    network, batch = isdsrec.find(others), batch_size(runtime.device)
    vectors = network.vectors if trained.reads_users else ItemTable(version.table(VECTORS))
    tables = ItemTables(vectors, ItemTable(version.table(TUPLES)))
    decoder = Decoder(trained, sets, tables, graphs)
    return {
        mode: EpicScorer(trained, decoder, network.encode, mode, batch) for mode in get_args(Mode)
    }


def batch_size(device: str) -> int:
    return CPU_BATCH if device == "cpu" else GPU_BATCH
