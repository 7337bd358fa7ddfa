"""What an evaluation means, in plain words. A gain that could be chance is never claimed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from segue.arrays import Ints
from segue.bundle.manifest import Manifest
from segue.data.visits import Question
from segue_training.data.cases import Cases
from segue_training.evaluation.bootstrap import Bootstrap, compare
from segue_training.evaluation.metrics import score

HEADLINE = "ndcg@10"
RULES = {
    "followers": "counting followers",
    "repeats": "buy-it-again",
    "together": "bought-together",
    "popular": "recommending what is popular",
    "trending": "recommending what is trending",
    "followers:live": "counting followers live",
}
ORDER = {
    Question.NEXT_VISIT: "Next visit",
    Question.BASKET: "Rest of the basket",
    Question.NEXT_EVENT: "Next event",
}
LIVE_RULES = "trending", "followers:live"
FROZEN = "frozen:"
"""Starts the name of a model that was also ranked with no live events."""
COMPARED = "compared"
"""The name of the system that `--compare` gives."""
FEWEST_EVENTS, FEWEST_HITS = 200, 20


def judge(cases: Cases, tables: Mapping[str, Ints], model: str, default: str) -> dict[str, Any]:
    """`model` against the best rule: in all, on repeats, and on items new to the user."""
    whole = _against_best_rule(cases.users, cases.answers, tables, model)
    verdict = f"{ORDER[cases.question]}: {_sentence(model, whole)}"
    if default in RULES:
        verdict += f" The default is {RULES[default]} (`{default}`)."
    is_repeat = list(map(np.isin, cases.answers, (own.items for own in cases.histories())))
    by_novelty = {}
    for name, wanted in (("repeats", True), ("new", False)):
        answers = [
            own[flags == wanted] for own, flags in zip(cases.answers, is_repeat, strict=True)
        ]
        if len(rows := np.flatnonzero([len(own) for own in answers])):
            own_tables = {system: table[rows] for system, table in tables.items()}
            own = _against_best_rule(
                cases.users[rows], [answers[r] for r in rows], own_tables, model
            )
            by_novelty[name] = own | {"verdict": _sentence(model, own)}
    return whole | {"default": default, "verdict": verdict, "by_novelty": by_novelty}


def _against_best_rule(
    users: Ints, answers: Sequence[Ints] | Any, tables: Mapping[str, Ints], model: str
) -> dict[str, Any]:
    gains = {name: score(table, answers)[HEADLINE] for name, table in tables.items()}
    means = {name: float(own.mean()) for name, own in gains.items()}
    rule = max(RULES.keys() & means.keys() - {model}, key=lambda n: (means[n], n), default=None)
    difference = None
    if rule is not None:
        ours, theirs = Bootstrap(users).means(np.array([gains[model], gains[rule]]))
        difference = compare((means[model], means[rule]), (ours, theirs))._asdict()
    return {
        "events": len(users),
        "users": len(np.unique(users)),
        "model": model,
        "best_rule": rule,
        "gain": difference,
        HEADLINE: means,
    }


def _sentence(model: str, judgement: Mapping[str, Any]) -> str:
    if judgement["gain"] is None:
        return "There is no rule here to compare with."
    return comparison_in_words(model, RULES[judgement["best_rule"]], judgement["gain"])


def comparison_in_words(name: str, rival: str, comparison: Mapping[str, Any]) -> str:
    if not is_clear(comparison):
        return f"{name} shows no clear difference from {rival}."
    direction = "better" if comparison["difference"] > 0 else "worse"
    if comparison["relative"] is None:
        return f"{name} is {direction} than {rival}, which finds almost nothing."
    size = f"{abs(comparison['relative']):.0%} ± {comparison['relative_margin']:.0%}"
    return f"{name} is {size} {direction} than {rival}."


def is_clear(comparison: Mapping[str, Any]) -> bool:
    return comparison["p_value"] < 0.05 and not comparison["low"] <= 0 <= comparison["high"]


def is_too_small(question: Mapping[str, Any]) -> bool:
    """Whether there are too few cases, or too few that the model or the best rule got right."""
    judged = filter(None, (question["model"], question["best_rule"]))
    hit_rate = max(question["results"][name]["hr@10"] for name in judged)
    cases: int = question["events"]
    return cases < FEWEST_EVENTS or round(hit_rate * cases) < FEWEST_HITS


def answering_system(question: Mapping[str, Any]) -> str:
    """What a request that names no model gets or, if that was not ranked, the judged model."""
    name: str = question["default" if question["default"] in question["results"] else "model"]
    return name


def holdout_warnings(manifest: Manifest) -> list[str]:
    if manifest.holdout.kind != "sample" or manifest.data.last_timestamp is None:
        return []
    return [
        "The holdout `sample` flatters: the models have learned from other users' later events, "
        "and from the earlier lines of the same order."
    ]


def warnings(evaluation: Mapping[str, Any], manifest: Manifest) -> list[str]:
    """The reasons not to take the figures at their word."""
    found = []
    if evaluation["split"] == "validation":
        found.append("Validation events chose the settings, so these figures flatter the models.")
    found += [
        f"{ORDER[question]}: the holdout is too small to tell. It has {own['events']:,} cases, "
        f"{own['hits']} of them with a right item in the top 10."
        for question, own in evaluation["questions"].items()
        if is_too_small(own)
    ]
    return found + (holdout_warnings(manifest) if evaluation["split"] != "newer" else [])
