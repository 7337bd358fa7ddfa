"""Slots: named sets of request fields, one for each place where a list appears."""

import hashlib
import json
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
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
MAX_VERSIONS = 2
"""How many versions the arms of all slots may name, as every worker holds each in memory."""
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
    version: Name | None = None
    """The version of the bundle that answers this arm, in place of the live one."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.external and self.version:
            raise ValueError("an `external` arm gets no list from Segue, so it takes no `version`")
        return self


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
    version: str | None = None
    """None for whichever version is live."""

    def fill(self, request: AnyRequest) -> AnyRequest:
        """The request with these defaults, as far as it has such fields."""
        if not self.defaults:
            return request
        merged = _merged(self.defaults, _given(request)) | dict(self.fixed)
        known = vars(request)
        return request.model_copy(update={name: merged[name] for name in merged if name in known})


NO_SLOT = Slot()


@dataclass(frozen=True, eq=False)
class SlotDefinition:
    """One slot as it was written, in a file or over HTTP."""

    name: str
    written: Mapping[str, Any]
    source: str
    """The file's path, if it is from one."""
    arms: dict[str | None, Slot]
    """The slot itself under None, and then each arm of its experiment."""

    @classmethod
    def parse(cls, name: str, written: Mapping[str, Any]) -> "SlotDefinition":
        """Raises `InputError`, naming the place of any fault."""
        return _definitions({"slots": {name: written}}, "")[0]

    @property
    def experiment(self) -> Experiment | None:
        return self.arms[None].experiment

    @property
    def versions(self) -> set[str]:
        """Those that its arms name."""
        return {slot.version for slot in self.arms.values() if slot.version}

    def without_experiment(self) -> Self:
        return replace(self, arms={None: replace(self.arms[None], experiment=None)})

    def place(self, arm: str | None = None) -> str:
        """Where the slot or an arm is written, for messages."""
        within = f".experiment.arms.{arm}" if arm else ""
        return _after(self.source, f"slots.{self.name}{within}")


class Slots:
    """A set of slots. `Recommender.check_slots` tests them against a bundle."""

    def __init__(self, definitions: Iterable[SlotDefinition] = ()) -> None:
        """Of two with one name, the later stands. Raises `InputError` if any others clash."""
        self.definitions = {definition.name: definition for definition in definitions}
        self._slots = {name: definition.arms for name, definition in self.definitions.items()}
        self.versions: set[str] = set()
        """Those that arms name."""
        first: dict[str, tuple[str, Experiment]] = {}
        for name, definition in self.definitions.items():
            if not (experiment := definition.experiment):
                continue
            other_slot, other = first.setdefault(experiment.name, (name, experiment))
            if experiment.shares != other.shares:
                clash = (
                    f"slots {other_slot} and {name} both have the experiment {experiment.name!r}, "
                    "with different arms or shares, so a user could be in two arms. Give both the "
                    "same arms and shares, or rename one."
                )
                raise InputError(_after(definition.source, clash))
            self.versions |= definition.versions
            if len(self.versions) > MAX_VERSIONS:
                raise InputError(
                    f"{definition.place()}: the arms of all slots may name {MAX_VERSIONS} "
                    f"versions, and these name {', '.join(sorted(self.versions))}."
                )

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
            written = tomllib.loads(content.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source} is not TOML in UTF-8: {error}.") from error
        return cls(_definitions(written, source))

    def __iter__(self) -> Iterator[Slot]:
        """Each slot, and after it each of its arms."""
        return (slot for arms in self._slots.values() for slot in arms.values())

    def find(self, name: str | None, user_id: str | None = None) -> Slot:
        """A slot as this user gets it. With no user, no experiment applies."""
        if name is None:
            return NO_SLOT
        if name not in self._slots:
            known = f"There are: {', '.join(self._slots)}" if self._slots else "None is defined"
            raise RequestError(f"slot: there is no slot {name!r}. {known}.")
        slot = self._slots[name][None]
        if slot.experiment is None or user_id is None:
            return slot
        return self._slots[name][slot.experiment.arm_of(user_id)]

    def place(self, name: str | None, arm: str | None) -> str:
        return self.definitions[name or ""].place(arm)


def _definitions(written: Mapping[str, Any], source: str) -> list[SlotDefinition]:
    try:
        tables = _SlotsFile.model_validate(written).slots
    except ValidationError as error:
        raise InputError(_after(source, f"{describe(error)}.")) from error
    definitions = [SlotDefinition(name, written["slots"][name], source, {}) for name in tables]
    for definition, table in zip(definitions, tables.values(), strict=True):
        for arm in (None, *(table.experiment.arms if table.experiment else ())):
            try:
                definition.arms[arm] = _slot(definition.name, table, arm)
            except RequestError as error:
                raise InputError(f"{definition.place(arm)}: {error}") from None
    return definitions


def _slot(name: str, table: _SlotTable, arm: str | None) -> Slot:
    own = table.experiment.arms[arm] if table.experiment and arm else Arm(share=1)
    given = _given(own)
    defaults = _merged(_given(table), given)
    try:
        one_pin_a_position(defaults.get("pin", []))
    except ValueError as error:
        raise RequestError(f"pin: with the slot's, {error}.") from None
    filters = tuple(layer.filter for layer in (table, own) if layer.filter)
    fixed = {name: given[name] for name in given.keys() - {*ADDITIVE, "cursor"}}
    if fixed.keys() & {"model", "mode"}:
        fixed = {"model": None, "mode": None} | fixed
    return Slot(name, table.experiment, arm, own.external, defaults, filters, fixed, own.version)


def _after(source: str, message: str) -> str:
    return f"{source}: {message}" if source else message


def _given(request: ListRequest) -> dict[str, Any]:
    """The request fields that were set, but for `filter`. A null leaves the default in force."""
    names = request.model_fields_set - {"filter", "experiment", "share", "external", "version"}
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
    return merged
