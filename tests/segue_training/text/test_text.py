import numpy as np
import polars as pl
import pytest

from encoders import small_bert, small_transformer
from segue.embedding.text import item_texts
from segue.errors import InputError
from segue_training.text import encoder as text_vectors
from segue_training.text import language, semantic
from segue_training.text.encoder import TextEncoder
from tiny import Notes


def test_item_text_names_its_fields_and_skips_empty_ones():
    frame = pl.DataFrame({"title": ["Tent", None, ""], "tags": [["a", "b"], ["c"], None]})
    assert item_texts(frame, ["title", "tags"]) == ["title: Tent; tags: a, b", "tags: c", ""]


def test_each_text_is_encoded_once_and_a_cached_run_loads_no_model(encoder, monkeypatch):
    texts = ["grey lantern", "", "blue tripod", "grey lantern"]
    assert TextEncoder(encoder).uncached(texts) == ["grey lantern", "blue tripod"]
    first = semantic.encode(TextEncoder(encoder), texts, Notes())
    assert np.linalg.norm(first, axis=1) == pytest.approx([1, 0, 1, 1])

    monkeypatch.setattr("sentence_transformers.SentenceTransformer", None)
    assert (semantic.encode(TextEncoder(encoder), texts, Notes()) == first).all()
    assert TextEncoder("another-model").uncached(texts[:1]) == texts[:1]


def test_encoding_that_runs_out_of_time_keeps_what_it_did(encoder, monkeypatch):
    monkeypatch.setattr(text_vectors, "CHUNK", 2)
    texts = [f"tent {'red ' * n}" for n in range(5)]
    assert semantic.encode(TextEncoder(encoder), texts, Notes(), lambda: 0) is None
    assert TextEncoder(encoder).uncached(texts) == texts[2:]


def test_an_encoder_that_cannot_be_loaded_names_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"(?s)can't be loaded.*--encoder.*none"):
        semantic.encode(TextEncoder(str(tmp_path)), ["tent"], Notes())


def test_a_hub_model_is_loaded_at_the_revision_that_was_trained_with(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, old, new = tmp_path / "models--shop--words", "a" * 40, "b" * 40
    for commit in (old, new):
        small_bert(repository / "snapshots" / commit, ["tent"])
    (repository / "refs").mkdir()

    def vector(main, revision=None):
        (repository / "refs" / "main").write_text(main)
        encoder = TextEncoder("shop/words", revision=revision)
        return semantic.encode(encoder, ["tent"], Notes()).tolist(), encoder.revision

    first = vector(main=old)
    assert first[1] == old
    assert vector(main=new) == first
    assert vector(main=new, revision=new)[0] != first[0]
    monkeypatch.setenv("SEGUE_CACHE_DIR", str(tmp_path / "another machine"))
    assert vector(main=new, revision=old) == first


def test_reduction_half_whitens_the_leading_components():
    vectors = np.random.default_rng(0).normal(size=(20_000, 3)) * [1, 9, 0.01] + 5
    reduction = semantic.fit_reduction(vectors, 2, whitening=0.5)
    spread = ((vectors - reduction.mean) @ reduction.matrix).std(axis=0)
    assert spread[0] / spread[1] == pytest.approx(3, rel=0.02)
    assert np.linalg.norm(reduction(np.array([[1.0, 2, 3], [0, 0, 0]])), axis=1) == pytest.approx(
        [1, 0]
    )


@pytest.mark.parametrize(
    ("text", "words", "is_read"),
    [
        ("电热水壶", [], False),
        ("电热水壶", ["电", "##热", "##水", "##壶"], True),
        ("чайник", ["ч", "##а", "##й", "##н", "##и", "##к"], False),
        ("чайник", ["чай", "##ник"], True),
        ("kettle", [], True),
    ],
)
def test_text_that_the_encoder_cannot_read_is_pointed_out_first(tmp_path, text, words, is_read):
    encoder, notes = TextEncoder(small_bert(tmp_path, words)), Notes()
    notes.progress = lambda stage, fraction: notes.warnings.append("work began")
    semantic.encode(encoder, [text], notes)
    assert (notes.warnings[0] == "work began") == is_read
    assert is_read or "--encoder sentence-transformers/paraphrase-multi" in notes.warnings[0]


TITLES = {
    "English": "MENS RUNNING SHOES,Café latte mug,Winter sleeping bag,Nike Air Max,Desk lamp LED",
    "codes": "SKU-1F3A 28,SKU-77B0 30,SKU-9C12 32,SKU-00D4 34",
    "German": "Herren Laufschuhe schwarz,Schlafsack Winter,Nike Air Max,Hundeleine aus Leder",
    "Dutch": "Heren hardloopschoenen zwart,Slaapzak winter,Nike Air Max,Hondenriem van leer",
    "Indonesian": "Sepatu lari pria hitam,Tas ransel anak sekolah,Lampu meja belajar,Nike Air Max",
    "Japanese": "電気ケトル,メンズ ランニングシューズ,冬用の寝袋,Nike Air Max",
}


@pytest.mark.parametrize("name", TITLES)
def test_the_default_encoder_follows_the_language_of_the_cells(name):
    frame = pl.DataFrame({"product_title": TITLES[name].split(",") * 30})
    texts = item_texts(frame, ["product_title"])
    is_english = name in ("English", "codes")
    assert language.suitable_encoder(texts) == (
        language.ENGLISH if is_english else language.MULTILINGUAL
    )
    assert TextEncoder(language.ENGLISH).can_read(texts) == is_english


@pytest.mark.parametrize(
    ("name", "prompts", "prefix"),
    [("e5-small-v2", None, "query: "), ("own", {"passage": "tent "}, "tent "), ("plain", None, "")],
)
def test_an_encoder_gets_its_own_prefix_and_length_limit(tmp_path, name, prompts, prefix):
    from sentence_transformers import SentenceTransformer

    words = ["query", ":", "tent", "red", "blue"]
    folder = small_bert(tmp_path / name, words, most_tokens=700, prompts=prompts)
    texts = ["red", "tent " * 600 + "red", "tent " * 600 + "blue"]
    vectors = semantic.encode(TextEncoder(folder), texts, Notes())
    expected = SentenceTransformer(folder).encode(prefix + "red", normalize_embeddings=True)
    assert vectors[0] == pytest.approx(expected, abs=1e-5)
    assert abs(vectors[1] - vectors[2]).max() > 1e-5


def test_the_architecture_of_the_documented_large_encoder_loads_with_no_remote_code(tmp_path):
    from transformers import Qwen3Config

    sizes = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    config = Qwen3Config(
        vocab_size=8, hidden_size=1_088, num_hidden_layers=1, intermediate_size=8, **sizes
    )
    folder = small_transformer(tmp_path, ["red", "tent"], config, pooling="lasttoken")
    vectors = semantic.encode(TextEncoder(folder), ["red tent", "red"], Notes())
    assert (vectors.shape, vectors.dtype) == ((2, 1_088), np.float32)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1], abs=0.02)
