"""Reading a bundle: `DIR/versions/<version>/` never changes, and `DIR/current` names one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np
import polars as pl
from pydantic import ValidationError

from segue.arrays import Array
from segue.bundle.copies import ChecksumError, PrivateCopies, verify
from segue.bundle.copies import sha256 as sha256
from segue.bundle.manifest import FORMAT_VERSION, Manifest
from segue.bundle.upgrade import upgrade
from segue.data.catalog import Catalog
from segue.errors import BundleError, describe

MANIFEST = "manifest.json"
CATALOG = "catalog.parquet"
SEMANTIC = "semantic"
"""[catalog, width]: unit text vectors. The width is 0 in a bundle trained on IDs alone."""
RETIRED = "retired"
"""The items that are understood in histories, but never returned."""
RETIRED_IDS = "retired_ids.json"
"""The IDs that stay retired until an item file lists them, also once they leave the catalog."""
MEASURED = "measured"
"""A subfolder with a whole version of its own, which only evaluation reads. See `measured`."""
ENCODERS = "encoders"
"""The bundle's folder of text encoders, which its versions share. A file's name is its SHA-256."""
REMEDY = "Copy the bundle again, run `segue rollback`, or train a new version."


@dataclass(frozen=True)
class Version:
    """One version's folder."""

    path: Path
    manifest: Manifest
    copies: PrivateCopies | None = field(default=None, compare=False, repr=False)
    """If set, files are read through checked copies, and the folder may change meanwhile."""
    _tables: WeakValueDictionary[str, Array] = field(
        default_factory=WeakValueDictionary, init=False, compare=False, repr=False
    )
    """The tables that are in use, so that the models that read one hold it once."""

    def file(self, name: str) -> Path:
        """Where to read one of the version's files. Never build that path from `path`."""
        with _reading(self.path, name) as path:
            if self.copies is None or name not in self.manifest.files:
                return path
            return self.copies.of(path, self.manifest.files[name]) or path

    def encoder_file(self, name: str) -> Path:
        """One of the encoder's files, checked. No model needs it, so `checked` doesn't look."""
        digest = self.manifest.encoder_files[name]
        with _reading(self.path.parent.parent, f"{ENCODERS}/{digest}") as path:
            verify(path, digest)
            return path

    def has(self, name: str) -> bool:
        """A version that is still being trained has files that its manifest doesn't list yet."""
        return (self.path / name).exists() or name in self.manifest.files

    def can_map(self, name: str) -> bool:
        """Whether `file(name)` is safe to memory-map. If not, read it into memory."""
        return self.copies is None or self.file(name) != self.path / name

    def table(self, name: str) -> Array:
        """A read-only array, memory-mapped where that is safe, so that workers share one copy."""
        name = f"{name}.npy"
        if (in_use := self._tables.get(name)) is not None:
            return in_use
        mode: Literal["r"] | None = "r" if self.can_map(name) else None
        table = np.asarray(np.load(self.file(name), mmap_mode=mode, allow_pickle=False))
        table.flags.writeable = False
        if self.copies is not None:  # Otherwise the file may yet be written again.
            self._tables[name] = table
        return table

    def catalog(self) -> Catalog:
        return Catalog(self.catalog_frame(), self.manifest.title_column)

    def catalog_frame(self) -> pl.DataFrame:
        return pl.read_parquet(self.file(CATALOG), glob=False)

    def retired_ids(self) -> set[str]:
        if RETIRED_IDS in self.manifest.files:
            return set(json.loads(self.file(RETIRED_IDS).read_bytes()))
        retired = self.table(RETIRED)
        return set(self.catalog_frame()["item_id"].gather(retired) if len(retired) else ())

    def measured(self) -> "Version | None":
        """The models as they were before they learned the held-out period, if those were kept."""
        folder = self.path / MEASURED
        return Version(folder, _read_manifest(folder)).checked() if folder.is_dir() else None

    def checked(self) -> "Version":
        """This version with every hash checked, safe from whatever then happens to its folder."""
        for name, digest in self.manifest.files.items():
            with _reading(self.path, name) as path:
                verify(path, digest)
        # Windows needs no copies, as it refuses to overwrite a file that is mapped.
        return self if os.name == "nt" else replace(self, copies=PrivateCopies())


class Bundle:
    """A folder of versions, one of which is live."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def versions(self) -> list[str]:
        """Every version's name, oldest first."""
        found = (self.path / "versions").glob("[!.]*")
        return sorted(path.name for path in found if path.is_dir())

    def current(self) -> str | None:
        """The live version's name, if there is one."""
        try:
            return (self.path / "current").read_text("utf-8-sig", "replace").strip() or None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise BundleError(f"{error.filename} can't be read: {error.strerror}.") from error

    def open(self, version: str | None = None) -> Version:
        """A version, by default the live one, with every file checked against its hash."""
        return self.peek(version).checked()

    def peek(self, version: str | None = None) -> Version:
        """A version with only its manifest checked."""
        name = version or self.current()
        if name is None:
            cause = "has no live version" if self.path.is_dir() else "is not a folder"
            raise BundleError(
                f"{self.path} {cause}. Give the folder that `segue train --out` wrote."
            )
        if name not in self.versions():
            raise BundleError(
                f"{self.path} has no version {name[:80]!r}. "
                "See `segue versions`, and choose one with `segue promote`."
            )
        folder = self.path / "versions" / name
        return Version(folder, _read_manifest(folder))


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    path, damaged = folder / name, f"{folder} is damaged: {name}"
    try:
        if not path.is_file():
            raise BundleError(f"{damaged} is missing. {REMEDY}")
        yield path
    except ChecksumError:
        raise BundleError(f"{damaged} does not match its checksum. {REMEDY}") from None
    except OSError as error:
        raise BundleError(f"{path} can't be read: {error.strerror}.") from error


def _read_manifest(folder: Path) -> Manifest:
    damaged = f"{folder} is damaged: {MANIFEST}"
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if (found := fields["format_version"]) > FORMAT_VERSION:
            raise BundleError(
                f"{folder} has bundle format {found}, which is newer than this Segue's format "
                f"{FORMAT_VERSION}. Upgrade Segue."
            )
        upgrade(fields)
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise BundleError(f"{damaged} is invalid ({describe(error)}). {REMEDY}") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BundleError(f"{damaged} can't be read ({error}). {REMEDY}") from error
