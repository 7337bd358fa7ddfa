"""What a Redis must be, and how one that is older answers."""

import pytest
from redis import ResponseError

from segue_service.settings import StoreSettings
from segue_service.stores import opened_store
from segue_service.stores.client import check_store
from segue_service.stores.errors import UnusableStoreError
from segue_service.stores.histories import Histories
from servers import free_port, running_redis

pytestmark = pytest.mark.anyio
EVENT = {"user_id": "u", "item_id": "a", "timestamp": 5}


@pytest.fixture
def own_redis():
    with running_redis() as redis:
        yield redis


def test_a_redis_that_is_too_old_is_refused_and_one_that_is_down_is_not(redis, monkeypatch):
    check_store(StoreSettings(bundle=".", redis_url=redis.url))
    check_store(StoreSettings(bundle=".", redis_url=f"redis://127.0.0.1:{free_port()}"))
    monkeypatch.setattr("segue_service.stores.redis.OLDEST_VERSION", (70, 1))
    with pytest.raises(UnusableStoreError, match=r"Redis \d+\.\d+.* needs Redis 70\.1 or later"):
        check_store(StoreSettings(bundle=".", redis_url=redis.url))


async def test_no_eviction_policy_can_undo_an_erasure(own_redis):
    settings = StoreSettings(bundle=".", redis_url=own_redis.url, history_days=1)
    own_redis.client.config_set("maxmemory-policy", "volatile-lru")
    async with opened_store(settings) as store:
        histories = Histories(store, settings)
        await histories.add([{**EVENT, "user_id": "evicted"}])
        await histories.erase("u")
        own_redis.client.config_set("maxmemory", 1)
        assert await histories.read(["evicted"]) == [[]]
        own_redis.client.config_set("maxmemory", "1gb")
        assert await histories.add([EVENT]) == (0, 0)
    own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(UnusableStoreError, match=r"allkeys-lru.*noeviction"):
        check_store(settings)


async def test_a_redis_that_forbids_info_works(own_redis):
    own_redis.client.execute_command("ACL", "SETUSER", "default", "-info")
    settings = StoreSettings(bundle=".", redis_url=own_redis.url)
    async with opened_store(settings) as store:
        assert await Histories(store, settings).add([EVENT]) == (1, 0)
        assert await store.size() == (0, 0)


async def test_a_replicas_refusal_is_recognised_as_redis_6_words_it(redis):
    clients = []

    async def write(client):
        clients.append(client)
        if len(clients) == 1:
            raise ResponseError(
                "Error running script (call to f_0c4d): @user_script:39: @user_script: 39: "
                "-READONLY You can't write against a read only replica."
            )

    async with opened_store(StoreSettings(bundle=".", redis_url=redis.url)) as store:
        await store._call(write)
    assert len(set(map(id, clients))) == 2
