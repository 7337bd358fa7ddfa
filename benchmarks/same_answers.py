"""Whether this checkout gives the same items as another release, from a bundle that it trained.

Every model and mode that the other release has is asked each question. It exits with 1 if a list
differs, other than between tied scores.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.commands import run
from benchmarks.harness.logs import read_histories
from segue import Recommender

ANSWER = """
import json, sys
from segue import Recommender, SegueError
recommender, (requests, keys) = Recommender.load(sys.argv[1]), json.load(open(sys.argv[2]))
def lists(model, mode):
    try:
        answers = [recommender.recommend(**fields, model=model, mode=mode) for fields in requests]
    except SegueError as error:
        return str(error)
    return [[(item.item_id, item.score) for item in answer.items] for answer in answers]
json.dump([lists(*key) for key in keys], sys.stdout)
"""
TIE = 1e-4
WEEK_SECONDS = 7 * 86_400


def questions(history):
    """The next event, the rest of a basket and, if the log has times, the next visit."""
    yield {"history": history}
    yield {"history": history[:-2], "cart": [event["item_id"] for event in history[-2:]]}
    if "timestamp" in history[-1]:
        yield {"history": history, "at": history[-1]["timestamp"] + WEEK_SECONDS}


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--against", type=Path, required=True, metavar="CHECKOUT")
    parser.add_argument("--users", type=int, default=500)
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log, options.users).values()
    requests = list(itertools.chain.from_iterable(map(questions, histories)))
    keys = list(Recommender.load(options.bundle).registry.model_keys)
    with tempfile.TemporaryDirectory() as folder:
        (asked := Path(folder, "asked.json")).write_text(json.dumps([requests, keys]))
        ours, theirs = (
            run(sys.executable, "-c", ANSWER, options.bundle, asked, checkout=checkout)[0]
            for checkout in (None, options.against)
        )
    sys.exit(sum(map(is_same, keys, ours, theirs)) < len(keys))


def is_same(key, ours, theirs):
    """Print how one model's lists compare. In place of its lists, either side may have an error."""
    if isinstance(theirs, str):
        print(f"{key}: left out, as the other release says: {theirs}")
        return True
    if isinstance(ours, str):
        print(f"{key}: {ours}")
        return False
    moved = [
        [abs(a[1] - b[1]) for a, b in zip(one, other, strict=True) if a[0] != b[0]]
        for one, other in zip(ours, theirs, strict=True)
    ]
    ties = sum(bool(gaps) and max(gaps) <= TIE for gaps in moved)
    different = sum(map(bool, moved)) - ties
    print(f"{key}: of {len(moved):,} lists, {different} differ, and {ties} more only in ties")
    return not different
