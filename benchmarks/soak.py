"""Mixed traffic on two workers, with swaps and new connections: memory and open files over time."""

import asyncio
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvloop
from load import (
    Callers,
    arguments,
    copy_live_version,
    message,
    publish_copy,
    read_histories,
    resident_mb,
    serving,
)

WORKERS = 2
ROUNDS = 10


def mixed_traffic(histories: dict[str, list[Any]], models: list[str]) -> Iterator[bytes]:
    """Every route, with IDs that never repeat, and one request in 20 that is to be refused."""
    users, dice = list(histories), random.Random(0)
    while True:
        user, guest = dice.choice(users), f"guest-{dice.random()}"
        history, path = histories[user], f"/users/{quote(user, safe='')}"
        item = history[-1]["item_id"]
        for _ in range(9):
            body = {"history": histories[dice.choice(users)], "model": dice.choice(models)}
            yield message("/recommend", body)
        yield message("/events", {"events": [{"user_id": guest, **event} for event in history]})
        yield message(f"{path}/merge", {"from": guest})
        yield message("/recommend", {"user_id": user, "history": [guest], "explain": True})
        yield message("/recommend", {"history": history, "filter": {"item_id": {"not_in": [item]}}})
        yield message("/recommend/batch", {"requests": [{"user_id": user}] * 8})
        yield message("/similar", {"item_id": item})
        yield message(f"/items?q={quote(item)}", method="GET")
        yield message("/items/availability", {"unavailable": [item], "replace": True}, "PUT")
        yield message(f"{path}/history", method="DELETE" if dice.random() < 0.1 else "GET")
        yield message("/readyz", method="GET")
        yield message(f"/{guest}", {"k": 0})


async def measure(server: Any, bundle: Path, traffic: Iterator[bytes], minutes: float) -> None:
    memory, files = [], []
    for done in range(1, ROUNDS + 1):
        await asyncio.to_thread(publish_copy, bundle)
        with Callers(server.url) as callers:
            run = await callers.in_turn(traffic, 60 * minutes / ROUNDS, callers=8)
        server.metric("segue_requests_total")
        memory.append(resident_mb(server))
        files.append(sum(worker.num_fds() for worker in server.workers()))
        clock = minutes * done / ROUNDS
        print(f"{clock:5.1f} min: {memory[-1]:.0f} MB, {files[-1]} open files, {run.statuses}")
    # Caches fill in the first rounds.
    print(f"memory, last round ÷ third: {memory[-1] / memory[2]:.3f}")
    print(f"open files, last round ÷ third: {files[-1] / files[2]:.3f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    args = parser.parse_args()
    histories = read_histories(args.bundle, args.log)
    with tempfile.TemporaryDirectory() as folder:
        bundle = copy_live_version(args.bundle, folder)
        with serving(bundle, workers=WORKERS) as server:
            traffic = mixed_traffic(histories, list(server.http.get("/model").json()["models"]))
            uvloop.run(measure(server, bundle, traffic, args.minutes))


if __name__ == "__main__":
    main()
