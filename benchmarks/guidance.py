"""What EPIC's guidance adds: `inline` less `post_hoc`, with seen items kept, at several beams.

The bundles are of one log, trained with different seeds. An event's NDCG@10 is averaged over them,
and the interval is over events. The times of the two modes come from the same run.
"""

import time
from dataclasses import replace

import numpy as np

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.figures import interval
from benchmarks.harness.logs import read_as_trained
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.data.visits import Question
from segue.ranking.loading import open_runtime
from segue_training.evaluation.held_out import held_out
from segue_training.evaluation.metrics import ndcg_of
from segue_training.evaluation.rankers import local_ranker

MODES = ("inline", "post_hoc")


def with_beam(version, beam):
    manifest = version.manifest.model_copy(deep=True)
    manifest.models["epic"].config["decoder"]["beam"] = beam
    version = replace(version, manifest=manifest)
    return Recommender(version, open_runtime(version))


def gains(recommender, log, split):
    """Each mode's NDCG@10 on every event, and its milliseconds of CPU time for one."""
    held = held_out(log, recommender.manifest, recommender.catalog, split)
    cases, seconds = held.questions[Question.NEXT_EVENT], dict.fromkeys(MODES, 0.0)
    parts = {mode: [] for mode in MODES}
    for chunk in cases.growing_chunks():
        for mode in MODES:
            began = time.process_time()
            ranked = local_ranker(recommender, model="epic", mode=mode, exclude_seen=False)(chunk)
            seconds[mode] += time.process_time() - began
            parts[mode].append(ndcg_of(ranked, chunk.answers))
    return [np.hstack(own) for own in parts.values()], [
        1000 * own / len(cases) for own in seconds.values()
    ]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("log")
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--beams", type=int, nargs="+", default=[2, 4, 8])
    options = parser.parse_args()
    log = read_as_trained(options.bundles[0], options.log)
    versions = [Bundle(path).open() for path in options.bundles]
    for beam in options.beams:
        runs = [gains(with_beam(version, beam), log, options.split) for version in versions]
        (inline, post_hoc), times = (np.mean(part, axis=0) for part in zip(*runs, strict=True))
        print(
            f"beam {beam}: inline {inline.mean():.4f} in {times[0]:.2f} ms, "
            f"post_hoc {post_hoc.mean():.4f} in {times[1]:.2f} ms, "
            f"{interval(inline - post_hoc)}; "
            f"inline by seed: {' '.join(f'{run[0][0].mean():.4f}' for run in runs)}"
        )
