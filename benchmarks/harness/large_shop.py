"""Write a large made-up shop: items in clusters, with a long tail of clusters and of items.

A user's next item is mostly from the cluster of the last, and else from a related cluster.
"""

import numpy as np
import polars as pl

NOUNS = """tent stove lantern kettle jacket boots backpack hammock compass blanket chair table lamp
rug mirror shelf vase clock pillow curtain skillet teapot bowl knife ladle guitar drum flute piano
violin bicycle helmet skates paddle racket notebook easel crayons puzzle kite"""
KINDS = """alpine antique bamboo beach budget camping canvas ceramic children's classic compact
copper cotton deluxe desert electric family folding forest garden giant glass handmade hiking
holiday indoor junior kitchen leather linen luxury marble modern nordic oak office outdoor plastic
pocket professional recycled rustic silk smart steel summer travel vintage winter wool"""
STYLES = "black white red blue green grey yellow striped"


def long_tail(rng, size, count):
    """Ranks below `size`, with chances that fall as 1 / rank."""
    return ((size + 1) ** rng.random(count)).astype(np.int64) - 1


def write_shop(folder, items, events, seed=0):
    rng = np.random.default_rng(seed)
    names = [f"{kind} {noun}" for noun in NOUNS.split() for kind in KINDS.split()]
    clusters = len(names)
    item = np.arange(items)
    styles = pl.Series(STYLES.split())
    pl.DataFrame(
        {
            "item_id": "sku-" + pl.Series(item).cast(str),
            "title": pl.Series(names)[item % clusters] + ", " + styles[item // clusters % 8],
            "price": rng.lognormal(3, 1, items).round(2),
            "aisle": item % clusters,
        }
    ).write_parquet(folder / "items.parquet")

    is_first = rng.random(events) < 0.1
    is_first[0] = True
    user = is_first.cumsum() - 1
    by_popularity = rng.permutation(clusters)
    home = by_popularity[(clusters * rng.random(user[-1] + 1) ** 2).astype(np.int64)]
    # Neighbouring clusters share a noun, so a short move goes to a related one.
    walk = ((rng.random(events) < 0.3) * (1 + long_tail(rng, 8, events))).cumsum()
    cluster = (home[user] + walk - walk[is_first][user]) % clusters
    size = items // clusters
    anywhere = rng.random(events) < 0.35
    rank = np.where(anywhere, rng.integers(size, size=events), long_tail(rng, size, events))
    elapsed = rng.exponential(2 * 86_400, events).astype(np.int64).cumsum()
    began = 1_700_000_000 + rng.integers(300 * 86_400, size=user[-1] + 1)
    pl.DataFrame(
        {
            "user_id": "user-" + pl.Series(user).cast(str),
            "item_id": "sku-" + pl.Series(rank * clusters + cluster).cast(str),
            "timestamp": began[user] + elapsed - elapsed[is_first][user],
        }
    ).write_parquet(folder / "events.parquet")
