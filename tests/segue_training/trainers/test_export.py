import numpy as np
import pytest

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.kernels.definitions import MASK
from segue.ranking.loading import open_runtime
from segue.ranking.model_kinds import load_graphs
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue_training import pipeline
from segue_training.config.presets import load_settings
from tiny import Notes, ring_log


def assert_onnx_equals_torch(bundle):
    onnx, torch = (Recommender.load(bundle, runtime=name) for name in ("onnx", "torch"))
    items = onnx.catalog.ids
    shortest, longest = items[:1], items[20:90]
    for histories in (
        [shortest],
        [longest],
        [shortest, longest, *(items[n : 2 * n] for n in range(1, 8))],
    ):
        for model, mode in onnx.registry.model_keys:
            ours, theirs = (
                r.recommend_batch(histories, model=model, mode=mode) for r in (onnx, torch)
            )
            scores = [
                [[item.score for item in answer.items] for answer in side]
                for side in (ours, theirs)
            ]
            np.testing.assert_allclose(*scores, atol=2e-3)


def test_onnx_equals_torch_at_batch_one_and_many_and_length_one_and_the_maximum(bundle):
    assert_onnx_equals_torch(bundle)


def test_onnx_gives_a_padded_support_the_gate_that_torch_gives(bundle):
    version = Bundle(bundle).open()
    module = load_graphs(version)["epic/guide"]
    inputs = dict(module.example)
    inputs["state"] = np.full_like(inputs["state"], MASK)
    inputs["support_mask"] = inputs["support_mask"] & (np.arange(5) < 2)
    for name in ("recent", "candidates"):
        inputs[name] = inputs[name] / np.linalg.norm(inputs[name], axis=-1, keepdims=True)
    exported = open_runtime(version).graph("epic/guide")
    for ours, theirs in zip(exported(*inputs.values()), module(*inputs.values()), strict=True):
        assert np.isfinite(ours).all()
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.slow
def test_the_paper_preset_trains_and_serves(encoder, tmp_path):
    small = {"dim": 16, "epochs": 1, "batch_size": 256}
    settings = load_settings(
        "paper",
        encoder=encoder,
        validation_cases=8,
        isdsrec=small | {"feed_forward": 16, "layers": 1},
        epic={
            "validation_cases": 8,
            "decoder": {"beam": 6},
            "sids": {"epochs": 3},
            "backbone": small | {"layers": 1, "feed_forward": 16, "max_length": 4},
            "adapter": small | {"transition_dim": 8, "recent": 2},
        },
    )
    log, out = read_log(ring_log(tmp_path / "log.csv", users=40)), tmp_path / "bundle"
    titles = "".join(f"i{n},tent {'stove ' * n}\n" for n in range(30))
    (items := tmp_path / "items.csv").write_text(f"item_id,title\n{titles}")
    outcome = pipeline.train(log, read_items(items), out, settings, Notes(), pipeline.Options())
    assert_onnx_equals_torch(out)
    assert outcome.version.manifest.models["epic"].config["backbone"]["form"] == "bidirectional"
    answer = Recommender.load(out).recommend(["i0"], model="epic", mode="inline", explain=True)
    assert len(answer.explanation["steps"]) == 4


@pytest.mark.gpu
def test_a_bundle_trained_on_a_gpu_serves_on_a_cpu(shop, tmp_path):
    import torch

    from tiny import train_tiny

    if not torch.cuda.is_available():
        pytest.skip("torch finds no GPU")
    train_tiny(shop.log, tmp_path, shop.items, options=pipeline.Options(device="cuda"))
    assert_onnx_equals_torch(tmp_path)
    best = Recommender.load(tmp_path).recommend(["tent-plus"]).items[0]
    assert best.item_id.startswith("sleeping-bag")
