"""Choosing the trained items whose ID embeddings are imputed to items with no events."""

import numpy as np

from segue.arrays import Bools, Floats, rows_of
from segue.bundle.publishing import Draft
from segue.embedding.vectors import IDS, LOG_WEIGHTS, TEXT, IdImputer

FEWEST_DONORS, MOST_DONORS = 2_000, 30_000
MOST_COMPARISONS = 2_000_000_000
"""Of items with donors. That takes about 20 seconds. With many unsold items, donors are fewer."""
COUNT_POWER = 0.75
"""A donor's weight grows with its events, as its ID embedding is then better learned."""


def fit_imputer(
    ids: Floats, text: Floats, counts: Floats, left_out: Bools | bool = False
) -> IdImputer | None:
    """ids: the network's table, whose last row is the unknown ID. text, counts: [catalog, …].

    An item with no events is as likely to sell as the catalog's items have been. So where few have
    sold, the imputed IDs stay close to the unknown one, and the unsold don't crowd the lists.
    """
    has_text = text.any(axis=1) & np.logical_not(left_out)
    donors = np.flatnonzero(has_text & (counts > 0))
    if not len(donors):
        return None
    sold_share, unsold = len(donors) / has_text.sum(), has_text.sum() - len(donors)
    most = int(np.clip(MOST_COMPARISONS // max(unsold, 1), FEWEST_DONORS, MOST_DONORS))
    donors = np.sort(np.random.default_rng(0).permutation(donors)[:most])
    return IdImputer(
        text=rows_of(text, donors),
        ids=ids[-1] + np.float32(sold_share) * (ids[donors] - ids[-1]),
        log_weights=COUNT_POWER * np.log(counts[donors], dtype=np.float32),
    )


def save_imputer(imputer: IdImputer, draft: Draft) -> None:
    draft.save(TEXT, imputer.text)
    draft.save(IDS, imputer.ids)
    draft.save(LOG_WEIGHTS, imputer.log_weights)
