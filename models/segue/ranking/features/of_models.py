"""What the networks and the item text make of a candidate."""

import math

import numpy as np

from segue.arrays import Floats
from segue.kernels.compiling import Float32s, Int64s, Matrix, compiled
from segue.ranking.features.named import Candidates, features, log1p
from segue.ranking.signals import FROM_NETWORK, Stat
from segue.scorers.batch import Tally
from segue.scorers.followers import WINDOW, newest
from segue.search.lists import readable_rows


@features("isdsrec", kind="models")
def isdsrec(c: Candidates) -> Floats:
    """ISDSRec's log-probability, normalised over its own best items.

    Where an item's popularity has changed since training, Bayes' rule scales its probability.
    """
    found = c.signals.network
    scores = c.lists.scored_by(c.signals.models.network.table, found.users).scores
    scores -= _log_totals(found.best.offsets, found.best.scores).repeat(c.counts)
    return (scores + c.stats[:, Stat.DRIFT] if c.signals.tables.has_drift else scores)[None]


@compiled
def _log_totals(offsets: Int64s, scores: Float32s) -> Floats:
    totals = np.zeros(len(offsets) - 1, np.float32)
    for query in range(len(totals)):
        best = scores[offsets[query] : offsets[query + 1]][:FROM_NETWORK]
        if len(best):
            for score in best:
                totals[query] += math.exp(score - best[0])
            totals[query] = best[0] + math.log(totals[query])
    return totals


@features("in_epic", "epic", kind="models")
def partner(c: Candidates) -> Floats:
    """Whether EPIC proposed the item, and its score above that of EPIC's last."""
    offsets, items, scores = c.signals.partner_best
    margins = scores - scores[(offsets[1:] - 1).repeat(offsets[1:] - offsets[:-1])]
    return log1p(c.look_up(Tally(offsets, items, np.stack([np.ones_like(margins), margins]))))


@features("text_like_last", "text_like_recent", "text_like_all")
def text_likeness(c: Candidates) -> Floats:
    """The cosine with the last item, the highest with the last five, and the mean of ten."""
    text, (starts, seen, _) = c.signals.models.text, newest(c.signals, 2 * WINDOW)
    candidates = readable_rows(text, c.lists.items)
    return _text_likeness(c.lists.offsets, *candidates, starts, *readable_rows(text, seen))


@compiled
def _text_likeness(
    offsets: Int64s, text: Matrix, rows: Int64s, starts: Int64s, seen_text: Matrix, seen: Int64s
) -> Floats:
    columns, width = np.empty((3, len(rows)), np.float32), text.shape[1]
    for query in range(len(offsets) - 1):
        own, probes = seen[starts[query] : starts[query + 1]], np.zeros((6, width), np.float32)
        for axis in range(width):
            for back in range(WINDOW):
                probes[back, axis] = seen_text[own[min(back, len(own) - 1)], axis]
            for row in own:
                probes[5, axis] += seen_text[row, axis] / np.float32(len(own))
        for at in range(offsets[query], offsets[query + 1]):
            # Six sums in one loop, so that the candidate's text is read only once.
            last = second = third = fourth = fifth = mean = np.float32(0)
            row = rows[at]
            for axis in range(width):
                value = text[row, axis]
                last += value * probes[0, axis]
                second += value * probes[1, axis]
                third += value * probes[2, axis]
                fourth += value * probes[3, axis]
                fifth += value * probes[4, axis]
                mean += value * probes[5, axis]
            columns[0, at], columns[2, at] = last, mean
            columns[1, at] = max(last, second, third, fourth, fifth)
    return columns
