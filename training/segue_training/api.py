"""`segue_training.train`: read a log and its items, and train a new version of a bundle.

Importing this module is quick. polars and torch load when `train` is called.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from segue.errors import InputError, needs_extra
from segue.readers.options import FLAGS, ReadOptions, split_names
from segue.readers.summary import all_warnings, summary_lines

if TYPE_CHECKING:
    from segue.data.read_report import Report
    from segue.readers.sources.table import Source
    from segue_training.loop.run import Reporter
    from segue_training.release.promotion import Outcome

logger = logging.getLogger("segue.training")


@dataclass(frozen=True)
class Trained:
    """The result of `train`."""

    version: str
    live: bool
    """False if a rollback holds the bundle, if it was refused, or with `promote=False`."""
    refusal: str | None
    """Why the new version may not replace the live one."""
    default_model: str
    figures: dict[str, dict[str, float]]
    """Validation figures by model and metric, such as `figures["popular"]["ndcg@10"]`."""
    report: "Report" = field(repr=False)
    """How the log was read."""
    outcome: "Outcome" = field(repr=False)


class _LoggingReporter:
    def progress(self, stage: str, fraction: float) -> None:
        logger.debug("%s: %.0f%%", stage, 100 * fraction)

    def note(self, message: str) -> None:
        logger.info(message)

    def warn(self, message: str) -> None:
        logger.warning(message)


def train(
    events: "Source | list[Source]",
    items: "Source | None" = None,
    *,
    out: str | Path,
    preset: str | None = None,
    max_minutes: float | None = None,
    models: str | Sequence[str] | None = None,
    encoder: str | Path | None = None,
    holdout: str | None = None,
    target_events: str | Sequence[str] | None = None,
    config: str | Path | None = None,
    seed: int | None = None,
    device: str = "cpu",
    resume: bool = False,
    warm_start: bool = False,
    trust_remote_code: bool = False,
    keep: int | None = None,
    promote: bool = True,
    state_dir: str | Path | None = None,
    redis_url: str | None = None,
    redis_prefix: str | None = None,
    reporter: "Reporter | None" = None,
    **reading: Any,
) -> Trained:
    """Train a new version of the bundle at `out`.

    `events` and `items` are paths, URLs, or pandas, polars or Arrow frames. A list of `events`
    is read as one log. The keywords are the flags of `segue train`, including those that say how
    data is read, such as `user_column="buyer"` or `where={"country": "France"}`.

    Users whom the service's store has erased are left out, and its item edits win over `items`.
    Progress and warnings go to `reporter`, or else to the logger "segue.training". Bad input raises
    a `SegueError`.
    """
    began, now = time.monotonic(), datetime.now(UTC)
    from segue.bundle.opening import Bundle
    from segue.readers.events import read_log_and_items
    from segue_service.stores.client import StoreClient
    from segue_training.config.presets import PRESETS, load_settings

    if unknown := reading.keys() - FLAGS:
        raise TypeError(f"train() got an unexpected keyword argument {min(unknown)!r}")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"--preset must be one of {', '.join(PRESETS)}.")
    if max_minutes is not None and not max_minutes > 0:
        raise InputError("--max-minutes must be above 0.")
    if keep is not None and keep < 1:
        raise InputError("--keep must be at least 1.")
    if str(out).startswith("s3:/"):
        raise InputError("--out must be a folder. Train there, then copy the bundle to S3.")
    out, reporter = Path(out).expanduser(), reporter or _LoggingReporter()
    options = ReadOptions.from_flags(reading)
    live = Bundle(out).peek().manifest if warm_start else None
    if live:
        options = options.over(ReadOptions.model_validate(live.reading))
    settings = load_settings(
        preset or (live.training if live else "default"),
        None if config is None else Path(config),
        models=None if models is None else split_names(models),
        encoder=None if encoder is None else str(encoder),
        holdout=holdout,
        target_events=split_names(target_events) if target_events else None,
        seed=seed,
    )

    store = StoreClient(out, state_dir, redis_url, redis_prefix)
    last_erasure = store.last_erasure()
    log, item_table = read_log_and_items(events, items, options)
    read = len(log.items)
    log = store.without_erased(log)
    if skipped := read - len(log.items):
        reporter.note(f"Skipped events of erased users: {skipped:,}")
    if edits := store.item_edits():
        reporter.note(f"Items with edits in the store: {len(set().union(*edits.cells.values())):,}")
    if reading.get("title_column") and items is None and not log.titles:
        raise InputError("The log has no column that --title-column names. Pass --items too.")
    for line in summary_lines(log, item_table):
        reporter.note(line)
    for message in all_warnings(log, item_table):
        reporter.warn(message)

    with needs_extra("cpu,train"):
        from segue_training import pipeline

        running = pipeline.Options(
            device=device,
            resume=resume,
            deadline=began + 60 * (max_minutes or math.inf),
            trust_remote_code=trust_remote_code,
            keep=keep,
            in_use=store.arm_versions,
            promote=promote,
            warm_start=warm_start,
            last_erasure=last_erasure,
            edits=edits,
            began=now,
        )
        recorded = options.with_findings(log.report, item_table)
        outcome = pipeline.train(log, item_table, out, settings, reporter, running, recorded)
    manifest = outcome.version.manifest
    return Trained(
        version=manifest.version,
        live=outcome.live,
        refusal=outcome.refusal,
        default_model=manifest.default_model,
        figures=manifest.validation,
        report=log.report,
        outcome=outcome,
    )
