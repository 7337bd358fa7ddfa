"""The semantic table: text vectors, reduced to the directions that tell items apart."""

import math
from collections.abc import Callable

import numpy as np

from segue.arrays import Floats
from segue.bundle.publishing import Draft
from segue.embedding.text import MATRIX, MEAN, Reduction
from segue_training.loop.run import Reporter
from segue_training.text.encoder import TextEncoder
from segue_training.text.language import MULTILINGUAL

MOST_FITTED = 50_000
"""Vectors, spread through the catalog, from which the principal components are found."""


def fit_reduction(vectors: Floats, components: int, whitening: float = 0.5) -> Reduction:
    """A `whitening` of 0 keeps each component's scale, and 1 evens them."""
    sample = vectors[:: len(vectors) // MOST_FITTED + 1]
    sample = sample[sample.any(axis=1)].astype(np.float64)
    mean = sample.sum(axis=0) / max(1, len(sample))
    variances, directions = np.linalg.eigh((sample - mean).T @ (sample - mean))
    variances, directions = variances[::-1][:components], directions[:, ::-1][:, :components]
    # A small catalog spans few directions. Whitening the others would only amplify rounding.
    spanned = variances > max(variances[0] * 1e-6, 1e-9)
    scale = np.where(spanned, np.maximum(variances, 1e-9) ** (-whitening / 2), 0)
    return Reduction(mean.astype(np.float32), (directions * scale).astype(np.float32))


def save_reduction(reduction: Reduction, draft: Draft) -> None:
    draft.save(MEAN, reduction.mean)
    draft.save(MATRIX, reduction.matrix)


def encode(
    encoder: TextEncoder,
    texts: list[str],
    reporter: Reporter,
    seconds_left: Callable[[], float] = lambda: math.inf,
) -> Floats | None:
    """Each text's vector, or None if the time ends first. What was encoded stays cached."""
    # Texts of like length share a chunk, so that little of it is padding.
    missing = sorted(encoder.uncached(texts), key=len)
    if not encoder.can_read(texts):
        reporter.warn(
            f"The encoder {encoder.name} has no words for the language of the item text, so the "
            f"text will help little. Train with a multilingual one: --encoder {MULTILINGUAL}"
        )
    done, work = 0, np.cumsum([len(text) for text in missing])
    for count in encoder.encode(missing):
        done += count
        reporter.progress("encoding item text", work[done - 1] / work[-1])
        if done < len(missing) and not seconds_left():
            return None
    return encoder.vectors(texts)
