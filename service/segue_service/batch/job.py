"""One scoring job, from its users to a published file."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from segue.errors import InputError
from segue.ranking.model_choice import ModelKey
from segue_service.batch.output import Output
from segue_service.batch.task import Batch, BatchResult
from segue_service.batch.users import Users

Engine = Callable[[Iterable[Batch]], Generator[BatchResult, None, None]]
"""From batches to the result of each, in order."""


@dataclass
class Counts:
    users: int
    rows: int
    popular_users: int
    """Users with no item in the catalog, who got `popular`."""
    users_without_items: int
    """Users for whom no item was left to recommend, and who so have no row."""
    external_users: int
    """Users in an experiment's external arm, who have no row either."""
    unknown_events: int


class Pass(NamedTuple):
    """One version's part of a job. It answers no user whose arm is another version's."""

    users: Users
    engine: Engine
    items: pl.DataFrame
    """The output's columns for each item of that version's catalog."""


def score_users(
    passes: Sequence[Pass], output: Output, batch_size: int, progress: Callable[[float], None]
) -> tuple[Counts, Counter[ModelKey]]:
    """Publish the file. Also gives how many users each model answered, but for `popular_users`."""
    total, written, answered, first_item = len(passes[0].users.ids), 0, 0, 0
    by_model: Counter[ModelKey | None] = Counter()
    try:
        for done, (users, engine, items) in enumerate(passes):
            with closing(engine(users.batches(batch_size))) as results:
                for first, result in zip(range(0, total, batch_size), results, strict=True):
                    result.rows["item"] += first_item
                    output.add(result.rows)
                    written += len(result.rows)
                    answered += int(np.count_nonzero(result.rows["rank"] == 1))
                    by_model += result.users_by_model
                    progress((done + min(1, (first + batch_size) / total)) / len(passes))
            first_item += len(items)
    except MemoryError as error:
        raise InputError(
            "Scoring ran out of memory. Pass a smaller --batch-size, or fewer --workers."
        ) from error
    every_item = pl.concat([own.items for own in passes], how="diagonal_relaxed")
    output.publish(passes[0].users.columns(), every_item)
    counts = Counts(
        users=total,
        rows=written,
        popular_users=by_model[None],
        users_without_items=by_model.total() - answered,
        external_users=total - by_model.total(),
        unknown_events=passes[0].users.unknown_events,
    )
    return counts, Counter({key: count for key, count in by_model.items() if key})
