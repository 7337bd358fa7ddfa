"""One scoring job, from its users to a published file."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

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


def score_users(
    users: Users, engine: Engine, output: Output, batch_size: int, progress: Callable[[float], None]
) -> tuple[Counts, Counter[ModelKey]]:
    """Also gives how many users each model answered, apart from `popular_users`."""
    total, written, answered = len(users.ids), 0, 0
    by_model: Counter[ModelKey | None] = Counter()
    try:
        with closing(engine(users.batches(batch_size))) as results:
            for first, result in zip(range(0, total, batch_size), results, strict=True):
                output.add(result.rows)
                written += len(result.rows)
                answered += int(np.count_nonzero(result.rows["rank"] == 1))
                by_model += result.users_by_model
                progress(min(1, (first + batch_size) / total))
    except MemoryError as error:
        raise InputError(
            "Scoring ran out of memory. Pass a smaller --batch-size, or fewer --workers."
        ) from error
    counts = Counts(
        users=total,
        rows=written,
        popular_users=by_model[None],
        users_without_items=by_model.total() - answered,
        external_users=total - by_model.total(),
        unknown_events=users.unknown_events,
    )
    return counts, Counter({key: count for key, count in by_model.items() if key})
