"""What a long history, strong boosts, the fast paths and a start cost.

cart    the default answer over HTTP, with a cart of 5 and 200 past lines
boosts  a slot with a pin and three boosts, two of them of 100, against a plain request
exact   NDCG@10 of the next event as served, against eager torch with exact search
ready   the time until a worker on one core is ready, with no compiled code and then with its cache
"""

import contextlib
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_other_release, bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_as_trained, read_histories
from benchmarks.harness.services import segue_server
from benchmarks.harness.wrk import Target, one_caller_ms, ratio
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.data.visits import Question
from segue_training.evaluation.held_out import held_out
from segue_training.evaluation.metrics import ndcg_of
from segue_training.evaluation.rankers import local_ranker

MODELS = ("isdsrec", "blend")
SLOT = """
[slots.boosted]
boost = [
    {{ filter = {{ {column} = {first} }}, factor = 100 }},
    {{ filter = {{ {column} = {second} }}, factor = 0.5 }},
    {{ items = {items}, factor = 100 }},
]
pin = [{{ item_id = {pin}, position = 2 }}]
"""


def releases(options):
    """By name, each release's checkout and bundle."""
    other = {"the other release": options.against} if options.against else {}
    return {"this release": (None, options.bundle)} | other


def cart(options):
    histories = list(read_histories(options.bundle, options.log).values())
    longest = max(map(len, histories))
    bodies = [
        {"history": history, "cart": [event["item_id"] for event in another[-5:]]}
        for history, another in zip(histories, histories[1:] + histories[:1], strict=True)
        if len(history) == longest
    ]
    with contextlib.ExitStack() as stack:
        targets = {
            name: Target(stack.enter_context(segue_server(bundle, checkout=checkout)).url, bodies)
            for name, (checkout, bundle) in releases(options).items()
        }
        medians = one_caller_ms(targets, options.rounds)
        for name, target in targets.items():
            model = target.ask(bodies[0])["model"]
            print_row(
                f"{name}: `{model}` with a cart and {longest} past lines, for {len(bodies)} users",
                f"{np.median(medians[name]):.2f} ms",
            )
    if options.against:
        print_row("this release ÷ the other", f"{ratio(*medians.values()):.2f}")


def boosts(options):
    """Each filter covers about a tenth of the column's values."""
    catalog = Bundle(options.bundle).peek().catalog()
    values = catalog.frame[options.column].explode().drop_nulls().unique().sort().to_list()
    chosen = {"column": options.column, "first": values[0::10], "second": values[1::10]}
    chosen |= {"items": catalog.ids[:: len(catalog) // 50 or 1], "pin": catalog.ids[0]}
    slot = SLOT.format_map({k: json.dumps(v, ensure_ascii=False) for k, v in chosen.items()})
    histories = read_histories(options.bundle, options.log, 500).values()
    with tempfile.TemporaryDirectory() as folder:
        (slots := Path(folder, "slots.toml")).write_text(slot, "utf-8")
        with segue_server(options.bundle, "--slots", slots) as server:
            for model in MODELS:
                plain = [{"history": history, "model": model} for history in histories]
                targets = {
                    "boosted": Target(server.url, [body | {"slot": "boosted"} for body in plain]),
                    "plain": Target(server.url, plain),
                }
                medians = one_caller_ms(targets, options.rounds)
                print_row(
                    f"`{model}`: boosts of 100 ÷ a plain request",
                    f"{ratio(*medians.values()):.2f}, of {np.median(medians['plain']):.2f} ms",
                )


def exact(options):
    sides = [Recommender.load(options.bundle, runtime=name) for name in ("onnx", "torch")]
    log = read_as_trained(options.bundle, options.log)
    held = held_out(log, sides[0].manifest, sides[0].catalog, most=options.events)
    chunks = list(held.questions[Question.NEXT_EVENT].growing_chunks())
    for model in MODELS:
        served, reference = (
            np.hstack([ndcg_of(rank(chunk), chunk.answers) for chunk in chunks])
            for rank in (local_ranker(side, model=model) for side in sides)
        )
        print_row(
            f"`{model}`: NDCG@10 as served, against torch and exact search",
            f"{served.mean():.5f} and {reference.mean():.5f}, "
            f"{served.mean() / reference.mean() - 1:+.2%}; "
            f"it differs on {(served != reference).sum():,} of {len(served):,} events",
        )


def ready(options):
    for name, (checkout, bundle) in releases(options).items():
        with tempfile.TemporaryDirectory() as cache:
            for state in ("no compiled code", "compiled code cached"):
                began = time.monotonic()
                with segue_server(bundle, checkout=checkout, env={"NUMBA_CACHE_DIR": cache}):
                    print_row(f"{name}: ready, with {state}", f"{time.monotonic() - began:.1f} s")


def main():
    rows = {row.__name__: row for row in (cart, boosts, exact, ready)}
    parser = bundle_parser(__doc__)
    add_other_release(parser)
    parser.add_argument("--rows", nargs="+", choices=rows, default=[*rows])
    parser.add_argument("--rounds", type=int, default=5, help="of a second for each side")
    parser.add_argument("--column", default="category", help="of the items, for boosts")
    parser.add_argument("--events", type=int, default=5_000, help="to rank, for NDCG@10")
    options = parser.parse_args()
    print_header("measure", "result")
    for name in options.rows:
        rows[name](options)
