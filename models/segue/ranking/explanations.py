"""A reply's `explanation`."""

from collections.abc import Callable
from typing import Any

from segue.ranking.jobs import Job
from segue.search.query import Ranked


def explain(job: Job, ranked: Ranked, id_of: Callable[[int], str]) -> dict[str, Any]:
    found = dict(ranked.explanation or {})
    if "items" in found:  # The model explained all that it was asked for, which may be far more.
        entries = {entry["item"]: entry for entry in found["items"]}
        found["items"] = [entries[item] for item in ranked.items.tolist() if item in entries]
    if mistakes := job.mistakes:
        found["mistakes"] = [mistake._asdict() for mistake in mistakes]
    question = {} if job.question is None else {"question": str(job.question)}
    return question | dict(_with_ids(found, id_of))


def _with_ids(node: Any, id_of: Callable[[int], str]) -> Any:
    if isinstance(node, list):
        return [_with_ids(child, id_of) for child in node]
    if not isinstance(node, dict):
        return node
    named = {"item_id": id_of(node["item"])} if "item" in node else {}
    return named | {key: _with_ids(child, id_of) for key, child in node.items() if key != "item"}
