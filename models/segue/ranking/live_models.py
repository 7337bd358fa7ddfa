"""The scorers that read live counts, built around a bundle's own."""

from collections.abc import Mapping

import numpy as np

from segue.arrays import Bools
from segue.bundle.opening import SEMANTIC, Version
from segue.live.counts import LiveCounts
from segue.ranking.blend import Blend, TrainedBlend
from segue.ranking.live_blend import LiveBlend, TrainedLiveBlend
from segue.ranking.signals import ITEM_STATS, Stat
from segue.scorers import popular
from segue.scorers.isdsrec.scorer import IsdsrecScorer
from segue.scorers.trending import TrendingScorer
from segue.search.item_table import ItemTable
from segue.search.query import Scorer


def live_scorers(
    version: Version, live: LiveCounts, of_bundle: Mapping[str, Scorer]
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
            scorers[name] = live_blend(version, trained, live, of_bundle, of_bundle.get(name))
    return scorers


def live_blend(
    version: Version,
    trained: TrainedLiveBlend,
    live: LiveCounts,
    of_bundle: Mapping[str, Scorer],
    blend: Scorer | None,
) -> LiveBlend:
    by_day = version.manifest.data.by_day
    return LiveBlend(trained, blend, popular.find(of_bundle), live, _known(version), by_day)


def item_tables(of_bundle: Mapping[str, Scorer]) -> tuple[ItemTable | None, ItemTable | None]:
    """The text that the blend reads, and ISDSRec's vectors. Items can be put in both."""
    blend, network = of_bundle.get("blend"), of_bundle.get("isdsrec:one_pass")
    return (
        blend.models.text if isinstance(blend, Blend) else None,
        network.vectors if isinstance(network, IsdsrecScorer) else None,
    )


def _known(version: Version) -> Bools | None:
    """Which items have events or text. None if all do."""
    known = version.table(ITEM_STATS)[:, Stat.EVENTS] > 0
    known[~known] = np.any(version.table(SEMANTIC)[~known], axis=1)
    return None if known.all() else known
