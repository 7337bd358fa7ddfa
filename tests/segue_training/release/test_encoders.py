"""The encoder that a bundle carries, and the rows that the service makes with it."""

import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from encoders import small_bert
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.bundle.publishing import publishing
from segue.embedding import edited
from segue.embedding.items import ItemEmbedder
from segue.embedding.text import GRAPH
from segue.errors import BundleError, InputError
from segue.live.edits import ItemEdits
from segue.readers.items import read_items
from segue_cli import app as cli
from segue_training.release import encoders
from segue_training.release.refresh import refresh
from segue_training.text.encoder import TextEncoder
from servers import eventually, in_process
from tiny import Notes, train_tiny, write_log

BRIEF = {"epochs": 1, "batch_size": 512}
QUICK = {"isdsrec": BRIEF, "blend": {"enabled": False}, "validation_cases": 10}
EPIC = {"validation_cases": 2, "backbone": BRIEF, "adapter": BRIEF}
PUBLISHED = {
    "text": {"components": "unset"},
    "epic": EPIC | {"sids": {"quantiser": "vqvae", "source": "text", "epochs": 1}},
}


@pytest.fixture(scope="module")
def transformer(shop, tmp_path_factory):
    words = sorted(set(re.findall(r"\w+|\S", shop.items.read_text())))
    folder = tmp_path_factory.mktemp("transformer")
    return small_bert(folder, [*words, "thing"], width=32, prompts={"document": "thing "})


@pytest.fixture
def trained(shop, transformer, without_onnx, tmp_path_factory, tmp_path):
    """A copy of a bundle with two trainings, the first with the published semantic IDs."""
    out = tmp_path_factory.getbasetemp() / "carrying"
    if not (out / "current").exists():
        for changes in (PUBLISHED, {"epic": EPIC}):
            outcome = train_tiny(shop.log, out, shop.items, encoder=transformer, **QUICK | changes)
        promote(out, outcome.version.manifest.version)
    return Bundle(shutil.copytree(out, tmp_path / "bundle"))


def promote(path, version):
    with publishing(path) as publisher:
        publisher.promote(version)


def stored(bundle):
    return {path.name for path in (bundle.path / "encoders").iterdir()}


def carried(name, path, notes):
    with publishing(path) as publisher:
        return encoders.carry_encoder(TextEncoder(name), publisher.draft(), publisher.bundle, notes)


@pytest.mark.parametrize("training", [0, 1])
def test_an_embedded_item_has_the_rows_that_a_refresh_gives_it(trained, training):
    promote(trained.path, trained.versions()[training])
    old = trained.open()
    catalog, title = old.catalog().frame, old.manifest.title_column
    retitled = catalog[3].with_columns(pl.lit(catalog[title][40]).alias(title))
    titles = catalog[title][7] + " Plus", catalog[title][7] + " Plus", "Lantern " * 99
    new = catalog[[7, 7, -1]].with_columns(
        pl.Series("item_id", ["new-1", "new-1-twin", "new-2"]), pl.Series(title, titles)
    )
    edits = pl.concat([retitled, new, pl.DataFrame({"item_id": ["wordless"]})], how="diagonal")
    fresh = refresh(trained.path, read_items(edits), Notes())[0].version
    items = fresh.catalog().lookup(edits["item_id"].to_list())

    embedder = ItemEmbedder.load(old)
    for _ in range(2):  # An item that is put again doesn't collide with itself.
        rows = embedder.embed(edits, items)
        for own, table in zip(rows, ("semantic", "isdsrec/items", "directions"), strict=False):
            np.testing.assert_allclose(own, fresh.table(table)[items], atol=1e-4)
        np.testing.assert_array_equal(rows.sids[:4], fresh.table("epic/sids")[items[:4]])
    assert np.linalg.norm(rows.text, axis=1) == pytest.approx([1, 1, 1, 1, 0], abs=1e-5)
    assert abs(rows.vectors[0] - old.table("isdsrec/items")[3]).max() > 1e-2
    assert len(np.unique([*old.table("epic/sids"), *rows.sids[1:]], axis=0)) == len(catalog) + 4


def test_the_service_and_score_embed_put_items_through_a_restart_and_a_swap(trained, tmp_path):
    def nearest(app, item_id):
        reply = app.http.post("/similar", json={"item_id": item_id, "k": 3}).json()
        return reply["source"], {own["item_id"]: own["score"] for own in reply["items"]}

    def next_items(app, model):
        reply = app.http.post("/recommend", json={"history": ["new"], "model": model}).json()
        assert (reply["source"], reply["unknown_items"]) == ("model", [])
        return [own["item_id"] for own in reply["items"]]

    def put(app, *items):
        app.http.put("/items", json={"items": items}).raise_for_status()

    rows, flags = trained.open().catalog().frame, {"state_dir": tmp_path, "runtime": "torch"}
    own, twins = rows["item_id"][3], [rows.row(40, named=True) | {"item_id": n} for n in "ab"]
    with in_process(trained.path, **flags) as app:
        of_bundle = nearest(app, own)
        put(app, *twins, twins[0] | {"item_id": "new"}, {"item_id": "wordless", "price": 1})
        put(app, twins[0] | {"item_id": own})
        eventually(lambda: nearest(app, "new")[0] == "model" and nearest(app, own) != of_bundle)
        assert [*nearest(app, "a")[1].values()][:2] == pytest.approx([1, 1], abs=1e-3)
        assert nearest(app, "wordless")[0] == "popular"
        app.http.delete(f"/items/edits?id={own}&id=a&id=b").raise_for_status()
        assert nearest(app, "a")[0] == "popular"
        assert nearest(app, own)[1].keys() - {"new"} <= of_bundle[1].keys()
        before = [next_items(app, model) for model in ("isdsrec", "epic")]

    log = write_log(tmp_path / "log.csv", [("u", "new")], ["user_id", "item_id"])
    command = ["score", trained.path, log, "--out", out := tmp_path / "out.csv", "--at", "none"]
    command += ["--state-dir", tmp_path, "--runtime", "torch", "--model", "isdsrec"]
    CliRunner().invoke(cli, list(map(str, command)), catch_exceptions=False)
    assert pl.read_csv(out)["item_id"].to_list() == before[0]
    with in_process(trained.path, **flags) as app:
        assert [next_items(app, model) for model in ("isdsrec", "epic")] == before
        promote(trained.path, older := trained.versions()[0])
        eventually(lambda: app.http.get("/model").json()["version"] == older)
        assert nearest(app, "new")[0] == "model"


def test_only_a_changed_text_is_embedded_and_the_newest_first(trained, monkeypatch):
    monkeypatch.setattr(edited, "CHUNK_ITEMS", 1)
    recommender = Recommender.load(trained.path, runtime="torch")
    catalog, texts = recommender.catalog, recommender.registry.edited_texts
    own, title = catalog.frame["item_id", "title"].row(0)

    def edit(**cells):
        kinds = {name: catalog.kinds[name] for name in cells}
        recommender.live.edit(ItemEdits(kinds, cells))
        return texts.waiting

    assert edit(title={own: title}, price={own: 1}) == 0
    assert edit(item_id={"a": "a"}, title={"a": "Tent"}) == 1
    assert edit(item_id={"b": "b"}, title={"b": "Stove"}) == 2
    texts.embed_some()
    assert catalog.has_vector[catalog.lookup("ab")].tolist() == [False, True]
    assert edit(title={"b": "Stove", "a": None}) == 0
    assert edit(title={"b": "Lantern"}) == 1


def test_embedding_needs_no_torch(trained):
    program = f"""
import sys, numpy, polars
sys.modules.update(torch=None, transformers=None, huggingface_hub=None)
from segue.bundle.opening import Bundle
from segue.embedding.items import ItemEmbedder
embedder = ItemEmbedder.load(Bundle({str(trained.path)!r}).open())
print(embedder.embed(polars.DataFrame({{"title": ["Tent"]}}), numpy.array([999])).text.any())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def test_versions_share_one_encoder_which_goes_with_the_last_of_them(trained):
    first, second = (trained.peek(name).manifest for name in trained.versions())
    assert stored(trained) == {*first.encoder_files.values()} == {*second.encoder_files.values()}
    for left in (2, 2, 0):
        with publishing(trained.path) as publisher:
            draft = publisher.draft()
            plain = second.model_copy(update={"version": draft.path.name, "encoder_files": {}})
            publisher.promote(publisher.commit(draft, plain).manifest.version)
            if not left:
                shutil.rmtree(trained.path / "versions" / first.version)
            publisher.prune(1)
        assert len(stored(trained)) == left


def test_the_bundle_s_encoder_is_reused_and_so_is_the_cache_s(trained, transformer, monkeypatch):
    monkeypatch.setattr("sentence_transformers.SentenceTransformer", None)
    files = trained.peek().manifest.encoder_files
    assert carried(transformer, trained.path.with_name("other"), Notes()) == files
    monkeypatch.setenv("SEGUE_CACHE_DIR", str(trained.path.with_name("empty")))
    assert carried(transformer, trained.path, Notes()) == files


def test_a_damaged_encoder_stops_no_model_and_the_next_training_mends_it(trained, transformer):
    before = trained.open()
    before.encoder_file(GRAPH).write_bytes(b"")
    assert (
        len(Recommender.load(trained.path, runtime="torch").recommend(["tent-plus"], 3).items) == 3
    )
    with pytest.raises(BundleError, match="does not match its checksum"):
        ItemEmbedder.load(before)
    with publishing(trained.path) as publisher:
        draft = publisher.draft()
        encoders.carry_encoder(TextEncoder(transformer), draft, trained, Notes())
        publisher.commit(draft, before.manifest.model_copy(update={"version": draft.path.name}))
    assert ItemEmbedder.load(before)


def test_a_full_disk_leaves_no_part_of_an_encoder(trained, transformer, monkeypatch):
    def fill(source, target):
        Path(target).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fill)
    with pytest.raises(BundleError, match="No space left"):
        carried(transformer, other := trained.path.with_name("other"), Notes())
    assert not [path for path in other.rglob("*") if path.suffix != ".lock" and path.name[0] != "."]


def test_a_graph_that_gives_other_vectors_is_not_carried(tmp_path, monkeypatch):
    folder, notes = small_bert(tmp_path / "model", ["red", "tent"]), Notes()
    forward = encoders._SentenceGraph.forward
    monkeypatch.setattr(encoders._SentenceGraph, "forward", lambda s, t: (-forward(s, t)[0],))
    assert carried(folder, tmp_path / "bundle", notes) == {}
    assert "gives other vectors" in notes.warnings[0]


def test_a_folder_whose_weights_have_changed_is_refused(tmp_path):
    folder = small_bert(tmp_path, ["tent"])
    revision = TextEncoder(folder).revision
    (tmp_path / "README.md").write_text("Documents are no part of a model.")
    assert TextEncoder(folder, revision=revision).revision == revision
    small_bert(tmp_path, ["tent"])
    with pytest.raises(InputError, match="no longer the model"):
        TextEncoder(folder, revision=revision)
