"""What a page of four rows, and a later page of an endless list, cost beside one list.

One caller asks one worker over HTTP, with the default model and ten items in each list.
"""

import numpy as np

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import segue_server
from benchmarks.harness.wrk import Target, one_caller_ms, ratio
from segue.bundle.opening import Bundle


def kinds_of_page(bundle, column):
    """The filters are on the column's commonest values."""
    values = Bundle(bundle).peek().catalog_frame()[column].explode().drop_nulls()
    filtered = [{"filter": {column: value}} for value in values.value_counts(sort=True)[column][:3]]
    varied = {"max_per": {column: 2}, "diversity": 0.3}
    return {
        "four plain rows": [{}] * 4,
        "plain, trending, filtered and varied rows": [
            {},
            {"model": "trending"},
            filtered[0],
            varied,
        ],
        "a plain row, and three with different filters": [{}, *filtered],
    }


def at_page(server, body, number):
    cursor = True
    for _ in range(number - 1):
        cursor = server.http.post("/recommend", json=body | {"cursor": cursor}).json()["cursor"]
    return body | {"cursor": cursor}


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--column", default="category", help="the one that rows filter on")
    parser.add_argument("--users", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5, help="of a second for each request")
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log, options.users).values()
    plain = [{"history": history} for history in histories]
    with segue_server(options.bundle) as server:
        targets = {"one list": Target(server.url, plain)}
        for name, rows in kinds_of_page(options.bundle, options.column).items():
            bodies = [body | {"rows": rows} for body in plain]
            targets[name] = Target(server.url, bodies, "/recommend/page")
        targets["diversity 0.3"] = Target(server.url, [body | {"diversity": 0.3} for body in plain])
        for number in (1, 20):
            bodies = [at_page(server, body, number) for body in plain]
            targets[f"page {number}"] = Target(server.url, bodies)
        medians = one_caller_ms(targets, options.rounds)
    print_header("request", "median ms", "÷ one list")
    for name, own in medians.items():
        print_row(name, f"{np.median(own):.2f}", f"{ratio(own, medians['one list']):.2f}")
    print(f"\npage 20 ÷ page 1: {ratio(medians['page 20'], medians['page 1']):.2f}")
