"""Where a request's time goes inside the process, beside the time of the graphs alone.

Each figure is the median of several rounds over the same histories, in microseconds a request.
It also times starting Python and importing the models, with the compiled loops cached and not.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

import numpy as np
import orjson
from load import arguments, read_histories

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.ranking.model_choice import ModelKey
from segue.runtimes.onnx import OnnxRuntime
from segue_service.inference.pending import RecommendRequest

MODELS = ("isdsrec:one_pass", "blend", "epic:inline")
STAGES = ("parse", "resolve", "graphs", "int8 scores", "rest of ranking", "reply")
IMPORT = "import segue.ranking.blend, segue.scorers.epic.scorer"
spent = Counter()


def timed(stage, call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    spent[stage] += time.perf_counter() - began
    return result


class TimedRuntime(OnnxRuntime):
    def graph(self, name, table=None):
        graph, stage = super().graph(name, table), "int8 scores" if "int8" in name else "graphs"
        return lambda *arrays: timed(stage, graph, *arrays)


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
    spent["rest of ranking"] -= spent["graphs"] + spent["int8 scores"]
    return [1e6 * spent[stage] / len(bodies) for stage in STAGES]


def import_seconds(code, cache):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache}
    )
    return f"{time.perf_counter() - began:.1f} s"


def main():
    parser = arguments(__doc__)
    parser.add_argument("--no-imports", action="store_true")
    options = parser.parse_args()
    histories = list(read_histories(options.bundle, options.log, 320).values())[:320]
    version = Bundle(options.bundle).open()
    recommender = Recommender(version, TimedRuntime(version))
    cases = {
        (name, batch): [
            orjson.dumps({"history": h} | ModelKey.parse(name)._asdict()) for h in histories
        ]
        for name in MODELS
        for batch in (1, 32)
    }
    rounds = [
        [one_round(recommender, own, batch) for (_, batch), own in cases.items()] for _ in range(5)
    ]
    print("| | batch |", " | ".join(STAGES), "| all ÷ graphs |")
    for (name, batch), row in zip(cases, np.median(rounds, axis=0), strict=True):
        cells = " | ".join(f"{value:,.0f}" for value in row)
        print(f"| {name} | {batch} | {cells} | {row.sum() / row[STAGES.index('graphs')]:.1f} |")
    if not options.no_imports:
        with tempfile.TemporaryDirectory() as cache:
            for label, code in (
                ("first", IMPORT),
                ("later", IMPORT),
                ("no loops", "import polars, pydantic, numpy"),
            ):
                print(f"Importing, {label}: {import_seconds(code, cache)}")


if __name__ == "__main__":
    main()
