"""mosec in front of eager torch, with the ISDSRec network of the bundle that `BUNDLE` names."""

import os

import mosec
import numpy as np
from pydantic import BaseModel

from segue.bundle.opening import Bundle
from segue.data.history import History
from segue.search.query import Allowed, Query


class Event(BaseModel):
    item_id: str
    timestamp: float | None = None


class Body(BaseModel):
    history: list[Event]
    k: int = 10


class EagerTorch(mosec.Worker):
    def __init__(self):
        super().__init__()
        # Only the worker's process needs torch.
        import torch

        from segue.scorers.isdsrec.config import TrainedIsdsrec
        from segue.scorers.isdsrec.graphs import eager_scorer, load_network
        from segue.scorers.isdsrec.scorer import TABLE

        torch.set_num_threads(1)
        version = Bundle(os.environ["BUNDLE"]).open()
        trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
        table, self._catalog = version.table(TABLE).copy(), version.catalog()
        self._scorer = eager_scorer(load_network(version), trained, table, trained.step)

    def forward(self, bodies):
        queries = [self._query(Body.model_validate(body)) for body in bodies]
        return list(map(self._reply, self._scorer.rank(queries)))

    def _query(self, body):
        items = self._catalog.lookup(event.item_id for event in body.history)
        times = np.array([event.timestamp for event in body.history], float)[items >= 0]
        items = items[items >= 0]
        return Query(History(items, times, np.zeros_like(items)), body.k, Allowed(items))

    def _reply(self, ranked):
        ids, pairs = self._catalog.ids, zip(ranked.items, ranked.scores.tolist(), strict=True)
        return {"items": [{"item_id": ids[item], "score": score} for item, score in pairs]}


if __name__ == "__main__":
    server = mosec.Server()
    # 1 ms is the shortest wait for a batch that mosec takes.
    server.append_worker(EagerTorch, max_batch_size=64, max_wait_time=1, route="/recommend")
    server.run()
