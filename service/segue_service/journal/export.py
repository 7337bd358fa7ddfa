"""Copies what is new in the journal to a folder of Parquet, and applies merges and erasures."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import filelock
import orjson
import polars as pl

from segue.errors import InputError
from segue_service.journal import folder as layout
from segue_service.journal.folder import RECORDED_AT, SCHEMAS, TIME, Meanings
from segue_service.stores.erasures import ErasureTimes, read_erasures
from segue_service.stores.store import MICROSECONDS, Log, LogState, Store
from segue_service.stores.stored_history import user_hash

PAGE = 1_000
"""Entries in one read. The store is never held for longer than that takes."""
PART_BYTES = 32 << 20
"""The JSON that goes into one part."""
MAX_CONTEXT_NAMES = 64
"""Each becomes a column, so a part keeps only its commonest."""
EMPTY_JOURNAL = (
    "The journal is empty. Start `segue serve` with --journal, and give both commands the same "
    "--state-dir, or the same --redis-url and --redis-prefix."
)


@dataclass
class Exported:
    events: int = 0
    impressions: int = 0
    erased: int = 0
    """Rows removed from the folder, as their users were erased."""
    merged: int = 0
    """Rows moved from a guest to their user."""
    warnings: list[str] = field(default_factory=list)


async def export(store: Store, folder: Path, meanings: Meanings | None = None) -> Exported:
    """Safe to repeat, to interrupt, and to run while serving. `meanings` are the bundle's."""
    exported, logs = Exported(), await store.logs()
    with _locked(folder):
        if meanings:
            layout.write_meanings(folder, meanings)
        if state := logs.get(Log.EVENTS):
            exported.events = await _copy(store, Log.EVENTS, state, folder, exported)
        if state := logs.get(Log.IMPRESSIONS):
            exported.impressions = await _copy(store, Log.IMPRESSIONS, state, folder, exported)
        # These are read last, so that they cover whatever happened while rows were copied.
        merges, erased = await _read_merges(store, exported), await read_erasures(store)
        if len(merges) or erased:
            for log, recorded_at in RECORDED_AT.items():
                for part in layout.parts(folder, log):
                    _revise(part, recorded_at, merges, erased, exported)
    if not logs.keys() & RECORDED_AT.keys():
        exported.warnings.append(EMPTY_JOURNAL)
    return exported


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with layout.writing_to(folder):
            for log in RECORDED_AT:
                (folder / log).mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=60))
            except filelock.Timeout:
                raise InputError(f"Another export is writing to {folder}. Try later.") from None
        yield


async def _copy(store: Store, log: Log, state: LogState, folder: Path, exported: Exported) -> int:
    """Write a log's new records as new parts, and count the rows."""
    after, count = layout.last_exported(folder, log, state.started), 0
    if state.trimmed > after:
        until = datetime.fromtimestamp(state.trimmed / MICROSECONDS, UTC)
        exported.warnings.append(
            f"The journal removed {log} from before {until:%Y-%m-%d %H:%M:%S} UTC that this folder "
            "lacks. Export more often, or raise --journal-days or --journal-mb."
        )
    resends = _Resends(folder) if log is Log.EVENTS and state.last > after else None
    async for rows, last in _read(store, log, after, state.last, exported):
        new = resends.drop(rows) if resends else rows
        layout.write_part(layout.part_path(folder, log, state.started, last), new)
        count += len(new)
    return count


async def _read(
    store: Store, log: Log, after: int, through: int, exported: Exported
) -> AsyncIterator[tuple[pl.DataFrame, int]]:
    """A part's worth of rows at a time, each with its last position."""
    while after < through:
        records, size = [], 0
        while size < PART_BYTES and after < through:
            if not (entries := await store.read_log(log, after, PAGE)):
                through = after  # The rest were erased.
                break
            records += [entry.data for entry in entries]
            size += sum(len(entry.data) for entry in entries)
            after = entries[-1].position
        if records:
            rows = _parse(records, log, _context_names(records, exported))
            if damaged := len(records) - len(rows):
                exported.warnings.append(f"Skipped damaged records in {log}: {damaged:,}.")
            yield rows, after


def _context_names(records: list[bytes], exported: Exported) -> list[str]:
    names: Counter[str] = Counter()
    for record in records:
        if b'"context":{' in record:
            with contextlib.suppress(orjson.JSONDecodeError):  # `_parse` leaves this record out.
                names.update(list(orjson.loads(record).get("context", ())))
    if len(names) > MAX_CONTEXT_NAMES:
        exported.warnings.append(
            f"Events have {len(names):,} names in their context, and the {MAX_CONTEXT_NAMES} "
            "commonest were exported. Send the same few names with every event."
        )
    return sorted(name for name, _ in names.most_common(MAX_CONTEXT_NAMES))


def _parse(records: list[bytes], log: Log, context_names: list[str]) -> pl.DataFrame:
    """The records as rows, without any that is cut off or damaged."""
    times = [name for name, kind in SCHEMAS[log].items() if kind == TIME]
    schema = {**SCHEMAS[log], **dict.fromkeys(times, pl.Float64())}
    if context_names:
        schema["context"] = pl.Struct(dict.fromkeys(context_names, pl.String()))
    with contextlib.suppress(pl.exceptions.PolarsError, TypeError):
        rows = pl.read_ndjson(b"\n".join(records), schema=schema).drop_nulls(times)
        rows = rows.with_columns(_as_time(pl.col(times)))
        return rows.unnest("context", separator=".") if context_names else rows
    if len(records) == 1:
        return SCHEMAS[log].to_frame()
    halves = records[: len(records) // 2], records[len(records) // 2 :]
    return pl.concat([_parse(half, log, context_names) for half in halves], how="diagonal")


def _as_time(seconds: pl.Expr) -> pl.Expr:
    return (seconds * MICROSECONDS).round().cast(pl.Int64).cast(TIME)


class _Resends:
    """Drops an event that was sent again once its `event_id` had left the user's history."""

    COLUMNS = ("user_id", "item_id", "event_type", "event_id")

    def __init__(self, folder: Path) -> None:
        self._seen = pl.Series("key", [], pl.UInt64)
        for part in layout.parts(folder, Log.EVENTS):
            self._seen.append(self._keys(layout.read_part(part, self.COLUMNS)).drop_nulls())

    def drop(self, rows: pl.DataFrame) -> pl.DataFrame:
        keys = self._keys(rows)
        again = self._seen.filter(self._seen.is_in(keys.implode()))
        self._seen.append(keys.drop_nulls())
        is_first = keys.is_first_distinct() & ~keys.is_in(again.implode())
        return rows.filter(keys.is_null() | is_first)

    def _keys(self, rows: pl.DataFrame) -> pl.Series:
        key = pl.when(pl.col("event_id").is_not_null()).then(pl.struct(self.COLUMNS).hash())
        return rows.select(key=key).to_series()


async def _read_merges(store: Store, exported: Exported) -> pl.DataFrame:
    state = (await store.logs()).get(Log.MERGES)
    pages = _read(store, Log.MERGES, 0, state.last if state else 0, exported)
    merges = [SCHEMAS[Log.MERGES].to_frame(), *[rows async for rows, _ in pages]]
    return pl.concat(merges).sort("merged_at")


def _revise(
    part: Path, recorded_at: str, merges: pl.DataFrame, erased: ErasureTimes, exported: Exported
) -> None:
    """Rewrite a part if it holds rows of a merged guest or an erased user."""
    rows = layout.read_part(part, ["user_id", recorded_at]).rename({recorded_at: "at"})
    user_ids = _merged_user_ids(rows, merges)
    gone = _is_erased(user_ids, rows["at"], erased)
    moved = user_ids.ne_missing(rows["user_id"]) & ~gone
    if gone.any() or moved.any():
        layout.write_part(part, layout.read_part(part).with_columns(user_ids).filter(~gone))
        exported.erased += int(gone.sum())
        exported.merged += int(moved.sum())


def _merged_user_ids(rows: pl.DataFrame, merges: pl.DataFrame) -> pl.Series:
    """Each row's user, after every merge that came later than the row."""
    user_ids = rows["user_id"].clone()
    moving = rows.with_row_index("row").select("row", "at", guest_id="user_id")
    # A user may be merged into another in turn. Each step is later than the last, so this ends.
    while len(next_merges := merges.join(moving, on="guest_id", how="semi", maintain_order="left")):
        moved = (
            moving.sort("at")
            .join_asof(
                next_merges,
                left_on="at",
                right_on="merged_at",
                by="guest_id",
                strategy="forward",
                allow_exact_matches=False,
                check_sortedness=False,
            )
            .drop_nulls("user_id")
            .sort("row")
        )
        user_ids.scatter(moved["row"], moved["user_id"])
        moving = moved.select("row", at="merged_at", guest_id="user_id")
    return user_ids


def _is_erased(user_ids: pl.Series, recorded_at: pl.Series, erased: ErasureTimes) -> pl.Series:
    distinct = user_ids.drop_nulls().unique().to_list() if erased else []
    found = {user_id: at for user_id in distinct if (at := erased.get(user_hash(user_id)))}
    erased_at = pl.lit(user_ids).replace_strict(found, default=None, return_dtype=pl.Float64)
    return pl.select((pl.lit(recorded_at) <= _as_time(erased_at)).fill_null(False)).to_series()
