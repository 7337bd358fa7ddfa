"""What a page of four rows, and a later page of an endless list, cost beside one list.

It times the Python API in one process, by CPU time, and the requests take turns. Over HTTP each
call has a fixed cost besides, so the ratios are lower there.
"""

import time
from functools import partial

import numpy as np

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_histories
from segue import Recommender


def kinds_of_page(recommender, column):
    values = recommender.catalog.column(column, "--column").explode().drop_nulls()
    filtered = [{"filter": {column: value}} for value in values.value_counts(sort=True)[column][:3]]
    steered = {"max_per": {column: 2}, "diversity": 0.3}
    return {
        "four plain rows": [{}] * 4,
        "plain, trending, filtered and varied rows": [
            {},
            {"model": "trending"},
            filtered[0],
            steered,
        ],
        "a plain row, and three with different filters": [{}, *filtered],
    }


def cursor_of_page(recommender, history, number):
    cursor = True
    for _ in range(number - 1):
        cursor = recommender.recommend(history, cursor=cursor).cursor
    return cursor


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--column", default="category", help="the one that rows filter on")
    parser.add_argument("--users", type=int, default=100)
    options = parser.parse_args()
    recommender = Recommender.load(options.bundle, threads=1)
    pages, seconds = kinds_of_page(recommender, options.column), {}
    for history in read_histories(options.bundle, options.log, options.users).values():
        one_list = partial(recommender.recommend, history)
        calls = {
            "one list": one_list,
            **{name: partial(recommender.recommend_page, pages[name], history) for name in pages},
            "diversity 0.3": partial(one_list, diversity=0.3),
            "page 1": partial(one_list, cursor=True),
            "page 20": partial(one_list, cursor=cursor_of_page(recommender, history, 20)),
        }
        for name in [*calls] * 3:
            began = time.process_time()
            calls[name]()
            seconds.setdefault(name, []).append(time.process_time() - began)
    medians = {name: np.median(own) for name, own in seconds.items()}
    print_header("request", "median ms", "÷ one list")
    for name, own in medians.items():
        print_row(name, f"{1_000 * own:.2f}", f"{own / medians['one list']:.2f}")
    print(f"\npage 20 ÷ page 1: {medians['page 20'] / medians['page 1']:.2f}")
