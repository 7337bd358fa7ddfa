"""Three simulated days of keeping a bundle current, as the manual tells.

It trains on a log without its last three days, serves, and lives through those days. Other flags
go to `segue train`. It exits with 1 if a check fails.
"""

import sys
from pathlib import Path

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.logs import events_of
from segue.readers.events import read_log
from shop_days import live_through


def main():
    parser = parser_for(__doc__)
    parser.add_argument("orders", type=Path, help="a log with times and its items' titles")
    parser.add_argument("work", type=Path, help="a folder to make")
    options, flags = parser.parse_known_args()
    options.work.mkdir(parents=True)
    log = read_log(options.orders)
    events = events_of(log).select("user_id", "item_id", "timestamp")
    items = log.titles.frame.select("item_id", title=log.titles.title_column)
    report, checks = live_through(events, items, 3, options.work.resolve(), flags)
    for number, day in enumerate(report, 1):
        print(f"day {number}: {day}")
    for name, holds in checks.items():
        print("yes" if holds else "NO ", name)
    sys.exit(not all(checks.values()))
