"""A bundle's own models know only its items. This takes the others out of their queries."""

from collections.abc import Sequence
from dataclasses import replace

from segue.arrays import Bools, Ints
from segue.live.catalog import LiveCatalog
from segue.search.query import Allowed, Query, Ranked, Scorer


class BundleScorer:
    """One of a bundle's own scorers, for queries that may name new items."""

    def __init__(self, scorer: Scorer, catalog: LiveCatalog) -> None:
        self._scorer, self._catalog = scorer, catalog

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        return self._scorer.rank(narrowed(queries, self._catalog))


def narrowed(
    queries: Sequence[Query], catalog: LiveCatalog, known: Bools | None = None
) -> list[Query]:
    """The same queries over the bundle's items or, with `known`, over only those of them."""
    size, masks = len(catalog), {id(None): known}
    has_others = known is not None or len(catalog.ids) > size

    def is_known(items: Ints) -> Bools:
        return items < size if known is None else (items < size) & known.take(items, mode="clip")

    found = []
    for query in queries:
        excluded, mask = query.allowed.excluded, query.allowed.mask
        if mask is not None and id(mask) not in masks:  # Queries that share a mask still do.
            masks[id(mask)] = mask[:size] if known is None else mask[:size] & known
        if has_others:
            query = replace(
                query,
                history=query.history.take(is_known(query.history.items)),
                cart=query.cart[is_known(query.cart)],
                allowed=Allowed(excluded[excluded < size], masks[id(mask)]),
            )
        elif mask is not None:
            query = replace(query, allowed=Allowed(excluded, masks[id(mask)]))
        found.append(query)
    return found
