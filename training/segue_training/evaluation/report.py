"""An evaluation as one page that needs no other file, no network and no script."""

import math
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from segue.bundle.manifest import Manifest
from segue.errors import InputError
from segue_training.evaluation.bootstrap import RESAMPLES
from segue_training.evaluation.verdict import COMPARED, FROZEN, ORDER, RULES, is_clear

LABELS = RULES | {
    "popular": "what is popular",
    "trending": "what is trending",
    "blend:counts": "blend without ISDSRec",
    COMPARED: "the compared system",
}


def write_report(path: Path, evaluation: dict[str, Any], manifest: Manifest) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        label=_label,
        thousands="{:,}".format,
        percent="{:.0%}".format,
        outcome=_outcome,
        p_value=_p_value,
        ticks=_ticks,
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        evaluation,
        question_titles=ORDER,
        rules=RULES,
        has_times=manifest.data.last_timestamp is not None,
        curves={
            name if name == model else f"{model} {name}": curve
            for model, entry in manifest.models.items()
            for name, curve in entry.curves.items()
            if curve
        },
    )
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"--report {path} can't be written: {error.strerror}.") from error


def _label(name: str) -> str:
    if name.startswith(FROZEN):
        return f"{_label(name.removeprefix(FROZEN))} with no live events"
    return LABELS.get(name, name.replace("slot:", "the slot "))


def _outcome(gain: Mapping[str, Any] | None) -> str:
    if gain is None or not is_clear(gain):
        return "unclear"
    return "better" if gain["difference"] > 0 else "worse"


def _p_value(value: float) -> str:
    """If no resample was as extreme, the bootstrap gives only an upper bound."""
    return f"< {1 / RESAMPLES:g}" if value < 1 / RESAMPLES else f"{value:.3f}"


def _ticks(largest: float) -> list[float]:
    """At most five round numbers for an axis, from 0 to `largest` or just past it."""
    largest = largest or 1
    unit = 10 ** math.floor(math.log10(largest / 4))
    step = next(unit * n for n in (1, 2, 2.5, 5, 10) if 4 * unit * n >= largest)
    return [step * n for n in range(math.ceil(largest / step) + 1)]
