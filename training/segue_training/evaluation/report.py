"""An evaluation as one page that needs no other file, no network and no script."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from segue.bundle.manifest import Manifest
from segue.errors import InputError
from segue_training.evaluation.bootstrap import RESAMPLES
from segue_training.evaluation.verdict import (
    COMPARED,
    FEWEST_EVENTS,
    FROZEN,
    ORDER,
    RULES,
    answering_system,
    is_clear,
    is_too_small,
)

LABELS = RULES | {
    "popular": "what is popular",
    "trending": "what is trending",
    "blend:counts": "blend without ISDSRec",
    COMPARED: "the compared system",
    "popular:live": "what is popular, live",
    "isdsrec:one_pass": "ISDSRec (denoised)",
    "isdsrec:clean": "ISDSRec (not denoised)",
    "epic:inline": "EPIC (guided)",
    "epic:post_hoc": "EPIC (rescored)",
    "epic:backbone": "EPIC (unguided)",
}
HOLDOUTS = {
    "visits": "the log’s last visits",
    "time": "the log’s last period",
    "sample": "a sample of users’ last events",
    "leave-one-out": "each user’s last events",
}
SHORT_PERIOD = timedelta(days=3)
"""A shorter one is written with its hours."""


class Headline(NamedTuple):
    tone: str
    """`better`, `worse` or `unclear`."""
    words: str


def write_report(path: Path, evaluation: dict[str, Any], manifest: Manifest) -> None:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        label=_label,
        in_words=_in_words,
        thousands="{:,}".format,
        percent="{:.0%}".format,
        headline=_headline,
        tone=_tone_of_part,
        period=_period,
        p_value=_p_value,
        ticks=_ticks,
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        evaluation,
        question_titles=ORDER,
        rules=RULES,
        holdouts=HOLDOUTS,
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


def _in_words(sentence: str) -> str:
    """A verdict, with its models and modes named as the charts name them."""
    sentence = re.sub(r" \(`[\w:]+`\)", "", sentence)
    return re.sub(r"\w+:\w+", lambda name: _label(name[0]), sentence)


def _headline(question: Mapping[str, Any]) -> Headline:
    """It is green only if there are cases enough, and Segue beats every rival."""
    if is_too_small(question):
        return Headline("unclear", "Too few cases to tell")
    pair = answering_system(question), COMPARED
    compared = [own for own in question["comparisons"] if (own["model"], own["against"]) == pair]
    match _tone(question["gain"]), *map(_tone, compared):
        case _, "worse":
            return Headline("worse", "The compared system wins")
        case "worse", *_:
            return Headline("worse", "A simple rule wins")
        case "unclear", *_:
            return Headline("unclear", "No clear gain")
        case _, "unclear":
            return Headline("unclear", "No clear gain on the compared system")
        case _, "better":
            return Headline("better", "Beats the best rule and the compared system")
    return Headline("better", "Beats the best rule")


def _tone_of_part(part: Mapping[str, Any]) -> str:
    return "unclear" if part["events"] < FEWEST_EVENTS else _tone(part["gain"])


def _tone(gain: Mapping[str, Any] | None) -> str:
    if gain is None or not is_clear(gain):
        return "unclear"
    return "better" if gain["difference"] > 0 else "worse"


def _period(times: Sequence[float]) -> str:
    first, last = (datetime.fromtimestamp(time, UTC) for time in times)
    if last - first < SHORT_PERIOD:
        return f"{first.day} {first:%b %Y, %H:%M} to {last.day} {last:%b %Y, %H:%M} UTC"
    return f"{first.day} {first:%b %Y} to {last.day} {last:%b %Y}"


def _p_value(value: float) -> str:
    """If no resample was as extreme, the bootstrap gives only an upper bound."""
    return f"< {1 / RESAMPLES:g}" if value < 1 / RESAMPLES else f"{value:.3f}"


def _ticks(largest: float, least: float = 0) -> list[float]:
    """About five round numbers for an axis, from `least` or just before it to `largest` or past."""
    span = largest - least or 1
    unit = 10 ** math.floor(math.log10(span / 4))
    step = next(unit * n for n in (1, 2, 2.5, 5, 10) if 4 * unit * n >= span)
    ends = math.floor(round(least / step, 9)), math.ceil(round((least + span) / step, 9))
    return [step * n for n in range(ends[0], ends[1] + 1)]
