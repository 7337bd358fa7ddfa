"""`segue score` against one HTTP caller, and on ten times the users.

Times are of the whole command: starting Python, loading, reading the log and writing the file.
"""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.commands import segue
from benchmarks.harness.logs import events_of, read_as_trained
from benchmarks.harness.services import segue_server
from benchmarks.harness.wrk import Target, wrk
from segue.ranking.entries import MAX_HISTORY

COMPARED_USERS = 2_000


def served_rate(bundle, events, rows, fields):
    """Prints how many users get the same items from the service, and gives its requests/s."""
    users = events.group_by("user_id").agg(history=pl.struct(pl.exclude("user_id")))
    users = users.join(rows.group_by("user_id").agg("item_id"), "user_id").sort("user_id")
    users = users.filter(pl.col("history").list.len() <= MAX_HISTORY)
    users = users.sample(min(COMPARED_USERS, len(users)), shuffle=True, seed=0)
    bodies = [{"history": history, **fields} for history in users["history"].to_list()]
    with segue_server(bundle) as server:
        replies = (server.http.post("/recommend", json=body).json() for body in bodies)
        served = [[item["item_id"] for item in reply["items"]] for reply in replies]
        same = sum(map(list.__eq__, served, users["item_id"].to_list()))
        print(f"the service's items, in its order: {same:,} of {len(users):,} users")
        return wrk(Target(server.url, bodies), callers=1).rate


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--model", default="blend")
    parser.add_argument("--times", type=int, default=10, help="how much larger the large log is")
    options = parser.parse_args()
    events = events_of(read_as_trained(options.bundle, options.log))
    with tempfile.TemporaryDirectory() as folder:
        out, copies = Path(folder, "out.parquet"), Path(folder, "copies.parquet")
        flags = "--out", out, "--model", options.model
        scored, cost = segue("score", options.bundle, options.log, *flags)
        rate = scored["users"] / cost.seconds
        print(f"segue score: {scored['users']:,} users at {rate:,.0f} a second; {cost}")
        fields = {"model": options.model, "at": scored["at"]}
        served = served_rate(options.bundle, events, pl.read_parquet(out), fields)
        print(f"one caller: {served:,.0f}/s. segue score is {rate / served:.1f} times that")

        renamed = [pl.col("user_id") + f"-{copy}" for copy in range(options.times)]
        pl.concat(map(events.with_columns, renamed)).write_parquet(copies)
        scored, large = segue("score", options.bundle, copies, *flags)
        print(
            f"{scored['users']:,} users: {large.seconds / cost.seconds:.1f} times as long; {large}"
        )
