"""Slots over HTTP: how soon another worker has one, and what a version as an arm costs in memory.

Two services of one worker each share a store. Memory is the second one's, after it has answered the
log's histories in both arms. `own` is what no other process shares, so each worker adds that much.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_histories
from segue.bundle.opening import Bundle
from servers import eventually, publish_copy, serving

CHANGES = 20
USERS = 400


def seconds_to_reach(
    editor: Any, other: Any, slot: dict[str, Any], field: str, value: Any
) -> float:
    """From the reply to a PUT until the other worker's answer has this value."""

    def has_arrived() -> bool:
        reply = other.http.post("/recommend", json={"slot": "home", "user_id": "u"}).json()
        return bool((reply | {"k": len(reply.get("items", ()))}).get(field) == value)

    editor.http.put("/slots/home", json=slot).raise_for_status()
    started = time.perf_counter()
    eventually(has_arrived, 300)
    return time.perf_counter() - started


def megabytes(servers: list[Any], histories: list[Any]) -> tuple[float, float]:
    for server in servers:
        for user, history in enumerate(histories):
            body = {"slot": "home", "user_id": str(user), "history": history}
            server.http.post("/recommend", json=body).raise_for_status()
    memory = servers[-1].workers()[0].memory_full_info()
    return memory.rss / 2**20, memory.uss / 2**20


def experiment(version: str, share: float) -> dict[str, Any]:
    arms = {"live": {"share": 1 - share}, "new": {"share": share, "version": version}}
    return {"experiment": {"name": "tonight", "arms": arms}}


def main() -> None:
    options = bundle_parser(__doc__).parse_args()
    histories = list(read_histories(options.bundle, options.log).values())[:USERS]
    with tempfile.TemporaryDirectory() as folder:
        version, bundle = Bundle(options.bundle).peek().path, Path(folder, "bundle")
        shutil.copytree(version, bundle / "versions" / version.name)
        (bundle / "current").write_text(version.name)
        second, flags = publish_copy(bundle, promote=False).name, ("--state-dir", f"{folder}/state")
        # They share TMPDIR as one service's workers do, and so the copies of the tables.
        with (
            serving(bundle, *flags, env={"TMPDIR": folder}) as editor,
            serving(bundle, *flags, env={"TMPDIR": folder}) as other,
        ):
            reached = [
                seconds_to_reach(editor, other, {"k": k}, "k", k) for k in range(1, CHANGES + 1)
            ]
            before = megabytes([editor, other], histories)
            loaded = seconds_to_reach(editor, other, experiment(second, 1), "version", second)
            editor.http.put("/slots/home", json=experiment(second, 0.5)).raise_for_status()
            after = megabytes([editor, other], histories)
    print(f"a change reaches another worker in {statistics.median(reached):.2f} s", end=", ")
    print(f"and in {max(reached):.2f} s at worst of {CHANGES}")
    print(f"an arm's version answers there after {loaded:.2f} s")
    print_header("a worker's memory", "one version", "two", "added", "ratio")
    for name, one, two in zip(("resident", "own"), before, after, strict=True):
        print_row(name, f"{one:.0f} MB", f"{two:.0f} MB", f"{two - one:.0f} MB", f"{two / one:.2f}")
