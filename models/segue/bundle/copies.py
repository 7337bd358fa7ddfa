"""Private copies of a version's files, which nothing done to the bundle's folder can reach.

Tables are memory-mapped. If a mapped file is overwritten in place, as `cp -r` and
`rsync --inplace` do, its readers see other numbers or die of SIGBUS. So they map a copy instead.

A copy is named by its SHA-256, so all of a user's processes map the same one and share its memory.
Each holds a shared lock on it, and the last to let go deletes it. A copy that nobody holds was left
by a killed process, may be incomplete, and is never used.
"""

import hashlib
import logging
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

SHARED_MEMORY = Path("/dev/shm")


class ChecksumError(Exception):
    """A file is not the one that the manifest describes."""


class PrivateCopies:
    """Makes each copy when it is first asked for, and holds it for as long as this object lives."""

    def __init__(self) -> None:
        self._paths: dict[str, Path | None] = {}
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)

    def of(self, source: Path, digest: str) -> Path | None:
        """A copy of `source`, whose SHA-256 must be `digest`. None if no folder can take one."""
        if not self._paths:
            remove_unused()
        if digest not in self._paths or ((path := self._paths[digest]) and not path.exists()):
            self._paths[digest] = self._copy(source, digest)
        return self._paths[digest]

    def _copy(self, source: Path, digest: str) -> Path | None:
        for folder in _folders():
            with suppress(OSError):
                if self._hold_shared(source, folder / digest):
                    return folder / digest
        if None not in self._paths.values():
            logging.getLogger("segue").warning(
                "No temporary folder can take a copy of %s, so each process keeps its own tables "
                "in memory. To share them, set TMPDIR to a folder with more room.",
                source,
            )
        return None

    def _hold_shared(self, source: Path, path: Path) -> bool:
        """Hold the copy at `path`, making it if no process has. False if there is no room."""
        with ExitStack() as turn, ExitStack() as hold:
            # Processes take turns, so that none finds a copy that another is still writing.
            folder = os.open(path.parent, os.O_RDONLY)
            turn.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            _remove_if_unused(path)
            hold.callback(_remove_if_unused, path)
            while True:  # Until it is locked, another process may delete the file as unused.
                copy = hold.enter_context(path.open("ab+"))
                fcntl.flock(copy, fcntl.LOCK_SH)
                if (found := os.fstat(copy.fileno())).st_nlink:
                    break
            if not found.st_size:
                # The disk may also hold the history store, so a copy never fills it.
                if shutil.disk_usage(path.parent).free < 2 * source.stat().st_size:
                    return False
                shutil.copyfile(source, path)
                verify(path, path.name)
            self._held.enter_context(hold.pop_all())
            return True


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(path: Path, digest: str) -> None:
    if sha256(path) != digest:
        raise ChecksumError


def remove_unused() -> None:
    """Delete the copies that killed processes have left."""
    for folder in _folders():
        for path in folder.iterdir():
            _remove_if_unused(path)


def _folders() -> Iterator[Path]:
    """This user's folders for copies, best first: in the temporary folder, and in shared memory."""
    if sys.platform == "win32":  # It has no `flock`.
        return
    parents = [SHARED_MEMORY]
    with suppress(OSError):
        parents.insert(0, Path(tempfile.gettempdir()))
    for parent in parents:
        folder = parent / f"segue-tables-{os.getuid()}"
        try:
            folder.mkdir(0o700, exist_ok=True)
            found = folder.lstat()
        except OSError:
            continue
        # Another user could have made the folder, to put their own tables in it.
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o22:
            yield folder


def _remove_if_unused(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # With no links it was deleted meanwhile, and `path` may name a new copy.
        if os.fstat(file.fileno()).st_nlink:
            path.unlink()
