"""A new version with changed items or fresher counts, and no retraining."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue.bundle.manifest import Manifest
from segue.bundle.opening import RETIRED, SEMANTIC, Bundle, Version
from segue.bundle.publishing import Draft, publishing
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog, ItemTable
from segue.embedding.text import Reduction, item_texts
from segue.errors import InputError
from segue.live.edits import ItemEdits
from segue_training.loop.run import Reporter
from segue_training.release import catalogs
from segue_training.release.gate import check_catalog
from segue_training.release.promotion import InUse, Outcome, judge, prune, release
from segue_training.release.recount import recount
from segue_training.text import semantic
from segue_training.text.encoder import NOT_THE_SAME, TextEncoder
from segue_training.trainers.model_trainers import TRAINERS


@dataclass(frozen=True)
class Changes:
    """How a refreshed version differs from the live one. The first counts are of items."""

    added: int
    changed: int
    retired: int
    encoded: int
    """Items whose text is new or different."""
    restored: int = 0
    """Retired items that are listed again."""
    events: int = 0
    """The log's events that the live version had not counted."""
    written: bool = True
    """False if the bundle already had a version with these very contents."""


def refresh(
    bundle: Path,
    items: ItemTable | None,
    reporter: Reporter,
    replace: bool = False,
    keep: int | None = None,
    trust_remote_code: bool = False,
    log: EventLog | None = None,
    edits: ItemEdits | None = None,
    in_use: InUse = tuple,
) -> tuple[Outcome, Changes]:
    """`edits` win over `items`. With `replace`, retire every item that is in neither."""
    edits = edits or ItemEdits()
    Bundle(bundle).peek()  # Refuse a wrong path before `publishing` makes a folder there.
    with publishing(bundle) as publisher:
        old = publisher.bundle.open()
        catalog = old.catalog().frame
        update = catalog.clear() if items is None else items.frame
        before, frame = catalogs.merge(catalog, update)
        if log is not None:
            frame = catalogs.with_log_items(frame, log, old.manifest.title_column)
        if edits:
            frame = edits.applied_to(frame)
            before = pl.concat([before, frame.clear()], how="diagonal_relaxed")
        listed = set(update["item_id"])
        lacking = set(frame["item_id"]) - edits.added if replace else set()
        retired_ids = (old.retired_ids() | lacking) - listed
        was_retired = np.isin(np.arange(len(frame)), old.table(RETIRED))
        is_retired = catalogs.is_among(frame, retired_ids)
        is_retired |= was_retired & ~catalogs.is_among(frame, listed)

        draft = publisher.draft()
        manifest, encoded, events = _drafted(old.manifest, draft, len(frame)), 0, 0
        is_new = not frame.equals(catalog) or (is_retired != was_retired).any()
        if is_new:
            catalogs.save_retired(draft, is_retired, retired_ids)
            manifest, encoded = write_catalog(draft, old, frame, reporter, trust_remote_code)
        if log is not None:
            manifest, events = recount(log, Catalog(frame), old, manifest, draft, reporter)
        version = old
        if is_new or events:
            draft.fill_from(old)
            version = publisher.commit_if_new(draft, manifest)

        refusal = judge(publisher.bundle, partial(check_catalog, version), reporter.warn)
        changes = Changes(
            added=len(frame) - len(catalog),
            changed=int(frame.head(len(before)).to_struct().ne_missing(before.to_struct()).sum()),
            retired=int((is_retired & ~was_retired).sum()),
            encoded=encoded,
            restored=int((was_retired & ~is_retired).sum()),
            events=events,
            written=version.manifest.version == manifest.version,
        )
        outcome = release(publisher, version, refusal)
        prune(publisher, keep, in_use, reporter.warn)
        return outcome, changes


def write_catalog(
    draft: Draft, old: Version, frame: pl.DataFrame, reporter: Reporter, trust_remote_code: bool
) -> tuple[Manifest, int]:
    """Write the catalog, and every table of the old version that has a row for each item.

    `frame` starts with the old items, in their order. Returns the draft's manifest, and the number
    of items whose text had to be encoded.
    """
    manifest, catalog = old.manifest, old.catalog().frame
    added = len(frame) - len(catalog)
    vectors = np.pad(old.table(SEMANTIC), ((0, added), (0, 0)))
    reworded = np.zeros(0, np.int64)
    if manifest.encoder is not None:
        texts = np.array(item_texts(frame, manifest.text_columns), object)
        old_texts = np.array(item_texts(catalog, manifest.text_columns) + [""] * added, object)
        reworded = np.flatnonzero(texts != old_texts)
        vectors[reworded] = _encode(texts[reworded].tolist(), old, reporter, trust_remote_code)
    if blank := int((~vectors[len(catalog) :].any(axis=1)).sum()):
        cause = "have no text" if manifest.encoder else "join a bundle trained on IDs alone"
        reporter.warn(f"{blank:,} new items {cause}, so the networks can't tell them apart.")

    draft.save_catalog(frame)
    draft.save(SEMANTIC, vectors)
    manifest = _drafted(manifest, draft, len(frame))
    for name in filter(manifest.models.__contains__, TRAINERS):
        TRAINERS[name].steps.refresh(old, Version(draft.path, manifest), draft)
    return manifest, len(reworded)


def _drafted(old: Manifest, draft: Draft, items: int) -> Manifest:
    data = old.data.model_copy(update={"items": items})
    return old.model_copy(
        update={"version": draft.path.name, "created": datetime.now(UTC), "data": data}
    )


def _encode(texts: list[str], old: Version, reporter: Reporter, trust_remote_code: bool) -> Floats:
    """Text vectors, reduced as the old version's were."""
    if old.manifest.encoder is None or not any(texts):
        return np.zeros((len(texts), old.table(SEMANTIC).shape[1]), np.float32)
    encoder = TextEncoder(
        old.manifest.encoder, "cpu", trust_remote_code, old.manifest.encoder_revision
    )
    vectors = semantic.encode(encoder, texts, reporter)
    assert vectors is not None
    reduction = Reduction.load(old)
    expected = old.table(SEMANTIC).shape[1] if reduction is None else len(reduction.mean)
    if vectors.shape[1] != expected:
        raise InputError(f"{encoder.name} {NOT_THE_SAME}")
    return vectors if reduction is None else reduction(vectors)
