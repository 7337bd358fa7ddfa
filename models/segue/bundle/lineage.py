"""Which versions have been live, which come from the same training, and which are still needed."""

import os
from collections.abc import Collection
from contextlib import suppress

from segue.bundle.manifest import Manifest
from segue.bundle.opening import Bundle
from segue.errors import BundleError

LINEAGE = "lineage"
HELD = "held"
IN_EXPERIMENTS = "in-experiments"


def is_held(bundle: Bundle) -> bool:
    """Whether a rollback is keeping new versions from going live."""
    return (bundle.path / HELD).exists()


def lineage(bundle: Bundle) -> list[str]:
    """The versions that have been live and still exist, in order, ending with the live one."""
    path, current = bundle.path / LINEAGE, bundle.current()
    names = path.read_text("utf-8", "replace").split() if path.exists() else []
    if current in names:
        names = names[: names.index(current)]
    existing = set(bundle.versions())
    return [name for name in (*names, current) if name is not None and name in existing]


def trainings(bundle: Bundle) -> dict[str, int]:
    """Each readable version's training, numbered from 1. A refresh has that of its source."""
    numbers: dict[str, int] = {}
    found = {}
    for name in bundle.versions():
        with suppress(BundleError):
            identity = _training_identity(bundle.peek(name).manifest)
            found[name] = numbers.setdefault(identity, len(numbers) + 1)
    return found


def earlier_training(bundle: Bundle) -> str | None:
    """The last version that was live with another training than today's."""
    training = trainings(bundle)
    live = training.get(bundle.current() or "")
    return next((n for n in reversed(lineage(bundle)) if training.get(n, live) != live), None)


def before_recounts(bundle: Bundle) -> str | None:
    """The last live version of today's training whose counts no `refresh --log` had moved on."""
    training = trainings(bundle)
    live = training.get(bundle.current() or "")
    own = [name for name in lineage(bundle) if name in training and training[name] == live]
    ends = {name: bundle.peek(name).manifest.data.counted_until or 0 for name in reversed(own)}
    return min(ends, key=ends.__getitem__, default=None)


def in_experiments(bundle: Bundle) -> set[str]:
    """The versions that are noted as named by an experiment's arm."""
    with suppress(FileNotFoundError):
        return set((bundle.path / IN_EXPERIMENTS).read_text("utf-8", "replace").split())
    return set()


def note_experiments(bundle: Bundle, versions: Collection[str]) -> None:
    """Replace that note. It takes no lock, as a training may hold that for hours."""
    if set(versions) != in_experiments(bundle):
        draft = bundle.path / f".{IN_EXPERIMENTS}.{os.getpid()}"
        draft.write_text("".join(f"{name}\n" for name in sorted(versions)), "utf-8")
        draft.replace(bundle.path / IN_EXPERIMENTS)


def needed_versions(bundle: Bundle) -> set[str]:
    """What pruning spares: what a rollback, the gate or an experiment needs, and a training that
    awaits promotion."""
    training = trainings(bundle)
    live = training.get(bundle.current() or "")
    others = [name for name, number in training.items() if number != live]
    newest_other = sorted(others, key=training.__getitem__)[-1:]
    older = filter(None, [earlier_training(bundle), before_recounts(bundle)])
    return {*lineage(bundle)[-2:], *older, *newest_other, *in_experiments(bundle)}


def _training_identity(manifest: Manifest) -> str:
    """What a refresh leaves as it is. The curves' timings tell apart two runs on the same log."""
    curves = [entry.curves for entry in manifest.models.values() if entry.curves]
    return repr((manifest.data.fingerprint, manifest.training, manifest.validation, curves))
