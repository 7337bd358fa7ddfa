"""Which SQLite store is a bundle's own, when no --state-dir is given.

The store is outside the bundle, which may be read-only, and is shipped and overwritten whole. Each
default store notes the path and the versions of its bundle, and so knows it again at another path.
The bundle has then moved, or else, if the old path still has a bundle, it is a copy.
"""

import contextlib
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue_service.stores.sqlite import FILE
from segue_service.telemetry import logging

NOTE = "bundle.json"
MOST_VERSIONS = 1_000


class Note(NamedTuple):
    path: str
    versions: list[str]
    """Their names, which are times to the millisecond."""


def default_state_dir(bundle: Path) -> Path:
    """The bundle's own store, which is a new one for a new bundle and for a copy."""
    bundle, notes = bundle.resolve(), _notes()
    if (folder := _own_folder(bundle, notes)) is None:
        _say_why_empty(bundle, notes)
        first = _first_folder(bundle)
        others = (Path(f"{first}-{number}") for number in itertools.count(2))
        folder = next(free for free in itertools.chain([first], others) if free not in notes)
    _write_note(folder, bundle, notes)
    return folder


def existing_state_dir(bundle: Path) -> Path | None:
    """The bundle's own store, or else that of the bundle that it is a copy of."""
    bundle, notes = bundle.resolve(), _notes()
    if own := _own_folder(bundle, notes):
        _write_note(own, bundle, notes)
    folders = [own] if own else _related(bundle, notes)
    return next((folder for folder in folders if (folder / FILE).exists()), None)


def note_versions(bundle: Path) -> None:
    """Keep the note current, as new versions replace all those that it lists."""
    bundle, notes = bundle.resolve(), _notes()
    for folder, note in notes.items():
        if note.path == str(bundle):
            _write_note(folder, bundle, notes)
            return


def _own_folder(bundle: Path, notes: dict[Path, Note]) -> Path | None:
    related = _related(bundle, notes)
    here = [folder for folder, note in notes.items() if note.path == str(bundle)]
    if (first := _first_folder(bundle)) not in notes and (first / FILE).exists():
        return first  # Segue 0.1 and 0.2 wrote no note.
    if known := [folder for folder in here if folder in related]:
        return known[0]
    moved = [folder for folder in related if not Bundle(notes[folder].path).versions()]
    if len(found := here + moved) > 1:
        choices = " or ".join(f"{folder} (last used by {notes[folder].path})" for folder in found)
        raise InputError(
            f"The histories of {bundle} could be those in {choices}. "
            "Give one as --state-dir, or delete the one that you no longer need."
        )
    return found[0] if found else None


def _say_why_empty(bundle: Path, notes: dict[Path, Note]) -> None:
    stores = platformdirs.user_data_path("segue").glob(f"*/{FILE}")
    if related := _related(bundle, notes):
        logging.write(
            "warning",
            f"{bundle} is a copy of {notes[related[0]].path}, and starts with no histories. "
            f"To share that one's, give --state-dir {related[0]}",
        )
    elif unknown := sorted(str(path.parent) for path in stores if path.parent not in notes):
        logging.write(
            "warning",
            f"{bundle} starts with no histories. If it has moved since Segue 0.2 served it, give "
            f"its store as --state-dir: {' or '.join(unknown)}",
        )


def _related(bundle: Path, notes: dict[Path, Note]) -> list[Path]:
    """The stores whose bundle has had one of this bundle's versions."""
    versions = set(Bundle(bundle).versions())
    return [folder for folder, note in notes.items() if not versions.isdisjoint(note.versions)]


def _first_folder(bundle: Path) -> Path:
    digest = hashlib.sha256(bytes(bundle)).hexdigest()[:12]
    return platformdirs.user_data_path("segue") / f"{bundle.name[:40]}-{digest}"


def _notes() -> dict[Path, Note]:
    notes = {}
    for path in sorted(platformdirs.user_data_path("segue").glob(f"*/{NOTE}")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            notes[path.parent] = Note(**json.loads(path.read_bytes()))
    return notes


def _write_note(folder: Path, bundle: Path, notes: dict[Path, Note]) -> None:
    earlier = notes[folder].versions if folder in notes else []
    note = Note(str(bundle), sorted({*earlier, *Bundle(bundle).versions()})[-MOST_VERSIONS:])
    if note != notes.get(folder):
        # A folder that can't be written to is for the store to report.
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = folder / f"{NOTE}.{os.getpid()}"
            draft.write_text(json.dumps(note._asdict()), "ascii")
            draft.replace(folder / NOTE)
