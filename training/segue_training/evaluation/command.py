"""All of `segue evaluate` but its flags and its printing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl

from segue.arrays import Ints
from segue.bundle.opening import Version
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.errors import InputError
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import LIVE_POPULAR, LoadedModels, ModelKey
from segue.ranking.recommender import Recommender
from segue.ranking.slots import Slots
from segue_training.evaluation import metrics, results, variety
from segue_training.evaluation.held_out import HeldOut, Part, ask, held_out, is_training_log
from segue_training.evaluation.rankers import Ranker, RemoteRanker, fixed_lists, local_ranker
from segue_training.evaluation.replay import Replay, for_replay
from segue_training.evaluation.verdict import (
    COMPARED,
    FROZEN,
    RULES,
    answering_system,
    comparison_in_words,
)

CHECKED_CASES = 100


@dataclass(frozen=True)
class Options:
    models: Sequence[str] = ()
    """Models or `model:mode`s. None means all. The rules are always ranked."""
    exclude_seen: bool | None = None
    part: Part = "test"
    most: int | None = None
    device: str = "cpu"
    http: httpx.Client | None = None
    slots: Path | None = None
    slot: str | None = None
    compare: pl.DataFrame | None = None
    """Another system's lists: `user_id` and `item_id`, in order of rank."""


def evaluate_version(
    served: Version, log: EventLog, options: Options, progress: Callable[[str, float], None]
) -> dict[str, Any]:
    """A version that has learned its holdout is judged by the models that it had before."""
    measured = served.measured() if is_training_log(log, served.manifest) else None
    is_remote = options.http is not None and not measured
    recommender = _load(measured or served, options, log)
    manifest = recommender.manifest
    held = held_out(log, manifest, recommender.catalog, options.part, options.most)
    replay = None
    if not is_remote and (held.kind == "newer" or manifest.holdout.is_by_time):
        replay = Replay.after_log_of(manifest, recommender.live, log)

    ranker: Callable[..., Ranker] = partial(local_ranker, recommender)
    if options.http and is_remote:
        ranker = partial(RemoteRanker, options.http, recommender)
    ranker = partial(ranker, exclude_seen=options.exclude_seen)
    systems = {
        str(key): ranker(**key._asdict()) for key in _chosen(recommender.registry, options.models)
    }
    if options.slot:
        for key in {
            *recommender.registry.question_defaults.values(),
            recommender.registry.choose(),
        }:
            systems.setdefault(str(key), ranker(**key._asdict()))
        systems[f"slot:{options.slot}"] = ranker(slot=options.slot)
    if options.compare is not None:
        lists = _by_user(options.compare, log, recommender.catalog)
        systems[COMPARED], held = fixed_lists(lists), _shared_cases(held, lists)

    evaluation = results.evaluate(recommender, held, systems, progress, replay)
    for question, cases in held.questions.items():
        own = evaluation["questions"][question]
        own["remarks"] = remarks(own, options.slot)
        if not is_remote:
            own["diversity"] = variety.curve(
                recommender, cases, own["model"], options.exclude_seen, replay
            )
    if options.http and measured:
        evaluation["service_agreement"] = _agreement(served, log, options, options.http)
        evaluation["warnings"].append(
            "The service's version has learned the held-out period, so these figures are from its "
            f"models as they were before that. The service gave the bundle's own first item for "
            f"{evaluation['service_agreement']:.0%} of a sample of requests."
        )
    seen = manifest.exclude_seen if options.exclude_seen is None else options.exclude_seen
    return evaluation | {"version": served.manifest.version, "exclude_seen": seen}


def _load(version: Version, options: Options, log: EventLog) -> Recommender:
    recommender = for_replay(version, open_runtime(version, options.device), log)
    if options.slots:
        recommender.set_slots(Slots.load(options.slots))
    return recommender


def _chosen(registry: LoadedModels, names: Sequence[str]) -> list[ModelKey]:
    for name in names:
        registry.choose(*ModelKey.parse(name))
    wanted = {*names, *RULES}
    keys = [key for key in registry.model_keys if key != LIVE_POPULAR or str(key) in names]
    return [key for key in keys if not names or wanted & {key.model, str(key)}]


def _by_user(lists: pl.DataFrame, log: EventLog, catalog: Catalog) -> dict[int, Ints]:
    users = pl.DataFrame({"user_id": log.user_ids}).with_row_index("user")
    rows = lists.join(users, "user_id", maintain_order="left")
    rows = rows.with_columns(item=catalog.lookup(rows["item_id"]))
    grouped = rows.group_by("user").agg("item")
    return {user: np.array(items, np.int64) for user, items in grouped.iter_rows()}


def _shared_cases(held: HeldOut, lists: dict[int, Ints]) -> HeldOut:
    """A list made once can't follow a user from visit to visit, so only the first case counts."""
    shared = held.first_cases_of(np.array(list(lists), np.int64))
    if not shared.questions:
        raise InputError(
            "--compare has a list for no user of the held-out period. Check that its user IDs are "
            "the log's."
        )
    return shared


def remarks(own: dict[str, Any], slot: str | None) -> list[str]:
    """What ISDSRec and live events add, what a slot costs and, last, how `--compare` does."""
    default = answering_system(own)
    wanted = {
        ("blend", "blend:counts"): ("blend", "the blend without ISDSRec"),
        (own["model"], FROZEN + own["model"]): (
            f"{own['model']} with live events",
            f"{own['model']} without them",
        ),
        (f"slot:{slot}", default): (f"The slot {slot}", f"{default} without it"),
        (default, COMPARED): (default, "the compared system"),
    }
    found = {(each["model"], each["against"]): each for each in own["comparisons"]}
    return [comparison_in_words(*wanted[pair], found[pair]) for pair in wanted if pair in found]


def _agreement(served: Version, log: EventLog, options: Options, http: httpx.Client) -> float:
    """The share of requests for which the service gives the served version's own first item."""
    recommender, everything = _load(served, options, log), np.ones(len(log.items), np.bool_)
    asked = ask(log, served.manifest, recommender.catalog, everything, everything, CHECKED_CASES)
    same = []
    for question, cases in asked.questions.items():
        fields = recommender.registry.choose(question=question)._asdict()
        rankers = local_ranker(recommender, **fields), RemoteRanker(http, recommender, **fields)
        ours, theirs = (metrics.as_table(rank(cases))[:, 0] for rank in rankers)
        same.append(ours == theirs)
    return float(np.concatenate(same).mean())
