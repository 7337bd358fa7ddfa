"""What serving.py measures Segue against: two factories for uvicorn, and as a script, mosec."""

import os

import mosec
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
    app, answer = FastAPI(), in_eager_torch()

    @app.post("/recommend")
    def recommend(body: Body):
        return answer([body])[0]

    return app


class Batched(mosec.Worker):
    def __init__(self):
        super().__init__()
        self._answer = in_eager_torch()

    def forward(self, bodies):
        return self._answer([Body.model_validate(body) for body in bodies])


def in_eager_torch():
    """From bodies to replies, by the bundle's own ISDSRec network and Segue's own features."""
    import torch

    from segue.bundle.opening import Bundle
    from segue.data.history import History
    from segue.scorers.isdsrec.config import TrainedIsdsrec
    from segue.scorers.isdsrec.graphs import eager_scorer, load_network
    from segue.scorers.isdsrec.scorer import TABLE
    from segue.search.query import Allowed, Query

    torch.set_num_threads(1)
    version = Bundle(os.environ["BUNDLE"]).open()
    catalog, table = version.catalog(), version.table(TABLE)
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    scorer = eager_scorer(load_network(version), trained, table.copy(), trained.step)

    def query(body):
        items = catalog.lookup(event.item_id for event in body.history)
        times = np.array([event.timestamp for event in body.history], float)
        return Query(History(items, times, np.zeros_like(items)), body.k, Allowed(items))

    def reply(ranked):
        pairs = zip(ranked.items.tolist(), ranked.scores.tolist(), strict=True)
        return {"items": [{"item_id": catalog.ids[item], "score": score} for item, score in pairs]}

    return lambda bodies: list(map(reply, scorer.rank(list(map(query, bodies)))))


if __name__ == "__main__":
    server = mosec.Server()
    # 1 ms is the shortest wait for a batch that mosec takes.
    server.append_worker(Batched, max_batch_size=64, max_wait_time=1, route="/recommend")
    server.run()
