"""What `train` takes over from the live version's catalog."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from segue import Recommender
from segue.bundle.manifest import Holdout
from segue.bundle.opening import Bundle
from segue.bundle.publishing import Draft
from segue.data.catalog import Catalog
from segue.live.edits import ItemEdits, Kind
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue_service.stores.errors import StoreError
from segue_training.data.dataset import build_dataset
from segue_training.pipeline import Options
from segue_training.release.catalogs import keep_retired, with_edits
from segue_training.release.refresh import refresh
from tiny import Notes, ring_log, train_tiny

pytestmark = pytest.mark.usefixtures("without_onnx")

QUICK = {"models": ["isdsrec"], "blend": {"enabled": False}, "isdsrec": {"epochs": 1}}
ITEMS = pl.DataFrame(
    {
        "sku": [f"i{n}" for n in range(31)],
        "title": [f"Tent number {n}" for n in range(31)],
        "price": range(31),
    }
)
"""The log has events on all but the last."""


@pytest.fixture
def train(tmp_path):
    def run(log, items=None, **more):
        if items is not None:
            items.write_csv(items := tmp_path / "items.csv")
        assert train_tiny(log, tmp_path / "out", items, **QUICK, **more).live
        return Recommender.load(tmp_path / "out", runtime="torch")

    return run


def on_offer(recommender, **fields):
    return {item.item_id for item in recommender.recommend(k=500, **fields).items}


@pytest.mark.slow
def test_a_retired_item_stays_retired_until_an_item_file_lists_it(train, tmp_path):
    log, rest = ring_log(tmp_path / "log.csv"), ITEMS.filter(pl.col("sku") != "i7")
    pl.read_csv(log).filter(pl.col("item_id") != "i7").write_csv(tmp_path / "without.csv")
    train(log, ITEMS)
    rest.write_csv(tmp_path / "rest.csv")
    refresh(tmp_path / "out", read_items(tmp_path / "rest.csv"), Notes(), replace=True)

    assert "i7" not in train(tmp_path / "without.csv", rest).catalog.ids
    for items in (rest, None):
        recommender = train(log, items)
        assert on_offer(recommender) == set(recommender.catalog.ids) - {"i7"}
        assert recommender.recommend(["i7"]).unknown_items == []
    assert on_offer(train(log, ITEMS)) == set(ITEMS["sku"])


def test_training_retires_what_is_retired_now_unless_it_is_listed(bundle, shop, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    items = read_items(shop.items)
    first, second = items.frame["item_id"][:2]
    refresh(copy, replace(items, frame=items.frame[2:]), Notes(), replace=True)
    catalog = Catalog(pl.DataFrame({"item_id": ["new", first, second]}))
    for item_file, retired in ((None, [1, 2]), (replace(items, frame=items.frame[1:]), [1])):
        keep_retired(Draft(tmp_path), catalog, item_file, Bundle(copy), pytest.fail)
        assert np.load(tmp_path / "retired.npy").tolist() == retired


@pytest.mark.slow
def test_a_warm_start_without_an_item_file_keeps_the_items_and_their_columns(
    train, tmp_path, encoder
):
    old = ring_log(tmp_path / "old.csv")
    before = train(old, ITEMS, encoder=encoder)
    new = pl.read_csv(ring_log(tmp_path / "new.csv", users=20, start=10**6, name="v"))
    new = new.with_columns(pl.col("item_id").replace("i3", "kite"))
    pl.concat([pl.read_csv(old), new]).write_csv(tmp_path / "both.csv")
    after = train(tmp_path / "both.csv", options=Options(warm_start=True), encoder=encoder)
    assert on_offer(after) == {*ITEMS["sku"], "kite"}
    assert on_offer(after, filter={"price": {"gte": 29}}) == {"i29", "i30"}
    for name in ("encoder", "text_columns", "title_column", "reading"):
        assert getattr(after.manifest, name) == getattr(before.manifest, name)


def columns_of(recommender, item_id, *names):
    return recommender.catalog.frame.filter(item_id=item_id).select(names).row(0)


def test_an_edit_wins_over_the_item_file_in_a_training_and_in_a_refresh(train, tmp_path):
    kinds = {"item_id": Kind.TEXT, "title": Kind.TEXT, "price": Kind.NUMBER, "sale": Kind.FLAG}
    cells = {
        "item_id": {"put": "put"},
        "title": {"put": "Lamp", "i4": None},
        "price": {"i3": 9.5, "i29": 1, "gone": 7},
        "sale": {"i3": True},
    }
    edits, log = ItemEdits(kinds, cells), ring_log(tmp_path / "log.csv")
    trained = train(log, ITEMS.head(29), options=Options(edits=edits))
    assert columns_of(trained, "i3", "title", "price", "sale") == ("Tent number 3", 9.5, True)
    assert columns_of(trained, "i4", "title", "price") == (None, 4)
    assert columns_of(trained, "i29", "title", "price") == (None, 1)  # Only the log has it.
    assert on_offer(trained) == {"put", *ITEMS["sku"][:30]}

    def refreshed(edits):
        items = read_items(ITEMS.head(29).with_columns(price=100))
        changes = refresh(tmp_path / "out", items, Notes(), replace=True, edits=edits)[1]
        return Recommender.load(tmp_path / "out", runtime="torch"), changes

    edits.cells["item_id"]["later"] = "later"
    edits.cells["price"]["later"] = 2
    fresh, changes = refreshed(edits)
    prices = [columns_of(fresh, item, "price")[0] for item in ("i3", "i4", "later")]
    assert prices == [9.5, 100, 2]
    assert (changes.added, changes.changed, changes.retired) == (1, 28, 1)
    assert on_offer(fresh) == {"put", "later", *ITEMS["sku"][:29]}
    assert not refreshed(edits)[1].written

    dropped, _ = refreshed(None)
    assert columns_of(dropped, "i3", "price") == (100,)
    assert on_offer(dropped) == set(ITEMS["sku"][:29])


def test_with_no_item_file_the_edits_give_the_text_and_list_only_their_own_items(tmp_path):
    titles = {"i1": "A red tent", "put": "A blue lamp"}
    kinds = {"item_id": Kind.TEXT, "title": Kind.TEXT}
    edits = ItemEdits(kinds, {"item_id": {"put": "put"}, "title": titles})
    log, items = with_edits(read_log(ring_log(tmp_path / "log.csv")), None, edits)
    assert (items.text_columns, items.title_column) == (("title",), "title")
    data = build_dataset(log, items, Holdout(kind="sample", seed=0))
    assert len(data.catalog) == 31
    assert dict(data.catalog.frame.drop_nulls().iter_rows()) == titles


@pytest.mark.slow
def test_a_version_can_wait_for_promotion_and_is_not_pruned_while_it_is_an_arm(train, tmp_path):
    log, bundle, notes = ring_log(tmp_path / "log.csv"), Bundle(tmp_path / "out"), Notes()
    first = train(log).manifest.version
    waiting = train_tiny(log, bundle.path, options=Options(promote=False), **QUICK)
    assert (waiting.live, waiting.refusal, bundle.current()) == (False, None, first)

    def refreshed(price, in_use):
        items = read_items(ITEMS.with_columns(price=price))
        return refresh(bundle.path, items, notes, keep=1, in_use=in_use)[0].version.manifest.version

    def is_down():
        raise StoreError("The store is down.")

    arm, other, *_ = [refreshed(price, is_down) for price in range(4)]
    assert len(bundle.versions()) == 6
    assert "No version was deleted" in notes.warnings[-1]
    refreshed(9, lambda: [arm])
    assert {arm, other} & set(bundle.versions()) == {arm}
