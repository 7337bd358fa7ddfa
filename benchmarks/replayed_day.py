"""A replayed day: train on a log up to a cut, and follow the rest as it comes.

Each case asks for a user's next unseen item. The same cases are ranked by `segue evaluate`, and by
a service that is sent the events through `/events`. LOG is a CSV of `user_id`, `item_id`,
`timestamp` in Unix seconds, and the context. If BUNDLE is empty, it is trained, and other flags go
to `segue train`.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_as_trained
from benchmarks.harness.services import send_events
from segue.bundle.opening import Bundle
from segue.data.visits import Question
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import ModelKey
from segue_training.evaluation.bootstrap import Bootstrap, interval
from segue_training.evaluation.held_out import held_out
from segue_training.evaluation.replay import for_replay
from segue_training.evaluation.verdict import FROZEN, HEADLINE, LIVE_RULES
from servers import serving

NAMES = ["user_id", "item_id", "timestamp"]


def print_result(label, figure, bounds, rule, of_rule, ratio_bounds):
    spans = "{:.4f} to {:.4f}".format(*bounds), "{:.3f} to {:.3f}".format(*ratio_bounds)
    cells = f"{figure:.4f}", spans[0], rule, f"{of_rule:.4f}", f"{figure / of_rule:.3f}", spans[1]
    print_row(label, *cells)


def evaluated(label, bundle, log, cases):
    """Prints the row of `segue evaluate`, and gives its results."""
    manifest = Bundle(bundle).peek().manifest
    default = manifest.question_defaults.get(Question.NEXT_EVENT, manifest.default_model)
    flags = "--models", default, "--exclude-seen", "--max-events", cases
    own = segue("evaluate", bundle, log, *flags)[0]["questions"][Question.NEXT_EVENT]
    default, results = (
        own["default"],
        {name: figures[HEADLINE] for name, figures in own["results"].items()},
    )
    rule = max(LIVE_RULES, key=results.get)
    [gain] = (c for c in own["comparisons"] if (c["model"], c["against"]) == (default, rule))
    ratios = 1 + gain["relative"] + np.array([-1, 1]) * gain["relative_margin"]
    bounds = own["intervals"][default][HEADLINE]
    print_result(label, results[default], bounds, rule, results[rule], ratios)
    return results


def cases_of(bundle, source, most):
    """Those that `segue evaluate` asks, in order of time: user, time, context and right item."""
    version, log = Bundle(bundle).open(), read_as_trained(bundle, source)
    catalog = for_replay(version, open_runtime(version), log).catalog
    cases = held_out(log, version.manifest, catalog, most=most).questions[Question.NEXT_EVENT]
    cases = cases[cases.times.argsort(kind="stable")]
    answers = [catalog.ids[own[0]] for own in cases.answers]
    return list(zip(log.user_ids[cases.users], cases.times, cases.contexts, answers, strict=True))


def served(bundle, before, after, cases):
    """Before each case, send the events that came earlier, and then ask for the stored user."""
    context = Bundle(bundle).peek().manifest.context_columns
    events = after.select(*NAMES, context=pl.struct(context) if context else None).to_dicts()
    asked = {"default": {}, "with `at`": {}} | {
        rule: ModelKey.parse(rule)._asdict() for rule in LIVE_RULES
    }
    gains, sent, state = {name: [] for name in asked}, 0, before.with_name("state")
    segue("import-history", bundle, before, "--state-dir", state)
    with serving(bundle, "--state-dir", state, "--deadline-ms", 60_000) as server:
        for user, time, own_context, answer in cases:
            due = after["timestamp"].search_sorted(time, "left")
            send_events(server, events[sent:due])
            sent, body = due, {"user_id": user, "context": own_context, "exclude_seen": True}
            asked["with `at`"]["at"] = time
            for name, fields in asked.items():
                items = server.http.post("/recommend", json=body | fields).json()["items"]
                places = [at for at, item in enumerate(items) if item["item_id"] == answer]
                gains[name].append(1 / np.log2(places[0] + 2) if places else 0)
    rule = max(LIVE_RULES, key=lambda name: np.mean(gains[name]))
    for label, name in {"the service": "default", "the service, with `at`": "with `at`"}.items():
        pair = np.array([gains[name], gains[rule]])
        ours, theirs = Bootstrap(np.array([case[0] for case in cases])).means(pair)
        figure, of_rule = pair.mean(axis=1)
        print_result(label, figure, interval(ours), rule, of_rule, interval(ours / theirs))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--cut", type=float, required=True, help="in Unix seconds")
    parser.add_argument("--cases", type=int, default=3_000)
    options, flags = parser.parse_known_args()
    bundle, cases = options.bundle, options.cases
    rows = pl.read_csv(options.log, infer_schema=False).cast({"timestamp": pl.Float64})
    rows, is_before = rows.sort("timestamp", maintain_order=True), pl.col("timestamp") < options.cut
    with tempfile.TemporaryDirectory() as folder:
        before, plain = Path(folder, "before.csv"), Path(folder, "plain.csv")
        rows.filter(is_before).write_csv(before)
        if Bundle(bundle).current() is None:
            print(f"training: {segue('train', before, '--out', bundle, *flags)[1]}")
        manifest = Bundle(bundle).peek().manifest
        print("half-lives, in seconds:", manifest.models["trending"].config["half_lives"])
        print_header("NDCG@10", "default", "95%", "best live rule", "its figure", "ratio", "95%")
        results = evaluated("`evaluate`", bundle, options.log, cases)
        if columns := manifest.context_columns:
            blanks = (pl.when(is_before).then(name) for name in columns)
            rows.with_columns(blanks).write_csv(plain)
            evaluated("`evaluate`, with no context after the cut", bundle, plain, cases)
        served(bundle, before, rows.filter(~is_before), cases_of(bundle, options.log, cases))
    others = (name for name in results if name.startswith(FROZEN) or name in LIVE_RULES)
    print("In `evaluate`:", ", ".join(f"{name} {results[name]:.4f}" for name in others))
