"""An evaluation: the JSON of `segue evaluate`, and all that its report draws on."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.bundle.manifest import Manifest
from segue.data.catalog import Catalog
from segue.data.visits import Question
from segue.ranking.recommender import Recommender
from segue_training.data.cases import Cases
from segue_training.evaluation import metrics
from segue_training.evaluation.bootstrap import Bootstrap, compare, interval
from segue_training.evaluation.held_out import HeldOut
from segue_training.evaluation.rankers import Ranker, rank_cases
from segue_training.evaluation.replay import Replay
from segue_training.evaluation.slices import SAME_BASKET, slices
from segue_training.evaluation.verdict import FROZEN, HEADLINE, ORDER, RULES, judge, warnings

K = 10
EXAMPLES, EXAMPLE_EVENTS = 6, 8


def evaluate(
    recommender: Recommender,
    held: HeldOut,
    systems: Mapping[str, Ranker],
    progress: Callable[[str, float], None],
    replay: Replay | None = None,
) -> dict[str, Any]:
    """Each question's figures are under `questions`. The top level repeats the next event's."""
    manifest, questions = recommender.manifest, {}
    live = {
        *map(str, recommender.registry.live_keys),
        *(s for s in systems if s.startswith("slot:")),
    }
    for question in filter(held.questions.__contains__, ORDER):
        cases = held.questions[question]
        default, own = str(recommender.registry.choose(question=question)), dict(systems)
        if replay and (lead := lead_model(manifest, systems, default)) in live:
            own[FROZEN + lead] = systems[lead]
        report = partial(_report, progress, question, len(cases))
        _, tables = rank_cases(cases, own, replay, live, report)
        questions[str(question)] = _describe(recommender, held, cases, tables, default)
    evaluation = {
        "version": manifest.version,
        "holdout": manifest.holdout.kind,
        "split": held.kind,
        "replayed": replay is not None,
        "learned_period": _learned_period(manifest, held),
        **list(questions.values())[-1],
        "questions": questions,
    }
    verdicts = [own["verdict"] for own in questions.values()]
    return evaluation | {"verdict": " ".join(verdicts), "warnings": warnings(evaluation, manifest)}


def _learned_period(manifest: Manifest, held: HeldOut) -> list[float] | None:
    """The first and last times of the events that the judged models know, in Unix seconds."""
    first, last = manifest.data.first_timestamp, manifest.data.counted_until
    last = manifest.known_until if held.kind == "newer" else last
    return None if first is None or last is None else [first, last]


def _report(progress: Callable[[str, float], None], stage: str, total: int, done: int) -> None:
    progress(stage, done / total)


def _describe(
    recommender: Recommender, held: HeldOut, cases: Cases, tables: Mapping[str, Ints], default: str
) -> dict[str, Any]:
    """One question's figures. `tables` has each system's lists."""
    manifest, catalog, bootstrap = recommender.manifest, recommender.catalog, Bootstrap(cases.users)
    size = len(catalog.ids)  # With the items that only the held-out events name.
    percentiles = np.append(np.sort(held.counts).searchsorted(held.counts) / size, [0, 0])
    results: dict[str, dict[str, float]] = {}
    intervals: dict[str, dict[str, list[float]]] = {}
    gains, resampled = {}, {}
    for name, table in tables.items():
        shown = np.maximum((table[:, :K] >= 0).sum(axis=1), 1)
        own = metrics.score(table, cases.answers)
        own[f"popularity@{K}"] = percentiles[table[:, :K]].sum(axis=1) / shown
        means = dict(zip(own, bootstrap.means(np.array(list(own.values()))), strict=True))
        coverage, bounds = bootstrap.coverage(np.maximum(table[:, :K], -1), size)
        gains[name], resampled[name] = own[HEADLINE], means[HEADLINE]
        results[name] = {key: float(own[key].mean()) for key in own} | {f"coverage@{K}": coverage}
        intervals[name] = {key: interval(means[key]).tolist() for key in means}
        intervals[name][f"coverage@{K}"] = bounds.tolist()

    judgement = judge(cases, tables, lead_model(manifest, tables, default), default)
    lead = judgement["model"]
    is_after = held.kind == "newer" or manifest.holdout.is_by_time
    groups = slices(cases, held.counts, manifest.data.counted_until if is_after else None)
    basket = groups["gap"].get(SAME_BASKET, np.zeros(len(cases), np.bool_))
    has_times = manifest.data.last_timestamp is not None and np.isfinite(cases.times).all()
    return judgement | {
        "period": [cases.times.min().item(), cases.times.max().item()] if has_times else None,
        "hits": int(np.count_nonzero(gains[lead])),
        "unseen_targets": int(np.sum(groups["popularity"].get("never seen", 0))),
        "results": metrics.named(results, manifest.models),
        "intervals": metrics.named(intervals, manifest.models),
        "comparisons": [
            {"model": first, "against": second, "metric": HEADLINE}
            | compare(
                (results[first][HEADLINE], results[second][HEADLINE]),
                (resampled[first], resampled[second]),
            )._asdict()
            for first in tables
            for second in tables
            if first != second
        ],
        "slices": {
            way: {name: _slice(cases, gains, members) for name, members in members_of.items()}
            for way, members_of in groups.items()
        },
        "same_basket": {
            "share_of_events": float(basket.mean()),
            "share_of_ndcg": float(gains[lead][basket].sum() / max(gains[lead].sum(), 1e-12)),
        },
        "examples": _examples(catalog, cases, tables[lead]),
    }


def lead_model(manifest: Manifest, ranked: Mapping[str, object], default: str) -> str:
    """The trained model that a verdict is about: the default or else validation's best."""
    trained = [n for n in ranked if n.partition(":")[0] in manifest.models and n not in RULES]
    if default in trained or not trained:
        return default if default in ranked else next(iter(ranked))
    return max(trained, key=lambda name: manifest.validation.get(name, {}).get(HEADLINE, 0))


def _slice(cases: Cases, gains: Mapping[str, Floats], members: Bools) -> dict[str, Any]:
    values = np.array([own[members] for own in gains.values()])
    bounds = map(interval, Bootstrap(cases.users[members]).means(values))
    return {
        "events": int(members.sum()),
        HEADLINE: dict(zip(gains, values.mean(axis=1).tolist(), strict=True)),
        "intervals": {name: own.tolist() for name, own in zip(gains, bounds, strict=True)},
    }


def _examples(catalog: Catalog, cases: Cases, table: Ints) -> list[dict[str, Any]]:
    """The first few cases, whose order is random: they are not picked for being right."""

    def described(items: Ints) -> list[dict[str, Any]]:
        items = items[items >= 0]
        title = catalog.title_column or "item_id"
        rows = catalog.attributes(items, ["item_id", title])
        return [{"item_id": row["item_id"], "title": row[title]} for row in rows]

    first = cases[:EXAMPLES]
    return [
        {
            "history": described(history.items[-EXAMPLE_EVENTS:]),
            "cart": described(first.carts[row]),
            "answers": (answers := described(first.answers[row])),
            "next": answers[0] if answers and cases.question == Question.NEXT_EVENT else None,
            "recommended": described(table[row, :K]),
        }
        for row, history in enumerate(first.histories())
    ]
