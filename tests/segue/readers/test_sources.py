"""Data frames, PostgreSQL, S3, and several logs at once."""

import gzip
import io
import socket
import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from uuid import UUID

import pandas as pd
import polars as pl
import pytest

import segue_cli
from data_servers import PASSWORD, in_database, running_postgres, running_s3
from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue.readers.options import ReadOptions
from segue.readers.s3 import staged_output

T = 1744534800
CSV = f"user_id,item_id,timestamp\n7,0042,{T}\n7,42,{T + 60}\n8,café,{T + 5}\n"
EVENTS = [("7", "0042", T), ("7", "42", T + 60), ("8", "café", T + 5)]
FRAME = pl.DataFrame(EVENTS, ["user_id", "item_id", "timestamp"], orient="row").with_columns(
    pl.col("user_id").cast(int), pl.from_epoch("timestamp").dt.replace_time_zone("UTC")
)
FRAMES = {
    "polars": lambda: FRAME,
    "lazy": FRAME.lazy,
    "Arrow": FRAME.to_arrow,
    "pandas": FRAME.to_pandas,
    "indexed": lambda: FRAME.to_pandas().set_index(["timestamp", "user_id"]),
    "floats and categories": lambda: FRAME.to_pandas().astype(
        {"user_id": float, "item_id": "category"}
    ),
    "mixed objects": lambda: FRAME.to_pandas().astype(object).assign(item_id=["0042", 42, "café"]),
    "lists": lambda: FRAME.with_columns(pl.concat_list("item_id")).to_pandas(),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_any_data_frame_reads_as_its_file_does(kind, events_of):
    assert events_of(read_log(FRAMES[kind]())) == EVENTS


def test_an_item_frame_may_be_indexed_by_its_ids():
    frame = pd.DataFrame({"sku": ["a"], "title": ["Mug"], "tags": [["x", "y"]], "price": [2.5]})
    assert read_items(frame.set_index("sku")).frame.rows() == [("a", "Mug", ["x", "y"], 2.5)]


@pytest.mark.parametrize(
    "source", [{"user": [1]}, None, pd.Series([1]), FRAME.clear(), []], ids=repr
)
def test_what_is_no_table_is_refused(source):
    with pytest.raises(InputError, match=r"can't be read as a table|no rows|No log"):
        read_log(source)


@pytest.fixture(scope="module")
def database():
    with running_postgres() as url:
        in_database(url, orders=FRAME)
        yield url


def test_a_query_reads_as_its_file_does(database, events_of):
    options = ReadOptions(query="SELECT * FROM orders;")
    log = read_log(database, options)
    assert events_of(log) == EVENTS
    assert "s3cr" not in str(log.report.summary())
    assert options.to_store(None) == {}


def test_postgres_types_keep_their_usual_spelling(database):
    in_database(database, "CREATE TYPE act AS ENUM ('view', 'sixteen_letters_')")
    query = f"""SELECT '{UUID(int=5)}'::uuid AS user_id, DATE '2025-04-13' AS day,
        '[{{"sku": "a"}}, {{"sku": "b"}}]'::jsonb AS lines, 'sixteen_letters_'::act AS action"""
    log = read_log(database, ReadOptions(query=query))
    assert (log.user_ids.to_list(), log.item_ids.to_list()) == ([str(UUID(int=5))], ["a", "b"])
    assert (log.type_names, log.times[0]) == (("sixteen_letters_",), T - 9 * 3600)
    query = "SELECT 7 AS id, 'Mug' AS title, 1.250::numeric AS price, ARRAY['a', 'b'] AS tags"
    items = read_items(database, ReadOptions(items_query=query))
    assert (items.frame.rows(), items.warnings) == ([("7", "Mug", 1.25, ["a", "b"])], ())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://{place}?user=me@corp&password=p@ss/w:d",
        "postgresql://me@corp:p@ss/w:d@{place}?application_name=a@b",
        "postgresql://me%40corp:p%40ss%2Fw%3Ad@{place}",
    ],
)
def test_an_at_sign_may_stand_in_the_user_the_password_or_the_query(database, url):
    in_database(database, 'DROP ROLE IF EXISTS "me@corp"')
    in_database(database, """CREATE ROLE "me@corp" LOGIN PASSWORD 'p@ss/w:d'""")
    url = url.format(place=database.rpartition("@")[2])
    query = "SELECT current_user::text AS user_id, 'a' AS sku"
    assert read_log(url, ReadOptions(query=query)).user_ids.to_list() == ["me@corp"]
    with pytest.raises(InputError, match="needs a query") as caught:
        read_log(url)
    assert "ss/w" not in str(caught.value)


def test_a_query_changes_nothing(database):
    with pytest.raises(InputError, match="read-only"):
        read_log(database, ReadOptions(query="DELETE FROM orders RETURNING *"))
    assert read_log(database, ReadOptions(query="TABLE orders")).report.events == 3


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_database_faults_name_their_cause_and_never_the_password(database, closed_port):
    host = database.rpartition("@")[2]
    faults = [
        (
            database.replace(PASSWORD, "s3cr-wrong"),
            "TABLE orders",
            "password authentication failed",
        ),
        (f"postgres://shop@{host}?password=s3cr@wrong", "TABLE orders", "authentication failed"),
        (f"postgresql://shop:s3cr@127.0.0.1:{closed_port}/x", "TABLE orders", "refused"),
        (f"{database}?colour=red", "TABLE orders", "colour"),
        (database, "SELEC 1", "syntax error.*--query"),
        (database, "TABLE nothing", '"nothing" does not exist'),
        (database, "SELECT 1 / 0", "division by zero"),
        (database, "SELECT 1 AS a, 2 AS a", "its own name"),
        (database, "TABLE orders LIMIT 0", "no rows"),
        (database, None, "needs a query"),
        (f"mysql://shop:s3cr@{host}", None, "only postgresql://"),
        ("host=127.0.0.1 password=s3cr", None, "doesn't exist"),
    ]
    for url, query, message in faults:
        with pytest.raises(InputError, match=message) as caught:
            read_log(url, ReadOptions(query=query))
        assert "s3cr" not in f"{caught.value} {caught.value.__cause__}"


def test_a_wrong_password_exits_2_with_one_line(database, monkeypatch, capsys):
    url = database.replace(PASSWORD, "s3cr-wrong")
    monkeypatch.setattr(sys, "argv", ["segue", "inspect", url, "--query", "TABLE orders"])
    with pytest.raises(SystemExit, match="2"):
        segue_cli.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert "authentication failed" in line
    assert "s3cr" not in line


@pytest.fixture(scope="module")
def s3():
    with running_s3() as client:
        yield client


def test_s3_objects_folders_and_globs_read_as_files_do(s3, events_of):
    FRAME[2:].write_parquet(parquet := io.BytesIO())
    FRAME[:2].write_parquet(first := io.BytesIO())
    objects = {
        "log": gzip.compress(CSV.encode()),
        "parts/1.parquet": first.getvalue(),
        "parts/2.parquet": parquet.getvalue(),
        "parts/_SUCCESS": b"done",
        "parts-old.csv": b"a,b\n",
    }
    for key, body in objects.items():
        s3.put_object(Bucket="shop", Key=key, Body=body)
    for path in ("log", "parts", "parts/", "parts/*.parquet"):
        assert events_of(read_log(f"s3://shop/{path}")) == EVENTS


def test_s3_faults_name_their_cause(s3, closed_port, monkeypatch):
    faults = {
        "none/log": "NoSuchBucket",
        "shop/absent": "doesn't exist",
        "me:s3cr@shop/x": "creden",
    }
    for path, message in faults.items():
        with pytest.raises(InputError, match=message) as caught:
            read_log(f"s3://{path}")
        assert "s3cr" not in str(caught.value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
    with pytest.raises(InputError, match="Could not connect"):
        read_log("s3://shop/log")


def test_output_reaches_s3_only_if_the_work_succeeds(s3):
    with staged_output("s3://shop/out/a.csv") as path:
        path.write_text("a")
    with pytest.raises(ZeroDivisionError), staged_output("s3://shop/out/b.csv") as path:
        path.write_text(str(path.touch() or 1 / 0))
    keys = [row["Key"] for row in s3.list_objects_v2(Bucket="shop", Prefix="out/")["Contents"]]
    assert keys == ["out/a.csv"]
    with pytest.raises(InputError, match="NoSuchBucket"), staged_output("s3://none/a.csv"):
        pytest.fail("the work began")


@pytest.mark.parametrize("failures", [5, 1000])
def test_an_upload_outlasts_an_outage_or_else_keeps_its_file(monkeypatch, tmp_path, failures):
    puts = []

    class Flaky(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self, status=200):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_PUT(self):
            puts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.do_GET(503 if len(puts) <= failures else 200)

    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        outcome = pytest.raises(InputError, match="is kept at") if failures > 5 else nullcontext()
        with outcome, staged_output("s3://shop/top.csv") as path:
            path.write_text("lists")
        server.shutdown()
    kept = [path.read_text() for path in tmp_path.rglob("top.csv")]
    assert (len(puts), kept) == ((10, ["lists"]) if failures > 5 else (6, []))


@pytest.fixture
def export(tmp_path):
    """A folder as `segue export` writes it. Its first event is also in the shop's own log."""
    folder = tmp_path / "export"
    for part in ("events", "impressions"):
        (folder / part).mkdir(parents=True)
    times = [datetime.fromtimestamp(T + step, UTC) for step in (0, 90, 95)]
    pl.DataFrame(
        {"user_id": ["7", "7", "9"], "item_id": ["a", "c", "a"], "timestamp": times}
        | {"event_type": ["view", "view", "dislike"], "request_id": "r", "received_at": times[2]}
    ).write_parquet(folder / "events" / "1.parquet")
    pl.DataFrame({"user_id": ["7"], "shown": [1]}).write_parquet(
        folder / "impressions" / "1.parquet"
    )
    return folder


def test_logs_with_different_columns_are_read_as_one(save, export, events_of):
    old = save(
        "who;what;Datum;Land\n7;a;13.04.2025 09:00;DE\n7;b;13.04.2025 09:01;DE\n"
        "8;b;13.04.2025 09:01;FR"
    )
    options = ReadOptions(user_column="who", item_column="what", where="land=de")
    log = read_log([old, export], options)
    assert events_of(log) == [("7", "a", T), ("7", "b", T + 60), ("7", "c", T + 90)]
    assert (log.report.rows, log.report.events) == (6, 3)
    assert log.report.dropped == {"in two logs": 1, "where": 1, "dislike": 1}
    assert log.dislikes.rows() == [("9", "a", T + 95, "dislike")]
    assert read_log(export, options).report.events == 2


def test_an_empty_export_is_fine_beside_another_log(save, export):
    (export / "events" / "1.parquet").unlink()
    assert read_log([save(CSV), export]).report.events == 3
    with pytest.raises(InputError, match="no data files"):
        read_log(export)


def test_several_logs_still_refuse_a_flag_that_fits_none_and_a_log_with_no_times(save):
    with pytest.raises(InputError, match='no column "who"'):
        read_log([save(CSV), FRAME], ReadOptions(user_column="who"))
    with pytest.raises(InputError, match="has no times"):
        read_log([save(CSV), FRAME.drop("timestamp")])


def test_one_logs_session_is_not_another_logs_user(save):
    guests = save(f"user,session_id,sku,ts\n,7,z,{T}\n1,2,42,{T}\n")
    log = read_log([guests, FRAME])
    assert log.user_ids.to_list() == ["1", "7", "8", "session:7"]
    assert log.guests.tolist() == [False, False, False, True]
