"""A training's table of text vectors: which encoder makes it, and when it is left empty."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue.bundle.opening import SEMANTIC
from segue.bundle.publishing import Draft
from segue.data.event_log import EventLog, ItemTable
from segue.embedding.text import Reduction, item_texts
from segue.errors import InputError
from segue_training.config.settings import Settings
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run
from segue_training.text import language, semantic
from segue_training.text.encoder import TextEncoder

ENCODING_SHARE = 0.6
"""Of a limited time, at most."""


def write_semantic_table(
    draft: Draft, data: Dataset, columns: tuple[str, ...], settings: Settings, run: Run
) -> TextEncoder | None:
    """Returns the encoder, or None if the models are to train on IDs alone."""
    texts, trained = item_texts(data.catalog.frame, columns), data.summary.trained_items
    has_text = settings.encoder != "none" and any(texts[:trained])
    if run.warm and run.warm.manifest.encoder and not has_text:
        raise InputError("The live version reads item text, so --warm-start needs it in --items.")
    encoder = vectors = None
    if has_text and (run.warm is None or run.warm.manifest.encoder):
        encoder, vectors = _encode(texts, settings, run)
    if vectors is None:
        draft.save(SEMANTIC, np.zeros((len(texts), 0), np.float32))
        return None
    if components := settings.text.components:
        reduction = Reduction.load(run.warm) if run.warm else None
        reduction = reduction or semantic.fit_reduction(vectors[:trained], components)
        semantic.save_reduction(reduction, draft)
        vectors = reduction(vectors)
    draft.save(SEMANTIC, vectors.astype(settings.side_table_type(len(texts)), copy=False))
    return encoder


def can_encode(log: EventLog, items: ItemTable | None, settings: Settings, run: Run) -> bool:
    """Whether the log's items have text, and it can be encoded in time. It is then cached."""
    if items is None or settings.encoder == "none":
        return False
    in_log = items.frame.filter(pl.col("item_id").is_in(log.item_ids.implode()))
    if not any(item_texts(in_log, items.text_columns)):
        return False
    try:
        return _encode(item_texts(items.frame, items.text_columns), settings, run)[1] is not None
    except InputError as error:
        run.reporter.warn(f"Going on with IDs alone. {error}")
        return False


def _encode(texts: list[str], settings: Settings, run: Run) -> tuple[TextEncoder, Floats | None]:
    """The encoder, and each text's vector unless the time ran out."""
    name = (run.warm and run.warm.manifest.encoder) or settings.encoder
    name = language.suitable_encoder(texts) if name == "auto" else name
    revision = run.warm.manifest.encoder_revision if run.warm else None
    encoder = TextEncoder(name, str(run.device), run.trust_remote_code, revision)
    # A warm start can't do without the text, however long it takes.
    stage = replace(run, deadline=math.inf) if run.warm else run.share(ENCODING_SHARE)
    if (vectors := semantic.encode(encoder, texts, run.reporter, stage.seconds_left)) is None:
        run.reporter.warn(
            "--max-minutes is too short to encode the item text, so this version trains on "
            "IDs alone. What was encoded is cached, and the next run goes on from there."
        )
    return encoder, vectors
