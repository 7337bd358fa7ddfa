import runpy
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from data_servers import PASSWORD, in_database, running_postgres
from segue import Recommender
from segue.errors import InputError
from segue_training import train
from servers import in_process
from tiny import ring_log

pytestmark = pytest.mark.usefixtures("without_onnx")

SMALL = """
validation_cases = 30
[isdsrec]
dim = 16
layers = 1
epochs = 2
[blend]
enabled = false
"""


@pytest.mark.slow
def test_a_file_a_frame_and_a_table_give_the_same_answers(tmp_path, caplog):
    (config := tmp_path / "small.toml").write_text(SMALL)
    rows = pl.read_csv(ring_log(tmp_path / "log.csv", users=60))
    rows = rows.with_columns(
        pl.from_epoch("timestamp"),
        event=pl.when(pl.int_range(pl.len()) % 20 == 0)
        .then(pl.lit("shrug"))
        .otherwise(pl.lit("buy")),
    )
    rows.write_csv(tmp_path / "log.csv")
    flags = {"models": "isdsrec", "encoder": "none", "config": config, "dislike_events": ["shrug"]}
    results = [
        train(tmp_path / "log.csv", out=tmp_path / "file", **flags),
        train(rows.to_pandas(), out=str(tmp_path / "frame"), **flags),
    ]
    with running_postgres() as url:
        in_database(url, events=rows)
        results.append(train(url, query="TABLE events", out=tmp_path / "table", **flags))

    answers = []
    for name in ("file", "frame", "table"):
        recommender = Recommender.load(tmp_path / name, runtime="torch")
        answers.append([recommender.recommend([f"i{first}"], k=5).items for first in range(10)])
    assert len(answers[0][0]) == 5
    assert answers[0] == answers[1] == answers[2]
    assert results[0].figures == results[1].figures == results[2].figures
    assert (results[2].live, results[2].version) == (True, recommender.manifest.version)
    assert recommender.manifest.reading["event_meanings"] == {"buy": "interest", "shrug": "dislike"}
    assert "18 of 360 rows" in caplog.text
    written = b"".join(path.read_bytes() for path in (tmp_path / "table").rglob("*.json"))
    assert b"event_meanings" in written
    assert PASSWORD[:4] not in written.decode() + caplog.text


def test_train_leaves_out_erased_users_and_takes_in_item_edits(bundle, tmp_path):
    (config := tmp_path / "small.toml").write_text(SMALL)
    log, state = ring_log(tmp_path / "log.csv", users=60), tmp_path / "state"
    with in_process(bundle, state_dir=state) as app:
        assert app.http.delete("/users/u7/history").is_success
        assert app.http.put("/items", json={"items": [{"item_id": "put", "stock": 3}]}).is_success
    flags = {"models": "isdsrec", "config": config, "holdout": "sample"}
    trained = train(log, out=tmp_path / "out", state_dir=state, **flags)
    assert (trained.outcome.version.manifest.data.users, trained.report.events) == (59, 59 * 6)
    assert trained.outcome.version.catalog().frame.drop_nulls().rows() == [("put", 3)]


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ({"preset": "fast"}, InputError, "--preset"),
        ({"max_minutes": 0}, InputError, "--max-minutes"),
        ({"where": "France"}, InputError, "--where"),
        ({"out": "s3://shop/bundle"}, InputError, "--out"),
        ({"user_colum": "id"}, TypeError, "user_colum"),
    ],
)
def test_bad_keywords_are_refused_before_the_log_is_read(tmp_path, flags, error, message):
    with pytest.raises(error, match=message):
        train(tmp_path / "absent.csv", **{"out": tmp_path / "out"} | flags)


def test_importing_train_loads_neither_torch_nor_polars():
    code = "import sys, segue_training; print({'torch', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_the_notebook_finds_the_next_book(monkeypatch):
    monkeypatch.undo()  # The example runs as a user's would, with the ONNX export.
    cells = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "notebook.py"))
    last = int(cells["history"]["item_id"].iloc[-1].removeprefix("B"))
    assert cells["answer"].items[0].item_id == f"B{(last + 1) % 40}"
    cells["folder"].cleanup()
