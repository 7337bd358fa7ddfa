"""The files that a path names, on disk or on S3, and their bytes."""

import glob
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from segue.errors import InputError
from segue.readers import s3
from segue.readers.formats.limits import MIB, check_unpacked
from segue.readers.wording import cause, printable, without_password

# Spark and Hive keep their own notes in files and folders that start with "_" or ".".
_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e|manifest|thumbs\.db|desktop\.ini", re.I)


class NoRowsError(InputError):
    """A source exists, but holds no data."""


@dataclass(frozen=True)
class File:
    path: str
    size: int
    """0 for a pipe."""
    open: Callable[[], AbstractContextManager[Any]]

    @property
    def name(self) -> str:
        return printable(self.path, 300)

    def read(self) -> bytes:
        """The unpacked bytes, read in blocks so that a limit is met before memory is spent."""
        try:
            with self.open() as raw:
                file, data = io.BufferedReader(raw), io.BytesIO()
                stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
                while data.write(stream.read(MIB)):
                    check_unpacked(self.name, self.size or data.tell(), data.tell())
                return data.getvalue()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"{self.name} is a damaged gzip file ({cause(error)}). Copy or export it again."
            ) from error


def find_files(source: str | Path) -> list[File]:
    """A file, or the parts in a folder or glob, with part-2 before part-10."""
    files = _on_s3(str(source)) if s3.is_s3(source) else _on_disk(Path(source).expanduser())
    if files:
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.path))
    name = printable(without_password(str(source)), 300)
    if files is not None:
        raise NoRowsError(f"{name} holds no data files. Name a file, a folder of parts or a glob.")
    if re.match(r"[\w+]{2,}://", name) and not s3.is_s3(source):
        raise InputError(
            f"{name}: only postgresql:// and s3:// URLs are read. Export it to a file."
        )
    raise InputError(f"{name} doesn't exist. Name a file, a folder of parts or a glob.")


def _on_disk(path: Path) -> list[File] | None:
    """None if nothing is there."""
    if path.is_dir():
        inside = _data_in_folder(part.relative_to(path) for part in path.rglob("*"))
        paths = list(filter(Path.is_file, (path / part for part in inside)))
    elif path.exists():
        paths = [path]
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (
            paths := [one for one in matches if one.is_file() and not _NOT_DATA.match(one.name)]
        ):
            return None
    return [
        File(str(part), part.stat().st_size * part.is_file(), partial(io.FileIO, part))
        for part in paths
    ]


def _on_s3(url: str) -> list[File] | None:
    bucket = s3.Bucket(url)
    sizes = bucket.sizes(re.split(r"[*?\[]", bucket.key)[0])
    objects = [key for key in sizes if not key.endswith("/")]
    folder = f"{bucket.key.rstrip('/')}/".lstrip("/")
    if bucket.key in objects:
        keys = [bucket.key]
    elif inside := {PurePath(key[len(folder) :]): key for key in objects if key.startswith(folder)}:
        keys = [inside[part] for part in _data_in_folder(inside)]
    else:
        matches = (key for key in objects if fnmatchcase(key, bucket.key))
        if not (keys := [key for key in matches if not _NOT_DATA.match(PurePath(key).name)]):
            return None
    root = f"{s3.SCHEME}{bucket.name}/"
    return [File(root + key, sizes[key], partial(bucket.open, key)) for key in keys]


def _data_in_folder(relative_paths: Iterable[PurePath]) -> list[PurePath]:
    """Leave out tools' notes, and the impressions that `segue export` writes beside its events."""
    paths = [path for path in relative_paths if not any(map(_NOT_DATA.match, path.parts))]
    everything = {folder for path in paths for folder in (path, *path.parents)}
    impressions = {path.with_name("impressions") for path in everything if path.name == "events"}
    return [path for path in paths if impressions.isdisjoint(path.parents)]
