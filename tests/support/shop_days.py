"""A shop's last days, lived as the manual tells: real commands, and a real server.

The shop trains and serves. Each day it sends its events, some of them twice and some a day late,
exports them, refreshes, and runs `examples/nightly.sh`. One user is erased on the way.
"""

import json
import shlex
import time
from datetime import UTC, datetime, timedelta

import polars as pl

from segue.bundle.opening import MANIFEST, Bundle
from segue.client import Client
from segue_training.data.ledger import CELLS
from servers import eventually, serving
from shell import ROOT, run

DAY = 86_400
ERASED = "erased-shopper"
KEEPSAKE, PROBE = "keepsake", "probe"
"""Items that only the erased user buys, and that only users with one awkward event each buy."""
LATE_EVERY = 20
NIGHTLY = shlex.quote(str(ROOT / "examples" / "nightly.sh"))


def live_through(events, items, days, work, flags):
    """`events` has user_id, item_id and timestamp. Returns what each day did, and the checks."""
    past, daily = _schedule(events, days)
    extra = pl.DataFrame({"item_id": [KEEPSAKE, PROBE], "title": ["Keepsake", "Probe"]})
    pl.concat([items, extra], how="diagonal").write_csv(work / "items.csv")
    past.write_csv(work / "log.csv")
    bundle, state, flags = Bundle(work / "bundle"), work / "state", shlex.join(map(str, flags))
    run(f"segue train log.csv --items items.csv --out bundle {flags}", work)

    def command(line):
        return run(line, work, SEGUE_STATE_DIR=str(state))

    report, given, erased_at = [], past, None
    with (
        serving(bundle.path, "--journal", "--state-dir", state, "--deadline-ms", 60_000) as server,
        Client(server.url, timeout=60) as client,
    ):
        for day, arrived in enumerate(daily, 1):
            began = time.monotonic()
            rows = arrived.with_columns(event_id=pl.int_range(pl.len()) + day * 10**7)
            rows = rows.cast({"event_id": pl.String}).to_dicts()
            client.send_events(rows + rows[:10])
            new = arrived
            if day == 1:  # A till with a wrong clock writes to the shop's own log.
                ahead = _row("wrong-clock", PROBE, int(time.time()) + 18 * DAY)
                pl.concat([past, ahead]).write_csv(work / "log.csv")
                new = pl.concat([arrived, ahead])
            given = pl.concat([given, new])

            command("segue export bundle --out bundle-export")
            logs = "--log bundle-export" + " --log log.csv" * (day == 1)
            counted = json.loads(command(f"segue refresh bundle {logs} --json"))["events"]
            after_refresh = _counted_once(bundle.open(), given)
            if day == max(1, days - 1):
                was_known = bool(client.history(ERASED)) and _buyers(bundle.open(), KEEPSAKE) > 0
                client.erase(ERASED)
                erased_at, given = datetime.now(UTC), given.filter(pl.col("user_id") != ERASED)
            if day == days:
                _let_a_week_pass(bundle.peek())
            ancestor = bundle.peek().manifest.first_trained
            said = command(f"{NIGHTLY} log.csv items.csv bundle picks.parquet {flags} 2>&1")
            live = bundle.open()
            report.append(
                {
                    "new events": len(new),
                    "counted by refresh": counted,
                    "counted once": after_refresh and _counted_once(live, given),
                    "gated": "Too few test events" not in " ".join(said.split()),
                    "warm start": live.manifest.first_trained == ancestor,
                    "defaults": {str(q): m for q, m in live.manifest.question_defaults.items()},
                    "test cases": {str(q): v["events"] for q, v in live.manifest.verdicts.items()},
                    "seconds": round(time.monotonic() - began),
                }
            )
        eventually(lambda: client.model()["version"] == live.manifest.version, 120)
        is_served = len(client.recommend(user_id=daily[-1]["user_id"][0]).items) == 10
        has_history = bool(client.history(ERASED))

    manifest = live.manifest
    files = [path for path in work.rglob("*") if path.is_file() and path.name != "log.csv"]
    return report, {
        "the server answers from the last night's version": is_served,
        "every default is measured on test events": len(manifest.question_defaults) == 3
        and all(
            (manifest.verdicts[q]["split"], manifest.verdicts[q]["default"]) == ("test", default)
            for q, default in manifest.question_defaults.items()
        ),
        "the gate compared each night's version": all(day["gated"] for day in report),
        "every event has counted once": all(
            day["counted once"] and day["counted by refresh"] == day["new events"] for day in report
        ),
        "the erased user was in the store and the counts": was_known,
        "the erased user is not in the store": not has_history,
        "nor in any file of the store, export, bundle or picks": not any(map(_names_user, files)),
        "nor in the counts": _buyers(live, KEEPSAKE) == _buyers(live.measured(), KEEPSAKE) == 0,
        "nor in the weights' lineage": manifest.first_trained > erased_at,
    }


def _schedule(events, days):
    """The log before the last `days` days, and what arrives on each. It all ends yesterday."""
    events = events.with_columns(pl.col("timestamp").cast(pl.Int64)).unique(maintain_order=True)
    shift = (int(time.time()) // DAY - 1 - events["timestamp"].max() // DAY) * DAY
    events = events.with_columns(pl.col("timestamp") + shift, event_type=pl.lit("purchase"))
    dates = (events["timestamp"] // DAY).unique().sort()[-days:] * DAY
    day = dates.search_sorted(events["timestamp"], "right")
    is_late = (pl.int_range(pl.len()) % LATE_EVERY == 0) & (pl.lit(day) > 0)
    events = events.with_columns(arrives=pl.min_horizontal(pl.lit(day) + is_late, days))
    past, *daily = (events.filter(arrives=n).drop("arrives") for n in range(days + 1))

    last, some_item = past["timestamp"].max(), past["item_id"][0]
    own = [_row(ERASED, item, last - 9 * DAY) for item in (some_item, KEEPSAKE)]
    daily[0] = pl.concat([daily[0], _row(ERASED, KEEPSAKE, dates[0]), _row("tied", PROBE, last)])
    daily[-1] = pl.concat([daily[-1], _row("very-late", PROBE, last - 5 * DAY)])
    return pl.concat([past, *own, _row("punctual", PROBE, last)]), daily


def _row(user, item, timestamp):
    names = ["user_id", "item_id", "timestamp", "event_type"]
    return pl.DataFrame([(user, item, timestamp, "purchase")], names, orient="row")


def _buyers(version, item):
    """The visits with that item, as the table of baskets has counted them."""
    return version.table("together/totals")[version.catalog().lookup([item])].item()


def _counted_once(version, given):
    probes = len(given.filter(item_id=PROBE))
    return (len(version.table(CELLS)), _buyers(version, PROBE)) == (len(given), probes)


def _let_a_week_pass(version):
    """Simulated days take minutes, so the live weights are dated a week back."""
    born = version.manifest.first_trained - timedelta(7)
    older = version.manifest.model_copy(update={"first_trained": born})
    (version.path / MANIFEST).write_text(older.model_dump_json(), "utf-8")


def _names_user(path):
    content = pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else b""
    return ERASED.encode() in content + path.read_bytes()
