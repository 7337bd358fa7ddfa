"""`segue score` on this machine's threads."""

import csv
import json
import resource
import subprocess
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import psutil
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from data_servers import running_s3
from segue.bundle.opening import Bundle
from segue.client import Client
from segue.errors import InputError
from segue.ranking.recommender import Recommender
from segue.readers import events
from segue_cli import app
from segue_service import create_app
from segue_service.batch.output import Output, open_output
from segue_service.batch.task import ROW
from servers import SEGUE, eventually, in_process, serving
from tiny import write_log

COLUMNS = ("user_id", "item_id", "timestamp", "event_type")


def score(bundle, log, out, *flags):
    logs = log if isinstance(log, list) else [log]
    arguments = ["score", bundle, *logs, "--out", out, "--json", *flags]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return json.loads(result.stdout)


def by_user(rows):
    return {user: part for (user,), part in rows.group_by("user_id", maintain_order=True)}


SLOTS = """
[slots.mail]
k = 6
filter = { price = { lte = 150 } }
max_per = { brand = 2 }
boost = [{ filter = { category = ["Camping"] }, factor = 4 }]
pin = [{ item_id = "tent-plus", position = 2 }]
include = ["title"]

[slots.earning]
diversity = 0.4
boost = [{ column = "price", power = 0.5 }]
candidates = ["lead-pro", "cups-pro", "camera-pro", "cook-set-pro", "tuner-pro", "tent-pro"]
candidate_weight = 0.5

[slots.again]
only_seen = ["purchase"]

[slots.trial.experiment]
name = "spring"
arms.a = { share = 0.4, model = "popular", k = 3 }
arms.b = { share = 0.4 }
arms.c = { share = 0.2, external = true }
"""


@pytest.fixture(scope="module")
def folder(bundle, shop, tmp_path_factory):
    """A log with unknown items and no row in order of time, a slots file, and a store's folder."""
    folder = tmp_path_factory.mktemp("score")
    frame = pl.read_csv(shop.log, infer_schema=False).select(COLUMNS[:3])
    kind = (
        pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit("view")).otherwise(pl.lit("purchase"))
    )
    frame = frame.with_columns(event_type=kind)
    frame = frame.filter(pl.col("user_id").is_in(frame["user_id"].unique().sort()[:30].to_list()))
    unknown = pl.when(pl.int_range(pl.len()) % 7 == 0).then(pl.lit("new")).otherwise("item_id")
    frame = frame.with_columns(item_id=unknown).sample(fraction=1, shuffle=True, seed=0)
    frame.write_csv(folder / "log.csv")
    (folder / "slots.toml").write_text(SLOTS)
    return folder


@pytest.fixture(scope="module")
def service(bundle, folder):
    flags = ("--slots", folder / "slots.toml", "--state-dir", folder / "state")
    with serving(bundle, *flags) as server, Client(server.url, timeout=60) as client:
        yield client


@pytest.fixture
def compare(bundle, folder, service, tmp_path):
    """Scores the log with some flags, and checks each user's rows against the service's reply."""
    log = pl.read_csv(folder / "log.csv", infer_schema=False)
    histories = {user: part.drop("user_id") for user, part in by_user(log).items()}

    def check(*flags, carts=None, **fields):
        out, carts = tmp_path / "out.parquet", carts or {}
        summary = score(bundle, folder / "log.csv", out, "--batch-size", 16, *flags)
        found, users = by_user(pl.read_parquet(out)), sorted({*histories, *carts})
        fields = {"at": log["timestamp"].max()} | fields
        # No history is stored, so a user's ID only chooses their arm.
        named = "slot" in fields
        replies = service.recommend_batch(
            fields
            | {"history": histories.get(user, []), "cart": carts.get(user)}
            | ({"user_id": user} if named else {})
            for user in users
        )
        expected = {user: one for user, one in zip(users, replies, strict=True) if one.items}
        assert list(found) == list(expected)
        assert len(found) > len(users) / 2
        for user, reply in expected.items():
            rows, items = found[user], reply.items
            assert rows["rank"].to_list() == list(range(1, len(items) + 1))
            assert rows["item_id"].to_list() == [item.item_id for item in items]
            assert rows["score"].to_list() == pytest.approx([i.score for i in items], abs=1e-3)
            arm = {"arm": reply.arm} if reply.arm else {}
            more = [dict(list(row.items())[4:]) for row in rows.to_dicts()]
            assert more == [arm | item.attributes for item in items]
        assert summary["rows"] == sum(map(len, found.values()))
        return summary, pl.read_parquet(out)

    return check


def test_every_model_gives_the_items_that_the_service_gives(compare, recommender):
    for model, mode in recommender.registry.model_keys:
        flags = ["--k", 5, "--model", model, *(["--mode", mode] if mode else [])]
        summary, _ = compare(*flags, k=5, model=model, mode=mode)
        assert (summary["model"], summary["mode"]) == (model, mode)


@pytest.mark.parametrize("slot", ["mail", "earning", "again", "trial"])
def test_a_slot_gives_the_items_that_the_service_gives(compare, folder, slot):
    summary, rows = compare("--slots", folder / "slots.toml", "--slot", slot, slot=slot)
    if slot == "trial":
        assert set(rows["arm"]) == {"a", "b"}
        assert summary["external_users"] == summary["users"] - rows["user_id"].n_unique() > 0


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("--at none", {"at": None}),
        ("--at 2025-02-01", {"at": "2025-02-01"}),
        ("--only-seen", {"only_seen": True}),
        ("--diversity 0.5 --boost price", {"diversity": 0.5, "boost": [{"column": "price"}]}),
        (
            "--filter category=Camping --filter category=Cycling --filter price<=90 "
            "--max-per brand=1 --include brand,price",
            {
                "filter": {"category": ["Camping", "Cycling"], "price": {"lte": 90}},
                "max_per": {"brand": 1},
                "include": ["brand", "price"],
            },
        ),
        (
            '--filter {"price":{"gt":50}} --filter category!=Camping --max-per {"category":2}',
            {
                "filter": {"price": {"gt": 50}, "category": {"not_in": ["Camping"]}},
                "max_per": {"category": 2},
            },
        ),
    ],
)
def test_each_flag_means_its_request_field(compare, flags, fields):
    compare(*flags.split(), **fields)


def test_carts_are_completed_also_for_users_who_are_not_in_the_log(compare, folder, tmp_path):
    regular = pl.read_csv(folder / "log.csv")["user_id"][0]
    carts = {"a newcomer": ["tent-plus"], regular: ["camera-pro", "gone", "tent-plus"]}
    rows = [(user, item) for user, items in carts.items() for item in items]
    file = write_log(tmp_path / "carts.csv", rows, ("user_id", "item_id"))
    summary, _ = compare("--carts", file, carts=carts)
    assert (summary["users"], summary["popular_users"]) == (31, 0)


def test_a_mailing_has_no_sold_out_item_and_no_erased_user(bundle, folder, service, tmp_path):
    def mailing():
        out = tmp_path / "out.parquet"
        score(bundle, [folder / "log.csv", more], out, "--state-dir", folder / "state")
        return pl.read_parquet(out)

    when = "2025-01-01T00:00:00Z"
    more = write_log(tmp_path / "more.csv", [("leaver", "tent-plus", when, "view")], COLUMNS)
    before = mailing()
    best = before["item_id"].mode()[0]
    service.erase("leaver")
    service.set_availability(unavailable=[best])
    try:
        after = mailing()
    finally:
        service.set_availability(replace=True)
    assert set(before["user_id"]) - set(after["user_id"]) == {"leaver"}
    assert best not in after["item_id"]
    assert len(after) == len(before) - 10


def test_sales_go_by_the_clock_or_by_at_and_never_by_the_logs_end(bundle, folder, tmp_path):
    (slots := tmp_path / "slots.toml").write_text("""[slots.mail]
        exclude_seen = false
        pin = [
            { item_id = "lead-pro", position = 1, until = 2026-01-02 },
            { item_id = "cups-pro", position = 1, from = 2026-01-02 },
            { item_id = "gone", position = 2 },
        ]""")
    out = tmp_path / "out.parquet"
    arguments = ["score", bundle, folder / "log.csv", "--out", out, "--slots", slots]
    for at, first in (("", "cups-pro"), ("--at none", "cups-pro"), ("--at 2026-01-01", "lead-pro")):
        result = CliRunner().invoke(app, [*map(str, arguments), "--slot", "mail", *at.split()])
        assert set(pl.read_parquet(out).filter(rank=1)["item_id"]) == {first}
        assert 'pin: "gone" at position 2' in result.stderr


def test_new_events_contexts_and_edits_count_as_they_do_in_the_service(own_bundle, tmp_path):
    bundle, state = own_bundle, tmp_path / "state"
    manifest = json.loads((file := Bundle(bundle).peek().path / "manifest.json").read_bytes())
    manifest["reading"]["context_columns"] = ["country"]
    file.write_text(json.dumps(manifest))
    start, taken = round(time.time()) - 900, ["tuner-pro", "kazoo", "lead-pro", "cups-pro"]
    events = [
        {"user_id": f"u{n:02}", "item_id": taken[(n + step) % 4], "timestamp": start + 9 * n + step}
        | {"context": {"country": "DE" if n % 4 else "FR"}}
        for n in range(60)
        for step in range(2)
    ]
    pl.DataFrame(events).unnest("context").write_csv(tmp_path / "new.csv")
    kazoo = {"item_id": "kazoo", "title": "Kazoo", "category": "Music", "price": 800.0}
    with in_process(bundle, state_dir=state) as service:
        edits = {"items": [kazoo, {"item_id": "lead-pro", "price": 900, "category": "Music"}]}
        service.http.put("/items", json=edits).raise_for_status()
        service.http.post("/events", json={"events": events}).raise_for_status()
        for model in ("trending", "blend"):
            out, at = tmp_path / "out.parquet", events[-1]["timestamp"]
            flags = "--model", model, "--boost", "price", "--max-per", "category=2"
            score(bundle, tmp_path / "new.csv", out, "--state-dir", state, *flags)
            rows = by_user(pl.read_parquet(out))
            fields = {"model": model, "boost": [{"column": "price"}], "max_per": {"category": 2}}
            for event in events[:16:2]:
                body = {name: event[name] for name in ("user_id", "context")} | {"at": at}
                items = service.http.post("/recommend", json=body | fields).json()["items"]
                own = rows[event["user_id"]]
                assert own["item_id"].to_list() == [item["item_id"] for item in items]
                assert own["score"].to_list() == pytest.approx([i["score"] for i in items], 1e-3)
            assert "kazoo" in pl.read_parquet(out)["item_id"]


def test_max_shown_counts_the_lists_that_the_service_showed(bundle, tmp_path):
    (slots := tmp_path / "slots.toml").write_text(
        '[slots.mail]\nk = 3\nmodel = "popular"\nexclude_seen = false\n'
        "max_shown = { times = 2, days = 1 }"
    )
    with TestClient(create_app(bundle, state_dir=tmp_path, journal=True, slots=slots)) as http:
        for user in ("bored", "bored", "clicker", "clicker", "once"):
            reply = http.post("/recommend", json={"user_id": user, "slot": "mail"}).json()
    shown = [item["item_id"] for item in reply["items"]]
    rows = [(user, shown[0], 1.7e9) for user in ("bored", "once")]
    log = write_log(tmp_path / "log.csv", [*rows, ("clicker", shown[1], time.time())])
    flags = ("--slots", slots, "--slot", "mail", "--state-dir", tmp_path, "--batch-size", 2)
    assert score(bundle, log, tmp_path / "out.parquet", *flags)["rows"] == 9
    again = pl.read_parquet(tmp_path / "out.parquet").filter(pl.col("item_id").is_in(shown))
    expected = {("clicker", shown[1]), *(("once", item) for item in shown)}
    assert set(again["user_id", "item_id"].rows()) == expected


def test_a_disliked_item_is_kept_from_its_user_and_guests_get_no_rows(bundle, tmp_path):
    columns = (*COLUMNS, "order_id")
    rows = [(user, "tent-plus", 1.7e9, "view", user) for user in "ab"]
    rows.append((None, "tent-plus", 1.7e9, "purchase", "c"))
    out, log = tmp_path / "out.parquet", write_log(tmp_path / "log.csv", rows, columns)
    assert score(bundle, log, out)["users"] == 2
    best = pl.read_parquet(out)["item_id"][0]
    write_log(log, [*rows, ("a", best, 1.6e9, "dislike", "d")], columns)
    score(bundle, log, out)
    assert pl.read_parquet(out).filter(item_id=best)["user_id"].to_list() == ["b"]


def test_formats_hold_the_same_rows(bundle, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("segue_service.batch.output.ROWS_AT_ONCE", 999)
    readers = {"a.parquet": pl.read_parquet, "a.csv": pl.read_csv, "a.jsonl": pl.read_ndjson}
    for name in readers:
        assert score(bundle, shop.log, tmp_path / name, "--model", "popular")["rows"] == 7000
    first, *others = (read(tmp_path / name) for name, read in readers.items())
    assert first.columns == ["user_id", "rank", "item_id", "score"]
    assert first.n_unique(["user_id", "rank"]) == len(first) == 7000
    assert all(first.equals(other.cast(first.schema)) for other in others)
    assert {path.name for path in tmp_path.iterdir()} == set(readers)


def test_output_goes_to_s3(bundle, folder, tmp_path):
    score(bundle, folder / "log.csv", tmp_path / "top.csv")
    with running_s3() as s3:
        assert score(bundle, folder / "log.csv", "s3://shop/mail/top.csv")["rows"] == 300
        uploaded = s3.get_object(Bucket="shop", Key="mail/top.csv")["Body"].read()
        with pytest.raises(InputError, match="NoSuchBucket"):
            score(bundle, "no such log.csv", "s3://missing/top.csv")
    assert uploaded == (tmp_path / "top.csv").read_bytes()


def test_the_finished_file_outlives_a_failed_upload(bundle, folder, tmp_path, monkeypatch):
    def publish_and_lose_the_bucket(*arguments):
        publish(*arguments)
        for left_over in s3.list_objects_v2(Bucket="shop").get("Contents", ()):
            s3.delete_object(Bucket="shop", Key=left_over["Key"])
        s3.delete_bucket(Bucket="shop")

    publish = Output.publish
    monkeypatch.setattr(Output, "publish", publish_and_lose_the_bucket)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with running_s3() as s3, pytest.raises(InputError, match="is kept at") as raised:
        score(bundle, folder / "log.csv", "s3://shop/top.csv")
    kept = str(raised.value).rpartition(" at ")[2].removesuffix(".")
    assert len(pl.read_csv(kept)) == 300


def test_summary_counts_users_who_got_popular_or_nothing(bundle, recommender, tmp_path):
    ids = recommender.catalog.ids
    rows = [("stranger", "new", 1.7e9), ("mixed", "new", 1.7e9), ("mixed", ids[0], 1.7e9)]
    log = write_log(tmp_path / "log.csv", rows + [("sated", item, 1.7e9) for item in ids])
    summary = score(bundle, log, tmp_path / "out.parquet", "--exclude-seen")
    counts = {"users": 3, "rows": 20, "popular_users": 1, "users_without_items": 1}
    assert (counts | {"unknown_events": 2}).items() <= summary.items()
    popular = [item.item_id for item in recommender.recommend(model="popular").items]
    found = by_user(pl.read_parquet(tmp_path / "out.parquet"))
    assert found["stranger"]["item_id"].to_list() == popular
    assert score(bundle, log, tmp_path / "out.parquet", "--no-exclude-seen")["rows"] == 30


def test_formulas_are_escaped_in_csv_alone_unless_asked(bundle, recommender, tmp_path):
    formulas, plain = {"=1+1", "+cmd", "-2+3", "@SUM(A1)", "'@SUM(A1)"}, {'a,"b"=c', "007", "-8214"}
    rows = [(user, recommender.catalog.ids[0], 1_700_000_000) for user in formulas | plain]
    log = write_log(tmp_path / "log.csv", rows)

    def users(*flags):
        score(bundle, log, tmp_path / "out.csv", *flags)
        return {row["user_id"] for row in csv.DictReader((tmp_path / "out.csv").open())}

    assert users() == {f"'{user}" for user in formulas} | plain
    assert users("--no-escape-formulas") == formulas | plain
    score(bundle, log, tmp_path / "out.parquet")
    assert set(pl.read_parquet(tmp_path / "out.parquet")["user_id"]) == formulas | plain


def test_included_text_and_lists_stay_text_in_csv(tmp_path):
    items = pl.DataFrame({"item_id": ["a"], "=x": ["@x"], "tags": [["-1", "b"]], "n": [-1]})
    items = items.with_columns(since=datetime(2026, 3, 1, 12, tzinfo=UTC))
    with open_output(tmp_path / "out.csv") as output:
        output.add(np.array([(0, 1, 0, 0.5)], ROW))
        output.publish(pl.DataFrame({"user_id": ["u"]}), items)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "user_id,rank,item_id,score,'=x,tags,n,since",
        "u,1,a,0.5,'@x,'-1|b,-1,2026-03-01T12:00:00Z",
    ]


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("missing/out.csv", [], "can't be written: No such file"),
        ("log.csv/out.csv", [], "can't be written: Not a directory"),
        ("x" * 300 + ".csv", [], "can't be written: File name too long"),
        ("folder.csv", [], "is not a file that you can write to"),
        ("out.xlsx", [], "must end in .parquet, .csv or .jsonl"),
        ("log.csv", [], "is the log itself"),
        ("out.csv", ["--model", "nope"], "--model: this bundle has no 'nope'"),
        ("out.csv", ["--at", "soon"], "--at 'soon' must be an ISO 8601 time"),
        ("out.csv", ["--slot", "home"], "--slot needs --slots"),
        ("out.csv", ["--filter", "flavour=red"], "--filter: the item file has no column 'flavour'"),
        ("out.csv", ["--filter", "price<cheap"], "--filter: price needs a number"),
        ("out.csv", ["--filter", "price"], "--filter: 'price' is not like"),
        ("out.csv", ["--filter", "{price"], "--filter: is not JSON"),
        ("out.csv", ["--max-per", "brand=0"], "--max-per.brand: .* greater than or equal to 1"),
        ("out.csv", ["--include", "flavour"], "--include: the item file has no column"),
        ("out.csv", ["--device", "cuda:63"], "--device cuda:63 can't be used"),
        ("out.csv", ["--ray-address", "auto"], "needs --engine ray"),
    ],
)
def test_bad_flag_is_refused_before_the_log_is_read(
    bundle, tmp_path, monkeypatch, out, flags, message
):
    monkeypatch.setattr(events, "read_log", lambda *_: pytest.fail("the log was read"))
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "log.csv").write_text("kept")
    with pytest.raises(InputError, match=message):
        score(bundle, tmp_path / "log.csv", tmp_path / out, *flags)
    assert {path.name for path in tmp_path.iterdir()} == {"folder.csv", "log.csv"}
    assert (tmp_path / "log.csv").read_text() == "kept"


@pytest.fixture
def old_output(tmp_path):
    """A file that the test must leave whole, and alone in its folder."""
    (out := tmp_path / "out" / "out.jsonl").parent.mkdir()
    out.write_text("old")
    yield out
    assert list(out.parent.iterdir()) == [out]
    assert out.read_text() == "old"


def test_running_out_of_memory_names_the_remedy(bundle, shop, old_output, monkeypatch):
    monkeypatch.setattr(Recommender, "rank_jobs", lambda *_: bytearray(2**60))
    with pytest.raises(InputError, match="smaller --batch-size"):
        score(bundle, shop.log, old_output)


@pytest.mark.parametrize("room", [50_000, 200_000], ids=["while scoring", "while publishing"])
def test_full_disk_exits_2(bundle, shop, old_output, room):
    job = subprocess.run(
        [*SEGUE, "score", bundle, shop.log, "--out", old_output, "--model", "popular"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert job.returncode == 2
    assert "can't be written: File too large" in job.stderr
    assert "Traceback" not in job.stderr


def test_killed_job_leaves_the_old_output_whole(bundle, recommender, tmp_path, old_output):
    rows = [(user, recommender.catalog.ids[0], 1_700_000_000) for user in range(100_000)]
    log = write_log(tmp_path / "log.csv", rows)
    job = subprocess.Popen([*SEGUE, "score", bundle, log, "--out", old_output, "--batch-size", "1"])
    try:
        eventually(lambda: psutil.Process(job.pid).io_counters().write_chars > 100_000)
    finally:
        job.kill()
    assert job.wait() == -9


def test_new_output_keeps_the_old_ones_permissions_and_link(bundle, shop, tmp_path):
    (real := tmp_path / "real.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    score(bundle, shop.log, link, "--model", "popular")
    assert link.is_symlink()
    assert len(pl.read_csv(real)) == 7000
    assert real.stat().st_mode & 0o777 == 0o600
