"""The store as one SQLite file, which the workers of one machine share."""

import asyncio
import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import orjson
import platformdirs

from segue_service.stores.store import FORMAT_VERSION, WRITE_SECONDS, Change, Result, StoreError

FILE = "histories.sqlite3"
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE records (key TEXT PRIMARY KEY, expires REAL, value BLOB NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
READ = """
    SELECT records.value FROM json_each(?) AS wanted
    LEFT JOIN records ON records.key = wanted.value AND (expires IS NULL OR expires > ?)
    ORDER BY wanted.key
"""
WRITE = """
    INSERT INTO records (key, value, expires) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires
"""
NEXT_ROWS = "SELECT rowid, expires FROM records WHERE rowid > ? ORDER BY rowid LIMIT 200"
DELETE_EXPIRED = "DELETE FROM records WHERE rowid BETWEEN ? AND ? AND expires <= ?"


def default_state_dir(bundle: Path) -> Path:
    digest = hashlib.sha256(bytes(bundle.resolve())).hexdigest()[:12]
    return platformdirs.user_data_path("segue") / f"{bundle.resolve().name[:40]}-{digest}"


class SqliteStore:
    """Reads run on the event loop, as in WAL mode no writer blocks them. Writes have a thread."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(folder / ".lock"):
                self._writer = self._connect()
                self._migrate()
            self._reader = self._connect()
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"The history store {self._path} can't be opened: {error}. "
                "Give a --state-dir on a local disk that you can write to."
            ) from error
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._swept = 0

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._faults():
            return _read(self._reader, keys)

    async def update(
        self, keys: Sequence[str], change: Change[Result], lifetime: float | None = None
    ) -> Result:
        def transaction() -> Result:
            with self._writer as database:
                database.execute("BEGIN IMMEDIATE")
                writes, result = change(_read(database, keys))
                expires = time.time() + lifetime if lifetime else None
                database.executemany(WRITE, [(k, v, expires) for k, v in writes.items() if v])
                deleted = [[key] for key, value in writes.items() if not value]
                database.executemany("DELETE FROM records WHERE key = ?", deleted)
            return result

        return await self._write(transaction)

    async def purge(self) -> None:
        await self._write(
            lambda: self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        )

    async def sweep(self) -> None:
        """Goes round the table a few rows at a time. An index on expiry would slow every write."""

        def step() -> None:
            rows, now = self._writer.execute(NEXT_ROWS, [self._swept]).fetchall(), time.time()
            self._swept = rows[-1][0] if rows else 0
            if any(expires and expires <= now for _, expires in rows):
                self._writer.execute(DELETE_EXPIRED, [rows[0][0], self._swept, now])

        # A full disk is for the writes to report.
        with contextlib.suppress(StoreError):
            await self._write(step)

    async def close(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, WRITE_SECONDS, isolation_level=None, check_same_thread=False
        )
        database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
        return database

    def _migrate(self) -> None:
        [found] = self._writer.execute("PRAGMA user_version").fetchone()
        if found > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has store format {found}, which is newer than this Segue's format "
                f"{FORMAT_VERSION}. Upgrade Segue."
            )
        if not found:
            self._writer.executescript(SCHEMA)

    async def _write(self, work: Callable[[], Result]) -> Result:
        give_up_at = time.monotonic() + WRITE_SECONDS

        def run() -> Result:
            if time.monotonic() > give_up_at:
                raise StoreError(f"{self._path} can't keep up with the writes.")
            with self._faults():
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"The history store {self._path} failed: {error}.") from error


def _read(database: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    return [
        value for (value,) in database.execute(READ, [orjson.dumps(keys).decode(), time.time()])
    ]
