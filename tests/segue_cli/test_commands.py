"""The commands as a user runs them: real processes, exit codes and messages."""

import json
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from segue.bundle.opening import Bundle
from segue_cli import main
from segue_training.config.presets import load_settings
from servers import SEGUE, free_port, in_process, publish_copy
from tiny import ring_log

ROOT = Path(__file__).parents[2]
CONFIG = """
models = ["isdsrec"]
validation_cases = 50
[isdsrec]
dim = 16
layers = 1
epochs = 8
learning_rate = 0.01
"""


@pytest.fixture
def segue(monkeypatch, capsys):
    """Runs a command in this process, which saves importing torch each time."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["segue", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return json.loads(out) if "--json" in arguments else out if code == 0 else err

    return run


def test_server_command_line_and_python_give_one_answer(segue, server, bundle, recommender):
    history = ["tent-plus", "no-such-item", "sleeping-bag-plus"]
    for model, mode in recommender.registry.model_keys:
        flags = ["--model", model, *(["--mode", mode] if mode else [])]
        replies = [
            segue("recommend", bundle, *history, "--k", 5, *flags, "--json"),
            server.http.post(
                "/recommend", json={"history": history, "k": 5, "model": model, "mode": mode}
            ).json(),
            recommender.recommend(history, 5, model=model, mode=mode).to_reply(),
        ]
        first, *others = ({**reply, "request_id": ""} for reply in replies)
        assert len(first["items"]) == 5
        assert others == [first, first]
    assert "Sleeping Bag" in segue("recommend", bundle, "tent-plus")


def test_evaluate_gives_the_same_figures_through_a_service(segue, server, bundle, shop, tmp_path):
    command = ("evaluate", bundle, shop.log, "--max-events", 120)
    offline = segue(*command, "--json")
    assert offline["questions"]["next_event"].pop("diversity")  # It needs the items' vectors.
    assert segue(*command, "--url", server.url, "--json") == offline
    assert {"isdsrec", "isdsrec:clean", "epic", "blend", "popular"} < offline["results"].keys()
    printed = segue(*command, "--models", "isdsrec:clean", "--report", tmp_path / "report.html")
    assert f"{offline['results']['isdsrec:clean']['ndcg@10']:.4f}" in printed
    assert "epic" not in printed
    assert "NDCG@10 by length of history" in (tmp_path / "report.html").read_text()
    assert "--url" in segue(*command, "--url", f"http://127.0.0.1:{free_port()}", code=2)


@pytest.mark.slow
def test_killed_training_leaves_the_live_version_whole_and_resumes(segue, bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "my bundle")
    live = Bundle(out).current()
    (tmp_path / "config.toml").write_text(CONFIG)
    log = ring_log(tmp_path / "log.csv", users=300, items=150)
    command = ["train", log, "--out", out, "--config", tmp_path / "config.toml"]
    with subprocess.Popen([*SEGUE, *command], stderr=subprocess.PIPE, text=True) as training:
        next(line for line in training.stderr if "epoch 2 of" in line)
        training.kill()
    assert Bundle(out).open().manifest.version == live

    printed = segue(*command, "--resume")
    assert "popular" in printed
    assert f"segue serve '{out}'" in printed
    assert len(Bundle(out).versions()) == 2
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["versions"]
    assert segue("recommend", out, "i6", "i7", "--json")["items"][0]["item_id"] == "i8"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train missing.csv --out out", "missing.csv"),
        ("train empty.csv --out out", "empty.csv"),
        ("train log.csv --user-column shopper --out out", "shopper"),
        ("train small.csv --out out", "too small to learn from"),
        ("train log.csv --config bad.toml --out out", "epoch: unknown field"),
        ("train log.csv --config missing.toml --out out", "missing.toml"),
        pytest.param(
            "train log.csv --items items.csv --encoder ./folder --out out",
            "can't be loaded",
            marks=pytest.mark.slow,
        ),
        ("train log.csv --models sasrec --out out", "isdsrec, epic"),
        ("train log.csv --device cuda:63 --out out", "--device cpu"),
        ("train log.csv --max-minutes 0 --out out", "--max-minutes"),
        ("train log.csv --out log.csv", "can't be written"),
        ("train log.csv --warm-start --out folder", "no live version"),
        ("recommend folder a", "no live version"),
        ("evaluate nowhere log.csv", "not a folder"),
        ("versions folder", "no versions"),
        ("rollback nowhere", "no versions"),
        ("refresh folder", "Give --items, --log or both"),
        ("refresh folder --log log.csv --replace", "--replace needs --items"),
    ],
)
def test_bad_input_exits_2_with_its_cause(segue, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    ring_log(Path("log.csv"))
    ring_log(Path("small.csv"), users=2)
    Path("empty.csv").touch()
    Path("folder").mkdir()
    Path("bad.toml").write_text("[isdsrec]\nepoch = 3")
    Path("items.csv").write_text("item_id,title\ni1,A Red Kettle\ni2,A Blue Mug\n")
    assert named in segue(*arguments.split(), code=2)


def test_versions_rollback_refresh_and_promote(segue, bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "bundle")
    first = Bundle(out).current()
    publish_copy(out)
    assert segue("rollback", out, "--json") == {"current": first, "held": True}
    (tmp_path / "new.csv").write_text("item_id,title\nkite,A Red Kite\n")
    refreshed = segue("refresh", out, "--items", tmp_path / "new.csv", "--json")
    assert (refreshed["added"], refreshed["live"], refreshed["held"]) == (1, False, True)
    assert [row["live"] for row in segue("versions", out, "--json")["versions"]] == [
        True,
        False,
        False,
    ]
    assert "rollback holds" in segue("versions", out)

    segue("promote", out, refreshed["version"])
    assert segue("recommend", out, "kite", "--json")["unknown_items"] == []
    assert "segue promote" in segue(
        "refresh", out, "--items", tmp_path / "new.csv", "--replace", code=3
    )
    assert "Nothing has changed" in segue("refresh", out, "--items", tmp_path / "new.csv")
    (tmp_path / "today.csv").write_text(f"user_id,item_id,timestamp\nu,kite,{int(time.time())}")
    assert "1 new event counted" in segue("refresh", out, "--log", tmp_path / "today.csv")
    assert "no earlier training" in segue("rollback", out, "--training", code=2)
    assert "no version" in segue("promote", out, "../..", code=2)


def test_refresh_takes_in_the_store_s_edits_with_no_file(segue, bundle, tmp_path):
    out, state = shutil.copytree(bundle, tmp_path / "bundle"), tmp_path / "state"
    with in_process(out, state_dir=state) as app:
        kite = {"item_id": "kite", "title": "A Red Kite"}
        assert app.http.put("/items", json={"items": [kite]}).is_success
    assert segue("refresh", out, "--state-dir", state, "--json")["added"] == 1
    assert Bundle(out).open().catalog().frame.select(*kite).row(-1, named=True) == kite


def test_a_missing_extra_names_the_command_that_installs_it(shop, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from segue_cli import main; main()"
    command = [sys.executable, "-c", script, "train", shop.log, "--out", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 2
    assert ended.stderr.splitlines()[-1].endswith("pip install '.[cpu,train]'")


def test_help_imports_nothing_slow():
    script = "import sys, segue_cli; print({'polars', 'numpy', 'fastapi'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_reference_page_is_current():
    page = runpy.run_path(ROOT / "docs/write_reference.py")["page"]()
    assert page + "\n" == (ROOT / "docs/reference.md").read_text("utf-8"), "run `make reference`"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("benchmarks/ablations/*.toml")), ids=lambda path: path.stem
)
def test_each_ablation_changes_a_setting_of_its_model(path):
    changed, usual = load_settings("default", path), load_settings("default")
    part = "encoder" if "ids-only" in path.stem else path.stem.split("-")[0]
    assert getattr(changed, part) != getattr(usual, part)
