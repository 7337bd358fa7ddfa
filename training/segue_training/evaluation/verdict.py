"""What an evaluation means, in plain words."""

from typing import Any

BASELINES = {"followers": "counting followers", "popular": "recommending what is popular"}
FEWEST_EVENTS, FEWEST_HITS = 200, 20


def verdict(evaluation: dict[str, Any]) -> str:
    """The default answer against the stronger baseline. A gain within chance is not claimed."""
    default = evaluation["default"]
    against = [c for c in _against_baselines(evaluation) if c["model"] == default]
    if not against:
        return "There is no baseline here to compare with."
    closest = min(against, key=lambda comparison: comparison["difference"])
    baseline = BASELINES[closest["against"]]
    if not _is_clear(closest):
        return f"{default} shows no clear difference from {baseline}."
    direction = "better" if closest["difference"] > 0 else "worse"
    if closest["relative"] is None:
        return f"{default} is {direction} than {baseline}, which finds almost nothing."
    size = f"{abs(closest['relative']):.0%} ± {closest['relative_margin']:.0%}"
    return f"{default} is {size} {direction} than {baseline}."


def warnings(evaluation: dict[str, Any], hits: int) -> list[str]:
    found = []
    if evaluation["split"] == "newer":
        found.append(
            "This is not the log that the holdout came from. These figures are for its events "
            "that are newer than the training log."
        )
    if evaluation["split"] == "validation":
        found.append("Validation events chose the settings, so these figures flatter the models.")
    if evaluation["events"] < FEWEST_EVENTS or hits < FEWEST_HITS:
        found.append(
            f"The holdout is too small to tell: {evaluation['events']:,} events, "
            f"{hits} of them found in the top 10."
        )
    found += [
        f"{c['model']} loses to {BASELINES[c['against']]}."
        for c in _against_baselines(evaluation)
        if c["difference"] < 0 and _is_clear(c)
    ]
    return found


def _against_baselines(evaluation: dict[str, Any]) -> list[dict[str, Any]]:
    comparisons = evaluation["comparisons"]
    return [c for c in comparisons if c["against"] in BASELINES and c["model"] not in BASELINES]


def _is_clear(comparison: dict[str, Any]) -> bool:
    return comparison["p_value"] < 0.05 and not comparison["low"] <= 0 <= comparison["high"]
