"""The results as one page that needs no other file, no network and no script."""

import math
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from segue.errors import InputError
from segue_service.journal import wording
from segue_service.journal.outcomes import METRICS

MOST_STEPS = 4
"""About how many steps an axis has, so that its labels fit a phone."""


class Axis(NamedTuple):
    ticks: list[float]
    decimals: int

    def place(self, value: float) -> str:
        """As a percentage of the chart's width, with room at each end for half a label."""
        return f"{7 + 86 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"

    def label(self, tick: float) -> str:
        return f"{tick:,.{self.decimals}f}"


def axis(figures: Iterable[dict[str, Any]], point: str) -> Axis:
    """Round ticks that span zero and each figure's point and interval."""
    ends = [0, *(figure[end] or 0 for figure in figures for end in (point, "low", "high"))]
    low, high = min(ends), max(ends) if any(ends) else 1
    least = (high - low) / MOST_STEPS
    unit = 10 ** math.floor(math.log10(least))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= least)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks, max(0, -math.floor(math.log10(step) + 1e-9)))


def write_report(path: Path, results: dict[str, Any]) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(results, metrics=METRICS, axis=axis, wording=wording)
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"--report {path} can't be written: {error.strerror}.") from error
