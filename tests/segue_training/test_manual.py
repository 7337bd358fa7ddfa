"""The manual from end to end: train, serve, send events, refresh, retrain nightly, and erase."""

import polars as pl
import pytest

from segue_training.data.demo_shop import write_shop
from shop_days import live_through

TINY = """
models = ["isdsrec"]
encoder = "none"
validation_cases = 100
isdsrec = {dim = 16, heads = 1, layers = 1, feed_forward = 16, max_length = 8, epochs = 2}
blend = {cases = 100}
"""


@pytest.mark.slow
def test_two_days_leave_a_measured_default_each_event_once_and_no_erased_user(tmp_path):
    shop = write_shop(tmp_path / "shop", users=300, orders=True)
    (config := tmp_path / "tiny.toml").write_text(TINY)
    (work := tmp_path / "work").mkdir()
    events, items = pl.read_csv(shop.log), pl.read_csv(shop.items)
    days, checks = live_through(events, items, 2, work, ["--config", config])
    assert [name for name, holds in checks.items() if not holds] == [], days
    assert [day["warm start"] for day in days] == [True, False]
