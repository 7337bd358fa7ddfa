"""Where a request's time goes inside the process.

Each figure is the median of several rounds over the same histories, in microseconds a request.
"""

import time
from collections import Counter

import numpy as np
import orjson

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_histories
from segue import Recommender
from segue.ranking.model_choice import ModelKey
from segue_service.inference.pending import RecommendRequest

MODELS = ("isdsrec:one_pass", "blend", "epic:inline")
STAGES = ("parse", "resolve", "network", "search", "rest of ranking", "reply")
spent = Counter()


def timed(stage, call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    spent[stage] += time.perf_counter() - began
    return result


def time_the_network(recommender):
    scorer = recommender.registry.of_bundle["isdsrec:one_pass"]
    graph, top = scorer._graph, scorer.vectors.top
    scorer._graph = lambda *arguments: timed("network", graph, *arguments)
    scorer.vectors.top = lambda *arguments: timed("search", top, *arguments)


def one_round(recommender, bodies, batch):
    spent.clear()

    def reply(job, ranked):
        return orjson.dumps(recommender._reply(job, ranked).to_reply())

    for start in range(0, len(bodies), batch):
        parse = RecommendRequest.model_validate_json
        requests = [timed("parse", parse, body) for body in bodies[start : start + batch]]
        jobs = [timed("resolve", recommender.prepare, request) for request in requests]
        for pair in zip(jobs, timed("rest of ranking", recommender.rank_jobs, jobs), strict=True):
            timed("reply", reply, *pair)
    spent["rest of ranking"] -= spent["network"] + spent["search"]
    return [1e6 * spent[stage] / len(bodies) for stage in STAGES]


def main():
    options = bundle_parser(__doc__).parse_args()
    histories = list(read_histories(options.bundle, options.log, 320).values())[:320]
    recommender = Recommender.load(options.bundle)
    time_the_network(recommender)
    cases = {
        (name, batch): [
            orjson.dumps({"history": h} | ModelKey.parse(name)._asdict()) for h in histories
        ]
        for name in filter(recommender.registry.of_bundle.__contains__, MODELS)
        for batch in (1, 8)
    }
    rounds = [
        [one_round(recommender, own, batch) for (_, batch), own in cases.items()] for _ in range(5)
    ]
    print_header("", "batch", *STAGES)
    for (name, batch), row in zip(cases, np.median(rounds, axis=0), strict=True):
        print_row(name, batch, *(f"{value:,.0f}" for value in row))
