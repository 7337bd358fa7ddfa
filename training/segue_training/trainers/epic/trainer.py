"""EPIC's three stages, each of which `--resume` keeps once it is finished."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from segue.arrays import Floats, Ints
from segue.bundle.manifest import Epoch, ModelEntry
from segue.bundle.opening import SEMANTIC, Version
from segue.bundle.publishing import Draft
from segue.embedding.semantic_ids import QUANTISER, vector_scale
from segue.kernels.definitions import POSITIONS
from segue.scorers.epic.config import AdapterConfig, BackboneConfig, Mode, TrainedEpic
from segue.scorers.epic.decoder import Decoder, Graphs, ItemTables
from segue.scorers.epic.feasible import FeasibleSets
from segue.scorers.epic.graphs import Epic, graphs, load_network
from segue.scorers.epic.scorer import SIDS, TUPLES, VECTORS, WEIGHTS, EpicScorer, batch_size
from segue.scorers.isdsrec import scorer as isdsrec
from segue.search.item_table import ItemTable
from segue_training.config.settings import EpicSettings, Settings, SidSettings, narrow
from segue_training.data.dataset import Dataset
from segue_training.loop import checkpoints
from segue_training.loop.fit import Plan, fit
from segue_training.loop.run import Run
from segue_training.trainers import export
from segue_training.trainers.epic.adapter_loss import adapter_losses
from segue_training.trainers.epic.backbone_loss import backbone_losses
from segue_training.trainers.epic.published.vqvae import fit_vqvae
from segue_training.trainers.epic.quantiser import Quantiser, fit_opq
from segue_training.trainers.epic.semantic_ids import assign, code_count
from segue_training.trainers.epic.targets import SoftTargets
from segue_training.trainers.epic.training_data import TrainingData
from segue_training.trainers.validation import Validator, serving_scorers
from segue_training.trainers.warm_start import old_rows

ITEM_SECONDS = 3e-4
"""About what an item's semantic ID and its rows of the tables take."""
MOST_CODES = 256
"""At each position."""
MOST_FITTED = 65_536
"""Items that the quantiser is fitted on."""
SUPPORT_FILL = 0.75
"""Feasible sets vary in size, so on average they should fill only this much of M."""


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    own, count = settings.epic, data.summary.trained_items
    run = run.share(1, 2 * export.seconds(data.summary.items))
    vectors = item_vectors(so_far, so_far)
    sources = sid_sources(so_far, own.sids, vectors)
    warm = run.warm if run.warm and "epic" in run.warm.manifest.models else None
    if warm:
        quantiser = _load_quantiser(warm, own.sids)
        sids, collisions = _keep_sids(warm, old_rows(data, warm), sources, quantiser)
    else:
        codes = code_count(count, data.summary.items, MOST_CODES)
        quantiser = _quantiser(sources[:count], codes, own.sids, run.share(0.1))
        sids, collisions = assign(sources, quantiser.distances, np.zeros((0, POSITIONS), np.int16))
    codes = quantiser.codebooks.shape[1]
    sets = FeasibleSets(sids, codes)
    used = float((sets.counts > 0).mean())
    run.reporter.note(
        f"epic: {POSITIONS} × {codes} codes, {used:.0%} in use, {collisions:,} collisions repaired"
    )

    trained = _configure(own, count, codes, vectors.shape[1])
    torch.manual_seed(run.seed)
    network = _starting_network(trained, warm).to(run.device)
    trained = network.trained
    teacher = isdsrec.find(serving_scorers(so_far, run))
    if trained.reads_users or own.backbone.distillation or own.adapter.distillation:
        soft_targets = SoftTargets.taught(data, teacher, run.share(0.3))
    else:
        soft_targets = SoftTargets.untaught(data)
    trained_sets = FeasibleSets(sids[:count], codes)
    training_data = TrainingData(
        soft_targets, trained_sets, vectors[:count], teacher.table, own, run.device
    )

    def validate(validator: Validator, mode: Mode) -> float | None:
        calls = Graphs.load(trained, graphs(network).__getitem__)
        read = teacher.vectors if trained.reads_users else ItemTable(vectors)
        tables = ItemTables(read, ItemTable(tuple_table(network, sids, vectors)))
        decoder, batch = Decoder(trained, sets, tables, calls), batch_size(run.device.type)
        return validator(EpicScorer(trained, decoder, teacher.encode, mode, batch))

    def train_part(
        name: str, epoch: Callable[..., Iterator[Tensor]], mode: Mode, stage: Run
    ) -> list[Epoch]:
        """Train the backbone or the adapter, with the other frozen."""
        network.requires_grad_(False).eval()
        part, fitting = network.get_submodule(name).requires_grad_(True), getattr(own, name)
        plan = Plan.of(fitting, soft_targets.chances.sum())
        check = partial(validate, Validator(data, own.validation_cases, stage), mode)
        losses = partial(epoch, network, training_data, plan)
        return fit(f"epic-{name}", part, losses, check, plan, fitting, stage)

    curves = {
        "backbone": train_part("backbone", backbone_losses, "backbone", run.share(0.4)),
        "adapter": train_part("adapter", adapter_losses, "inline", run),
    }
    _write_tables(network, sids, vectors, settings, draft)
    export.save_weights(draft, QUANTISER, quantiser)
    export.save_weights(draft, WEIGHTS, network)
    export.export_graphs(draft, graphs(network))
    facts = {"codes": codes, "code_use": used, "collisions": collisions}
    for name, module in network.named_children():
        facts[f"{name}_parameters"] = sum(p.numel() for p in module.parameters())
    return ModelEntry(
        config=trained.model_dump(), default_mode="inline", facts=facts, curves=curves
    )


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    settings = Settings.model_validate(old.manifest.training)
    vectors, kept = item_vectors(so_far, old), old.table(SIDS)
    sources = sid_sources(so_far, settings.epic.sids, vectors)
    quantiser = _load_quantiser(old, settings.epic.sids)
    sids, _ = assign(sources[len(kept) :], quantiser.distances, kept)
    _write_tables(load_network(old), sids, vectors, settings, draft)


def item_vectors(version: Version, reference: Version) -> Floats:
    """ISDSRec's item table, centred and scaled as the trained items of `reference` would be."""
    mean, spread = vector_scale(reference)
    vectors = version.table(isdsrec.TABLE) - mean
    vectors /= spread
    return vectors


def sid_sources(version: Version, settings: SidSettings, vectors: Floats) -> Floats:
    """What semantic IDs are made from. With no item text, that can only be ISDSRec's vectors."""
    text = version.table(SEMANTIC)
    return text.astype(np.float32) if settings.source == "text" and text.size else vectors


@torch.inference_mode()
def tuple_table(network: Epic, sids: Ints, vectors: Floats) -> Floats:
    """Every item's z_i, which no request changes."""
    tensor = partial(torch.tensor, device=network.backbone.codes.weight.device)
    chunks = [slice(start, start + 16_384) for start in range(0, len(sids), 16_384)]
    parts = [network.tuples(tensor(sids[rows]).long(), tensor(vectors[rows])) for rows in chunks]
    return torch.cat(parts).cpu().numpy()


def _configure(settings: EpicSettings, items: int, codes: int, vector_dim: int) -> TrainedEpic:
    # Each resolved position divides a feasible set by the number of codes.
    needed = math.log(max(1, items / (SUPPORT_FILL * settings.decoder.support)), codes)
    return TrainedEpic(
        backbone=narrow(settings.backbone, BackboneConfig),
        adapter=narrow(settings.adapter, AdapterConfig),
        decoder=settings.decoder,
        codes=codes,
        resolve=settings.decoder.resolve or min(max(1, math.ceil(needed)), POSITIONS - 1),
        vector_dim=vector_dim,
    )


def _starting_network(trained: TrainedEpic, warm: Version | None) -> Epic:
    """The live version's, unless its backbone has a form that can no longer be trained."""
    if warm is None or (live := load_network(warm)).trained.backbone != trained.backbone:
        return Epic(trained)
    searching = {"decoder": trained.decoder, "resolve": trained.resolve}
    network = Epic(live.trained.model_copy(update=searching))
    network.load_state_dict(live.state_dict())
    return network


def _write_tables(
    network: Epic, sids: Ints, vectors: Floats, settings: Settings, draft: Draft
) -> None:
    stored = settings.side_table_type(len(sids))
    draft.save(SIDS, sids)
    if not network.trained.reads_users:
        draft.save(VECTORS, vectors.astype(stored))
    draft.save(TUPLES, tuple_table(network, sids, vectors).astype(stored))


def _keep_sids(
    live: Version, rows: Ints, sources: Floats, quantiser: Quantiser
) -> tuple[Ints, int]:
    """Items of the live version keep their semantic IDs, and the others get free ones."""
    is_new = rows < 0
    sids, collisions = assign(sources[is_new], quantiser.distances, live.table(SIDS)[rows[~is_new]])
    return sids[is_new.argsort(kind="stable").argsort()], collisions


def _load_quantiser(version: Version, settings: SidSettings) -> Quantiser:
    return Quantiser.restore(settings.quantiser, load_file(version.file(QUANTISER)))


def _quantiser(sources: Floats, codes: int, settings: SidSettings, run: Run) -> Quantiser:
    if saved := checkpoints.load(run.checkpoints, "epic-sids"):
        return Quantiser.restore(settings.quantiser, saved)
    torch.manual_seed(run.seed)
    quantiser = Quantiser(settings.quantiser, sources.shape[1], codes)
    # k-means needs at least as many points as codes, and gains little from very many.
    rows = np.random.default_rng(run.seed).permutation(len(sources))
    sample = sources[np.resize(rows, max(len(rows), codes))[:MOST_FITTED]]
    if settings.quantiser == "opq":
        fit_opq(quantiser, sample, run.seed)
    else:
        fit_vqvae(quantiser, sample, settings.epochs, run)
    quantiser.cpu().eval().requires_grad_(False)
    checkpoints.save(run.checkpoints, "epic-sids", quantiser.state_dict())
    return quantiser
