"""The flags of `recommend` and `score` that stand for fields of `POST /recommend`."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer
from pydantic import ValidationError

from segue.data.moments import unix_seconds
from segue.errors import InputError, RequestError, describe
from segue.ranking.request import Request

if TYPE_CHECKING:
    from segue.data.catalog import Catalog

COMPARISONS = {"<=": "lte", ">=": "gte", "<": "lt", ">": "gt"}
CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", re.DOTALL)

rule = partial(typer.Option, rich_help_panel="Which items")

Model = Annotated[str | None, typer.Option(help="Default: what validation chose.")]
Mode = Model
ExcludeSeen = Annotated[
    bool | None, rule(help="Leave out the history's own items. Default: the bundle's choice.")
]
OnlySeen = Annotated[bool | None, rule(help="Only the history's own items: buy it again.")]
Filter = Annotated[
    list[str] | None,
    rule(
        "--filter",
        metavar="CONDITION",
        help="Such as brand=Acme, brand!=Acme or 'price<=80', or a request's JSON. Repeatable.",
    ),
]
MaxPer = Annotated[
    list[str] | None,
    rule(metavar="COLUMN=N", help="At most N items with one value of a column. Repeatable."),
]
Diversity = Annotated[
    float | None, rule(help="0 to 1: how much an item loses for being like those above it.")
]
Boost = Annotated[
    list[str] | None,
    rule(
        metavar="COLUMN",
        help="Rank by likelihood times this column, or by a boost given as JSON. Repeatable.",
    ),
]
Include = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Item-file columns to give with each item."),
]
SlotsFile = Annotated[
    Path | None, rule("--slots", metavar="FILE.toml", help="The slots file that `serve` is given.")
]
SlotName = Annotated[
    str | None, rule("--slot", metavar="NAME", help="The slot whose defaults and rules apply.")
]


def check_slot_flags(slots: Path | None, slot: str | None, reads_store: bool = False) -> None:
    if slot is not None and slots is None and not reads_store:
        raise InputError("--slot needs --slots FILE.toml, the file that defines it.")
    if slots is not None and slot is None:
        raise InputError("--slots needs --slot NAME, to say which of its slots applies.")


def read_moment(text: str) -> float:
    """The value of `--at`, in Unix seconds."""
    try:
        return time.time() if text.strip().lower() == "now" else unix_seconds(text)
    except ValueError as error:
        raise InputError(f"--at {text[:40]!r} {error}. Give one like 2026-03-01T09:00Z.") from None


def build_request(
    catalog: "Catalog",
    filters: list[str] | None,
    max_per: list[str] | None,
    include: list[str] | None,
    boost: list[str] | None = None,
    **fields: Any,
) -> Request:
    """A field whose flag was not given stays unset, so that a slot can fill it."""
    columns = catalog.columns
    fields["filter"] = _read_filters(filters or [], catalog) or None
    fields["max_per"] = _read_quotas(max_per or []) or None
    fields["boost"] = boost and [
        _read_json(text, "boost") if text.lstrip().startswith("{") else {"column": text}
        for text in boost
    ]
    fields["include"] = include and [
        name.strip()
        for text in include
        for name in ([text] if text in columns else text.split(","))
    ]
    try:
        return Request.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        raise RequestError(describe(error)) from None


@contextmanager
def naming_flags() -> Iterator[None]:
    """Reword a fault in a request's field, such as `max_per: ...`, to name the flag."""
    try:
        yield
    except RequestError as error:
        field, rest = re.split(r"\b(?=\W|$)", str(error), maxsplit=1)
        is_flag = field in Request.model_fields and field != "history"
        raise InputError(f"--{field.replace('_', '-')}{rest}" if is_flag else str(error)) from None


def _read_filters(texts: list[str], catalog: "Catalog") -> dict[str, Any]:
    """Values given for one column with `=` are alternatives. All other conditions must hold."""
    conditions: dict[str, Any] = {}
    for text in texts:
        if text.lstrip().startswith("{"):
            given = _read_json(text, "filter")
            if twice := given.keys() & conditions.keys():
                raise RequestError(f"filter: put all conditions on {min(twice)!r} in one JSON.")
            conditions |= given
            continue
        if not (found := CONDITION.fullmatch(text.strip())):
            raise RequestError(f"filter: {text[:80]!r} is not like brand=Acme or 'price<=80'.")
        name, sign, written = found.groups()
        condition = conditions.setdefault(name, {})
        if not isinstance(condition, dict):
            raise RequestError(f"filter: put all conditions on {name!r} in one JSON.")
        dtype = catalog.column(name, "filter").dtype
        value: str | float | bool = written
        if dtype.is_numeric() or (sign in COMPARISONS and not dtype.is_temporal()):
            value = _read_number(written, f"filter: {name}")
        elif dtype.to_python() is bool:
            value = {"true": True, "false": False}.get(written.lower(), written)
        if sign in COMPARISONS:
            condition[COMPARISONS[sign]] = value
        else:
            condition.setdefault("not_in" if sign == "!=" else "in", []).append(value)
    return conditions


def _read_quotas(texts: list[str]) -> dict[str, Any]:
    quotas: dict[str, Any] = {}
    for text in texts:
        name, _, most = text.rpartition("=")
        if text.lstrip().startswith("{"):
            quotas |= _read_json(text, "max_per")
        elif name:
            quotas[name.strip()] = _read_number(most, f"max_per: {name}")
        else:
            raise RequestError(f"max_per: {text[:80]!r} is not like brand=2.")
    return quotas


def _read_number(text: str, place: str) -> float:
    try:
        return int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        raise RequestError(f"{place} needs a number, not {text[:40]!r}.") from None


def _read_json(text: str, field: str) -> Mapping[str, Any]:
    try:
        return orjson.loads(text)
    except ValueError as error:
        raise RequestError(f"{field}: is not JSON ({error}).") from None
