"""The results page, in a browser."""

import re
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from browsers import open_page
from exports import experiment, write_export
from segue_service.journal.report import axis, write_report
from segue_service.journal.results import Question, results


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 0, "0.0 0.5 1.0"),
        (-0.011, 0.05, "-0.02 0.00 0.02 0.04 0.06"),
        (9, 1_900, "0 500 1,000 1,500 2,000"),
    ],
)
def test_an_axis_has_round_ticks_that_span_zero_and_the_interval(low, high, labels):
    scale = axis([{"mean": low, "low": low, "high": high}], "mean")
    assert [scale.label(tick) for tick in scale.ticks] == labels.split()


def test_the_page_reads_on_a_phone(tmp_path):
    impressions, events = experiment(np.random.default_rng(0), 6_000, {"a": 0.4, "b": 0.2})
    write_export(tmp_path, impressions, events.with_columns(pl.col("value") * 2_000))
    write_report(tmp_path / "results.html", results(tmp_path, Question("value")))
    with open_page(viewport={"width": 360, "height": 740}, color_scheme="dark") as page:
        page.goto((tmp_path / "results.html").as_uri())
        verdict = page.locator(".verdict").inner_text()
        assert re.fullmatch(
            r"a wins on value per user, with \d\d,\d{3} against \d\d,\d{3}\.", verdict
        )
        assert "2026-05-28" in page.locator(".note").first.inner_text()
        arms, difference = page.locator(".chart").all()[:2]
        assert "lost to a" in arms.inner_text()
        assert re.search(r"a − b\s+\+[\d,]+ \(\+\d+%\)", difference.inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert arms.bounding_box()["height"] > 140
        assert arms.locator("svg").first.bounding_box()["width"] > 300
        ticks = [tick.bounding_box() for tick in arms.locator("text").all()]
        assert len(ticks) >= 3
        assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(ticks))


def test_a_metric_with_no_event_gets_a_sentence_and_no_chart(tmp_path):
    impressions, events = experiment(np.random.default_rng(0), 200, {"a": 0.4, "b": 0.2})
    write_export(tmp_path, impressions, events.filter(pl.col("value") > 0))
    write_report(tmp_path / "results.html", results(tmp_path, Question()))
    page = (tmp_path / "results.html").read_text("utf-8")
    assert re.search(r"Clicks per user</h3>\s*<p[^>]*>None in any arm", page)
    assert page.count('class="chart"') == 4
