"""Fitting ISDSRec, choosing its step, and writing it into a draft."""

from functools import partial

import numpy as np
import torch

from segue import similar
from segue.arrays import Floats
from segue.bundle import SEMANTIC, Version
from segue.index import ExactIndex
from segue.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec
from segue.isdsrec.graphs import WEIGHTS, graphs, load_network
from segue.isdsrec.network import Isdsrec
from segue.isdsrec.scorer import TABLE, IsdsrecScorer
from segue.manifest import ModelEntry
from segue.publishing import Draft
from segue_training import export, semantic
from segue_training.dataset import Dataset
from segue_training.fit import Plan, fit
from segue_training.isdsrec.objective import Objective
from segue_training.isdsrec.scales import fit_scales
from segue_training.run import Run
from segue_training.settings import Settings, narrow
from segue_training.validation import Validator
from segue_training.warm_start import old_rows, take_rows


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    own, text = settings.isdsrec, so_far.table(SEMANTIC)
    config = narrow(own, IsdsrecConfig)
    steps = sorted({min(step, config.steps) for step in own.inference_steps})
    trained = TrainedIsdsrec(
        settings=config,
        scales=fit_scales(data.examples, config),
        trained_items=data.summary.trained_items,
        event_types=len(data.event_types),
        semantic_dim=text.shape[1],
        step=steps[(len(steps) - 1) // 3],
    )
    torch.manual_seed(run.seed)
    network = Isdsrec(trained)
    if run.warm:
        trained = trained.model_copy(update={"scales": _carry_over(network, data, run.warm)})
    network.to(run.device)
    objective = Objective(network, data, text, own, trained.scales, run.device)
    plan = Plan.of(own, data.weights.sum())
    validator = Validator(data, settings.validation_cases, run)

    def validate(step: int = trained.step) -> float | None:
        table, graph = item_table(network, text), graphs(network)["isdsrec/one_pass"]
        return validator(IsdsrecScorer(trained, step, table, graph, ExactIndex(table)))

    losses = partial(objective.epoch, plan)
    curve = fit("isdsrec", network, losses, validate, plan, own, run.share(0.88, export.SECONDS))
    if len(data.validation):
        trained = trained.model_copy(update={"step": max(steps, key=lambda s: validate(s) or 0)})

    _write_tables(network, text, draft)
    export.save_weights(draft, WEIGHTS, network)
    export.export_graphs(draft, graphs(network))
    return ModelEntry(
        config=trained.model_dump(),
        default_mode="one_pass",
        facts={"parameters": sum(p.numel() for p in network.parameters()), "step": trained.step},
        curves={"isdsrec": curve},
    )


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    _write_tables(load_network(old), so_far.table(SEMANTIC), draft)


def _carry_over(network: Isdsrec, data: Dataset, live: Version) -> TimeScales:
    """Load the live weights, with items and event types moved to their new rows."""
    old = TrainedIsdsrec.model_validate(live.manifest.models["isdsrec"].config)
    weights, known = load_network(live).state_dict(), live.manifest.event_types
    items = np.append(old_rows(data, live)[: data.summary.trained_items], -1)
    weights["items.ids.weight"] = take_rows(weights["items.ids.weight"], items, old.trained_items)
    if (types := weights.pop("inputs.types.weight", None)) is not None and data.event_types:
        rows = [0, *(known.index(name) + 1 if name in known else 0 for name in data.event_types)]
        weights["inputs.types.weight"] = types[rows]
    network.load_state_dict(weights, strict=False)
    return old.scales


def _write_tables(network: Isdsrec, text: Floats, draft: Draft) -> None:
    table = item_table(network, text)
    draft.save(TABLE, table)
    draft.save(similar.TABLE, semantic.unit(table))


@torch.inference_mode()
def item_table(network: Isdsrec, text: Floats) -> Floats:
    """Every item's fused vector. An item with no training event is known by its text alone."""
    device = network.noise.device
    parts = []
    for items in torch.arange(len(text), device=device).split(65_536):
        rows = torch.tensor(text[items.cpu().numpy()], device=device)
        parts.append(network.items(items, rows).cpu().numpy())
    return np.concatenate(parts)
