"""The tables and models that the blend is fitted on, where some items stand as they did when new.

Few items are new in any held-out period, and none has come through `segue refresh`. So a random
share is hidden altogether: nothing of them is counted, and their ID embeddings are imputed. The
reranker then learns how far to trust ISDSRec and the text alone.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from segue.arrays import Bools
from segue.bundle.opening import SEMANTIC, Version
from segue.bundle.publishing import Draft
from segue.ranking.signals import ITEM_STATS, Stat, Tables
from segue.scorers import popular
from segue.search.query import Scorer
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run
from segue_training.trainers.counts.tables import COUNTS
from segue_training.trainers.isdsrec import trainer as isdsrec
from segue_training.trainers.validation import serving_scorers

HIDDEN_SHARE = 0.05


def hidden_items(data: Dataset, version: Version, seed: int) -> Bools:
    """[catalog]. Without its text, nothing would be left of an item to learn from."""
    is_drawn = np.random.default_rng(seed).random(len(data.catalog)) < HIDDEN_SHARE
    is_drawn[data.summary.trained_items :] = False
    return is_drawn & version.table(SEMANTIC).any(axis=1)


@contextmanager
def scorers_without_ids(
    data: Dataset, hidden: Bools, version: Version, run: Run
) -> Iterator[dict[str, Scorer]]:
    with tempfile.TemporaryDirectory(dir=version.path.parent) as folder:
        if hidden.any():
            draft = Draft(Path(folder))
            isdsrec.forget_ids(version, hidden, data.counts(), draft)
            draft.link_from(version.path)
            version = Version(draft.path, version.manifest)
        yield serving_scorers(version, run)


@contextmanager
def recounted(data: Dataset, events: Bools, hidden: Bools, version: Version) -> Iterator[Tables]:
    """The tables as they would have been with these events alone, less those of hidden items."""
    counted = data.counted(events & ~hidden[data.examples.timeline.events.items])
    with tempfile.TemporaryDirectory(dir=version.path.parent) as folder:
        draft = Draft(Path(folder))
        for count in COUNTS.values():
            count(counted, None, draft)
        stats = np.load(draft.file(f"{ITEM_STATS}.npy"))
        stats[hidden, Stat.IS_NEW] = 1
        draft.save(ITEM_STATS, stats)
        scratch = Version(draft.path, version.manifest)
        yield Tables(scratch, popular.PopularScorer(scratch.table(popular.TABLE)))
