"""Reads an export's events as clicks, conversions and value."""

from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from segue.data.event_types import EventKind, EventMeanings, Meaning, event_type_key
from segue.data.ratings import RatingMeanings
from segue_service.journal import folder as layout
from segue_service.journal.purchases import distinct_purchases, net_of_refunds
from segue_service.stores.store import MICROSECONDS, Log

METRICS = ("clicks", "conversions", "value")

_COLUMNS = layout.SCHEMAS[Log.EVENTS].names()
_COUNTS_AS = {
    EventKind.CLICK: "click",
    EventKind.LIKE: "click",
    EventKind.CONVERSION: "conversion",
    EventKind.REFUND: "refund",
}


class Outcomes(NamedTuple):
    events: pl.DataFrame
    """Oldest first: `user`, `item`, `request`, `time` in Unix microseconds, and `METRICS`."""
    event_types: dict[str, str]
    """What each type counted as: `click`, `conversion`, `refund` or `nothing`."""
    unmatched_refunds: int


def hashed(column: str) -> pl.Expr:
    """IDs are held as 64-bit hashes, which take less memory and join faster. Null stays null."""
    return pl.when(pl.col(column).is_not_null()).then(pl.col(column).hash())


def read_outcomes(folder: Path, conversion_types: Collection[str]) -> Outcomes:
    meanings = layout.read_meanings(folder)
    event_types = _count_types_as(folder, meanings.event_types, conversion_types)
    parts = (layout.read_part(part, _COLUMNS) for part in layout.parts(folder, Log.EVENTS))
    frames = chain([layout.SCHEMAS[Log.EVENTS].to_frame()], parts)
    events = pl.concat(_classify(frame, event_types, meanings.ratings) for frame in frames)
    bought = distinct_purchases(events.filter(kind="conversion"))
    purchases, unmatched = net_of_refunds(bought, events.filter(kind="refund"))
    keys, one, none = (
        ("user", "item", "request", "time"),
        pl.lit(1, pl.UInt32),
        pl.lit(0, pl.UInt32),
    )
    clicks = events.filter(kind="click").select(*keys, clicks=one, conversions=none, value=0.0)
    conversions = purchases.select(*keys, clicks=none, conversions=one, value="value")
    return Outcomes(pl.concat([clicks, conversions]).sort("time"), event_types, unmatched)


def _count_types_as(
    folder: Path, meanings: EventMeanings, conversion_types: Collection[str]
) -> dict[str, str]:
    """`conversion_types`, if any are named, take the place of the usual ones."""
    counts: Counter[str] = Counter()
    for part in layout.parts(folder, Log.EVENTS):
        names = layout.read_part(part, ["event_type"]).to_series().drop_nulls()
        counts.update(dict(names.value_counts().rows()))
    named = set(map(event_type_key, conversion_types))
    kinds = {name: meanings.kind(name) for name in sorted(counts) if name}
    steps = [name for name, kind in kinds.items() if kind is EventKind.FULFILMENT]
    if named:
        for name, kind in kinds.items():
            if event_type_key(name) in named:
                kinds[name] = EventKind.CONVERSION
            elif kind is EventKind.CONVERSION:
                kinds[name] = EventKind.CLICK
    elif steps and EventKind.CONVERSION not in kinds.values():
        # A shop may first report an order when it is paid or shipped. One step then stands for it.
        kinds[max(steps, key=counts.__getitem__)] = EventKind.CONVERSION
    return {name: _COUNTS_AS.get(kind, "nothing") for name, kind in kinds.items()}


def _classify(
    events: pl.DataFrame, event_types: dict[str, str], ratings: RatingMeanings
) -> pl.DataFrame:
    value, quantity = pl.col("value").fill_null(0), pl.col("quantity").fill_null(0)
    untyped = pl.when(value != 0).then(pl.lit("conversion")).otherwise(pl.lit("click"))
    named = pl.col("event_type").replace_strict(event_types, default=None, return_dtype=pl.String)
    kind = named.fill_null(untyped)
    # A purchase of a negative amount is how many shops write a return.
    is_return = (kind == "conversion") & ((value < 0) | (quantity < 0))
    low = [r for r in events["rating"].unique() if ratings.of(r) is not Meaning.INTEREST]
    is_disliked = (kind == "click") & pl.col("rating").is_in(
        pl.Series(low, dtype=pl.Float64).implode()
    )
    kind = (
        pl.when(is_return)
        .then(pl.lit("refund"))
        .when(is_disliked)
        .then(pl.lit("nothing"))
        .otherwise(kind)
    )
    # A time that was cut to whole seconds must not come before the list that led to it.
    time, received = pl.col("timestamp").to_physical(), pl.col("received_at").to_physical()
    latest = pl.when(time % MICROSECONDS == 0).then(time + MICROSECONDS - 1).otherwise(time)
    return events.select(
        user=hashed("user_id"),
        item=hashed("item_id"),
        request=hashed("request_id"),
        time=received.clip(time, latest),
        kind=kind.cast(pl.Categorical),
        type=pl.col("event_type").hash(),
        value=value.abs(),
        quantity=quantity.abs(),
    ).filter(pl.col("kind") != "nothing")
