"""Fitting ISDSRec, choosing its step, and writing it into a draft."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from segue.arrays import Bools, Floats, Ints, rows_of
from segue.bundle.manifest import ModelEntry
from segue.bundle.opening import SEMANTIC, Version
from segue.bundle.publishing import Draft
from segue.embedding.text import unit
from segue.embedding.vectors import IdImputer, item_vectors
from segue.scorers import similar
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.compiled import SERVED_WEIGHTS, served_weights
from segue.scorers.isdsrec.config import IsdsrecConfig, TrainedIsdsrec
from segue.scorers.isdsrec.graphs import (
    WEIGHTS,
    Network,
    build_network,
    eager_scorer,
    graphs,
    load_network,
)
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.isdsrec.scorer import TABLE
from segue_training.config.settings import Settings, narrow
from segue_training.data.dataset import Dataset
from segue_training.loop.distributed import world_size
from segue_training.loop.fit import fit
from segue_training.loop.run import Run
from segue_training.trainers import export, indexes
from segue_training.trainers.isdsrec.imputation import fit_imputer, save_imputer
from segue_training.trainers.isdsrec.objective import Objective, with_eased_dropout
from segue_training.trainers.isdsrec.published.objective import PublishedObjective
from segue_training.trainers.isdsrec.scales import fit_scales
from segue_training.trainers.validation import Validator
from segue_training.trainers.warm_start import old_rows, take_rows

ITEM_SECONDS = 2e-4
"""About what it takes to put an item into the indexes."""
CHUNK = 65_536
OLDEST_WEIGHT = 0.2
"""Seasons and ranges change, so where the future is what counts, recent events count for more."""


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    own, text = settings.isdsrec, so_far.table(SEMANTIC)
    if own.oldest_weight is None and settings.holdout not in ("sample", "leave-one-out"):
        own = own.model_copy(update={"oldest_weight": OLDEST_WEIGHT})
    own = with_eased_dropout(own, len(data.examples) / data.summary.trained_items)
    config = narrow(own, IsdsrecConfig)
    steps = sorted({min(step, config.steps) for step in own.inference_steps})
    if config.form == "causal" and not own.training_noise:
        steps = [0]  # It has seen no other.
    trained = TrainedIsdsrec(
        settings=config,
        scales=fit_scales(data.examples, config),
        trained_items=data.summary.trained_items,
        event_types=len(data.event_types),
        semantic_dim=text.shape[1],
        step=steps[(len(steps) - 1) // 3],
        unordered_ties=data.unordered_ties,
        by_day=data.summary.by_day,
    )
    if run.warm:
        live = TrainedIsdsrec.model_validate(run.warm.manifest.models["isdsrec"].config)
        step = live.step if live.step in steps else trained.step
        kept = {name: getattr(live, name) for name in ("scales", "beta_start", "beta_cap")}
        trained = trained.model_copy(update=kept | {"step": step})
    torch.manual_seed(run.seed)
    network = build_network(trained)
    if run.warm:
        _carry_over(network, data, run.warm)
    network.to(run.device)
    # NCCL can't average sparse gradients.
    can_be_sparse = world_size() == 1 or run.device.type == "cpu"
    network.items.ids.sparse = can_be_sparse and trained.trained_items >= settings.large_catalog
    objective = (
        Objective(network, data, text, own)
        if isinstance(network, Isdsrec)
        else PublishedObjective(network, data, text, own, trained)
    )
    validator = Validator(data, settings.validation_cases, run)

    scorer = partial(eager_scorer, network, trained)

    def validate() -> float | None:
        return validator(scorer(item_table(network, text), trained.step))

    stage = run.share(0.88, export.seconds(len(text)) + ITEM_SECONDS * len(text))
    curve = fit("isdsrec", network, objective.epoch, validate, objective.plan, own, stage)
    export.save_weights(draft, WEIGHTS, network)
    draft.file(SERVED_WEIGHTS).write_bytes(served_weights(draft.file(WEIGHTS)))
    table = item_table(network, text)
    ids = network.items.ids.weight.detach().cpu().numpy()
    if not trained.is_published and (imputer := fit_imputer(ids, text, data.counts())):
        save_imputer(imputer, draft)
        untrained = np.arange(trained.trained_items, len(table))
        _embed(table, untrained, text, draft.file(WEIGHTS), imputer)
    if len(data.split.validation) and len(steps) > 1:
        best = max(steps, key=lambda step: validator(scorer(table, step)) or 0)
        trained = trained.model_copy(update={"step": best})

    facts: dict[str, float] = {
        "parameters": sum(p.numel() for p in network.parameters()),
        "step": trained.step,
    }
    tables = _write_tables(table, settings, draft)
    cases = data.examples.sample(indexes.TRIAL_VECTORS)
    users, _ = scorer(table, trained.step).encode(QueryBatch(data.queries(cases, 1), len(table)))
    write = indexes.write_ivf if len(table) >= settings.large_catalog else indexes.write_basis
    searches = {"index": (TABLE, users), "similar": (similar.TABLE, table[cases.targets])}
    for label, (name, trials) in searches.items():
        found = write(draft, name, tables[name], trials)
        facts |= {f"{label}_{fact}": value for fact, value in found.items()}
    if recall := facts.get("index_recall@10"):
        run.reporter.note(f"isdsrec: the index has a recall@10 of {recall:.3f}")
    export.export_graphs(draft, graphs(network))
    return ModelEntry(
        config=trained.model_dump(), default_mode="one_pass", facts=facts, curves={"isdsrec": curve}
    )


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    text, before = so_far.table(SEMANTIC), old.table(SEMANTIC)
    is_changed = np.ones(len(text), np.bool_)
    is_changed[: len(before)] = (text[: len(before)] != before).any(axis=1)
    table = np.pad(old.table(TABLE), ((0, len(text) - len(before)), (0, 0)))
    _embed(table, is_changed.nonzero()[0], text, old.file(WEIGHTS), IdImputer.load(old))
    tables = _write_tables(table, Settings.model_validate(old.manifest.training), draft)
    for name in tables:
        indexes.refresh(old, draft, name, tables[name])


def forget_ids(version: Version, hidden: Bools, counts: Floats, draft: Draft) -> None:
    """Write the table as it would be had the `hidden` items come after training."""
    text, table = version.table(SEMANTIC), version.table(TABLE).copy()
    weights, imputer = version.file(WEIGHTS), None
    if IdImputer.load(version):
        imputer = fit_imputer(load_file(weights)["items.ids.weight"], text, counts, hidden)
    as_new = np.full(np.count_nonzero(hidden), len(table))
    table[hidden] = item_vectors(weights, imputer, as_new, rows_of(text, hidden.nonzero()[0]))
    draft.save(TABLE, table)
    indexes.refresh(version, draft, TABLE, table)


def _embed(
    table: Floats, items: Ints, text: Floats, weights: Path, imputer: IdImputer | None
) -> None:
    """Write these items' rows of the table, as the service would compute them."""
    for some in np.array_split(items, len(items) // CHUNK + 1):
        table[some] = item_vectors(weights, imputer, some, rows_of(text, some))


def _carry_over(network: Network, data: Dataset, live: Version) -> None:
    """Load the live weights, with items and event types moved to their new rows."""
    old, known = load_network(live), live.manifest.event_types
    weights = old.state_dict()
    items = np.append(old_rows(data, live)[: data.summary.trained_items], -1)
    weights["items.ids.weight"] = take_rows(
        weights["items.ids.weight"], items, old.items.unknown_id
    )
    key = "types.weight" if isinstance(old, Isdsrec) else "inputs.types.weight"
    if (types := weights.pop(key, None)) is not None and data.event_types:
        rows = [0, *(known.index(name) + 1 if name in known else 0 for name in data.event_types)]
        weights[key] = types[rows]
    network.load_state_dict(weights, strict=False)


def _write_tables(table: Floats, settings: Settings, draft: Draft) -> dict[str, Floats]:
    directions = unit(table).astype(settings.side_table_type(len(table)), copy=False)
    tables = {TABLE: table, similar.TABLE: directions}
    for name in tables:
        draft.save(name, tables[name])
    return tables


@torch.inference_mode()
def item_table(network: Network, text: Floats) -> Floats:
    """Every item's fused vector. All items with no training event have the unknown ID."""
    device = network.noise.device
    table = np.empty((len(text), network.noise.shape[1]), np.float32)
    for items in torch.arange(len(text), device=device).split(CHUNK):
        at = items.cpu().numpy()
        table[at] = network.items(items, torch.tensor(rows_of(text, at), device=device)).cpu()
    return table
