"""What the networks and the item text make of a candidate."""

import numpy as np

from segue.arrays import Floats
from segue.kernels import features as kernel
from segue.ranking.features.named import Candidates, features
from segue.ranking.signals import FROM_NETWORK
from segue.scorers.batch import Tally


@features("isdsrec", kind="models")
def isdsrec(c: Candidates) -> Floats:
    """ISDSRec's log-probability, normalised over its own best items.

    Where an item's popularity has changed since training, Bayes' rule scales its probability.
    """
    users, (offsets, _, best), _ = c.signals.network
    vectors = c.signals.models.network.vectors.readable(c.items)
    scores = kernel.log_probabilities(c.offsets, *vectors, users, offsets, best, FROM_NETWORK)
    return (scores + c.drift if c.signals.tables.has_drift else scores)[None]


@features("in_epic", "epic", kind="models")
def partner(c: Candidates) -> Floats:
    """Whether EPIC proposed the item, and its score above that of EPIC's last."""
    offsets, items, scores = c.signals.partner_best
    margins = scores - scores[(offsets[1:] - 1).repeat(offsets[1:] - offsets[:-1])]
    return np.log1p(c.look_up(Tally(offsets, items, np.stack([np.ones_like(margins), margins]))))


@features("text_like_last", "text_like_recent", "text_like_all")
def text_likeness(c: Candidates) -> Floats:
    """The cosine with the last item, the highest with the last five, and the mean of ten."""
    text, (starts, _, seen, _, _) = c.signals.models.text, c.signals.sequences
    return kernel.text_likeness(c.offsets, *text.readable(c.items), starts, *text.readable(seen))
