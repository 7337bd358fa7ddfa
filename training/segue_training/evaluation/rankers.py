"""Ways to answer held-out cases: in this process, through a running service, or from a file."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import httpx
import numpy as np

from segue.arrays import Ints
from segue.data.history import History
from segue.errors import InputError
from segue.ranking.entries import MAX_HISTORY
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request
from segue.search.query import NO_ITEMS, Ranked
from segue_training.data.cases import Cases
from segue_training.data.examples import growing_slices
from segue_training.evaluation.metrics import DEPTH, as_table
from segue_training.evaluation.replay import LARGEST_BATCH, Replay

Ranker = Callable[[Cases], list[Ranked]]
FIRST_PART = 200
ENTRIES_PER_CALL = 2_000
"""With the longest history on top, a call of ordinary IDs stays within the body limit."""


def local_ranker(recommender: Recommender, **fields: Any) -> Ranker:
    """`fields` are those of a request, such as `model` or `slot`."""
    plan, job = recommender.plan(Request(k=DEPTH, **fields)), recommender.resolver.job
    type_names = "", *recommender.manifest.event_types

    def rank(cases: Cases) -> list[Ranked]:
        asked = zip(cases.histories(), cases.at.tolist(), cases.carts, cases.contexts, strict=True)
        return recommender.rank_jobs(
            [job(plan, history, at, cart, type_names, own) for history, at, cart, own in asked]
        )

    return rank


def rank_cases(
    cases: Cases,
    rankers: Mapping[str, Ranker],
    replay: Replay | None,
    live: Container[str],
    progress: Callable[[int], bool | None],
) -> tuple[Cases, dict[str, Ints]]:
    """Each ranker's lists, as tables. With a `replay`, the `live` ones see its events come in.

    `progress` is told how many cases are done, and stops the ranking by returning true. The cases
    that were ranked are returned too.
    """
    tables = {name: np.empty((len(cases), DEPTH), np.int32) for name in rankers}
    replayed = [name for name in rankers if replay and name in live]
    done = 0
    # Each part takes one pass over the replay, so there the parts grow quickly.
    for rows in growing_slices(len(cases), *((len(cases), FIRST_PART) if replayed else ())):
        part = cases[rows]
        for name in rankers.keys() - replayed:
            for chunk in growing_slices(len(part), first=LARGEST_BATCH):
                tables[name][rows][chunk] = as_table(rankers[name](part[chunk]))
        for batch in replay.batches(part.times) if replay and replayed else ():
            for name in replayed:
                tables[name][rows][batch] = as_table(rankers[name](part[batch]))
        if progress(done := done + len(part)):
            break
    return cases[:done], {name: table[:done] for name, table in tables.items()}


def fixed_lists(lists: Mapping[int, Ints]) -> Ranker:
    """Another system's one list for each user. As in ours, the cart's items are left out."""

    def rank(cases: Cases) -> list[Ranked]:
        own = (lists.get(user, NO_ITEMS) for user in cases.users.tolist())
        kept = [items[~np.isin(items, cart)] for items, cart in zip(own, cases.carts, strict=True)]
        return [Ranked(items, np.zeros(len(items))) for items in kept]

    return rank


class RemoteRanker:
    """Sends each case as a caller would: in the user's own IDs, with its times and types."""

    def __init__(self, http: httpx.Client, recommender: Recommender, **fields: Any) -> None:
        self._http, self._fields = http, fields | {"k": DEPTH}
        self._catalog, self._manifest = recommender.catalog, recommender.manifest

    def __call__(self, cases: Cases) -> list[Ranked]:
        asked = cases.histories(), cases.at.tolist(), cases.carts, cases.contexts
        requests = list(map(self._request, *asked))
        calls = np.cumsum([len(request["history"]) for request in requests]) // ENTRIES_PER_CALL
        ranked: list[Ranked] = []
        for rows in np.split(np.arange(len(calls)), np.diff(calls).nonzero()[0] + 1):
            body = {"requests": [requests[row] for row in rows]}
            reply = call(self._http, "POST", "/recommend/batch", body)
            ranked += map(self._ranked, reply["results"])
        return ranked

    def _request(
        self, history: History, at: float, cart: Ints, context: dict[str, str]
    ) -> dict[str, Any]:
        ids, types = self._catalog.ids, (None, *self._manifest.event_types)
        events = zip(*(column[-MAX_HISTORY:].tolist() for column in history), strict=True)
        return self._fields | {
            "history": [
                {"item_id": ids[item], "timestamp": _or_null(time), "event_type": types[kind]}
                for item, time, kind in events
            ],
            "at": _or_null(at),
            "cart": [ids[item] for item in cart.tolist()],
            "context": context,
        }

    def _ranked(self, result: dict[str, Any]) -> Ranked:
        if "error" in result:
            raise InputError(f"The service refused a request: {result['error']['message']}")
        if result["version"] != self._manifest.version:
            raise InputError(
                f"The service switched to version {result['version']}. Run this again."
            )
        items = self._catalog.lookup(item["item_id"] for item in result["items"])
        return Ranked(items, np.array([item["score"] for item in result["items"]]))


def _or_null(time: float) -> float | None:
    return None if np.isnan(time) else time


def connect(url: str, api_key: str | None) -> httpx.Client:
    try:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        return httpx.Client(base_url=url, headers=headers, timeout=120)
    except (httpx.InvalidURL, ValueError) as error:
        raise InputError(f"--url or --api-key can't be used: {error}") from error


def served_version(http: httpx.Client, wanted: str | None) -> str:
    served = str(call(http, "GET", "/model").get("version"))
    if wanted not in (None, served):
        raise InputError(f"The service has version {served}. Leave --version out.")
    return served


def call(http: httpx.Client, method: str, route: str, body: object = None) -> dict[str, Any]:
    try:
        reply = http.request(method, route, json=body)
        if reply.is_success:
            return reply.json()
        cause = f"{reply.status_code} {reply.text[:200]}"
    except (httpx.HTTPError, ValueError) as error:
        cause = str(error) or type(error).__name__
    raise InputError(f"{route} failed: {cause}. Check --url and --api-key, and that Segue is up.")
