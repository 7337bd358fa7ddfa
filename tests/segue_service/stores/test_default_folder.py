"""A bundle keeps its default store wherever it moves, and a copy gets its own."""

import asyncio
import hashlib
import shutil

import pytest

from segue.errors import InputError
from segue_service.settings import StoreSettings
from segue_service.stores import opened_store
from segue_service.stores.client import StoreClient
from segue_service.stores.histories import Histories
from segue_service.stores.housekeeping import Housekeeping


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data" / name)
    return tmp_path / "data" / "segue"


@pytest.fixture
def shop(tmp_path):
    return trained(tmp_path / "shop", "v1")


def trained(bundle, version):
    shutil.rmtree(bundle, ignore_errors=True)
    (bundle / "versions" / version).mkdir(parents=True)
    return bundle


def serve(bundle, item, meanwhile=None, **flags):
    """Store one event, and give the whole history. Someone else is erased."""

    async def run():
        settings = StoreSettings(bundle=bundle, **flags)
        async with opened_store(settings) as store:
            histories = Histories(store, settings)
            await histories.add([{"user_id": "u", "item_id": item}])
            await histories.erase("gone")
            if meanwhile:
                meanwhile()
                await Housekeeping(store, settings).step()
            return "".join(event["item_id"] for event in (await histories.read(["u"]))[0])

    return asyncio.run(run())


def test_a_moved_bundle_keeps_its_store_and_its_old_path_is_free(shop, tmp_path):
    serve(shop, "a")
    moved = shop.rename(tmp_path / "moved")
    assert StoreClient(moved).last_erasure()
    assert serve(trained(shop, "another"), "x") == "x"
    assert serve(moved, "b") == "ab"
    assert serve(shop, "y") == "xy"


def test_a_bundle_trained_anew_in_place_keeps_its_store_even_while_served(shop, tmp_path):
    serve(shop, "a")
    assert serve(trained(shop, "v2"), "b", meanwhile=lambda: trained(shop, "v3")) == "ab"
    assert serve(shop.rename(tmp_path / "moved"), "c") == "abc"


def test_a_copy_gets_its_own_store_and_says_so_but_commands_see_erasures(shop, tmp_path, caplog):
    assert StoreClient(shop).last_erasure() is None
    serve(shop, "a")
    copy = shutil.copytree(shop, tmp_path / "copy")
    assert StoreClient(copy).last_erasure()
    assert serve(copy, "x") == "x"
    assert f"is a copy of {shop}" in caplog.text
    assert serve(shop, "b") == "ab"
    assert serve(copy.rename(tmp_path / "moved"), "y") == "xy"


def test_two_stores_that_could_be_a_bundles_are_both_named(shop, tmp_path):
    serve(shop, "a")
    serve(other := trained(tmp_path / "other", "v2"), "x")
    shutil.rmtree(shop)
    with pytest.raises(InputError, match=r"shop-\w+ .* or .*other-\w+ .*--state-dir"):
        serve(other.rename(shop), "b")


def test_the_default_folder_of_an_earlier_release_is_found_and_follows(
    shop, tmp_path, data, caplog
):
    serve(shop, "a", state_dir=data / f"shop-{hashlib.sha256(bytes(shop)).hexdigest()[:12]}")
    assert serve(trained(tmp_path / "other", "v2"), "x") == "x"
    assert f"--state-dir: {data / 'shop-'}" in caplog.text
    assert serve(shop, "b") == "ab"
    assert serve(shop.rename(tmp_path / "moved"), "c") == "abc"
