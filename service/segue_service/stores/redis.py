"""The store in Redis, which the workers of many machines share."""

import asyncio
import contextlib
import hashlib
import itertools
import math
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from typing import Any, cast

import orjson
from redis import ReadOnlyError, RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from segue.errors import InputError
from segue_service.stores import redis_scripts
from segue_service.stores.erasure_key import Sealer
from segue_service.stores.errors import StoreError, UnusableStoreError
from segue_service.stores.store import (
    FORMAT_VERSION,
    GUESTS_PREFIX,
    HISTORY_PREFIX,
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
    StoreSize,
    Swept,
    Writes,
)

OLDEST_VERSION = (6, 2)
"""The first with XTRIM MINID."""
MAX_CONNECTIONS = 64
CLAIM_MILLISECONDS = 2_000
"""How long the claim of a worker that died can hold up other writers."""
THREAD_FROM_BYTES = 100_000
"""A change of this much stored data runs in a thread, to leave the event loop free."""
POSITION_DIGITS = 16
SWEEP_KEYS = 500


class RedisStore:
    """Updates are optimistic. One that loses a race claims its keys, so that it wins the next."""

    def __init__(self, url: str, prefix: str, sealer: Sealer) -> None:
        self.sealer = sealer
        self._url = url
        self._prefix = f"{prefix}:v{FORMAT_VERSION}:"
        self._redis = _new_client(url)
        self._write_if_unchanged = self._redis.register_script(redis_scripts.WRITE_IF_UNCHANGED)
        self._claim = self._redis.register_script(redis_scripts.CLAIM)
        self._read_log = self._redis.register_script(redis_scripts.READ_LOG)
        self._trim = self._redis.register_script(redis_scripts.TRIM)
        self._trim_feed = self._redis.register_script(redis_scripts.TRIM_FEED)
        self._sweep = self._redis.register_script(redis_scripts.SWEEP)
        self._swept = 0
        self._is_checked = False
        self._claiming = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._call(lambda redis: self._read(redis, keys))

    async def update(self, keys: Sequence[str], change: Change[Result]) -> Result:
        async def update(redis: Redis) -> Result:
            written, result = await self._try_update(redis, keys, change, token="")
            if written:
                return result
            # There is one claim for the whole store, so two writers can't wait for each other.
            token = os.urandom(8).hex()
            claim = [str(CLAIM_MILLISECONDS), token, *(self._prefix + key for key in keys)]
            async with self._claiming:
                while not written:
                    while not await self._claim([self._prefix + "claim"], claim, redis):
                        await asyncio.sleep(0.002)
                    written, result = await self._try_update(redis, keys, change, token)
            return result

        return await self._call(update)

    async def read_cells(self, cursor: str) -> tuple[dict[str, str], str]:
        key, place = self._prefix + "cells", int(cursor or 0)
        found: Any = await self._call(lambda redis: redis.hscan(key, place, count=PAGE_CELLS))
        return {key.decode(): own.decode() for key, own in found[1].items()}, str(found[0] or "")

    async def logs(self) -> dict[Log, LogState]:
        async def read(redis: Redis) -> list[list[bytes | None]]:
            pipeline = redis.pipeline(transaction=False)
            for log in Log:
                pipeline.hmget(f"{self._log_key(log)}:state", list(LogState._fields))
            return await pipeline.execute()

        return {
            log: LogState(*(int(value or 0) for value in state))
            for log, state in zip(Log, await self._call(read), strict=True)
            if any(state)
        }

    async def read_log(self, log: Log, after: int, limit: int) -> list[Entry]:
        keys = [self._log_key(log)]
        records = await self._call(lambda redis: self._read_log(keys, [after + 1, limit], redis))
        return [Entry(int(r[:POSITION_DIGITS]), r[POSITION_DIGITS:]) for r in records]

    async def read_feed(self, after: int, limit: int) -> Entries:
        key, first = self._log_key(Log.FEED), str(after + 1)
        found: Any = await self._call(lambda redis: redis.xrange(key, first, count=limit))
        return Entries([int(entry[0][:-2]) for entry in found], [entry[1][1] for entry in found])

    async def read_newest(self, log: Log, owner: str, limit: int) -> list[bytes]:
        key = f"{self._log_key(log)}:of:{owner}"
        records: Any = await self._call(lambda redis: redis.zrevrange(key, 0, limit - 1))
        return [record[POSITION_DIGITS:] for record in records]

    async def trim(self, log: Log, through: int) -> None:
        script = self._trim_feed if log is Log.FEED else self._trim
        await self._call(lambda redis: script([self._log_key(log)], [through], redis))

    async def purge(self) -> None:
        """Redis drops old values from its append-only file when it next rewrites it."""

    async def sweep(self, lifetime: float | None) -> Swept:
        async def step(redis: Redis) -> Swept:
            pattern = re.sub(r"([][*?\\])", r"\\\1", self._prefix) + "*"
            cursor, found = await redis.scan(self._swept, pattern, SWEEP_KEYS)
            keys = cast(list[bytes], found)
            histories, guests = (
                [key for key in keys if key.startswith((self._prefix + kind).encode())]
                for kind in (HISTORY_PREFIX, GUESTS_PREFIX)
            )
            arguments = [_milliseconds(lifetime), NOT_ERASED.decode(), str(len(histories))]
            marked = await self._sweep([*histories, *guests], arguments, redis)
            self._swept = cursor
            return Swept([key.decode().removeprefix(self._prefix) for key in marked], not cursor)

        return await self._call(step)

    async def size(self) -> StoreSize:
        info = await self._call(_info)
        capacity = info.get("maxmemory") or info.get("total_system_memory", 0)
        return StoreSize(info.get("used_memory", 0), capacity)

    async def close(self) -> None:
        for task in self._closing:
            task.cancel()
        await asyncio.gather(self._redis.aclose(), *self._closing, return_exceptions=True)

    def _log_key(self, log: Log) -> str:
        return self._prefix + (log if log is Log.FEED else f"journal:{log}")

    async def _read(self, redis: Redis, keys: Sequence[str]) -> list[bytes | None]:
        values = await redis.mget([self._prefix + key for key in keys]) if keys else []
        return cast(list[bytes | None], values)

    async def _try_update(
        self, redis: Redis, keys: Sequence[str], change: Change[Result], token: str
    ) -> tuple[bool, Result]:
        values = await self._read(redis, keys)

        def prepare() -> tuple[Writes, Result, dict[str, str]]:
            digests = {key: _sha1(value or b"") for key, value in zip(keys, values, strict=True)}
            return *change(values), digests

        is_large = sum(len(value) for value in values if value) >= THREAD_FROM_BYTES
        writes, result, digests = await asyncio.to_thread(prepare) if is_large else prepare()
        # With a token the script must run all the same, to release the claim.
        if not writes and not token:
            return True, result
        written = await self._write_if_unchanged(*self._plan(writes, digests, token), redis)
        return bool(written), result

    def _plan(
        self, writes: Writes, digests: dict[str, str], token: str
    ) -> tuple[list[str], list[bytes]]:
        """The KEYS and ARGV of `WRITE_IF_UNCHANGED`."""
        # Deletions go last, or a full Redis would let the writes after them through.
        changed = sorted(writes.values, key=lambda key: writes.values[key] is None)
        keys = changed + [key for key in digests if key not in writes.values]
        records = sorted(writes.appended(), key=attrgetter("log"))
        plan = {
            "prefix": self._prefix,
            "token": token,
            "digests": [digests.get(key, "") for key in keys],
            "lifetimes": [_milliseconds(writes.lifetimes.get(key)) for key in changed],
            "cells": {key: value or "" for key, value in writes.cells.items()},
            "owned_logs": [*map(self._log_key, OWNED_LOGS)],
            "erased_owners": writes.erased_owners,
            "appends": [
                {
                    "log": self._log_key(log),
                    "is_feed": log is Log.FEED,
                    "owners": [record.owner for record in of_log],
                }
                for log, of_log in itertools.groupby(records, attrgetter("log"))
            ],
        }
        values = [writes.values[key] or b"" for key in changed]
        arguments = [orjson.dumps(plan), *values, *(record.data for record in records)]
        return [self._prefix + key for key in keys], arguments

    async def _call(self, operation: Callable[[Redis], Awaitable[Result]]) -> Result:
        """Run one operation within the time limit, and follow a failover."""
        redis = self._redis
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                if not self._is_checked:
                    _check_server(await _info(redis))
                    self._is_checked = True
                try:
                    return await operation(redis)
                except ResponseError as error:
                    # Redis 6 wraps an error that a script meets in a plain ERR.
                    if not isinstance(error, ReadOnlyError) and "-READONLY " not in str(error):
                        raise
                # The old primary, now a replica, wrote nothing, so it is safe to try again.
                self._replace(redis)
                return await operation(redis := self._redis)
        except (RedisError, OSError) as error:
            if isinstance(error, TimeoutError):
                self._replace(redis)
            cause = str(error).rstrip(".") or f"no answer in {WRITE_SECONDS} s"
            raise StoreError(f"Redis failed: {cause}. Check Redis and --redis-url.") from error

    def _replace(self, stale: Redis) -> None:
        """Use new connections from now on, which reach whatever the URL now leads to."""

        async def close_once_idle() -> None:
            try:
                await asyncio.sleep(WRITE_SECONDS)
            finally:
                with contextlib.suppress(RedisError, OSError):
                    await stale.aclose()

        if stale is self._redis:
            self._redis = _new_client(self._url)
            self._closing.add(task := asyncio.create_task(close_once_idle()))
            task.add_done_callback(self._closing.discard)


def _new_client(url: str) -> Redis:
    try:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=MAX_CONNECTIONS,
            # One time-out covers each whole operation, in place of one for each step.
            timeout=None,
            socket_timeout=None,
            socket_connect_timeout=WRITE_SECONDS,
            # A write whose reply was lost may have been made, and must not be made again.
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        # Connects to nothing, but refuses a URL with an unknown option.
        pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, RedisError):
        # The cause may quote the URL, and so its password.
        raise InputError(
            "--redis-url is not a Redis URL. Write it as redis://host:6379/0."
        ) from None
    redis = Redis.from_pool(pool)
    # Making a dict of each entry would be most of the cost of reading the feed.
    del redis.response_callbacks["XRANGE"]
    return redis


async def _info(redis: Redis) -> dict[str, Any]:
    """What the server says of itself. Nothing, if its access rules or a proxy forbid asking."""
    try:
        return await redis.info()
    except ResponseError:
        return {}


def _check_server(info: dict[str, Any]) -> None:
    version = str(info.get("redis_version", ""))
    if version and tuple(map(int, re.findall(r"\d+", version))) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise UnusableStoreError(
            f"--redis-url leads to Redis {version}. Segue needs Redis {oldest} or later."
        )
    policy = info.get("maxmemory_policy", "")
    if info.get("maxmemory") and policy.startswith("allkeys"):
        raise UnusableStoreError(
            f"This Redis has maxmemory-policy {policy}, so once full it would drop histories and "
            "erasures without a word. Set its policy to noeviction."
        )


def _milliseconds(lifetime: float | None) -> str:
    """A lifetime as the scripts take it, where 0 is for ever."""
    return str(math.ceil((lifetime or 0) * 1000))


def _sha1(value: bytes) -> str:
    return hashlib.sha1(value, usedforsecurity=False).hexdigest()
