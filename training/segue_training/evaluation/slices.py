"""Groups of cases whose figures are reported apart."""

import numpy as np

from segue.arrays import Bools
from segue_training.evaluation.held_out import HeldOut

HEAD, MIDDLE = 0.8, 0.3
"""Popularity percentiles among the items that had events."""
GAPS = {"under an hour": 3_600, "under a day": 86_400, "under 30 days": 2_592_000, "longer": np.inf}
SAME_BASKET = "same time"


def slices(held: HeldOut) -> dict[str, dict[str, Bools]]:
    """For each way of splitting the cases, its groups that are not empty."""
    ways = {"activity": _activity(held), "popularity": _popularity(held), "gap": _gap(held)}
    return {
        way: {name: members for name, members in groups.items() if members.any()}
        for way, groups in ways.items()
    }


def _activity(held: HeldOut) -> dict[str, Bools]:
    lengths = held.cases.ends - held.cases.starts
    low, high = np.quantile(lengths, [1 / 3, 2 / 3], method="lower").tolist()
    return {
        f"up to {low} events": lengths <= low,
        f"{low + 1} to {high} events": (lengths > low) & (lengths <= high),
        f"over {high} events": lengths > high,
    }


def _popularity(held: HeldOut) -> dict[str, Bools]:
    counts = np.append(held.counts, 0)[held.cases.targets]
    middle, head = (
        np.quantile(held.counts[held.counts > 0], [MIDDLE, HEAD]) if counts.any() else (0, 0)
    )
    return {
        "head": counts > head,
        "middle": (counts > middle) & (counts <= head),
        "tail": (counts > 0) & (counts <= middle),
        "never seen": counts == 0,
    }


def _gap(held: HeldOut) -> dict[str, Bools]:
    groups, shorter = {SAME_BASKET: held.gaps == 0}, 0.0
    for name, longest in GAPS.items():
        groups[name] = (held.gaps > 0) & (held.gaps >= shorter) & (held.gaps < longest)
        shorter = longest
    return groups
