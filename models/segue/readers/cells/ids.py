"""Columns of IDs and labels. Each rule runs once for a distinct value, not once for a row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints
from segue.errors import InputError
from segue.readers.sources.table import RawTable
from segue.readers.wording import quoted

MOST_ID_CHARACTERS = 256

# "null" and "NA" can be real IDs. These marks, from databases, analytics and formulas, can't.
_NO_VALUE = r"^(\\N|\(not set\)|#N/A|#(REF|VALUE|NUM|NULL|DIV/0)!|#NAME\?)$"
_KEPT_AS_TEXT = r"""^="(.*)"$|^'(\d+)$"""
_FLOAT = r"^-?\d+[.,]0+$"
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"


@dataclass(frozen=True)
class Coded:
    """A column as distinct sorted `values`, and each row's position in them, or -1 for none."""

    values: pl.Series
    codes: Ints

    @classmethod
    def of(cls, cells: pl.Series) -> Self:
        # Categories of its own are numbered from 0, and cost one pass over the text.
        coded = (
            cells if cells.dtype == pl.Enum else cells.cast(pl.Categorical(pl.Categories.random()))
        )
        distinct = coded.unique().drop_nulls()
        distinct = distinct.gather(distinct.cast(pl.String).arg_sort())
        numbers = distinct.to_physical().to_numpy()
        positions = np.full(int(numbers.max(initial=0)) + 2, -1, np.int32)
        positions[numbers] = np.arange(len(distinct))
        codes = positions[coded.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()]
        return cls(distinct.cast(pl.String), codes)

    def respelled(self, values: pl.Series) -> "Coded":
        """Give each value a new spelling, or null. Values that now match become one."""
        return self if values.equals(self.values) else self.sorted_as(values)

    def sorted_as(self, values: pl.Series) -> "Coded":
        """The same rows, coded by the sorted order of `values`, which replace the present ones."""
        new = Coded.of(values)
        return Coded(new.values, np.append(new.codes, np.int32(-1))[self.codes])

    def where(self, chosen: pl.Series) -> Bools:
        """The rows whose value is chosen."""
        return np.append(chosen.to_numpy(), False)[self.codes]

    def cells(self) -> pl.Series:
        """Each row's value, as an Enum, which sorts and compares as its code does."""
        return self.values.cast(pl.Enum(self.values)).extend_constant(None, 1).gather(self.codes)

    @property
    def malformed(self) -> Bools:
        """Rows whose value is too long or is raw JSON, or has a control character or open quote."""
        too_long = self.values.str.len_chars() > MOST_ID_CHARACTERS
        return self.where(
            too_long | self.values.str.contains(r'[\x00-\x1f\x7f]|^"[^"]*$|^[\[{].*":')
        )


def read_ids(table: RawTable, column: str) -> Coded:
    coded = Coded.of(table.text(column))
    _refuse_rounded(table, column, coded)
    ids = coded.values.str.normalize("NFC").str.replace(_KEPT_AS_TEXT, "${1}${2}")
    ids = ids.set(ids.str.contains(_NO_VALUE) | (ids == ""), None)
    floats = ids.str.contains(_FLOAT)
    if floats.any():
        whole = ids.str.replace(r"[.,]0+$", "")
        not_a_number = ids.is_in(["nan", "NaN"])
        if (floats | not_a_number).all():
            ids = whole.set(not_a_number, None)
        elif len(twins := ids.filter(floats & whole.is_in(ids.filter(~floats).implode()))):
            table.warnings.append(
                f"Column {quoted(column)} has IDs such as {quoted(twins[0])} both with and without "
                "the decimal point. They were kept apart. If they are one, export them as text."
            )
    return coded.respelled(ids)


def _refuse_rounded(table: RawTable, column: str, coded: Coded) -> None:
    rounded = coded.values.str.contains(_ROUNDED)
    # A spreadsheet keeps 15 digits of a longer number, and writes zeros for the rest.
    long = coded.values.str.contains(r"^[1-9]\d{15,}$")
    if long.sum() >= 5 and coded.values.filter(long).str.contains(r"^\d{15}0+$").all():
        rounded |= long
    if table.frame.schema[column] == pl.Float32:
        rounded |= coded.values.cast(pl.Float64) > 2**24
    if rounded.any():
        row = int(coded.where(rounded).argmax())
        raise InputError(
            f"{table.where(row)}: the ID {quoted(coded.values[int(coded.codes[row])])} in column "
            f"{quoted(column)} was rounded by a spreadsheet or saved as a float, and its last "
            "digits are lost. Export the file again with that column as text."
        )
