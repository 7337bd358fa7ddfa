"""The store's features together, through a served bundle."""

import pytest

from segue_service.stores.errors import UnusableStoreError
from servers import eventually, in_process, running_redis


def test_a_moved_bundle_remembers_ratings_under_a_flood_and_erasures(
    own_bundle, items, tmp_path, monkeypatch
):
    def send(user_id, item_id, **fields):
        events = [{"user_id": user_id, "item_id": item_id, "timestamp": 1.7e9, **fields}]
        return server.http.post("/events", json={"events": events}).json()["accepted"]

    def offered():
        body = {"user_id": "u", "candidates": items[:2]}
        return [
            item["item_id"] for item in server.http.post("/recommend", json=body).json()["items"]
        ]

    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data")
    flags = {"state_dir": None, "history_length": 8, "no_auth": True}
    with in_process(own_bundle, **flags) as server:
        assert send("u", items[0], rating=1, context={"floor": 4}) == 1
        assert server.http.delete("/users/gone/history").is_success
        for _ in range(10):
            send("u", items[2], timestamp=1.7e9 + 1)
    with in_process(own_bundle.rename(tmp_path / "moved"), **flags) as server:
        assert offered() == [items[1]]
        assert send("gone", items[0]) == 0
        eventually(lambda: server.metric("segue_store_bytes") > 4_096)


def test_a_service_refuses_to_start_on_a_redis_that_would_evict_erasures(bundle):
    with running_redis() as redis:
        redis.client.config_set("maxmemory", "1gb")
        redis.client.config_set("maxmemory-policy", "allkeys-lfu")
        with pytest.raises(UnusableStoreError), in_process(bundle, redis_url=redis.url):
            pass
