"""Slots: named sets of request fields, one for each place where a list appears."""

import hashlib
import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, StrictBool, StringConstraints, ValidationError, model_validator

from segue.bundle.manifest import FrozenModel
from segue.errors import InputError, RequestError, describe
from segue.ranking.conditions import Bound, Filter
from segue.ranking.promotions import MAX_BOOSTS, MAX_PINS, one_pin_a_position
from segue.ranking.request import ListRequest, Request

MAX_FILE_BYTES = 1 << 20
MAX_SLOTS, MAX_ARMS = 200, 20
SHARES_TOLERANCE = 0.002
"""How far the shares' sum may be from 1, so that three arms of 0.333 pass."""
ADDITIVE = ("exclude", "boost", "pin")
"""A request's list is added to its slot's. Filters add too: see `Slot.filters`."""

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w .:/-]{0,63}$")]
AnyRequest = TypeVar("AnyRequest", bound=ListRequest)


class _Defaults(Request):
    @model_validator(mode="after")
    def _hold_for_every_caller(self) -> Self:
        if own := self.model_fields_set & {"history", "at", "cart", "slot"}:
            raise ValueError(f"`{min(own)}` belongs in a request, not in a slot")
        if isinstance(self.cursor, str):
            raise ValueError("a slot's `cursor` can only be true, for the first page")
        return self


class Arm(_Defaults):
    share: Bound = Field(ge=0, le=1)
    external: StrictBool = False
    """The caller shows a list of its own, so the reply has no items."""


class Experiment(FrozenModel):
    name: Name
    arms: dict[Name, Arm] = Field(min_length=2, max_length=MAX_ARMS)

    @model_validator(mode="after")
    def _shares_sum_to_one(self) -> Self:
        total = sum(arm.share for arm in self.arms.values())
        if not math.isclose(total, 1, abs_tol=SHARES_TOLERANCE):
            raise ValueError(f"the arms' shares sum to {total:g}, and must sum to 1")
        return self

    @cached_property
    def digest(self) -> str:
        """Changes when an arm, its share or one of its fields does."""
        arms = {
            name: arm.model_dump(mode="json", exclude_defaults=True, warnings=False)
            | ({"k": arm.k} if "k" in arm.model_fields_set else {})
            for name, arm in self.arms.items()
        }
        return hashlib.sha256(json.dumps(arms, sort_keys=True).encode()).hexdigest()[:12]

    @cached_property
    def shares(self) -> list[tuple[str, float]]:
        """Each arm that has users, in order of name. With `name`, this decides a user's arm."""
        return sorted((name, arm.share) for name, arm in self.arms.items() if arm.share)

    def arm_of(self, user_id: str) -> str:
        """The same on every machine, in every release, whatever the arms' order in the file."""
        digest = hashlib.sha256(f"{self.name}\0{user_id}".encode(errors="replace")).digest()
        shares = self.shares
        point = int.from_bytes(digest[:8]) / 2**64 * sum(share for _, share in shares)
        for name, share in shares:
            if (point := point - share) < 0:
                return name
        return shares[-1][0]


class _SlotTable(_Defaults):
    experiment: Experiment | None = None


class _SlotsFile(FrozenModel):
    slots: dict[Name, _SlotTable] = Field(max_length=MAX_SLOTS)

    @model_validator(mode="after")
    def _give_a_user_one_arm(self) -> Self:
        first: dict[str, tuple[str, Experiment]] = {}
        for slot, table in self.slots.items():
            if experiment := table.experiment:
                other_slot, other = first.setdefault(experiment.name, (slot, experiment))
                if experiment.shares != other.shares:
                    raise ValueError(
                        f"slots {other_slot} and {slot} both have the experiment "
                        f"{experiment.name!r}, with different arms or shares, so a user could be "
                        "in two arms. Give both the same arms and shares, or rename one"
                    )
        return self


@dataclass(frozen=True, slots=True)
class Slot:
    """A slot's defaults, with those of one arm of its experiment laid over them."""

    name: str | None = None
    experiment: Experiment | None = None
    arm: str | None = None
    external: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)
    filters: tuple[Filter, ...] = ()
    """They all apply, and so does the request's, even to the same column."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The arm's own fields. They win over a request's, as its answer is credited to the arm."""

    def fill(self, request: AnyRequest) -> AnyRequest:
        """The request with these defaults, as far as it has such fields."""
        if not self.defaults:
            return request
        merged = _merged(self.defaults, _given(request)) | dict(self.fixed)
        known = vars(request)
        return request.model_copy(update={name: merged[name] for name in merged if name in known})


NO_SLOT = Slot()


class Slots:
    """The contents of a slots file. `Recommender.check_slots` tests them against a bundle."""

    def __init__(self, tables: Mapping[str, _SlotTable] | None = None, source: str = "") -> None:
        self.source = source
        self._slots: dict[str, dict[str | None, Slot]] = {}
        for name, table in (tables or {}).items():
            arms = table.experiment.arms if table.experiment else {}
            self._slots[name] = {arm: self._slot(name, table, arm) for arm in (None, *arms)}

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Raises `InputError`, naming the place of any fault."""
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}. Check --slots.") from error
        return cls.parse(content, str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{source} is over {MAX_FILE_BYTES:,} bytes. Check --slots.")
        try:
            tables = _SlotsFile.model_validate(tomllib.loads(content.decode("utf-8-sig"))).slots
        except ValidationError as error:
            raise InputError(f"{source}: {describe(error)}.") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source} is not TOML in UTF-8: {error}.") from error
        return cls(tables, source)

    def __iter__(self) -> Iterator[Slot]:
        """Each slot, and after it each of its arms."""
        return (slot for arms in self._slots.values() for slot in arms.values())

    def find(self, name: str | None, user_id: str | None = None) -> Slot:
        """A slot as this user gets it. With no user, no experiment applies."""
        if name is None:
            return NO_SLOT
        if name not in self._slots:
            known = f"There are: {', '.join(self._slots)}" if self._slots else "Load --slots first"
            raise RequestError(f"slot: there is no slot {name!r}. {known}.")
        slot = self._slots[name][None]
        if slot.experiment is None or user_id is None:
            return slot
        return self._slots[name][slot.experiment.arm_of(user_id)]

    def place(self, name: str | None, arm: str | None) -> str:
        """Where a slot or an arm is written, for messages."""
        return f"{self.source}: slots.{name}" + (f".experiment.arms.{arm}" if arm else "")

    def _slot(self, name: str, table: _SlotTable, arm: str | None) -> Slot:
        own = table.experiment.arms[arm] if table.experiment and arm else Arm(share=1)
        try:
            defaults = _merged(_given(table), _given(own))
        except RequestError as error:
            raise InputError(f"{self.place(name, arm)}: {error}") from None
        filters = tuple(layer.filter for layer in (table, own) if layer.filter)
        given = _given(own)
        fixed = {name: given[name] for name in given.keys() - {*ADDITIVE, "cursor"}}
        if fixed.keys() & {"model", "mode"}:
            fixed = {"model": None, "mode": None} | fixed
        return Slot(name, table.experiment, arm, own.external, defaults, filters, fixed)


def _given(request: ListRequest) -> dict[str, Any]:
    """The request fields that were set, but for `filter`. A null leaves the default in force."""
    names = request.model_fields_set - {"filter", "experiment", "share", "external"}
    return {name: value for name in names if (value := getattr(request, name)) is not None}


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**defaults, **given}
    if "model" in given and "mode" not in given:  # A mode belongs to the model beside it.
        merged.pop("mode", None)
    elif "mode" in given and "model" not in given:
        merged.pop("model", None)
    for name in ADDITIVE:
        if name in defaults and name in given:
            merged[name] = defaults[name] + given[name]
    for name, most in (("boost", MAX_BOOSTS), ("pin", MAX_PINS)):
        if len(merged.get(name, ())) > most:
            raise RequestError(f"{name}: with the slot's, there are more than {most}.")
    try:
        one_pin_a_position(merged.get("pin", []))
    except ValueError as error:
        raise RequestError(f"pin: with the slot's, {error}.") from None
    return merged
