"""The last stage: boosts reorder a model's list, `max_per` thins it, and pins are put in.

Filters, exclusions and availability are not here. They apply inside every search.
"""

from dataclasses import replace

import numpy as np

from segue.arrays import Ints
from segue.live.catalog import LiveCatalog
from segue.ranking.quotas import Quotas
from segue.ranking.resolve import Job
from segue.search.query import NO_ITEMS, Explanation, Query, Ranked, Scorer, ScoreScale


class RuleEngine:
    def __init__(self, catalog: LiveCatalog) -> None:
        self._quotas = Quotas(catalog)

    def widen(self, job: Job, scale: ScoreScale) -> Query:
        """What to ask the model for, so that the rules seldom have to ask again."""
        query = self._quotas.widen(job.query) if job.rules.max_per else job.query
        return job.plan.boosts.widen(query, scale) if job.plan.boosts else query

    def apply(self, job: Job, answer: Ranked, scorer: Scorer, scale: ScoreScale) -> Ranked:
        """The final list, from the scorer's answer to `widen(job)`."""
        boosts, limits, query = job.plan.boosts, job.rules.max_per, job.query
        if not (boosts or limits or job.plan.pins):
            return answer

        def unboosted(query: Query) -> Ranked:
            return scorer.rank([query])[0]

        def search(query: Query) -> Ranked:
            if boosts is None:
                return unboosted(query)
            return boosts.apply(query, unboosted(boosts.widen(query, scale)), unboosted, scale)

        ranked = answer
        if boosts:
            wanted = self._quotas.widen(query) if limits else query
            ranked = boosts.apply(wanted, answer, unboosted, scale)
        before_quotas = ranked.items
        positions, pinned = _allowed_pins(job)
        if limits:
            query = replace(query, allowed=query.allowed.without(pinned))
            ranked, fitting = self._quotas.apply(limits, query, ranked, search, pinned)
            positions, pinned = positions[fitting], pinned[fitting]
        if len(pinned):
            ranked = _with_pins(ranked, positions, pinned, query.k)
        if query.explain:
            moves = _moves(job, answer.items, before_quotas, ranked.items, pinned)
            ranked.explanation = (answer.explanation or {}) | {"rules": moves}
        return ranked


def _allowed_pins(job: Job) -> tuple[Ints, Ints]:
    """The pins' positions and items. An item that is pinned twice keeps its first position."""
    if not job.plan.pins:
        return NO_ITEMS, NO_ITEMS
    first = {item: position for position, item in reversed(job.plan.pins)}
    positions, items = np.array(sorted(zip(first.values(), first, strict=True))).T
    kept = job.query.allowed.keeps(items)
    return positions[kept], items[kept]


def _with_pins(ranked: Ranked, positions: Ints, pinned: Ints, k: int) -> Ranked:
    pins = pinned.tolist()
    pairs = zip(ranked.items.tolist(), ranked.scores.tolist(), strict=True)
    rows = [row for row in pairs if row[0] not in pins][: k - len(pins)]
    for position, item in zip(positions.tolist(), pins, strict=True):
        # A pin borrows its neighbour's score, so that scores still fall down the list.
        rows.insert(position - 1, (item, rows[min(position, len(rows)) - 1][1] if rows else 0.0))
    items, scores = zip(*rows, strict=True)
    return Ranked(np.array(items), np.array(scores, np.float32), ranked.explanation)


def _moves(
    job: Job, by_model: Ints, before_quotas: Ints, final: Ints, pinned: Ints
) -> list[Explanation]:
    """What each rule did to an item of the model's own top k, or of the final list.

    A position is null where the item is not in that list.
    """
    k, boosts = job.query.k, job.plan.boosts
    was, now = ({item: n for n, item in enumerate(own.tolist(), 1)} for own in (by_model, final))
    # An item that is missing above the last unpinned one can only have been over a quota.
    reached = np.isin(before_quotas, np.setdiff1d(final, pinned)).nonzero()[0].max(initial=-1)
    passed = before_quotas[: reached + 1] if len(final) == k else before_quotas
    skipped = set(passed.tolist()) - now.keys() if job.rules.max_per else set()
    items = np.array(list(dict.fromkeys([*now, *by_model[:k].tolist()])), np.int64)
    logs = boosts.log_factors(items) if boosts else np.zeros(len(items))
    moves: list[Explanation] = []
    for item, log in zip(items.tolist(), logs.tolist(), strict=True):
        move = {"item": item, "from": was.get(item), "to": now.get(item)}
        if item in pinned:
            moves.append(move | {"rule": "pin"})
        elif item in skipped:
            moves.append(move | {"rule": "max_per"})
        elif log:
            moves.append(move | {"rule": "boost", "factor": float(f"{np.exp(min(log, 700)):.6g}")})
    return moves
