"""The scorers that read live counts, built around a bundle's own."""

from collections.abc import Mapping

from segue.arrays import Bools
from segue.bundle.opening import SEMANTIC, Version
from segue.live.catalog import LiveCatalog
from segue.live.counts import LiveCounts
from segue.ranking.blend import TrainedBlend
from segue.ranking.live_blend import LiveBlend, TrainedLiveBlend
from segue.ranking.signals import ITEM_STATS, Stat
from segue.scorers import popular
from segue.scorers.isdsrec import scorer as isdsrec
from segue.scorers.narrowing import Narrowing
from segue.scorers.trending import TrendingScorer
from segue.search.query import Scorer


def live_scorers(
    version: Version, live: LiveCounts, of_bundle: Mapping[str, Scorer], known: Bools | None
) -> dict[str, Scorer]:
    """By name, as in `followers:live`. One with the name of a bundle's own takes its place."""
    by_popularity = popular.find(of_bundle)
    scorers: dict[str, Scorer] = {
        "trending": TrendingScorer(live, by_popularity, by_followers=False),
        "followers:live": TrendingScorer(live, by_popularity, by_followers=True),
    }
    entry = version.manifest.models.get("blend")
    if trained := entry and TrainedBlend.model_validate(entry.config).live:
        for name in ("popular:live", *(name for name in of_bundle if name.startswith("blend"))):
            blend = of_bundle.get(name)
            scorers[name] = live_blend(version, trained, live, of_bundle, blend, known)
    return scorers


def live_blend(
    version: Version,
    trained: TrainedLiveBlend,
    live: LiveCounts,
    of_bundle: Mapping[str, Scorer],
    blend: Scorer | None,
    known: Bools | None = None,
) -> LiveBlend:
    known = known_items(version, live.catalog) if known is None else known
    narrowed = Narrowing(live.catalog, isdsrec.find(of_bundle).vectors, known)
    by_day = version.manifest.data.by_day
    return LiveBlend(trained, blend, popular.find(of_bundle), live, narrowed, by_day)


def known_items(version: Version, catalog: LiveCatalog) -> Bools | None:
    """False for the bundle's items with neither events nor text, which the blend can't tell apart.

    None if there are none.
    """
    if not version.has(f"{ITEM_STATS}.npy"):
        return None
    unsold = (version.table(ITEM_STATS)[:, Stat.EVENTS] == 0).nonzero()[0]
    blank = unsold[~version.table(SEMANTIC)[unsold].any(axis=1)]
    return ~catalog.mask_of(blank) if len(blank) else None
