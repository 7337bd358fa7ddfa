"""The store in Redis, which the workers of many machines share."""

import asyncio
import hashlib
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import cast

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from segue.errors import InputError
from segue_service.stores.store import FORMAT_VERSION, WRITE_SECONDS, Change, Result, StoreError

MAX_CONNECTIONS = 64

# ARGV is the lifetime, the SHA-1 of each value as it was read, and then the new values of the
# first keys. An empty value deletes. Unlike WATCH, this needs no connection held between calls.
WRITE_IF_UNCHANGED = """
for i, key in ipairs(KEYS) do
    if redis.sha1hex(redis.call('GET', key) or '') ~= ARGV[2]:sub(40 * i - 39, 40 * i) then
        return 0
    end
end
for i = 1, #ARGV - 2 do
    if ARGV[i + 2] == '' then
        redis.call('DEL', KEYS[i])
    elseif ARGV[1] == '0' then
        redis.call('SET', KEYS[i], ARGV[i + 2])
    else
        redis.call('SET', KEYS[i], ARGV[i + 2], 'PX', ARGV[1])
    end
end
return 1
"""


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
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
        self._redis = Redis.from_pool(pool)
        self._prefix = f"{prefix}:v{FORMAT_VERSION}:"
        self._write_if_unchanged = self._redis.register_script(WRITE_IF_UNCHANGED)
        self._contended = asyncio.Lock()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        async with _faults():
            return await self._read(keys)

    async def update(
        self, keys: Sequence[str], change: Change[Result], lifetime: float | None = None
    ) -> Result:
        async with _faults():
            written, result = await self._try_update(keys, change, lifetime)
            if not written:
                # Those who lost a race queue up, or each round would have but one winner.
                async with self._contended:
                    while not written:
                        written, result = await self._try_update(keys, change, lifetime)
            return result

    async def purge(self) -> None:
        """Redis drops old values from its append-only file when it next rewrites it."""

    async def sweep(self) -> None:
        """Redis expires keys itself."""

    async def close(self) -> None:
        await self._redis.aclose()

    async def _read(self, keys: Sequence[str]) -> list[bytes | None]:
        values = await self._redis.mget([self._prefix + key for key in keys]) if keys else []
        return cast(list[bytes | None], values)

    async def _try_update(
        self, keys: Sequence[str], change: Change[Result], lifetime: float | None
    ) -> tuple[bool, Result]:
        values = await self._read(keys)
        writes, result = change(values)
        if not writes:
            return True, result
        before = dict(zip(keys, values, strict=True))
        # Deletions go last: a full Redis refuses a script only if its first write adds data.
        changed = sorted(writes, key=lambda key: writes[key] is None)
        order = changed + [key for key in keys if key not in writes]
        digests = "".join(_sha1(before[key] or b"") for key in order)
        written = await self._write_if_unchanged(
            [self._prefix + key for key in order],
            [math.ceil((lifetime or 0) * 1000), digests, *(writes[key] or b"" for key in changed)],
        )
        return bool(written), result


def _sha1(value: bytes) -> str:
    return hashlib.sha1(value, usedforsecurity=False).hexdigest()


@asynccontextmanager
async def _faults() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(WRITE_SECONDS):
            yield
    except (RedisError, OSError) as error:
        cause = str(error).rstrip(".") or f"no answer in {WRITE_SECONDS} s"
        raise StoreError(f"Redis failed: {cause}. Check Redis and --redis-url.") from error
