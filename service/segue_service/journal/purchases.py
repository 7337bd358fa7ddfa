"""Counts each purchase once, and takes refunds and cancellations off the purchases they undo.

Events name no order, so they are matched by user and item. Each frame here has the columns `user`,
`item`, `type`, `time`, `value` and `quantity`, where 0 stands for an amount that was not sent.
"""

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue_service.stores.store import MICROSECONDS

SAME_PURCHASE_SECONDS = 3_600
_PAIR = ("user", "item")
_NOTHING_LEFT = 1e-3
"""A share this small is rounding, as when 10.00 comes back as three refunds of 3.333."""


def distinct_purchases(events: pl.DataFrame) -> pl.DataFrame:
    """Join the events that report one purchase under several types, such as `order` and `sale`."""
    is_new_pair = pl.any_horizontal(pl.col(_PAIR).ne_missing(pl.col(_PAIR).shift()))
    is_later = pl.col("time").diff() > SAME_PURCHASE_SECONDS * MICROSECONDS
    return (
        events.sort(*_PAIR, "time")
        .with_columns(checkout=(is_new_pair | is_later).cum_sum())
        # Two events of one type are two purchases, so the nth of each type belong together.
        .with_columns(nth=pl.int_range(pl.len()).over("checkout", "type"))
        .group_by("checkout", "nth", maintain_order=True)
        .agg(
            pl.col(*_PAIR, "time").first(),
            pl.col("request").drop_nulls().first(),
            pl.col("value", "quantity").max(),
        )
    )


def net_of_refunds(purchases: pl.DataFrame, refunds: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """What is left of the purchases, and the number of refunds that follow no purchase."""
    first = purchases.group_by(_PAIR).agg(first=pl.col("time").min())
    matched = refunds.join(first, on=_PAIR).filter(pl.col("time") >= pl.col("first"))
    kept, numbered = np.ones(len(purchases)), purchases.with_row_index("purchase")
    # A cancellation and then its refund undo the same purchase, so each type is applied alone.
    for of_type in matched.partition_by("type"):
        both = pl.concat([numbered.join(of_type, on=_PAIR, how="semi"), of_type], how="diagonal")
        in_order = both.sort(*_PAIR, "time", "purchase", nulls_last=True)
        kept = np.minimum(kept, _kept_shares(in_order, len(purchases)))
    net = purchases.with_columns(pl.col("value") * kept).filter(kept > _NOTHING_LEFT)
    return net, len(refunds) - len(matched)


def _kept_shares(events: pl.DataFrame, purchases: int) -> Floats:
    """Each refund undoes its user's latest standing purchase of the item, or a share of it."""
    kept, pair = np.ones(purchases), None
    standing: list[tuple[int, float, float]] = []
    rows = events.select(*_PAIR, "purchase", "value", "quantity").iter_rows()
    for user, item, purchase, value, quantity in rows:
        if (user, item) != pair:
            pair, standing = (user, item), []
        if purchase is not None:
            standing.append((purchase, value, quantity))
        elif standing:
            latest, paid, bought = standing[-1]
            kept[latest] -= _ratio(value, paid) or _ratio(quantity, bought) or 1
            if kept[latest] <= _NOTHING_LEFT:
                standing.pop()
    return kept


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0
