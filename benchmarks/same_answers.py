"""Whether this checkout gives the same items as another release, from a bundle that it trained.

python benchmarks/same_answers.py DIR LOG --against OTHER/.venv/bin/python
"""

import json
import os
import subprocess
import sys

from load import arguments, read_histories

from segue import Recommender

ANSWER = """
import json, sys
from segue import Recommender
recommender, (histories, keys) = Recommender.load(sys.argv[1]), json.load(sys.stdin)
json.dump([
    [[(item.item_id, item.score) for item in answer.items]
     for answer in recommender.recommend_batch(histories, model=model, mode=mode)]
    for model, mode in keys
], sys.stdout)
"""
TIE = 1e-4


def main():
    parser = arguments(__doc__)
    parser.add_argument("--against", required=True, help="the other release's Python")
    parser.add_argument("--users", type=int, default=2_000)
    options = parser.parse_args()
    histories = list(read_histories(options.bundle, options.log).values())[: options.users]
    keys = Recommender.load(options.bundle).registry.model_keys
    given = json.dumps([histories, keys])
    theirs_environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ours, theirs = (
        json.loads(
            subprocess.check_output(
                [python, "-c", ANSWER, options.bundle], input=given, text=True, env=environment
            )
        )
        for python, environment in ((sys.executable, None), (options.against, theirs_environment))
    )
    for key, our_lists, their_lists in zip(keys, ours, theirs, strict=True):
        moved = [
            [abs(a[1] - b[1]) for a, b in zip(one, other, strict=True) if a[0] != b[0]]
            for one, other in zip(our_lists, their_lists, strict=True)
        ]
        ties = sum(bool(gaps) and max(gaps) <= TIE for gaps in moved)
        different = sum(map(bool, moved)) - ties
        print(f"{key}: of {len(moved):,} lists, {different} differ, and {ties} more only in ties")


if __name__ == "__main__":
    main()
