import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from segue.errors import InputError
from segue_training.config.settings import FitSettings
from segue_training.loop.fit import Plan, fit
from segue_training.loop.run import Run
from tiny import Notes

PLAN = Plan(epochs=50, batch_size=1, steps_per_epoch=10)


@pytest.fixture
def run(tmp_path):
    return Run(torch.device("cpu"), 0, False, tmp_path, Notes())


def descend(run, validate, weights, settings=None, slope=1.0):
    """With a constant gradient, Adam moves the weight by exactly the learning rate."""
    module = torch.nn.Linear(1, 1)

    def losses(rng):
        for _ in range(PLAN.steps_per_epoch):
            weights.append(module.bias.item())
            yield module.bias.sum() * slope

    return module, fit("stage", module, losses, validate, PLAN, settings or FitSettings(), run)


def test_training_stops_early_and_keeps_the_best_weights(run):
    scores, weights = iter([0.1, 0.5, 0.4, 0.3, 0.9]), []
    module, curve = descend(
        run, lambda: next(scores), weights, FitSettings(patience=2, schedule="constant")
    )
    assert [epoch.validation for epoch in curve] == [0.1, 0.5, 0.4, 0.3]
    assert module.bias.item() == weights[20]


def test_a_long_cycle_is_validated_a_few_times_and_at_its_end(run):
    scores = itertools.count()
    _, curve = descend(run, lambda: next(scores), [])
    checked = [n for n, epoch in enumerate(curve, 1) if epoch.validation is not None]
    assert checked == [9, 18, 27, 36, 45, 50]


def test_mixed_precision_computes_in_bfloat16_and_keeps_the_weights_in_float32(run):
    torch.manual_seed(0)
    module, inputs, computed = torch.nn.Linear(4, 1), torch.randn(16, 4), set()

    def losses(rng):
        for _ in range(PLAN.steps_per_epoch):
            outputs = module(inputs)
            computed.add(outputs.dtype)
            yield (outputs.float() - inputs[:, :1]).square().mean()

    mixed, settings = replace(run, mixed_precision=True), FitSettings(learning_rate=0.05)
    curve = fit("stage", module, losses, lambda: None, replace(PLAN, epochs=10), settings, mixed)
    assert computed == {torch.bfloat16}
    assert module.weight.dtype == torch.float32
    assert curve[-1].loss < curve[0].loss / 20


def test_a_time_limit_fits_the_whole_learning_rate_cycle_into_it(run):
    weights = []
    timed = replace(run, clock=lambda: float(len(weights)), deadline=100)
    descend(timed, lambda: None, weights)
    rates = -np.diff(weights)
    assert 95 <= len(weights) <= 100
    assert rates.max() == pytest.approx(3e-3, rel=0.02)
    assert 8 <= rates.argmax() <= 12
    assert rates[-1] < 1e-5


@pytest.mark.parametrize(
    ("deadline", "warm", "warned"),
    [(0, None, ["stage 1 of its 500 steps"]), (100, None, []), (0, "a live version", [])],
)
def test_a_stage_that_a_time_limit_starves_is_named(run, deadline, warm, warned):
    weights = []
    timed = replace(run, clock=lambda: float(len(weights)), deadline=deadline, warm=warm)
    descend(timed, lambda: None, weights)
    assert re.findall(r"stage .* steps", " ".join(run.reporter.warnings)) == warned


def test_divergence_is_reported_with_its_remedy(run):
    with pytest.raises(InputError, match="learning_rate"):
        descend(run, lambda: None, [], slope=float("nan"))


def test_an_epoch_has_each_example_once_in_batches_of_like_shapes():
    lengths = np.random.default_rng(0).geometric(0.1, 5_000)
    batches = list(Plan(1, 500, 10).batches(np.ones(5_000), lengths, np.random.default_rng(0)))
    assert sorted(np.concatenate(list(itertools.chain(*batches)))) == list(range(5_000))
    assert np.ptp([[len(rows) for rows in batch] for batch in batches], axis=0).max() <= 1


def test_larger_logs_get_fewer_passes_and_larger_batches():
    small, large = (Plan.of(FitSettings(), examples) for examples in (2_000, 10_000_000))
    assert small.epochs > large.epochs >= 1
    assert small.batch_size < large.batch_size
