"""One training run: from a log that has been read to a new version of a bundle."""

import gc
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from segue.bundle.manifest import Holdout, Manifest, ModelEntry
from segue.bundle.opening import RETIRED, SEMANTIC, Bundle, Version, sha256
from segue.bundle.publishing import Draft, publishing
from segue.data.event_log import EventLog, ItemTable
from segue.embedding.text import Reduction
from segue.errors import BundleError
from segue.live.edits import ItemEdits
from segue.readers.options import ReadOptions
from segue_training.config.settings import Settings
from segue_training.data.dataset import Dataset, build_dataset
from segue_training.data.ledger import Ledger
from segue_training.data.splits import plan_holdout
from segue_training.loop import checkpoints
from segue_training.loop.memory import check_memory
from segue_training.loop.run import Reporter, Run, find_device, has_fast_bfloat16, release_memory
from segue_training.release import catalogs
from segue_training.release.defaults import choose_defaults, judge_on_test
from segue_training.release.encoders import carry_encoder
from segue_training.release.gate import check_retraining
from segue_training.release.promotion import InUse, Outcome, judge, prune, release
from segue_training.text import semantic
from segue_training.text.table import can_encode, write_semantic_table
from segue_training.trainers import export, warm_start
from segue_training.trainers.blend import trainer as blend
from segue_training.trainers.model_trainers import TRAINERS, models_to_train

JUDGING_SHARE = 0.12
CATCH_UP_SHARE = 0.28
"""Of a limited time: for ranking held-out events, and for learning them."""


@dataclass(frozen=True)
class Options:
    """How to run, and what the service's store says. None of it is a setting of the bundle."""

    device: str = "cpu"
    resume: bool = False
    deadline: float = math.inf
    """On `time.monotonic`."""
    trust_remote_code: bool = False
    keep: int | None = None
    in_use: InUse = tuple
    promote: bool = True
    warm_start: bool = False
    last_erasure: float | None = None
    """When the store last erased a user, in Unix seconds."""
    edits: ItemEdits = field(default_factory=ItemEdits)
    """The store's. They win over the item file."""
    began: datetime = field(default_factory=lambda: datetime.now(UTC))
    """The log lacks every user who was erased before this time."""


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
    export.check_installed()
    warm = Bundle(out).open() if options.warm_start else None
    item_file, items = items, items or (catalogs.live_items(warm, log) if warm else log.titles)
    log, items = catalogs.with_edits(log, items, options.edits)
    precision = settings.mixed_precision and has_fast_bfloat16(device)
    folder = out / checkpoints.FOLDER
    run = Run(
        device,
        settings.seed,
        precision,
        folder,
        reporter,
        options.deadline,
        trust_remote_code=options.trust_remote_code,
    )
    if warm:
        warm, holdout = _starting_point(warm, log, items, settings, options, run)
        run = replace(run, warm=warm)
    else:
        holdout = plan_holdout(log, settings)
    if holdout.kind != settings.holdout:
        reporter.note("The log can't be cut by time, so the holdout is `sample`.")
    catalog_size = max(len(log.item_ids), len(items.frame) if items else 0)
    has_text = settings.encoder != "none" and bool(items and items.text_columns)
    check_memory(len(log.items), catalog_size, has_text, settings)
    data = build_dataset(log, items, holdout)
    if not len(data.split.validation):
        reporter.warn("No event is new enough to hold out, so there will be no figure.")
    catches_up = holdout.kind == "visits"

    with publishing(out) as publisher:
        draft = publisher.draft()
        columns = items.text_columns if items else ()
        encoder = write_semantic_table(draft, data, columns, settings, run)
        encoder_files = carry_encoder(encoder, draft, publisher.bundle, reporter) if encoder else {}
        manifest = Manifest(
            version=draft.path.name,
            created=datetime.now(UTC),
            first_trained=warm.manifest.first_trained if warm else options.began,
            default_model=next(name for name in models if not TRAINERS[name].baseline),
            exclude_seen=data.exclude_seen,
            event_types=data.event_types,
            title_column=data.catalog.title_column,
            text_columns=columns,
            encoder=encoder.name if encoder else None,
            encoder_revision=encoder.revision if encoder else None,
            encoder_files=encoder_files,
            data=data.summary,
            holdout=holdout,
            reading=reading.to_store(items.id_column if items else None),
            training=settings.model_dump(mode="json"),
            models={},
        )
        text = sha256(draft.file(f"{SEMANTIC}.npy"))
        identity = repr((data.summary, settings, text, warm and warm.manifest.version))
        if not checkpoints.prepare(folder, identity, options.resume) and options.resume:
            reporter.warn(f"{out} has no unfinished run to resume. Starting from the beginning.")

        stage = run.share(1 - CATCH_UP_SHARE) if catches_up else run
        so_far = _train_models(data, settings, stage.share(1 - JUDGING_SHARE), manifest, draft)
        live = None
        with suppress(BundleError):
            live = publisher.bundle.peek().manifest
        manifest = choose_defaults(so_far, live, data, settings.validation_cases, stage.share(0.6))
        if catches_up:
            so_far = replace(so_far, manifest=manifest)
            manifest = judge_on_test(so_far, data, settings.validation_cases, stage)
            measured_draft, draft = draft, publisher.draft()
            measured = draft.add_measured(measured_draft, manifest)
            whole = build_dataset(log, items, holdout.model_copy(update={"learned": True}))
            manifest = _catch_up(measured, data, whole, settings, run.share(0.85), draft)
        if log.times is not None:
            # A refresh may count a period that was held out by time. A sample stays held out.
            ledger = Ledger.of(data.log)
            (ledger[data.split.training] if holdout.kind == "time" else ledger).save(draft)
        catalog = Version(draft.path, manifest).catalog()
        catalogs.keep_retired(draft, catalog, item_file, publisher.bundle, reporter.warn)
        version = publisher.commit(draft, manifest)

        check = partial(check_retraining, version, data=data, run=run, publisher=publisher)
        refusal = judge(publisher.bundle, check, reporter.warn)
        outcome = release(publisher, version, refusal, options.promote)
        prune(publisher, options.keep, options.in_use, reporter.warn)
        shutil.rmtree(folder)
        return outcome


def _starting_point(
    live: Version,
    log: EventLog,
    items: ItemTable | None,
    settings: Settings,
    options: Options,
    run: Run,
) -> tuple[Version | None, Holdout]:
    """The version that a warm start goes on from, unless it must start afresh, and its holdout."""
    warm_start.check_same_networks(settings, live)
    warm_start.last_known_time(live, log)  # Refuses a log that has no times.
    if warm_start.must_forget(live.manifest, options.last_erasure):
        run.reporter.note("Training from the start, so that the weights forget erased users.")
    elif not live.manifest.encoder and can_encode(log, items, settings, run):
        run.reporter.note("Training from the start, as the live version has not read item text.")
    else:
        return warm_start.starting_point(log, settings, live)
    return None, plan_holdout(log, settings)


def _catch_up(
    measured: Version, data: Dataset, whole: Dataset, settings: Settings, run: Run, draft: Draft
) -> Manifest:
    """Write the version to serve: the measured one, warm-started on the held-out period too."""
    run.reporter.note("Measured. Now learning the held-out period too.")
    entries = dict(measured.manifest.models)
    if "blend" in entries:
        entries["blend"] = blend.learn_test_period(data, settings, run.share(0.5), measured)
    start = replace(measured, manifest=measured.manifest.model_copy(update={"models": entries}))
    draft.save(SEMANTIC, measured.table(SEMANTIC)[data.catalog.lookup(whole.catalog.ids)])
    if reduction := Reduction.load(measured):
        semantic.save_reduction(reduction, draft)
    changes = {"version": draft.path.name, "data": whole.summary, "holdout": whole.holdout}
    manifest = measured.manifest.model_copy(update=changes | {"event_types": whole.event_types})

    folder = run.checkpoints / "catch-up"
    folder.mkdir(exist_ok=True)
    trained = _train_models(
        whole, settings, replace(run, warm=start, checkpoints=folder), manifest, draft
    )
    # The modes that validation chose stay, and so do the curves that show how they were trained.
    models = {
        name: entries[name].model_copy(update={"config": entry.config})
        for name, entry in trained.manifest.models.items()
    }
    return manifest.model_copy(update={"models": models})


def _train_models(
    data: Dataset, settings: Settings, run: Run, manifest: Manifest, draft: Draft
) -> Version:
    """Each model gets its share of the time that is left, so what one saves goes to the rest."""
    draft.save_catalog(data.catalog.frame)
    draft.save(RETIRED, np.zeros(0, np.int64))
    if run.warm:
        data = warm_start.favour_new_events(data, data.log, run.warm)
        settings = warm_start.shorten(settings)
    models = models_to_train(settings)
    shares = [TRAINERS[name].time_share for name in models]
    fixed = [TRAINERS[name].item_seconds * data.summary.items for name in models]
    entries: dict[str, ModelEntry] = {}
    for at, name in enumerate(models):
        so_far = Version(draft.path, manifest.model_copy(update={"models": dict(entries)}))
        stage = run.share(shares[at] / sum(shares[at:]), sum(fixed[at:]))
        stage = replace(stage, deadline=min(stage.deadline + fixed[at], run.deadline))
        entries[name] = TRAINERS[name].steps.train(data, settings, stage, so_far, draft)
        gc.collect()  # An exported program is a large cycle.
        release_memory()
    return Version(draft.path, manifest.model_copy(update={"models": entries}))
