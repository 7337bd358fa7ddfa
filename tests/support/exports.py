"""Made-up experiments with a known answer, for the tests and benchmarks of `segue results`."""

import numpy as np
import polars as pl

from segue_service.journal import folder as layout
from segue_service.stores.store import Log

START = 1_780_000_000
DAY = 86_400


def write_export(folder, impressions, events):
    """Write frames, or lists of dicts, as an export. Times are seconds after `START`."""
    for log, given in ((Log.IMPRESSIONS, impressions), (Log.EVENTS, events)):
        (folder / log).mkdir(parents=True, exist_ok=True)
        if len(given):
            rows = pl.DataFrame(given, infer_schema_length=None)
            time = ((pl.col("timestamp") + START) * 1e6).round().cast(pl.Int64).cast(layout.TIME)
            rows = rows.with_columns(timestamp=time, received_at=time)
            rows = rows.select(
                (pl.col(name) if name in rows else pl.lit(None)).cast(kind).alias(name)
                for name, kind in layout.SCHEMAS[log].items()
            )
            number = len(layout.parts(folder, log)) + 1
            rows.write_parquet(layout.part_path(folder, log, 1, number))
    return folder


def experiment(rng, users, rates, shares=None, days=14):
    """Users arrive over `days`, see one list, and then buy `rates[arm]` times on average.

    Some users buy far more than others, purchases trail the list by days, and values are skewed.
    """
    names = list(rates)
    shares = np.array(shares or [1 / len(names)] * len(names))
    arms = rng.choice(len(names), users, p=shares)
    arrivals = rng.uniform(0, days * DAY, users)
    impressions = pl.DataFrame(
        {
            "request_id": np.arange(users),
            "timestamp": arrivals,
            "user_id": np.arange(users),
            "arm": pl.Series(names).gather(arms),
            "share": shares[arms],
        }
    ).with_columns(
        slot=pl.lit("home"), experiment=pl.lit("spring"), definition=pl.lit("1"), items=["tent"]
    )
    appetite = rng.gamma(0.5, 2, users)
    buyers = np.repeat(np.arange(users), rng.poisson(np.array([*rates.values()])[arms] * appetite))
    events = pl.DataFrame(
        {
            "user_id": buyers,
            "timestamp": arrivals[buyers] + rng.exponential(DAY / 2, len(buyers)),
            "value": rng.lognormal(3, 1, len(buyers)),
        }
    ).with_columns(item_id=pl.lit("tent"), event_type=pl.lit("purchase"))
    return impressions, events


def with_outlier(impressions, events, outlier, arm):
    """One user of `arm` places an `order` of 1,000 ordinary ones, or is a `bot` that buys 1,000."""
    user = impressions.filter(arm=arm).sort("timestamp").head(1).select("user_id", "timestamp")
    count, value = (1, 33_000.0) if outlier == "order" else (1_000, 33.0)
    extra = pl.concat([user] * count).with_columns(
        timestamp=pl.col("timestamp") + pl.int_range(1, count + 1),
        value=value,
        item_id=pl.lit("tent"),
        event_type=pl.lit("purchase"),
    )
    return impressions, pl.concat([events, extra])
