"""An empty store of either kind, for the tests of histories and of the journal."""

import contextlib
import sqlite3
import uuid

import pytest

from segue_service.settings import StoreSettings
from segue_service.stores import open_store
from segue_service.stores.histories import Histories
from segue_service.stores.housekeeping import Housekeeping


class Place:
    """An empty store, which can be opened many times, as by many workers."""

    def __init__(self, folder, redis):
        self.folder, self.redis, self.opened = folder, redis, []
        self.prefix = uuid.uuid4().hex

    def settings(self, **options):
        where = {"redis_url": self.redis.url} if self.redis else {"state_dir": self.folder}
        return StoreSettings(bundle=self.folder, redis_prefix=self.prefix, **where, **options)

    def store(self, **options):
        self.opened.append(open_store(self.settings(**options)))
        return self.opened[-1]

    def open(self, journal_days=None, reading=None, **options):
        store, settings = self.store(**options), self.settings(**options)
        return Histories(store, settings, journal_days, lambda: reading or {})

    async def start_service(self, **options):
        """Do to the store what a service does as it starts."""
        housekeeping = Housekeeping(self.store(**options), self.settings(**options))
        await housekeeping.step()
        return housekeeping

    def contents(self):
        """Each key outside the logs, with its value and whether it expires."""
        if self.redis:
            client = self.redis.client
            keys = [
                key for key in client.keys(f"{self.prefix}:v1:*") if client.type(key) == b"string"
            ]
            return [(key.decode(), client.get(key), client.pttl(key) > 0) for key in keys]
        with contextlib.closing(sqlite3.connect(self.folder / "histories.sqlite3")) as database:
            query = "SELECT key, value, expires IS NOT NULL FROM records"
            return database.execute(query).fetchall()

    def raw_bytes(self):
        """SQLite's files, or what Redis would write to its own at the next rewrite."""
        if not self.redis:
            return b"".join(path.read_bytes() for path in self.folder.glob("histories.*"))
        client = self.redis.client
        client.config_set("rdbcompression", "no")
        return b"".join(key + client.dump(key) for key in client.keys(f"{self.prefix}:v1:*"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["sqlite", "redis"])
async def place(request, tmp_path):
    place = Place(tmp_path, request.getfixturevalue("redis") if request.param == "redis" else None)
    yield place
    for store in place.opened:
        await store.close()
