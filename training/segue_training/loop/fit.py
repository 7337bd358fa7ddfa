"""The one training loop: schedule, time limit, early stopping, best weights and checkpoints."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
from torch import Tensor, nn

from segue.arrays import Floats, Ints
from segue.bundle.manifest import Epoch
from segue.data.history import similar_lengths
from segue.errors import InputError
from segue_training.config.settings import FitSettings
from segue_training.loop import checkpoints
from segue_training.loop.distributed import Team, own_share
from segue_training.loop.learner import Learner
from segue_training.loop.run import Run, release_memory

ROUND = 256
"""A batch's set of items is rounded up to a multiple of this, so that its shape recurs."""
STARVED = 0.2
"""A stage that a time limit leaves less than this share of its steps is warned of."""
MOST_CHECKS = 6
"""The validations of a one-cycle schedule."""
GROUP_COST = 300
"""One more pass through a network costs about as much as this many padded events."""


@dataclass(frozen=True)
class Plan:
    """A stage's budget, with whatever the settings left open taken from the log's size."""

    epochs: int
    batch_size: int
    steps_per_epoch: int

    @classmethod
    def of(cls, settings: FitSettings, examples: float, scale: int = 1) -> "Plan":
        """`scale` widens the usual batch, for examples that come in correlated groups."""
        usual = int(np.clip(2 ** int(math.log2(examples / 32 + 1)), 32, 512))
        batch_size = settings.batch_size or scale * usual
        # A small log needs more passes to get enough steps, and a large one can't afford as many.
        passes = settings.effort * np.clip((examples / 100_000) ** -0.4, 0.15, 4)
        epochs = settings.epochs or max(1, round(float(passes)))
        return cls(epochs, batch_size, math.ceil(examples / batch_size))

    def batches(
        self, weights: Floats, lengths: Ints, rng: np.random.Generator
    ) -> Iterator[list[Ints]]:
        """One epoch's examples, each batch in groups of similar length so that little is padding.

        An example's weight is its chance of being in the epoch. Every batch takes the same share
        of each group, so its shapes recur: a CPU compiles a bfloat16 kernel for each new shape.
        """
        chosen = (rng.random(len(weights)) < weights).nonzero()[0]
        steps = min(self.steps_per_epoch, len(chosen))
        groups = similar_lengths(lengths[chosen], GROUP_COST * steps)
        parts = [np.array_split(rng.permutation(chosen[rows]), steps) for rows in groups]
        for batch in zip(*parts, strict=True):
            if filled := [own_share(rows) for rows in batch if len(rows)]:
                yield filled


@dataclass
class _State:
    progress: float = 0.0
    """How far along the learning-rate schedule is, from 0 to 1."""
    curve: list[dict[str, float | None]] = field(default_factory=list)
    best: float = -math.inf
    checks_since_best: int = 0


def fit(
    stage: str,
    module: nn.Module,
    losses: Callable[[np.random.Generator], Iterator[Tensor]],
    validate: Callable[[], float | None],
    plan: Plan,
    settings: FitSettings,
    run: Run,
) -> list[Epoch]:
    """Train `module`, and leave it with the weights that `settings.keep` names.

    `losses` gives one epoch's, a batch at a time. Higher is better for `validate`; where it
    gives None, the last weights are kept.
    """
    learner = Learner(module.to(run.device), losses, settings, run.mixed_precision)
    state, best_weights = _State(), module.state_dict()
    if saved := checkpoints.load(run.checkpoints, stage):
        module.load_state_dict(saved["weights"])
        for optimiser, moments in zip(learner.optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(moments)
        state, best_weights = _State(**saved["state"]), saved["best_weights"]
        run.reporter.note(f"{stage}: resuming after epoch {len(state.curve)}")

    team = Team(learner)
    last_tick = run.clock()
    checking_seconds = 0.0
    while state.progress < 1 and state.checks_since_best < settings.patience:
        # Seeded by the epoch, so that a resumed run takes the same steps as an unbroken one.
        team.call("start_epoch", [run.seed, zlib.crc32(stage.encode()), len(state.curve)])
        began, epoch_losses = run.clock(), []
        while state.progress < 1 and (loss := team.call("next_loss")) is not None:
            # Whichever runs out first, steps or time, sets the pace of the schedule.
            spent, last_tick = run.clock() - last_tick, run.clock()
            left = max(run.seconds_left() - checking_seconds, 1e-9)
            by_time = (1 - state.progress) * spent / (spent + left)
            stride = max(by_time, 1 / (plan.epochs * plan.steps_per_epoch))
            team.call("step", learning_rate(settings, min(state.progress + stride / 2, 1)))
            state.progress = 1.0 if state.progress + stride > 1 - 1e-7 else state.progress + stride
            epoch_losses.append(loss)
            run.reporter.progress(stage, state.progress)
        if not math.isfinite(mean_loss := float(np.mean(epoch_losses))):
            raise InputError(f"Training {stage} diverged. Lower its learning_rate with --config.")

        checking_began = run.clock()
        module.eval()
        # Until a learning-rate cycle ends, a figure only shows how things are going.
        every = math.ceil(plan.epochs / MOST_CHECKS) if settings.schedule == "one_cycle" else 1
        is_due = state.progress == 1 or (len(state.curve) + 1) % every == 0
        score = validate() if is_due else None
        state.checks_since_best += is_due
        if is_due and (score is None or score >= state.best or settings.keep == "last"):
            state.best, state.checks_since_best = -math.inf if score is None else score, 0
            # A large catalog's weights are worth not copying once they can't change any more.
            best_weights = module.state_dict() if state.progress == 1 else _copy(module)
        cost = {"seconds": run.clock() - began, "examples": len(epoch_losses) * plan.batch_size}
        state.curve.append({"loss": mean_loss, "validation": score, **cost})
        weights = {"weights": module.state_dict(), "best_weights": best_weights}
        progress = {
            "optimisers": [each.state_dict() for each in learner.optimisers],
            "state": asdict(state),
        }
        checkpoints.save(run.checkpoints, stage, weights | progress)
        checking_seconds = run.clock() - checking_began
        run.reporter.note(_describe(stage, state, plan))

    team.call("finish")
    run.reporter.progress(stage, 1)
    _warn_if_starved(stage, state, plan, run)
    module.load_state_dict(best_weights)
    module.eval()
    release_memory()
    return [Epoch.model_validate(epoch) for epoch in state.curve]


def learning_rate(settings: FitSettings, progress: float) -> float:
    """A linear warm-up, then half a cosine down to zero."""
    if settings.schedule == "constant":
        return settings.learning_rate
    if progress < settings.warm_up:
        return settings.learning_rate * progress / settings.warm_up
    fallen = (progress - settings.warm_up) / (1 - settings.warm_up)
    return settings.learning_rate * (1 + math.cos(math.pi * fallen)) / 2


def _copy(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}


def _warn_if_starved(stage: str, state: _State, plan: Plan, run: Run) -> None:
    steps = sum(int(epoch["examples"] or 0) for epoch in state.curve) // plan.batch_size
    planned = plan.epochs * plan.steps_per_epoch
    is_cut_short = run.deadline < math.inf and state.progress == 1 and steps < STARVED * planned
    if is_cut_short and not run.warm:  # A warm start begins with a model that is useful already.
        run.reporter.warn(
            f"--max-minutes left {stage} {steps:,} of its {planned:,} steps, so it may be too weak "
            "to be useful. Check its validation figure, and allow more time or train fewer models."
        )


def _describe(stage: str, state: _State, plan: Plan) -> str:
    epoch = state.curve[-1]
    score = "" if epoch["validation"] is None else f", validation {epoch['validation']:.4f}"
    return (
        f"{stage}: epoch {len(state.curve)} of at most {plan.epochs}, "
        f"loss {epoch['loss']:.3f}{score}, {epoch['seconds']:.0f} s"
    )
