"""RecTools' SASRec. This file runs in RecTools' own environment, and imports nothing of Segue.

As a script it trains and ranks for sasrec.py. `app` serves the result for serving.py.
"""

import json
import os
import sys
from pathlib import Path

import pandas as pd
from fastapi import FastAPI
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

ITEM, USER = Columns.Item, Columns.User


def dataset(histories):
    """Times only give the order, which keeps events of one day in the order that Segue reads."""
    rows = [
        (user, item, at) for user, items in enumerate(histories) for at, item in enumerate(items)
    ]
    frame = pd.DataFrame(rows, columns=[USER, ITEM, Columns.Datetime])
    return Dataset.construct(frame.assign(**{Columns.Weight: 1.0}))


def recommend(model, histories, k):
    users = list(range(len(histories)))
    return model.recommend(users, dataset(histories), k, True, on_unsupported_targets="ignore")


def trainer():
    limit = {"seconds": int(os.environ.get("SECONDS_TO_TRAIN", 1))}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(max_time=limit, max_epochs=-1, accelerator="cpu", **quiet)


def train_and_rank(work):
    given = json.loads((work / "given.json").read_text())
    seed_everything(0)
    # Its softmax covers padding too, so short windows buy far more epochs than they lose.
    shape = {"n_factors": 64, "n_blocks": 2, "n_heads": 2, "session_max_len": 12}
    model = SASRecModel(**shape, dropout_rate=0.3, lr=3e-3, get_trainer_func=trainer)
    model.fit(dataset(given["training"]))
    print("epochs:", model.fit_trainer.current_epoch)
    model.fit_trainer.save_checkpoint(work / "model.ckpt")
    lists = recommend(model, given["histories"], 20).groupby(USER)[ITEM].agg(list)
    ranked = [lists.get(user, []) for user in range(len(given["histories"]))]
    (work / "ranked.json").write_text(json.dumps(ranked))


def app():
    model = SASRecModel.load_from_checkpoint(Path(os.environ["SASREC"], "model.ckpt"))
    service = FastAPI()

    @service.post("/recommend")
    async def answer(body: dict):  # In threads, 64 callers would only slow each other down.
        found = recommend(model, [[event["item_id"] for event in body["history"]]], 10)
        return {"items": found[[ITEM, Columns.Score]].to_dict("records")}

    return service


if __name__ == "__main__":
    from sasrec_peer import train_and_rank  # By name, so that the checkpoint can find `trainer`.

    train_and_rank(Path(sys.argv[1]))
