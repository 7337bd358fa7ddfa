"""The causal ISDSRec: what a position can see, and that training and serving agree."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from segue.bundle.manifest import Holdout
from segue.data.history import History
from segue.kernels.events import FIRST
from segue.readers.events import read_log
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec
from segue.scorers.isdsrec.graphs import eager_scorer
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.isdsrec.published.inputs import Schedule
from segue.search.query import EVERYTHING, Query
from segue_training.config.presets import load_settings
from segue_training.config.settings import IsdsrecSettings, narrow
from segue_training.data.dataset import build_dataset
from segue_training.loop.fit import fit
from segue_training.loop.run import Run
from segue_training.trainers.isdsrec.objective import Objective, with_eased_dropout
from segue_training.trainers.isdsrec.scales import fit_scales
from segue_training.trainers.isdsrec.windows import TrainingWindows
from tiny import Notes, write_log

DAY, START, STEP = 86_400, 1_700_000_000, 60
SETTINGS = IsdsrecSettings(
    form="causal", dim=16, heads=2, feed_forward=48, max_length=8, noise_modulation=3,
    detail_dropout=0, input_dropout=0, epochs=20, batch_size=300, learning_rate=0.02, dropout=0,
)  # fmt: skip
TRAINED = TrainedIsdsrec(
    settings=narrow(SETTINGS, IsdsrecConfig),
    scales=TimeScales(timed=True, unit=3_600, gap_mean=1, gap_std=2, recency_std=2),
    trained_items=40,
    event_types=0,
    semantic_dim=0,
    step=STEP,
)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = Isdsrec(TRAINED).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(std=0.4)
    return network


def scorer_of(network, trained=TRAINED, step=STEP):
    table = network.items.ids.weight.detach().numpy()
    return eager_scorer(network, trained, table, step)


def encode(scorer, queries):
    return scorer.encode(QueryBatch(queries, len(scorer.table)))


def query(items, days, at=np.nan, cart=(), **fields):
    items = np.array(items, int)
    history = History(items, START + np.array(days, float) * DAY, 0 * items)
    return Query(history, 3, EVERYTHING, at=START + at * DAY, cart=np.array(cart, int), **fields)


def dataset(path, rows, unordered_ties=False, **ties):
    """With nothing held out."""
    ties = {"shuffle_ties": unordered_ties, "basket_share": unordered_ties} | ties
    holdout = Holdout(kind="sample", seed=0, after=2 * START, **ties)
    return build_dataset(read_log(write_log(path, rows)), None, holdout)


def numbered_log(users=30):
    """Item numbers count events, so an item says whose it is and what follows it."""
    rng = np.random.default_rng(0)
    pauses = [rng.choice([60, 9 * DAY], rng.integers(2, 20)) for _ in range(users)]
    return [
        (f"u{user:02}", f"i{user:02}-{n:02}", START + int(time))
        for user, own in enumerate(pauses)
        for n, time in enumerate(own.cumsum())
    ]


def answer(network, batch, items=None):
    vectors = network.items.ids.weight[(batch.items if items is None else items) % 40]
    steps = torch.full(batch.items.shape, STEP)
    return network(vectors, *map(torch.tensor, batch.inputs), steps).users


def one_batch(data, rows):
    windows = TrainingWindows(data, SETTINGS, timed=True)
    return next(windows.batches(1, rows, np.random.default_rng(0)))


def test_no_position_depends_on_a_later_item_or_on_another_user(network, tmp_path):
    batch = one_batch(dataset(tmp_path / "log.csv", numbered_log()), 12)
    before, windows = answer(network, batch), batch.inputs.windows
    assert windows.max() > 12
    for column in range(8):
        items = batch.items + (np.arange(8) == column)
        changed = (answer(network, batch, items) != before).any(-1).numpy()
        same_or_newer = (windows == windows[:, column, None]) & (np.arange(8) <= column)
        assert changed.tolist() == same_or_newer.tolist()


def test_a_windows_newest_position_equals_the_served_answer(network, tmp_path):
    data = dataset(tmp_path / "log.csv", numbered_log())
    batch, times = one_batch(data, 30), data.events().times
    trained = answer(network, batch).numpy()
    users, windows, compared = data.training_events.users, batch.inputs.windows, set()
    for window in np.unique(windows[batch.weights.reshape(windows.shape) > 0]):
        [row, *_], columns = (windows == window).nonzero()
        newest, oldest = batch.items[row, columns[[0, -1]]]
        first = users.searchsorted(users[newest])
        question, wait = (part[row, columns[0]] for part in batch.inputs[3:])
        # A window cut short in mid-history is no request's, and baskets have a test of their own.
        if (oldest == first or len(columns) == 8) and question < 2:
            events = np.arange(first, newest + 1)
            at = times[newest] + wait if wait >= 0 else np.nan
            asked = Query(History(events % 40, times[events], 0 * events), 1, EVERYTHING, at=at)
            [served], _ = encode(scorer_of(network), [asked])
            np.testing.assert_allclose(served, trained[row, columns[0]], atol=1e-4)
            compared.add(question)
    assert compared == {0, 1}


@pytest.mark.parametrize("unordered", [False, True])
def test_each_question_is_trained_on_its_right_answers(tmp_path, unordered):
    data = dataset(tmp_path / "log.csv", numbered_log(), unordered_ties=unordered)
    batch, times, users = one_batch(data, 40), data.events().times, data.training_events.users
    visits = ((np.diff(times, prepend=0) > 1_800) | (np.diff(users, prepend=-1) > 0)).cumsum()
    events, met = np.arange(len(times)), set()
    for at in batch.weights.nonzero()[0]:
        event, question = batch.items.flat[at], batch.inputs.questions.flat[at]
        right = [events == event + 1, visits == visits[event] + 1, visits == visits[event]]
        right = right[question] & (events > event) & (users == users[event])
        assert batch.answers[1][batch.answers[0] == at].tolist() == events[right].tolist() != []
        if question == 1:
            assert batch.inputs.waits.flat[at] == times[right][0] - times[event]
        met.add(question)
    assert met == {0, 1, 2}


def test_a_warm_epoch_has_every_new_event_and_a_share_of_the_old(tmp_path):
    data = dataset(tmp_path / "log.csv", numbered_log(90))
    is_new = data.training_events.users[data.examples.positions] % 10 == 0
    windows = TrainingWindows(replace(data, weights=np.where(is_new, 1, 0.15)), SETTINGS, True)
    assert windows.events_per_epoch < 0.4 * len(data.examples)
    [batch] = windows.batches(1, 200, np.random.default_rng(1))
    assert set(data.examples.targets[is_new] - 1) <= set(batch.items.ravel())


def test_the_order_of_an_invoices_lines_changes_nothing(network):
    scorer, rng = scorer_of(network, TRAINED.model_copy(update={"unordered_ties": True})), np.random
    days = [0] * 3 + [5] * 9
    invoices = [[*rng.permutation(3), *rng.permutation([3, 3, *range(4, 11)])] for _ in range(6)]
    users, _ = encode(scorer, [query(items, days, at=9) for items in invoices])
    np.testing.assert_allclose(users, users[[0] * 6], atol=1e-5)
    other, _ = encode(scorer, [query([20, *invoices[0][1:]], days, at=9)])
    assert not np.allclose(other, users[0], atol=1e-3)


def test_a_reload_changes_nothing_but_buying_again_does(network):
    once, reloaded, again = (
        query([1, 2], [0, 1]),
        query([1, 2, 2], [0, 1, 1]),
        query([1, 2, 2], [0, 1, 8]),
    )
    users, _ = encode(scorer_of(network), [once, reloaded, again])
    np.testing.assert_allclose(users[0], users[1], atol=1e-5)
    assert not np.allclose(users[0], users[2], atol=1e-3)


def test_every_kind_of_request_has_a_finite_answer_of_its_own_in_any_batch(network):
    nan = np.nan
    queries = [
        query([1, 2], [0, 1]),
        query([1, 2], [0, 1], at=1),
        query([1, 2], [0, 1], at=2),
        query([1, 2], [0, 1], at=1e6),
        query([1, 2], [0, 1], cart=[3, 4]),
        query([1, 2], [0, 1], at=2, cart=[3, 4]),
        query([1, 2], [nan, nan]),
        query([1, 2], [nan, nan], at=2),
        query([1, 2], [nan, nan], cart=[3, 4]),
        query([], [], cart=[3, 4]),
        query(range(30), range(30)),
    ]
    together, _ = encode(scorer_of(network), queries)
    alone = [encode(scorer_of(network), [each])[0][0] for each in queries]
    np.testing.assert_allclose(together, alone, atol=1e-4, equal_nan=False)
    assert len(np.unique(together.round(2), axis=0)) == len(queries)


def test_the_graph_has_the_papers_noise_schedule(network):
    asked = query([1, 2, 3], [0, 30, 31], explain=True)
    prior = np.exp(-0.8 * np.log1p(np.array([[31, 1, 0]]) * 24) / 2)  # Eq. 14–15
    for step in (0, STEP):
        history = encode(scorer_of(network, step=step), [asked])[1][0]["history"]
        [expected] = Schedule(TRAINED).retention(prior, np.array([step]))
        assert [event["retained_signal"] for event in history] == pytest.approx(expected, rel=1e-4)


def test_the_uniform_control_gives_every_event_the_mean_noise(network):
    settings = TRAINED.settings.model_copy(update={"matched_noise": True})
    control = Isdsrec(TRAINED.model_copy(update={"settings": settings})).eval()
    queries = [query([1, 2, 3], [0, 30, 31], explain=True), query(range(5), range(5))]
    own, matched = (
        [event["retained_signal"] for event in encode(scorer_of(each), queries)[1][0]["history"]]
        for each in (network, control)
    )
    assert np.ptp(own) > 0.1
    assert matched == pytest.approx([np.mean(own)] * 3)


def test_it_learns_baskets_and_what_is_due_after_each_wait(tmp_path):
    """Visits have one group of three. The next group follows in a day, or the last in a month."""
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        group, time = rng.integers(8), START
        for _ in range(4):
            rows += [(f"u{user}", f"i{3 * group + line:02}", time) for line in range(3)]
            step, days = (1, 1) if rng.random() < 0.5 else (-1, 30)
            group, time = (group + step) % 8, time + days * DAY
    data = dataset(tmp_path / "log.csv", rows, unordered_ties=True)
    facts = {"scales": fit_scales(data.examples, SETTINGS), "trained_items": 24}
    trained = TRAINED.model_copy(update=facts | {"unordered_ties": True})
    torch.manual_seed(0)
    network = Isdsrec(trained)
    objective = Objective(network, data, np.zeros((24, 0), "f4"), SETTINGS)
    run = Run(torch.device("cpu"), 0, False, tmp_path, Notes())
    fit("stage", network, objective.epoch, lambda: None, objective.plan, SETTINGS, run)

    bought = [6, 7, 8], [0, 0, 0]
    soon, later, basket = scorer_of(network, trained, 20).rank(
        [query(*bought, at=1), query(*bought, at=30), query([], [], cart=[20])]
    )
    assert set(soon.items) == {9, 10, 11}
    assert set(later.items) == {3, 4, 5}
    assert {18, 19} <= set(basket.items)


def test_recent_targets_weigh_more_when_asked_to(tmp_path):
    rows = [
        (f"u{user}", f"i{user}-{n}", START + user * DAY + n) for user in range(50) for n in (0, 1)
    ]
    data = dataset(tmp_path / "log.csv", rows)
    settings = SETTINGS.model_copy(update={"oldest_weight": 0.2})
    [batch] = TrainingWindows(data, settings, True).batches(1, 7, np.random.default_rng(0))
    weights = {
        data.catalog.ids[item]: batch.weights[at] for at, item in zip(*batch.answers, strict=True)
    }
    relative = [weights[f"i{user}-1"] / weights["i49-1"] for user in (43, 0)]
    assert relative == pytest.approx([0.6, 0.2], abs=0.01)


def pairs_log(users=400):
    """Each user has one visit: two events in one second, and a third a minute later."""
    return [
        (f"u{user}", item, START + 60 * (item == "c")) for user in range(users) for item in "abc"
    ]


@pytest.mark.parametrize(("baskets", "share"), [(0, 0.9), (0.5, 0.525), (1, 0.15)])
def test_the_next_event_s_part_of_the_questions_follows_the_share_of_baskets(
    tmp_path, baskets, share
):
    batch = one_batch(dataset(tmp_path / "log.csv", pairs_log(), basket_share=baskets), 100)
    questions = batch.inputs.questions.ravel()[batch.weights > 0]
    assert np.mean(questions == 0) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.5, 1])
def test_ties_are_shuffled_as_often_as_their_order_is_noise(tmp_path, noise):
    batch = one_batch(dataset(tmp_path / "log.csv", pairs_log(), tie_noise=noise), 100)
    firsts = batch.items[batch.inputs.pauses == FIRST]
    assert np.mean(firsts == 1) == pytest.approx(noise / 2, abs=0.06)


@pytest.mark.parametrize(
    ("preset", "events_per_item", "rates"),
    [
        ("default", 10, (0.1, 0.3)),
        ("default", 80, (0.05, 0.15)),
        ("default", 9_000, (0.025, 0.075)),
        ("paper", 9_000, (0.1, 0)),
    ],
)
def test_dropout_falls_as_items_have_more_events(preset, events_per_item, rates):
    eased = with_eased_dropout(load_settings(preset).isdsrec, events_per_item)
    assert (eased.dropout, eased.input_dropout) == pytest.approx(rates)
