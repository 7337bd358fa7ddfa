"""Writing a bundle. Whenever a writer dies, `current` still names a whole version."""

import io
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import filelock
import numpy as np
import polars as pl

from segue.arrays import Array
from segue.bundle.lineage import HELD, LINEAGE, is_held, lineage, needed_versions
from segue.bundle.manifest import FORMAT_VERSION, Manifest
from segue.bundle.opening import CATALOG, ENCODERS, MANIFEST, MEASURED, Bundle, Version, sha256
from segue.errors import BundleError

SCRATCH = ".scratch"
"""Holds whatever is half written or half deleted. Each writer empties it first."""


class Draft:
    """A version being written, which no reader can see.

    Files are built in memory, because NumPy's and polars' own writers don't report a full disk
    as one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, name: str) -> Path:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def save_catalog(self, frame: pl.DataFrame) -> None:
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        self.file(CATALOG).write_bytes(buffer.getbuffer())

    def save(self, name: str, table: Array) -> None:
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(table), allow_pickle=False)
        self.file(f"{name}.npy").write_bytes(buffer.getbuffer())

    def add_encoder_file(self, source: Path) -> str:
        """Copy a file that is to join the bundle's encoders with this version. Returns its hash."""
        waiting = self.path.parent / ENCODERS
        waiting.mkdir(exist_ok=True)
        copy = shutil.copyfile(source, waiting / source.name)
        return copy.replace(waiting / sha256(copy)).name

    def fill_from(self, version: Version) -> None:
        """Take from `version` each file that the draft lacks, and its measured version."""
        for name in version.manifest.files:
            if not self.file(name).exists():
                # Not linked, so that damage to one version leaves another to roll back to.
                shutil.copyfile(version.path / name, self.file(name))
        if (version.path / MEASURED).is_dir() and not (self.path / MEASURED).exists():
            shutil.copytree(version.path / MEASURED, self.path / MEASURED, copy_function=_link)

    def link_from(self, folder: Path) -> None:
        """Link each file that the draft lacks. Writing to one of them would change the original."""
        for path in list(folder.rglob("*")):
            if path.is_file() and not (own := self.file(str(path.relative_to(folder)))).exists():
                _link(path, own)

    def add_measured(self, measured: "Draft", manifest: Manifest) -> Version:
        """Seal another draft and move it into this one, where `Version.measured` finds it."""
        manifest = measured.seal(manifest)
        return Version(measured.path.rename(self.path / MEASURED), manifest)

    def seal(self, manifest: Manifest) -> Manifest:
        """Write the manifest with each file's hash. The measured version has its own."""
        names = (path.relative_to(self.path) for path in self.path.rglob("*") if path.is_file())
        own = sorted(name for name in names if name.parts[0] not in (MEASURED, MANIFEST))
        files = {name.as_posix(): sha256(self.path / name) for name in own}
        manifest = manifest.model_copy(update={"files": files, "format_version": FORMAT_VERSION})
        self.file(MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
        return manifest


class Publisher:
    """Adds versions to a bundle and switches between them. Get it from `publishing`."""

    def __init__(self, bundle: Bundle, scratch: Path, switch_lock: filelock.BaseFileLock) -> None:
        self.bundle = bundle
        self._scratch = scratch
        self._switch_lock = switch_lock
        self._expected_live = bundle.current()

    def draft(self) -> Draft:
        """An empty version, whose folder's name is the version's and sorts after all others."""
        while True:
            name = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
            with suppress(FileExistsError):  # Two drafts in one millisecond.
                (self._scratch / name).mkdir()
                return Draft(self._scratch / name)

    def commit(self, draft: Draft, manifest: Manifest) -> Version:
        """Make the draft a version, which is not yet live."""
        return self._add(draft, draft.seal(manifest))

    def commit_if_new(self, draft: Draft, manifest: Manifest) -> Version:
        """As `commit`, but give the live or the newest version instead if it has the same files."""
        manifest = draft.seal(manifest)
        for name in (self.bundle.current(), *self.bundle.versions()[-1:]):
            with suppress(BundleError):
                if (version := self.bundle.peek(name)).manifest.files == manifest.files:
                    return version.checked()
        return self._add(draft, manifest)

    def promote(self, version: str) -> None:
        """Make a version live, and end any hold."""
        with self._switch_lock:
            self.bundle.open(version)
            self._switch(version, after=lineage(self.bundle))
            (self.bundle.path / HELD).unlink(missing_ok=True)

    def promote_unless_overridden(self, version: str) -> bool:
        """As `promote`, unless there is a hold, or someone has switched since this writer began."""
        with self._switch_lock:
            if is_held(self.bundle) or self.bundle.current() != self._expected_live:
                return False
            self.promote(version)
            return True

    def rollback(self) -> str:
        """Go back to the version that was live before, and hold it until `promote`."""
        with self._switch_lock:
            earlier = [name for name in lineage(self.bundle) if name != self.bundle.current()]
            if not earlier:
                raise BundleError(
                    f"{self.bundle.path} has no earlier live version to go back to. "
                    "See `segue versions`, and choose one with `segue promote`."
                )
            self.hold(earlier[-1], after=earlier[-1])
            return earlier[-1]

    def hold(self, version: str, after: str) -> None:
        """Make a version live and hold it, as if nothing had been live since `after`."""
        with self._switch_lock:
            self.bundle.open(version)
            names = lineage(self.bundle)
            self._replace(HELD, version)
            self._switch(version, after=names[: names.index(after) + 1])

    def prune(self, keep: int, spared: Collection[str] = ()) -> list[str]:
        """Delete all but the newest `keep` versions, the `spared`, and `needed_versions`."""
        with self._switch_lock:
            needed = {*needed_versions(self.bundle), *spared}
            pruned = [name for name in self.bundle.versions()[:-keep] if name not in needed]
            for name in pruned:
                (self.bundle.path / "versions" / name).rename(self._scratch / f"pruned-{name}")
            self._prune_encoders()
        for name in pruned:
            shutil.rmtree(self._scratch / f"pruned-{name}")
        return pruned

    def _add(self, draft: Draft, manifest: Manifest) -> Version:
        for path in (*draft.path.rglob("*"), draft.path):
            _sync(path)
        self._add_encoder(manifest)
        folder = self.bundle.path / "versions" / manifest.version
        folder.parent.mkdir(exist_ok=True)
        draft.path.rename(folder)
        _sync(folder.parent)
        return Version(folder, manifest)

    def _add_encoder(self, manifest: Manifest) -> None:
        """A file that is there already is replaced, which mends it if it was damaged."""
        folder = self.bundle.path / ENCODERS
        for digest in manifest.encoder_files.values():
            if (waiting := self._scratch / ENCODERS / digest).exists():
                _sync(waiting)
                folder.mkdir(exist_ok=True)
                waiting.replace(folder / digest)
                _sync(folder)

    def _prune_encoders(self) -> None:
        """Delete the files that no version names, unless some manifest can't be read."""
        with suppress(BundleError):
            manifests = (self.bundle.peek(name).manifest for name in self.bundle.versions())
            named = {digest for each in manifests for digest in each.encoder_files.values()}
            for path in (self.bundle.path / ENCODERS).glob("*"):
                if path.name not in named and path.is_file():
                    path.unlink()

    def _switch(self, version: str, after: list[str]) -> None:
        self._replace(LINEAGE, "\n".join([*(name for name in after if name != version), version]))
        self._replace("current", version)
        self._expected_live = version

    def _replace(self, name: str, text: str) -> None:
        written = self._scratch / name
        written.write_text(text + "\n", "utf-8")
        _sync(written)
        written.replace(self.bundle.path / name)
        _sync(self.bundle.path)


@contextmanager
def publishing(path: str | Path, *, override: bool = False) -> Iterator[Publisher]:
    """Lock a bundle's folder, making it if need be, and clear what a dead writer left.

    One writer at a time holds `.lock`, for hours if it trains, and takes `.switch.lock` only for
    the moment of a switch. With `override`, for `rollback` and `promote`, only the second is taken.
    So they work beside a writer, which then leaves their choice alone.
    """
    bundle = Bundle(path)
    scratch = bundle.path / (f"{SCRATCH}-switch" if override else SCRATCH)
    try:
        bundle.path.mkdir(parents=True, exist_ok=True)
        switch_lock = filelock.FileLock(bundle.path / ".switch.lock")
        with switch_lock if override else filelock.FileLock(bundle.path / ".lock", blocking=False):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield Publisher(bundle, scratch, switch_lock)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except filelock.Timeout as error:
        raise BundleError(
            f"Another Segue command is writing to {bundle.path}. Wait for it to end."
        ) from error
    except OSError as error:
        raise BundleError(
            f"{bundle.path} can't be written: {error.strerror or error}. "
            "Free some space, or give a folder that you can write to."
        ) from error


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some network and Windows file systems have no hard links.
        shutil.copyfile(source, target)


def _sync(path: Path) -> None:
    if os.name == "posix":  # Windows can't open a folder, or sync a file opened to read.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
