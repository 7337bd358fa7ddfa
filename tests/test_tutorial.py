"""The tutorial's commands, in order and as written, but for the port and the size of the networks.

The export has the columns and the quirks of the real one, and made-up rows.
"""

import json
import re
import shlex
from contextlib import ExitStack
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from servers import eventually
from shell import ROOT, listening, run

TUTORIAL = (ROOT / "docs/tutorial.md").read_text("utf-8")
SMALL = """
validation_cases = 100
blend.cases = 200
[isdsrec]
dim = 16
layers = 1
epochs = 2
"""
CODES = ["85123A", "21733", "POST", *(str(22_000 + number) for number in range(27))]


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def write_export(path):
    """Every order has postage, and the red heart always goes with the white."""
    rng, lines = np.random.default_rng(0), blocks("text")[0].splitlines()
    for invoice in range(900):
        when = datetime(2011, 1, 1) + timedelta(hours=8 * invoice)
        customer = "" if invoice % 4 == 0 else f"{17_800 + invoice % 101}.0"
        codes = [*rng.choice(CODES[3:], 3, replace=False), "POST", *CODES[: 2 * (invoice % 3 == 0)]]
        quantity = -1 if invoice % 50 == 1 else 6
        lines += [
            f"{536_400 + invoice},{c},GIFT {c},{quantity},{when},2.55,{customer},France"
            for c in codes
        ]
    path.write_text("\n".join(lines))


def test_the_tutorial_goes_from_an_export_to_an_experiment(tmp_path):
    write_export(tmp_path / "orders.csv")
    (tmp_path / "slots.toml").write_text(*blocks("toml"))
    (tmp_path / "small.toml").write_text(SMALL)
    commands = [line for block in blocks("sh") for line in re.split(r"\n(?=\S)", block.strip())]
    state, url, printed = {}, "", {}

    def follow(command):
        words = shlex.split(command)
        step = words[1] if words[0] == "segue" else words[2].rpartition("/")[2]
        if step == "train":
            command += " --encoder none --models isdsrec --config small.toml"
        if step == "import-history":  # From here on there is a store, kept out of the home folder.
            state["SEGUE_STATE_DIR"] = str(tmp_path / "state")
        printed.setdefault(step, []).append(
            run(command.replace("localhost:8000", url), tmp_path, **state)
        )

    with ExitStack() as serving:
        for command in commands:
            if command.startswith("segue serve"):
                url = serving.enter_context(listening(command, tmp_path))
                continue
            follow(command)
            # A list reaches the journal a moment after its reply, and a reader is slower than that.
            if command.startswith("segue export"):
                eventually(
                    lambda again=command: (
                        any(tmp_path.glob("export/impressions/*")) or follow(again)
                    )
                )

    assert re.search(r"user +CustomerID", printed["inspect"][0])
    assert all(question in printed["train"][0] for question in ("Next visit", "Rest of the basket"))
    by_command, by_curl = printed["recommend"]
    assert "GIFT 21733" in by_command
    reply = json.loads(by_curl)
    assert (reply["source"], len(reply["items"])) == ("model", 4)
    assert "POST" not in [item["item_id"] for item in reply["items"]]
    assert all(item["Description"] == f"GIFT {item['item_id']}" for item in reply["items"])
    assert json.loads(printed["events"][0])["accepted"] == 1
    shown = pl.read_parquet(tmp_path / "export/impressions")
    assert shown.select("user_id", "experiment", "arm").rows() == [("17850", "first", reply["arm"])]
    assert "no winner" in printed["results"][0].lower()
    assert (tmp_path / "results.html").exists()
