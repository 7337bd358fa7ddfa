"""A bundle's models can't read every item that arrives while it serves. This takes those out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segue.arrays import Bools, Ints
from segue.live.catalog import LiveCatalog
from segue.scorers.batch import in_groups
from segue.search.item_table import ItemTable
from segue.search.query import Allowed, Query, Ranked, Scorer


@dataclass(frozen=True)
class Narrowing:
    catalog: LiveCatalog
    vectors: ItemTable | None = None
    """For a model that reads item vectors, and so also the items that have been put there."""
    known: Bools | None = None
    """If set, the other items are neither read nor returned."""

    def __call__(self, queries: Sequence[Query]) -> Sequence[Query]:
        catalog, mask = self.catalog, self.known
        if mask is None and len(catalog.ids) == catalog.new.first:
            return queries
        reads_put = self.vectors is not None and self.vectors.is_changed
        if reads_put and catalog.withholds:
            mask = catalog.offered if mask is None else mask & catalog.offered
        masks, found = {id(None): mask}, []
        for query in queries:
            if mask is not None:
                if id(own := query.allowed.mask) not in masks:  # Queries that share one still do.
                    masks[id(own)] = query.allowed.within(mask).mask
                query = query.searching(query.k, Allowed(query.allowed.excluded, masks[id(own)]))
            if False in (kept := self._reads(query.history.items, reads_put)).tolist():
                query = replace(query, history=query.history.take(kept))
            if len(query.cart) and not (kept := self._reads(query.cart, reads_put)).all():
                query = replace(query, cart=query.cart[kept])
            found.append(query)
        return found

    def unread(self) -> Ints:
        """The offered items that a model which reads vectors never returns."""
        new = self.catalog.offered_new
        new = new[~self.catalog.has_vector[new]] if len(new) else new
        if self.known is None:
            return new
        return np.append(new, (~self.known[: len(self.catalog)]).nonzero()[0])

    def fill(self, queries: Sequence[Query], answers: list[Ranked]) -> list[Ranked]:
        """Put items that a model can't score go last, where its list would otherwise be short."""
        for query, answer in zip(queries, answers, strict=True):
            added = []
            if query.boosts and answer.boosted:
                added += self._fill(answer.boosted, query.boosts.k, query.allowed)
            if len(answer.items) or not answer.boosted:
                added += self._fill(answer, query.k, query.allowed)
            if answer.explanation and "items" in answer.explanation:
                answer.explanation["items"] += [{"item": item} for item in added]
        return answers

    def _fill(self, ranked: Ranked, k: int, allowed: Allowed) -> list[int]:
        if len(ranked.items) >= k or not len(new := self.catalog.offered_new):
            return []
        is_left = self.catalog.is_listed[new] & allowed.without(ranked.items).keeps(new)
        more, last = new[is_left][: k - len(ranked.items)], ranked.scores[-1:].sum()
        ranked.items = np.append(ranked.items, more)
        ranked.scores = np.append(ranked.scores, np.full(len(more), last, np.float32))
        return list(more.tolist())

    def _reads(self, items: Ints, reads_put: bool) -> Bools:
        kept = self.catalog.has_vector[items] if reads_put else items < self.catalog.new.first
        return kept if self.known is None else kept & self.known[items]


@dataclass(frozen=True)
class BundleScorer:
    """One of a bundle's own scorers, for queries that may name new items."""

    scorer: Scorer
    narrowed: Narrowing
    fallback: Scorer
    """For a user of whom nothing is left, as when an item was dropped while its request waited."""

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        if (own := self.narrowed(queries)) is queries:
            return self.scorer.rank(queries)
        answers = in_groups(own, [query.has_items for query in own], self._rank)
        return self.narrowed.fill(queries, answers)

    def _rank(self, queries: Sequence[Query], have_items: bool) -> list[Ranked]:
        return (self.scorer if have_items else self.fallback).rank(queries)
