"""Beam search over semantic IDs, for a batch of requests at once.

Each step makes one call to the backbone and at most one to the adapter, whatever the number of
requests and beams. The ragged work between the calls is in `kernels/semantic_ids.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Bools, Floats, Ints, owners
from segue.kernels.definitions import MASK, POSITIONS
from segue.kernels.lists import products
from segue.runtimes import Graph
from segue.scorers.epic.config import Mode, TrainedEpic
from segue.scorers.epic.feasible import FeasibleSets, Members, pack
from segue.scorers.epic.top_candidates import TopCandidates
from segue.search.item_table import ItemTable
from segue.search.lists import Lists
from segue.search.query import Query, Ranked
from segue.search.selection import Restrictions


class Graphs(NamedTuple):
    propose: Graph
    summarise: Graph
    guide: Graph
    encode: Graph | None = None
    """None where ISDSRec encodes the history."""
    posterior: Graph | None = None
    """The first half of `guide`, for a last step that guides no code. Without it, `guide` runs."""

    @classmethod
    def load(cls, trained: TrainedEpic, graph: Callable[[str], Graph]) -> Self:
        names = ["propose", "summarise", "guide"] + ([] if trained.reads_users else ["encode"])
        return cls(*(graph(f"epic/{name}") for name in names))


@dataclass(slots=True)
class Step:
    """The beams at one depth of the search. Arrays start [batch, beams]."""

    states: Ints
    scores: Floats
    """Minus infinity for a beam that is only padding."""
    parents: Ints
    sizes: Ints
    """|C_t|, which exclusions don't change."""
    members: Members
    """The allowed items that each beam can still become."""
    posterior: Members | None = None
    """Each beam's support, scored by log π. None where the adapter was not called."""
    gate: Floats | None = None
    attention: Floats | None = None


class Search(NamedTuple):
    steps: list[Step]
    by_prior: list[Ranked]
    """Each request's best allowed items at the all-masked state."""
    all_masked: Floats
    """[batch, 4, codes]: the backbone's log-probabilities at that state."""
    sids: Ints


class Histories(NamedTuple):
    """What a search knows of its requests' histories."""

    items: Ints
    """[batch, longest], newest first. The oldest is repeated to the end."""
    mask: Bools
    """[batch, the longest history of the batch]."""
    users: Floats | None = None
    """ISDSRec's vectors, for a backbone that reads them."""


class ItemTables(NamedTuple):
    """A row for each item."""

    vectors: ItemTable
    """ISDSRec's: as they are where its user vector is read, and otherwise standardised."""
    tuples: ItemTable


class Decoder:
    def __init__(
        self, trained: TrainedEpic, sets: FeasibleSets, tables: ItemTables, graphs: Graphs
    ) -> None:
        self._trained, self._config = trained, trained.decoder
        self._indexes = sets, TopCandidates(sets.sids, sets.codes)
        self.tables, self._graphs = tables, graphs

    def set_sids(self, items: Ints, sids: Ints) -> None:
        """Add items or, with MASK, take them out. A search under way keeps the old indexes."""
        old, codes = self._indexes[0].sids, self._trained.codes
        new = np.pad(old, ((0, max(items.max() + 1 - len(old), 0)), (0, 0)), constant_values=MASK)
        new[items] = sids
        if not np.array_equal(new, old):
            self._indexes = FeasibleSets(new, codes), TopCandidates(new, codes)

    def search(self, histories: Histories, queries: Sequence[Query], mode: Mode) -> Search:
        graphs, (sets, top_candidates) = self._graphs, self._indexes
        memory = self._memory(histories, sets)
        recent = () if mode == "backbone" else self._recent(histories)

        states = np.full((len(queries), 1, POSITIONS), MASK)
        hidden, log_p = graphs.propose(*memory, states)
        allowed = Restrictions.of([query.allowed for query in queries])
        by_prior = [
            top_candidates.top(row[0], max(query.k, self._config.support), query.allowed)
            for row, query in zip(log_p, queries, strict=True)
        ]
        search = Search(
            [self._first_step(states, by_prior, sets)], by_prior, log_p[:, 0], sets.sids
        )
        valid = sets.open_codes(allowed)[:, None]
        for depth in range(self._trained.resolve + 1):
            step, is_last = search.steps[-1], depth == self._trained.resolve
            if mode == "inline" or (is_last and mode == "post_hoc"):
                guides = not is_last or self._config.completion == "guided_tokens"
                log_p = self._guide(step, sets, hidden, log_p, recent, histories.users, guides)
                if is_last and guides:
                    is_live = np.isfinite(step.scores)
                    step.members = sets.of(step.states, log_p, is_live, allowed).members
            if is_last:
                break
            states, scores, parents = self._expand(step, np.where(valid, log_p, -np.inf), depth + 1)
            hidden, log_p = graphs.propose(*memory, states)
            members, sizes, valid = sets.of(states, log_p, np.isfinite(scores), allowed)
            search.steps.append(Step(states, scores, parents, sizes, members))
        return search

    def _memory(self, histories: Histories, sets: FeasibleSets) -> Sequence[Floats | Bools]:
        """The backbone's view of the history, which every step shares."""
        items, mask, users = histories
        if users is not None:
            return [users]
        assert self._graphs.encode
        items = items[:, : mask.shape[1]]
        sids = sets.sids.take(items, axis=0, mode="clip").astype(np.int64)
        return *self._graphs.encode(self.tables.vectors.rows(items), sids, mask), mask

    def _first_step(self, states: Ints, by_prior: Sequence[Ranked], sets: FeasibleSets) -> Step:
        """The all-masked state, where every item is feasible."""
        most, zeros = self._config.support, np.zeros((len(states), 1), np.int64)
        best = Lists.of([Ranked(own.items[:most], own.scores[:most]) for own in by_prior])
        members = Members(owners(best.offsets[1:] - best.offsets[:-1]), best.items, best.scores)
        return Step(states, zeros.astype(np.float32), zeros, zeros + sets.size, members)

    def _recent(self, histories: Histories) -> tuple[Floats, Floats, Bools]:
        """The adapter's view of the history, which every step shares too."""
        most = self._trained.adapter.recent
        mask = np.ascontiguousarray(histories.mask[:, :most])
        # The GRU's graph is unrolled, so it takes exactly K items.
        rows = self.tables.tuples.rows(histories.items.take(np.arange(most), axis=1, mode="clip"))
        present = np.zeros((len(mask), most), np.bool_)
        present[:, : mask.shape[1]] = mask
        [summary] = self._graphs.summarise(rows, present)
        return summary, np.ascontiguousarray(rows[:, : mask.shape[1]]), mask

    def _guide(
        self,
        step: Step,
        sets: FeasibleSets,
        hidden: Floats,
        log_p: Floats,
        recent: Sequence[Floats | Bools],
        users: Floats | None,
        guides: bool,
    ) -> Floats:
        """Note the item posterior in `step`. If it `guides`, give the guided log-probabilities."""
        retained = step.members.best(self._config.support)
        candidates, rows, mask, sids, ambiguity = pack(retained, step.sizes, sets)
        items, scores = (*recent, self.tables.tuples.rows(candidates), rows, mask), []
        if users is not None:
            vectors, places = self.tables.vectors.readable(candidates)
            offsets = np.arange(0, places.size + 1, places.shape[1])
            scores.append(products(offsets, vectors, places.ravel(), users).reshape(places.shape))
        if guides or self._graphs.posterior is None:
            log_posterior, log_p, step.gate, step.attention = self._graphs.guide(
                hidden, log_p, step.states, *items, sids, ambiguity, *scores
            )
        else:
            log_posterior, step.attention = self._graphs.posterior(hidden, *items, *scores)
        step.posterior = Members(retained.beams, retained.items, log_posterior[mask])
        return log_p

    def _expand(self, step: Step, log_p: Floats, depth: int) -> tuple[Ints, Floats, Ints]:
        """Each beam tries the valid codes of its most confident position, and the best live on."""
        batch, codes = len(log_p), log_p.shape[-1]
        requests = np.arange(batch)[:, None]
        positions = log_p.max(axis=-1).argmax(axis=-1)
        code_scores = log_p[requests, np.arange(log_p.shape[1]), positions]
        totals = (step.scores[:, :, None] + code_scores).reshape(batch, -1)
        # A state with d codes can come from d parents, so d times the beam holds enough distinct.
        order = (-totals).argsort(axis=1, kind="stable")[:, : self._config.beam * depth]
        parents, scores = order // codes, totals[requests, order]
        states = step.states[requests, parents]
        states[requests, np.arange(order.shape[1]), positions[requests, parents]] = order % codes
        if depth > 1:
            keys = (states + 1) @ (codes + 1) ** np.arange(POSITIONS) * batch + requests
            first = np.zeros(keys.size, np.bool_)
            first[np.unique(keys, return_index=True)[1]] = True
            scores = np.where(first.reshape(keys.shape), scores, -np.inf)
            kept = requests, (-scores).argsort(axis=1, kind="stable")[:, : self._config.beam]
            states, scores, parents = states[kept], scores[kept], parents[kept]
        return states, scores, parents
