"""Ranking with EPIC: the beams of a search become a list of items."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import get_args

import numpy as np
from safetensors.numpy import load_file

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels.gru import summarise
from segue.kernels.semantic_ids import all_masked_scores, newest_runs
from segue.runtimes import Graph, Runtime
from segue.scorers.batch import QueryBatch, in_groups
from segue.scorers.epic.config import Mode, TrainedEpic
from segue.scorers.epic.decoder import Decoder, Graphs, Histories, ItemTables, Search
from segue.scorers.epic.explain import explain
from segue.scorers.epic.feasible import FeasibleSets
from segue.scorers.isdsrec import scorer as isdsrec
from segue.search.item_table import ItemTable
from segue.search.query import Modes, Query, Ranked, Scorer

SIDS, VECTORS, TUPLES = "epic/sids", "epic/vectors", "epic/tuples"
WEIGHTS, POSTERIOR = "epic/weights.safetensors", "epic/posterior"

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
        return in_groups(queries, [self._mode] * len(queries), self._rank, self._batch)

    def _rank(self, queries: Sequence[Query], mode: Mode) -> list[Ranked]:
        batch = QueryBatch(queries, self.decoder.tables.vectors.size)
        users = self._users(batch)[0] if self._trained.reads_users else None
        starts, _, events, _, _ = batch.sequences
        items, lengths = newest_runs(starts, events, self._trained.backbone.max_length)
        mask = np.arange(max(lengths.tolist())) < lengths[:, None]
        search, answers = self.decoder.search(Histories(items, mask, users), queries, mode), []
        for row, query in enumerate(queries):
            ranked, beam = self._complete(search, row, query.k)
            if query.explain:
                ranked.explanation = explain(search.steps, row, beam, items[row, : lengths[row]])
            answers.append(ranked)
        return answers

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
        if config.prior_weight:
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

    def graph(name: str) -> Graph:
        if name == "epic/summarise" and runtime.prefers_compiled:
            return compiled_summary(load_file(version.file(WEIGHTS)))
        return runtime.graph(name)

    graphs = Graphs.load(trained, graph)
    if version.has(f"{POSTERIOR}.onnx"):
        graphs = graphs._replace(posterior=graph(POSTERIOR))
    sets = FeasibleSets(version.table(SIDS), trained.codes)
    network, batch = isdsrec.find(others), batch_size(runtime.device)
    vectors = network.vectors if trained.reads_users else ItemTable(version.table(VECTORS))
    tables = ItemTables(vectors, ItemTable(version.table(TUPLES)))
    decoder = Decoder(trained, sets, tables, graphs)
    return {
        mode: EpicScorer(trained, decoder, network.encode, mode, batch) for mode in get_args(Mode)
    }


def compiled_summary(state: Mapping[str, Floats]) -> Graph:
    """From `Epic.state_dict()`. It takes and gives what the graph `epic/summarise` does."""
    weights, biases = (
        np.array([state[f"adapter.gru.{kind}_{part}"] for part in ("ih", "hh")], np.float32)
        for kind in ("weight", "bias")
    )
    return partial(summarise, weights, biases)


def batch_size(device: str) -> int:
    return CPU_BATCH if device == "cpu" else GPU_BATCH
