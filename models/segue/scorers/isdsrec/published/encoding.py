"""Running the published network over a batch's histories."""

from collections.abc import Iterator, Sequence

import numpy as np

from segue.data.history import similar_lengths
from segue.runtimes import Graph
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.encoded import Encoded
from segue.scorers.isdsrec.published.inputs import Schedule, features
from segue.search.item_table import ItemTable


def graph_name(mode: str) -> str:
    """Each mode has its own graph, as `clean` skips the denoiser."""
    return f"isdsrec/{mode}"


def encode_published(
    batch: QueryBatch, trained: TrainedIsdsrec, step: int, table: ItemTable, graph: Graph
) -> Iterator[tuple[Sequence[int], Encoded]]:
    """Rows of the batch, and their call: one for each group of histories of similar length."""
    config, schedule = trained.settings, Schedule(trained)
    timeline, starts, ends = batch.sequences.timeline()
    for rows in similar_lengths(np.minimum(ends - starts, config.max_length)):
        windows = timeline.windows(starts[rows], ends[rows], config.max_length)
        inputs = features(windows, config, trained.scales)
        steps = np.full(len(rows), step)
        retention = schedule.retention(inputs.prior, steps)
        diffusion = (retention, steps) if step else ()
        users, attention, gate = graph(table.rows(windows.items), *inputs, *diffusion)
        present = windows.mask.view(np.uint8)
        yield rows.tolist(), Encoded(windows.items, present, users, attention, gate, retention)
