import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue_training.config.presets import PRESETS, load_settings
from segue_training.pipeline import Options
from tiny import Notes, ring_log, train_tiny, write_log

pytestmark = pytest.mark.usefixtures("without_onnx")

ALONE = {"models": ["isdsrec"], "blend": {"enabled": False}}
BRIEF = {
    "isdsrec": {"epochs": 3},
    "epic": {
        "backbone": {"dim": 16, "heads": 2, "layers": 1, "epochs": 2, "batch_size": 128},
        "adapter": {"dim": 8, "epochs": 2, "batch_size": 128},
    },
    "validation_cases": 30,
}


def weights(outcome):
    files = outcome.version.manifest.files
    found = {name: digest for name, digest in files.items() if name.endswith(".safetensors")}
    assert len(found) == 4
    return found


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param({"softmax_items": 8, "sampled_items": 8}, marks=pytest.mark.slow),
        pytest.param({"negatives": 10}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_isdsrec_finds_a_planted_pattern_that_popularity_cannot(tmp_path, changes):
    log = ring_log(tmp_path / "log.csv", users=300, items=300 if "softmax_items" in changes else 60)
    outcome = train_tiny(log, tmp_path / "out", isdsrec={"epochs": 12} | changes, **ALONE)
    figures = outcome.version.manifest.validation
    assert figures["popular"]["ndcg@10"] < 0.2
    assert min(figures[f"isdsrec:{mode}"]["ndcg@10"] for mode in ("clean", "one_pass")) > 0.6


def test_every_model_beats_popular_on_the_shop_and_the_best_is_the_default(recommender):
    manifest = recommender.manifest
    figures = {name: values["ndcg@10"] for name, values in manifest.validation.items()}
    assert all(
        value > 5 * figures["popular"]
        for name, value in figures.items()
        if name.partition(":")[0] in ("followers", "isdsrec", "epic", "blend")
    )
    assert figures[manifest.default_model] == max(
        figures[name] for name in ("followers", "isdsrec", "epic", "blend")
    )
    assert figures["epic"] == max(
        value for name, value in figures.items() if name.startswith("epic:")
    )
    assert manifest.models["isdsrec"].config["step"] in (20, 40)


@pytest.mark.slow
def test_changing_the_test_events_changes_nothing_that_is_learned_or_chosen(tmp_path):
    events = pl.read_csv(ring_log(tmp_path / "a.csv", users=80))
    is_test = pl.int_range(pl.len()) % 6 == 5
    events.with_columns(
        item_id=pl.when(is_test)
        .then(pl.format("i{}", pl.int_range(pl.len()) % 37))
        .otherwise("item_id"),
        timestamp=pl.col("timestamp") + is_test * 10**7,
    ).write_csv(tmp_path / "b.csv")
    first, second = (
        train_tiny(tmp_path / f"{name}.csv", tmp_path / name, holdout="leave-one-out", **BRIEF)
        for name in "ab"
    )
    assert second.version.manifest.data.items > first.version.manifest.data.items
    assert weights(first) == weights(second)
    for table in (
        "popularity",
        "followers/counts",
        "followers/items",
        "blend/trend_times",
        "epic/sids",
    ):
        own = first.version.table(table)
        np.testing.assert_array_equal(own, second.version.table(table)[: len(own)])
    for name, entry in first.version.manifest.models.items():
        other = second.version.manifest.models[name]
        assert (entry.config, entry.default_mode) == (other.config, other.default_mode)
    assert first.version.manifest.validation == second.version.manifest.validation


class CutOff(Notes):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def note(self, message):
        if message.startswith(self.at):
            raise KeyboardInterrupt


def test_a_run_cut_off_while_it_learns_the_held_out_period_resumes_to_the_same_files(tmp_path):
    log, out = ring_log(tmp_path / "log.csv", users=120), tmp_path / "out"
    settings = ALONE | {"holdout": "visits", "validation_cases": 30, "isdsrec": {"epochs": 4}}
    unbroken = train_tiny(log, tmp_path / "unbroken", **settings).version.manifest
    with pytest.raises(KeyboardInterrupt):
        train_tiny(log, out, reporter=CutOff("isdsrec: epoch 1 of at most 2"), **settings)
    assert Bundle(out).current() is None
    notes = Notes()
    resumed = train_tiny(log, out, reporter=notes, options=Options(resume=True), **settings)
    epochs = [note.split(",")[0] for note in notes.notes if ": epoch" in note]
    assert epochs == ["isdsrec: epoch 2 of at most 2"]
    assert resumed.version.manifest.files == unbroken.files


@pytest.mark.slow
def test_resume_keeps_finished_stages_and_ends_as_an_unbroken_run_does(tmp_path):
    log, out, resume = (
        ring_log(tmp_path / "log.csv", users=80),
        tmp_path / "out",
        Options(resume=True),
    )
    unbroken = train_tiny(log, out, **BRIEF)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(log, out, reporter=CutOff("isdsrec: epoch 2"), **BRIEF)
    with pytest.raises(InputError, match="other data or settings"):
        train_tiny(log, out, options=resume, seed=1, **BRIEF)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(log, out, reporter=CutOff("epic-adapter: epoch 1"), options=resume, **BRIEF)
    assert Bundle(out).open().manifest.version == unbroken.version.manifest.version
    pretrained = torch.load(out / ".training/epic-backbone.pt")["best_weights"]

    notes = Notes()
    resumed = train_tiny(log, out, reporter=notes, options=resume, **BRIEF)
    assert [note.split(" of ")[0] for note in notes.notes if ": epoch" in note] == [
        "epic-adapter: epoch 2"
    ]
    assert weights(resumed) == weights(unbroken)
    assert pretrained
    final = load_file(resumed.version.file("epic/weights.safetensors"))
    assert all(torch.equal(final[f"backbone.{name}"], pretrained[name]) for name in pretrained)
    assert not (out / ".training").exists()


@pytest.mark.slow
def test_a_run_with_no_time_left_still_writes_a_whole_bundle(tmp_path):
    log, options = ring_log(tmp_path / "log.csv"), Options(deadline=0)
    outcome = train_tiny(
        log, tmp_path / "out", options=options, holdout="visits", validation_cases=9
    )
    assert outcome.version.manifest.holdout.learned
    recommender = Recommender.load(tmp_path / "out", runtime="torch")
    for model, mode in recommender.registry.model_keys:
        assert len(recommender.recommend(["i1"], model=model, mode=mode).items) == 10


@pytest.mark.parametrize("titles", [["Tent"] * 20, ["", "Tent"] * 10, [""] * 20])
@pytest.mark.slow
def test_twenty_items_with_identical_or_empty_text_work(tmp_path, encoder, titles):
    items = tmp_path / "items.csv"
    pl.DataFrame({"item_id": [f"i{n}" for n in range(20)], "title": titles}).write_csv(items)
    log = ring_log(tmp_path / "log.csv", users=40, items=20)
    changes = BRIEF | {"epic": BRIEF["epic"] | {"sids": {"source": "text"}}}
    outcome = train_tiny(
        log, tmp_path / "out", items, encoder=encoder, **changes | {"models": ["epic"]}
    )
    assert len(np.unique(outcome.version.table("epic/sids"), axis=0)) == 20
    answer = Recommender.load(tmp_path / "out", runtime="torch").recommend(["i3"], 50, model="epic")
    assert len({item.item_id for item in answer.items if np.isfinite(item.score)}) == 19


def test_a_log_without_times_trains_and_then_ignores_a_requests_gaps(tmp_path):
    pl.read_csv(ring_log(tmp_path / "log.csv")).drop("timestamp").write_csv(tmp_path / "log.csv")
    train_tiny(tmp_path / "log.csv", tmp_path / "out", models=["isdsrec"])
    recommender = Recommender.load(tmp_path / "out", runtime="torch")
    timed = [{"item_id": "i1", "timestamp": 10**9}, {"item_id": "i2", "timestamp": 10**9 + 10**7}]
    for model in ("isdsrec", "blend"):
        answer = recommender.recommend(["i1", "i2"], model=model)
        assert answer.items[0].item_id == "i3"
        assert answer == recommender.recommend(timed, model=model)


@pytest.mark.slow
def test_event_types_raise_accuracy_on_purchases(tmp_path):
    """Users buy the item that they put in the cart, which only its type tells from the views."""
    rng, rows = np.random.default_rng(0), []
    for user in range(1_200):
        items, wanted = rng.choice(15, 4, replace=False), rng.integers(4)
        events = [(item, "cart" if n == wanted else "view") for n, item in enumerate(items)]
        events.append((items[wanted], "purchase"))
        rows += [(user, f"i{item}", 10**9 + 60 * n, kind) for n, (item, kind) in enumerate(events)]
    figures = []
    for seen in (rows, [(*row[:3], row[3].replace("cart", "view")) for row in rows]):
        log = write_log(
            tmp_path / "log.csv", seen, ("user_id", "item_id", "timestamp", "event_type")
        )
        outcome = train_tiny(
            log,
            tmp_path / "out",
            **ALONE,
            target_events=["Purchase"],
            isdsrec={"epochs": 15},
        )
        assert not outcome.version.manifest.exclude_seen
        figures.append(outcome.version.manifest.validation["isdsrec"]["ndcg@10"])
    assert figures[0] > 0.85 > 0.75 > figures[1]


def test_a_log_too_small_to_learn_from_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="too small to learn from"):
        train_tiny(ring_log(tmp_path / "log.csv", users=3), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_flags_override_a_config_file_which_overrides_the_preset(tmp_path):
    config = tmp_path / "config.toml"
    config.write_bytes(
        b'\xef\xbb\xbfseed = 1\r\nholdout = "time"\r\n[isdsrec]\r\nnegatives = "unset"\r\n'
    )
    settings = load_settings("paper", config, seed=2, holdout=None)
    assert (settings.seed, settings.holdout) == (2, "time")
    assert settings.isdsrec.negatives is None
    assert settings.isdsrec.batch_size == PRESETS["paper"]["isdsrec"]["batch_size"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[isdsrec]\nwidth = 3", "isdsrec.width: unknown field"),
        ("[epic.backbone]\nheads = 5", "multiple of heads"),
        ("isdsrec = 3", "isdsrec"),
        ("[isdsrec]\nlearning_rate = nan", "isdsrec.learning_rate"),
        ("seed = ", "not TOML"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, named):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=named):
        load_settings("default", tmp_path / "config.toml")
