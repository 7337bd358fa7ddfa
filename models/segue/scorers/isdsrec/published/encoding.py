"""Running the published network over a batch's histories."""

from collections.abc import Iterator

import numpy as np

from segue.arrays import Floats
from segue.data.history import similar_lengths
from segue.runtimes import Graph
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.encoded import Encoded
from segue.scorers.isdsrec.published.inputs import Schedule, features


def graph_name(mode: str) -> str:
    """Each mode has its own graph, as `clean` skips the denoiser."""
    return f"isdsrec/{mode}"


def encode_published(
    batch: QueryBatch, trained: TrainedIsdsrec, step: int, table: Floats, graph: Graph
) -> Iterator[Encoded]:
    """One call for each group of histories of similar length."""
    config, schedule = trained.settings, Schedule(trained)
    timeline, starts, ends = batch.sequences.timeline()
    for rows in similar_lengths(np.minimum(ends - starts, config.max_length)):
        windows = timeline.windows(starts[rows], ends[rows], config.max_length)
        inputs = features(windows, config, trained.scales)
        steps = np.full(len(rows), step)
        retention = schedule.retention(inputs.prior, steps)
        diffusion = (retention, steps) if step else ()
        users, attention, gate = graph(table[windows.items], *inputs, *diffusion)
        present = windows.mask.view(np.uint8)
        yield Encoded(rows, windows.items, present, users, attention, gate, retention)
