"""The store as one SQLite file, which the workers of one machine share."""

import asyncio
import contextlib
import errno
import math
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import orjson

from segue_service.stores.erasure_key import SECRET_FILE, Sealer
from segue_service.stores.store import (
    FORMAT_VERSION,
    GUESTS_PREFIX,
    HISTORY_PREFIX,
    MICROSECONDS,
    NOT_ERASED,
    OWNED_LOGS,
    PAGE_CELLS,
    WRITE_SECONDS,
    Change,
    Entries,
    Entry,
    Log,
    LogState,
    Result,
    StoreError,
    StoreSize,
    Swept,
    Writes,
)

FILE = "histories.sqlite3"
LOCK_POLL_SECONDS = 0.001
SWEEP_ROWS = 200
LOG_TABLE = "CREATE TABLE IF NOT EXISTS {0} (position INTEGER PRIMARY KEY, owner TEXT, data BLOB);"
OWNER_INDEX = "CREATE INDEX IF NOT EXISTS {0}_by_owner ON {0} (owner);"
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, expires REAL, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS cells (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS logs (name TEXT PRIMARY KEY, started, last, trimmed, size);
    {"".join(map(LOG_TABLE.format, Log))}
    {"".join(map(OWNER_INDEX.format, OWNED_LOGS))}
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
GROW_LOG = """
    INSERT INTO logs VALUES (?, ?, ?, 0, ?)
    ON CONFLICT (name) DO UPDATE SET last = excluded.last, size = size + excluded.size
"""
NEXT_ROWS = f"""
    SELECT rowid, key, expires, substr(value, -{len(NOT_ERASED)}) FROM records
    WHERE rowid > ? ORDER BY rowid LIMIT {SWEEP_ROWS}
"""

TEMPORARY_OS_ERRORS = {errno.ENOSPC, errno.EDQUOT}
TEMPORARY_SQLITE_ERRORS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY}


class SqliteStore:
    """Reads run on the event loop, as in WAL mode no writer blocks them. Writes have a thread.

    Every write and checkpoint holds one file lock. SQLite's own locks let a checkpoint run beside
    another process's write, which before SQLite 3.51.3 can corrupt the database (the "WAL-reset
    bug"). An automatic checkpoint is part of a commit, and so holds the lock too.

    If the disk is full or the file is locked at the start, each call tries to open it again.
    """

    def __init__(self, folder: Path, secrets: Sequence[str] = ()) -> None:
        self.sealer = Sealer(secrets, folder / SECRET_FILE)
        self._path = folder / FILE
        self._lock = filelock.FileLock(folder / ".lock")
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._swept = 0
        # The last process may have stopped between an erasure and its purge.
        self._purge_is_due = True
        try:
            self._open(WRITE_SECONDS)
        except (OSError, sqlite3.Error) as error:
            if not _is_temporary(error):
                raise StoreError(
                    f"The history store {self._path} can't be opened: {error}. "
                    "Give a --state-dir on a local disk that you can write to."
                ) from error
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._faults():
            return _read(await self._opened_reader(), keys)

    async def update(self, keys: Sequence[str], change: Change[Result]) -> Result:
        def transaction(database: sqlite3.Connection) -> Result:
            with database:
                database.execute("BEGIN IMMEDIATE")
                writes, result = change(_read(database, keys))
                _apply(database, writes)
            return result

        return await self._write(transaction)

    async def read_cells(self, cursor: str) -> tuple[dict[str, str], str]:
        query = f"SELECT key, value FROM cells WHERE key > ? ORDER BY key LIMIT {PAGE_CELLS}"
        with self._faults():
            rows = (await self._opened_reader()).execute(query, [cursor]).fetchall()
        return dict(rows), rows[-1][0] if len(rows) == PAGE_CELLS else ""

    async def logs(self) -> dict[Log, LogState]:
        with self._faults():
            rows = (await self._opened_reader()).execute("SELECT * FROM logs")
            return {Log(name): LogState(*state) for name, *state in rows}

    async def read_log(self, log: Log, after: int, limit: int) -> list[Entry]:
        return list(map(Entry._make, await self._read_log(log, after, limit)))

    async def read_feed(self, after: int, limit: int) -> Entries:
        rows = await self._read_log(Log.FEED, after, limit)
        return Entries([row[0] for row in rows], [row[1] for row in rows])

    async def read_newest(self, log: Log, owner: str, limit: int) -> list[bytes]:
        query = f"SELECT data FROM {log} WHERE owner = ? ORDER BY position DESC LIMIT ?"
        with self._faults():
            rows = (await self._opened_reader()).execute(query, [owner, limit])
            return [data for (data,) in rows]

    async def trim(self, log: Log, through: int) -> None:
        def transaction(database: sqlite3.Connection) -> None:
            with database:
                database.execute("BEGIN IMMEDIATE")
                _delete_records(database, log, "position <= ?", through)
                mark = "UPDATE logs SET trimmed = max(trimmed, ?) WHERE name = ?"
                database.execute(mark, [through, log])

        await self._write(transaction)

    async def purge(self) -> None:
        """Empty the write-ahead log, which holds old pages. `sweep` goes on if this fails."""
        self._purge_is_due = True
        give_up_at = time.monotonic() + WRITE_SECONDS
        while not await self._write(self._checkpoint):
            if time.monotonic() > give_up_at:
                raise StoreError(
                    f"Another program is reading {self._path}, so erased events are still in its "
                    "files. They will be overwritten once it has finished."
                )
            await asyncio.sleep(0.02)

    async def sweep(self, lifetime: float | None) -> Swept:
        """This also frees the space of expired keys. An index on expiry would slow every write."""

        def step(database: sqlite3.Connection) -> Swept:
            with database:
                database.execute("BEGIN IMMEDIATE")
                rows = database.execute(NEXT_ROWS, [self._swept]).fetchall()
                marked = _sweep(database, rows, lifetime)
            self._swept = rows[-1][0] if len(rows) == SWEEP_ROWS else 0
            if self._purge_is_due:
                self._checkpoint(database)
            return Swept(marked, not self._swept)

        return await self._write(step)

    async def size(self) -> StoreSize:
        with self._faults():
            used = sum(path.stat().st_size for path in self._path.parent.glob(f"{FILE}*"))
            return StoreSize(used, used + shutil.disk_usage(self._path.parent).free)

    async def close(self) -> None:
        self._thread.shutdown()
        for database in filter(None, (self._reader, self._writer)):
            database.close()

    async def _read_log(self, log: Log, after: int, limit: int) -> list[tuple[int, bytes]]:
        query = f"SELECT position, data FROM {log} WHERE position > ? ORDER BY position LIMIT ?"
        with self._faults():
            return (await self._opened_reader()).execute(query, [after, limit]).fetchall()

    def _open(self, wait_seconds: float) -> sqlite3.Connection:
        """Create what the file lacks, and give the connection for writes."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock.acquire(wait_seconds, LOCK_POLL_SECONDS), contextlib.ExitStack() as undo:
            writer = undo.enter_context(contextlib.closing(self._connect(wait_seconds)))
            [found] = writer.execute("PRAGMA user_version").fetchone()
            if found > FORMAT_VERSION:
                raise StoreError(
                    f"{self._path} has store format {found}, which is newer than this Segue's "
                    f"format {FORMAT_VERSION}. Upgrade Segue."
                )
            tables = {name for (name,) in writer.execute("SELECT name FROM sqlite_master")}
            if not tables.issuperset([*Log, "cells"]):
                writer.executescript(SCHEMA)
            self._reader, self._writer = self._connect(WRITE_SECONDS), writer
            undo.pop_all()
        return writer

    def _connect(self, wait_seconds: float) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, wait_seconds, isolation_level=None, check_same_thread=False
        )
        database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
        return database

    async def _opened_reader(self) -> sqlite3.Connection:
        while not self._reader:
            await self._write(lambda database: None)
        return self._reader

    def _checkpoint(self, database: sqlite3.Connection) -> bool:
        # While a checkpoint waits for a reader it blocks every writer, so it must not wait long.
        database.execute("PRAGMA busy_timeout = 5")
        [(busy, _, _)] = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self._purge_is_due = bool(busy)
        return not busy

    async def _write(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run `work` in the writer's thread. Its wait there and for the lock share one limit."""
        give_up_at = time.monotonic() + WRITE_SECONDS

        def run() -> Result:
            if (seconds_left := give_up_at - time.monotonic()) <= 0:
                raise StoreError(f"{self._path} is locked, or can't keep up with the writes.")
            with self._faults():
                database = self._writer or self._open(seconds_left)
                with self._lock.acquire(seconds_left, LOCK_POLL_SECONDS):
                    seconds_left = give_up_at - time.monotonic()
                    database.execute(f"PRAGMA busy_timeout = {seconds_left * 1000:.0f}")
                    return work(database)

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"The history store {self._path} failed: {error}. "
                "Check that its disk has room, and that no other program is writing to it."
            ) from error


def _is_temporary(error: OSError | sqlite3.Error) -> bool:
    if isinstance(error, sqlite3.Error):
        # The low byte of an extended result code is its primary code.
        return error.sqlite_errorcode & 0xFF in TEMPORARY_SQLITE_ERRORS
    return isinstance(error, filelock.Timeout) or error.errno in TEMPORARY_OS_ERRORS


def _read(database: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
    return [
        value for (value,) in database.execute(READ, [orjson.dumps(keys).decode(), time.time()])
    ]


def _apply(database: sqlite3.Connection, writes: Writes) -> None:
    now, values = time.time(), writes.values.items()
    expiry = {key: now + lifetime for key, lifetime in writes.lifetimes.items()}
    database.executemany(WRITE, [(key, value, expiry.get(key)) for key, value in values if value])
    deleted = [[key] for key, value in values if not value]
    database.executemany("DELETE FROM records WHERE key = ?", deleted)
    if cells := writes.cells.items():
        database.executemany("REPLACE INTO cells VALUES (?, ?)", [own for own in cells if own[1]])
        database.executemany(
            "DELETE FROM cells WHERE key = ?", [[k] for k, own in cells if not own]
        )
    for owner in writes.erased_owners:
        for log in OWNED_LOGS:
            _delete_records(database, log, "owner = ?", owner)
    appended = writes.appended()
    for log in Log:
        if records := [record for record in appended if record.log == log]:
            state = database.execute("SELECT last FROM logs WHERE name = ?", [log]).fetchone()
            first = max(int(now * MICROSECONDS), state[0] + 1 if state else 0)
            rows = [(at, owner, data) for at, (_, owner, data) in enumerate(records, first)]
            database.executemany(f"INSERT INTO {log} VALUES (?, ?, ?)", rows)
            size = sum(len(record.data) for record in records)
            database.execute(GROW_LOG, [log, first, rows[-1][0], size])


def _sweep(
    database: sqlite3.Connection,
    rows: list[tuple[int, str, float | None, bytes]],
    lifetime: float | None,
) -> list[str]:
    marked, now = [], time.time()
    for rowid, key, expires, ending in rows:
        if not key.startswith((HISTORY_PREFIX, GUESTS_PREFIX)):
            continue
        is_history, wanted = key.startswith(HISTORY_PREFIX), None
        if is_history and ending != NOT_ERASED:
            marked.append(key)
        elif is_history and lifetime is not None:
            wanted = min(now + lifetime, expires or math.inf)
        if wanted is not None and wanted <= now:
            database.execute("DELETE FROM records WHERE rowid = ?", [rowid])
        elif wanted != expires:
            database.execute("UPDATE records SET expires = ? WHERE rowid = ?", [wanted, rowid])
    return marked


def _delete_records(database: sqlite3.Connection, log: Log, where: str, value: object) -> None:
    freed = f"SELECT coalesce(sum(length(data)), 0) FROM {log} WHERE {where}"
    database.execute(f"UPDATE logs SET size = size - ({freed}) WHERE name = ?", [value, log])
    database.execute(f"DELETE FROM {log} WHERE {where}", [value])
