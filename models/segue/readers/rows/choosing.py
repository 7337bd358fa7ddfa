"""The one way to choose a column for a role: its name proposes it, and its values confirm it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import polars as pl

from segue.errors import InputError
from segue.readers.names import UNNAMED, VAGUE_FROM, WHO, key, last_step, rank, ranked
from segue.readers.options import FLAGGED_ROLES, ReadOptions
from segue.readers.sources.table import RawTable, as_text
from segue.readers.wording import listed, quoted

SAMPLE_ROWS = 5_000
_FLAGS = {role: f"--{role}-column" for role in FLAGGED_ROLES} | {"item id": "--items-id-column"}
_REQUIRED = ("user", "item", "item id", "time")


class Evidence(IntEnum):
    """What a column's values say of its having a role."""

    FOR = 0
    NONE = 1
    AGAINST = 2


@dataclass
class ColumnChooser:
    """Chooses columns one role at a time, and keeps each choice with its reason."""

    table: RawTable
    options: ReadOptions
    chosen: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    reserved: Sequence[str | None] = ()
    """Columns that take no role unless a flag gives them one."""

    @property
    def free(self) -> list[str]:
        taken = {*self.chosen.values(), *self.reserved}
        return [name for name in self.table.columns if name not in taken]

    def sample(self, cells: str | pl.Series) -> pl.Series:
        """The same rows of any column, as text: the first, and others from all through it."""
        cells = self.table.frame[cells] if isinstance(cells, str) else cells
        rest = np.arange(SAMPLE_ROWS, len(cells), len(cells) // SAMPLE_ROWS + 1)
        return as_text(pl.concat([cells[:SAMPLE_ROWS], cells.gather(rest)]))

    def for_whole_orders(self, values: pl.Series, is_empty: pl.Series) -> pl.Series:
        """Some shops write an order's time or status on only its first line."""
        if "order" not in self.chosen or not is_empty.any():
            return values
        order = self.table.frame[self.chosen["order"]]
        continues = ((order == order.shift()) & is_empty).fill_null(False)
        first_line = pl.when(~continues).then(pl.int_range(len(order))).forward_fill()
        return values.gather(pl.select(first_line).to_series())

    def choose(
        self,
        role: str,
        judge: Callable[[str], Evidence] = lambda _: Evidence.NONE,
        among: Iterable[str] | None = None,
        preferred: Collection[str | None] = (),
        agree: Callable[[str, str], bool] | None = None,
    ) -> str | None:
        """Take the likeliest column `among` those proposed, by default by their names.

        Where a flag could settle it, two that come close are refused, unless they `agree`. By
        default, columns that never contradict each other are merged into one.
        """
        if role in self.chosen:
            return self.chosen[role]
        proposed = ranked(role, self.free) if among is None else among
        found = {name: judge(name) for name in proposed}

        def is_vague(name: str) -> bool:
            return rank(role, name) >= VAGUE_FROM.get(role, UNNAMED)

        names = [name for name in found if found[name] < Evidence.AGAINST or not is_vague(name)]
        if not names:
            return None
        fullest = max(self.table.frame[name].count() for name in names)

        def standing(name: str) -> tuple[int, ...]:
            return (
                is_vague(name),
                found[name] if is_vague(name) else found[name] is Evidence.AGAINST,
                name not in preferred,
                rank(role, name),
                self.table.frame[name].count() < fullest / 2,
                found[name],
                name.count(".") > 0,
                # An API's record names a product by its ID, and adds a SKU for the warehouse.
                "." in name and not key(name).endswith(("productid", "itemid")),
            )

        standings = {name: standing(name) for name in names}
        best, *others = sorted(names, key=standings.__getitem__)
        merged = self._merge(best, [n for n in others if not agree and self._alike(role, best, n)])
        others = [name for name in others if name not in merged]
        for other in others if role in _FLAGS else ():
            is_doubted = (found[best], found[other]) == (Evidence.AGAINST, Evidence.FOR)
            is_close = is_doubted or standings[other] == standings[best]
            if is_close and not (agree and agree(best, other)):
                raise self.table.refusal(
                    f"{quoted(best)} and {quoted(other)} could both be the {role}, and they "
                    f"differ: {self.values(best)} against {self.values(other)}. "
                    f"Pass {_FLAGS[role]} to choose."
                )
        signs = ["name"] * (rank(role, best) < UNNAMED) + ["values"] * (found[best] is Evidence.FOR)
        over = f", over {listed(others, 4)}" if others else ""
        return self.take(role, best, f"by its {' and '.join(signs) or 'values'}{over}", merged)

    def by_flag(self, role: str, given: str | None) -> None:
        if given is None or (given.casefold() == "none" and role in ("time", "type", "rating")):
            return
        if (column := self.table.named(given, flag := _FLAGS[role])) is None:
            return
        if column not in self.free:
            fault = "already has another use" if column in self.table.columns else "is empty"
            raise self.table.refusal(f"column {quoted(given)} {fault}. Give {flag} another.")
        same = [own for own in self.free if own != column and last_step(own) == last_step(column)]
        self.take(role, column, f"named by {flag}", self._merge(column, same))

    def take(self, role: str, column: str, reason: str, merged: Sequence[str] = ()) -> str:
        """`merged` are other columns that were folded into this one."""
        # A part without the column would lose all its rows, or their order, without a word.
        for part in self.table.parts if role in _REQUIRED else ():
            is_all_guests = "JSON" in part.format and any(ranked(who, part.names) for who in WHO)
            if {column, *merged}.isdisjoint(part.names) and not (role == "user" and is_all_guests):
                raise InputError(
                    f"{part.name} has no column {quoted(column)}, which other parts have. "
                    "Name only the parts of one table, with a glob such as 'events-*.csv'. "
                    "Logs with different columns go in as separate arguments."
                )
        self.chosen[role] = column
        self.reasons[role] = reason + (f", with {listed(merged)}" if merged else "")
        return column

    def missing(self, role: str, remark: str = "") -> InputError:
        fault = f"no column has a usual name for the {role}"
        for name in ranked(role, self.table.names)[:1]:
            held = f"holds {self.values(name)}" if name in self.table.columns else "is empty"
            fault = f"column {quoted(name)} {held}, and was not taken for the {role}"
        choices = listed(self.table.names, 30)
        return self.table.refusal(f"{fault}{remark}. Pass {_FLAGS[role]} with one of {choices}.")

    def values(self, name: str) -> str:
        """A few of a column's values, for a message."""
        first = as_text(self.table.frame[name].drop_nulls()[:99])
        return listed(first.unique(maintain_order=True)[:3])

    def _alike(self, role: str, best: str, other: str) -> bool:
        """Whether another column may hold the same thing in other rows, as an order's list does."""
        is_list = any(other == name or other.startswith(f"{name}.") for name in self.table.lists)
        is_same_field = best.startswith(f"{other}.") or (is_list and rank(role, other) == 3)
        return is_same_field or rank(role, best) == rank(role, other)

    def _merge(self, column: str, others: list[str]) -> list[str]:
        """Fold into a column those of `others` that never contradict it, and return their names."""
        merged = []
        for other in others:
            cells, more = self.table.text(column), self.table.text(other)
            if not (cells != more).any():
                filled = [cells.fill_null(more)] if cells.has_nulls() else []
                self.table.frame = self.table.frame.drop(other).with_columns(filled)
                merged.append(other)
        return merged
