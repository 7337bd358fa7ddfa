"""One training run: from a log that has been read to a new version of a bundle."""

import hashlib
import math
import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from segue.arrays import Floats
from segue.bundle import CATALOG, Version
from segue.logs.options import ReadOptions
from segue.logs.tables import EventLog, ItemTable
from segue.manifest import Holdout, Manifest
from segue.publishing import Draft, is_held, publishing
from segue_training import checkpoints, semantic
from segue_training.dataset import Dataset, build_dataset
from segue_training.defaults import choose_defaults
from segue_training.run import Reporter, Run, find_device, has_fast_bfloat16
from segue_training.settings import Settings
from segue_training.text_vectors import TextEncoder, item_texts
from segue_training.trainers import TRAINERS, models_to_train

ENCODING_SHARE = 0.6
VALIDATION_SHARE = 0.06


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what to learn. None of it is kept in the bundle."""

    device: str = "cpu"
    resume: bool = False
    deadline: float = math.inf
    """On `time.monotonic`."""
    trust_remote_code: bool = False
    keep: int | None = None


@dataclass(frozen=True)
class Outcome:
    version: Version
    live: bool


def train(
    log: EventLog,
    items: ItemTable | None,
    out: Path,
    settings: Settings,
    reporter: Reporter,
    options: Options,
    reading: ReadOptions = ReadOptions(),
) -> Outcome:
    device, models = find_device(options.device), models_to_train(settings)
    items = items or log.titles
    holdout = Holdout(
        kind=settings.holdout, seed=settings.seed, target_events=settings.target_events
    )
    data = build_dataset(log, items, holdout)
    columns = items.text_columns if items else ()
    texts = item_texts(data.catalog.frame, columns)

    with publishing(out) as publisher:
        precision = settings.mixed_precision and has_fast_bfloat16(device)
        run = Run(
            device, settings.seed, precision, out / checkpoints.FOLDER, reporter, options.deadline
        )
        vectors = _text_vectors(texts, data, settings.encoder, options, run.share(ENCODING_SHARE))
        identity = repr((data.summary, settings, texts if vectors is not None else None))
        resumed = checkpoints.prepare(
            run.checkpoints, hashlib.sha256(identity.encode()).hexdigest(), options.resume
        )
        if options.resume and not resumed:
            reporter.warn(f"{out} has no unfinished run to resume. Starting from the beginning.")

        draft = publisher.draft()
        data.catalog.frame.write_parquet(draft.file(CATALOG))
        draft.save("retired", np.zeros(0, np.int64))
        _write_semantic_table(draft, vectors, data, settings)
        manifest = Manifest(
            version=draft.path.name,
            created=datetime.now(UTC),
            default_model=next(name for name in models if not TRAINERS[name].baseline),
            exclude_seen=data.exclude_seen,
            event_types=data.event_types,
            title_column=data.catalog.title_column,
            text_columns=columns,
            encoder=None if vectors is None else settings.encoder,
            data=data.summary,
            holdout=holdout,
            reading=reading.model_dump(mode="json"),
            training=settings.model_dump(mode="json"),
            models={},
        )
        del vectors
        so_far = _train_models(models, data, settings, run, Version(draft.path, manifest), draft)
        manifest = choose_defaults(so_far, data, settings.validation_cases, run)

        version = publisher.commit(draft, manifest)
        if live := not is_held(publisher.bundle):
            publisher.promote(manifest.version)
        shutil.rmtree(run.checkpoints)
        if options.keep:
            publisher.prune(options.keep)
        return Outcome(version, live)


def _text_vectors(
    texts: list[str], data: Dataset, name: str, options: Options, run: Run
) -> Floats | None:
    if name == "none" or not any(texts[: data.summary.trained_items]):
        return None
    encoder = TextEncoder(name, options.device, options.trust_remote_code)
    vectors = semantic.encode_in_time(encoder, texts, run)
    if vectors is None:
        run.reporter.warn(
            "--max-minutes is too short to encode the item text, so this version trains on IDs "
            "alone. What was encoded is cached, and the next run goes on from there."
        )
    return vectors


def _write_semantic_table(
    draft: Draft, vectors: Floats | None, data: Dataset, settings: Settings
) -> None:
    if vectors is None:
        vectors = np.zeros((len(data.catalog), 0), np.float32)
    elif settings.text.components:
        trained = vectors[: data.summary.trained_items]
        reduction = semantic.Reduction.fit(
            trained, settings.text.components, settings.text.whitening
        )
        reduction.save(draft)
        vectors = reduction(vectors)
    draft.save(semantic.TABLE, vectors)


def _train_models(
    models: list[str], data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft
) -> Version:
    """Each model gets its share of the time that is left, so what one saves goes to the rest."""
    shares = [TRAINERS[name].time_share for name in models]
    run = run.share(1 - VALIDATION_SHARE)
    for at, name in enumerate(models):
        stage = run.share(shares[at] / sum(shares[at:]))
        entry = TRAINERS[name].steps.train(data, settings, stage, so_far, draft)
        models_so_far = {"models": so_far.manifest.models | {name: entry}}
        so_far = replace(so_far, manifest=so_far.manifest.model_copy(update=models_so_far))
    return so_far
