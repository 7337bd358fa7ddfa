"""What serving.py measures Segue against. Each is a factory for `uvicorn --factory`."""

import os

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel


class Event(BaseModel):
    item_id: str
    timestamp: float | None = None


class Body(BaseModel):
    history: list[Event]
    k: int = 10


def empty():
    """The floor: an async route that does not read its body."""
    app = FastAPI()

    @app.post("/recommend")
    async def recommend():
        return {}

    return app


def eager():
    """The bundle's own ISDSRec network, in eager torch behind a plain route."""
    import torch

    from segue.bundle import Bundle
    from segue.history import History
    from segue.index import ExactIndex
    from segue.isdsrec.config import TrainedIsdsrec
    from segue.isdsrec.graphs import load
    from segue.isdsrec.scorer import TABLE, IsdsrecScorer
    from segue.query import Allowed, Query

    torch.set_num_threads(1)
    version = Bundle(os.environ["BUNDLE"]).open()
    catalog, table = version.catalog(), version.table(TABLE)
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    graph = load(version)["isdsrec/one_pass"]
    scorer = IsdsrecScorer(trained, trained.step, table, graph, ExactIndex(table))
    app = FastAPI()

    @app.post("/recommend")
    def recommend(body: Body):
        items = catalog.lookup(event.item_id for event in body.history)
        times = np.array([event.timestamp for event in body.history], float)
        query = Query(History(items, times, np.zeros_like(items)), body.k, Allowed(items))
        [ranked] = scorer.rank([query])
        pairs = zip(ranked.items.tolist(), ranked.scores.tolist(), strict=True)
        return {"items": [{"item_id": catalog.ids[item], "score": score} for item, score in pairs]}

    return app
