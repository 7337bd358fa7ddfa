"""Train the variants in ablations/, and compare each with the whole model.

Only the stage that an ablation changes is trained again, on top of a bundle that was trained on
LOG. Each variant ranks the same validation events, from their histories as they are, and again
with a fifth of each history's items replaced at random. `--share` shortens the training.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import interval
from segue.bundle.opening import SEMANTIC, Bundle, Version
from segue.bundle.publishing import Draft
from segue.data.visits import Question
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue.search.query import EVERYTHING
from segue_cli.progress import showing_stages
from segue_training.config.presets import load_settings
from segue_training.data.dataset import build_dataset
from segue_training.evaluation.metrics import ndcg_of
from segue_training.loop.run import Run, has_fast_bfloat16
from segue_training.trainers.model_trainers import TRAINERS
from segue_training.trainers.validation import serving_scorers

CORRUPTED_SHARE = 0.2
SCORERS = {"isdsrec": "isdsrec:one_pass", "epic": "epic:inline"}
FEW_CHECKS = {"epic": {"validation_cases": 20}}


def corrupted(queries, items):
    rng = np.random.default_rng(0)
    for query in queries:
        own = query.history.items
        hit = rng.random(len(own)) < CORRUPTED_SHARE
        mixed = np.where(hit, rng.integers(items, size=len(own)), own)
        yield replace(query, history=query.history._replace(items=mixed))


def gains(model, config, version, data, cases, run):
    """Train one variant, and give each case's NDCG@10 from clean and from corrupted histories."""
    settings = load_settings("default", config, holdout=version.manifest.holdout.kind, **FEW_CHECKS)
    with tempfile.TemporaryDirectory() as folder:
        draft = Draft(shutil.copytree(version.path, Path(folder, "version")))
        if settings.encoder == "none":
            draft.save(SEMANTIC, np.zeros((len(data.catalog), 0), np.float32))
        so_far = Version(draft.path, version.manifest)
        entry = TRAINERS[model].steps.train(data, settings, run, so_far, draft)
        models = {"models": version.manifest.models | {model: entry}}
        trained = Version(draft.path, version.manifest.model_copy(update=models))
        scorer = serving_scorers(trained, run)[SCORERS[model]]
        clean = data.queries(cases, 10)
        if model == "epic":  # Its paper keeps seen items.
            clean = [replace(query, allowed=EVERYTHING) for query in clean]
        queries = {"clean": clean, "corrupted": list(corrupted(clean, data.summary.trained_items))}
        lists = {
            name: [
                ranked
                for at in range(0, len(own), 256)
                for ranked in scorer.rank(own[at : at + 256])
            ]
            for name, own in queries.items()
        }
    # The backbone's checkpoint stays, so that every adapter gets the same one.
    for stage in ("isdsrec", "epic-adapter"):
        (run.checkpoints / f"{stage}.pt").unlink(missing_ok=True)
    return {name: ndcg_of(own, cases.answers) for name, own in lists.items()}


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("items")
    parser.add_argument("model", choices=SCORERS)
    parser.add_argument("--share", type=float, default=1, help="of the examples, in each epoch")
    parser.add_argument("--cases", type=int, default=25_000, help="validation events to rank")
    parser.add_argument("--only", nargs="+", default=[""], help="words of the ablations' names")
    options = parser.parse_args()
    version, device = Bundle(options.bundle).open(), torch.device("cpu")
    data = build_dataset(read_log(options.log), read_items(options.items), version.manifest.holdout)
    data = replace(data, weights=data.weights * options.share)
    with tempfile.TemporaryDirectory() as checkpoints, showing_stages() as stages:
        run = Run(device, 0, has_fast_bfloat16(device), Path(checkpoints), stages)
        cases = data.validation_questions(options.cases)[Question.NEXT_EVENT]
        whole = gains(options.model, None, version, data, cases, run)
        for name, own in whole.items():
            print(f"{options.model}, {name}: {own.mean():.4f}")
        for config in sorted(Path(__file__).parent.glob(f"ablations/{options.model}-*.toml")):
            if not any(word in config.stem for word in options.only):
                continue
            for name, own in gains(options.model, config, version, data, cases, run).items():
                change = interval((own - whole[name]) / whole[name].mean(), ".1%")
                print(f"{config.stem}, {name}: {own.mean():.4f}, {change}")
