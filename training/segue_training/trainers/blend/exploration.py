"""A lift for items with no events, which can't earn any until they are shown.

By likelihood alone they would seldom reach a top ten. So they are lifted as far as the other items
can bear, which depends on the log and on how well their text predicts.
"""

import numpy as np

from segue.arrays import Bools, Floats
from segue.ranking.reranker import Reranker, Weights
from segue_training.evaluation.metrics import DISCOUNTS
from segue_training.trainers.blend.examples import K, LabelledLists

COST = 0.018
"""The share of the other items' NDCG@10 that the hidden items may take."""
LIFTS = np.linspace(0, 3, 31)
"""Added to a new item's log-likelihood."""
MOST_LISTS = 2_000


def with_lift(weights: Weights, lists: LabelledLists, is_new: int) -> Weights:
    """`is_new` is the place of that feature."""
    lists = lists.select(np.arange(len(lists))[:: len(lists) // MOST_LISTS + 1])
    if not (are_new := lists.features[:, is_new] > 0).any():
        return weights
    ends = lists.lengths.cumsum()[:-1]
    scores = np.split(Reranker(weights)(lists.features.T), ends)
    alone, *lifted = sum(map(_expected_dcg, scores, np.split(are_new, ends)), np.zeros(1))
    linear = list(weights.linear)
    linear[is_new] += float(LIFTS[np.array(lifted) >= (1 - COST) * alone].max(initial=0))
    return weights.model_copy(update={"linear": linear})


def _expected_dcg(scores: Floats, are_new: Bools) -> Floats:
    """Of a list's other items: with no new item, and then under each lift.

    The reranker's own likelihoods stand in for the right answers, which are far noisier.
    """
    others = np.sort(scores[~are_new])[::-1]
    likelihoods = np.exp(others - np.logaddexp.reduce(others))[:K]
    new = scores[are_new] + np.append(-np.inf, LIFTS)[:, None]
    ranks = np.arange(len(likelihoods)) + (new[:, None] > others[:K, None]).sum(axis=2)
    return np.append(DISCOUNTS[:K], 0)[np.minimum(ranks, K)] @ likelihoods
