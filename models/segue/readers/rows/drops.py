"""The rows left out of a table: how many, why and where."""

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints
from segue.readers.formats.header import FAULT
from segue.readers.sources.table import RawTable
from segue.readers.wording import quoted

EXAMPLES = 3
NOTABLE_SHARE = 0.01
"""Dropping or merging more of a log's rows than this gets a warning."""


class Drops:
    """Each dropped row is counted once, under the first reason that applies to it."""

    def __init__(self, table: RawTable) -> None:
        self._table = table
        self.kept = np.ones(len(table.frame), bool)
        self.counts: dict[str, int] = {}
        self.examples: dict[str, list[str]] = {}
        self.broken: list[str] = []
        self._why: dict[str, str] = {}
        faults = table.frame[FAULT]
        for fault in faults.drop_nulls().unique().sort():
            self.drop_broken(fault, faults.eq_missing(fault).to_numpy())

    def drop(
        self, reason: str, rows: Bools | pl.Series, why: str = "", column: str | None = None
    ) -> Ints:
        """`why` gives the cause and the flag, and examples quote `column`. Returns the rows."""
        rows = rows.fill_null(False).to_numpy() if isinstance(rows, pl.Series) else rows
        found = np.flatnonzero(rows & self.kept)
        if len(found):
            self.kept[found] = False
            self.counts[reason], self._why[reason] = self.counts.get(reason, 0) + len(found), why
            self.examples[reason] = [
                self._table.where(row)
                + (f" ({quoted(self._table.frame[column][row])})" if column else "")
                for row in found[:EXAMPLES].tolist()
            ]
        return found

    def drop_broken(self, reason: str, rows: Bools | pl.Series, column: str | None = None) -> None:
        self.drop(reason, rows, column=column)
        if reason in self.counts:
            self.broken.append(reason)

    def describe(self, reason: str) -> str:
        count, examples = self.counts[reason], self.examples[reason]
        return f"{reason}: {count:,}, at {'; '.join(examples)}{'; …' * (count > len(examples))}"

    def check(self, most_percent: float | None) -> None:
        """Stop if too many rows are broken: the file is then probably being misread."""
        broken, rows = sum(self.counts[reason] for reason in self.broken), len(self.kept)
        limit = 1 if most_percent is None else most_percent
        if broken * 100 <= limit * rows:
            return
        remedy = "Mend them"
        if "unreadable time" in self.broken:
            remedy += ", say how times are written with --date-format and --timezone"
        raise self._table.refusal(
            f"{broken:,} of {rows:,} rows are broken, over the limit of {limit:g}%.\n"
            + "".join(f"  {self.describe(reason)}\n" for reason in self.broken)
            + f"{remedy}, or pass --max-broken-percent {-(-broken * 100 // rows)} to skip them."
        )

    def warnings(self) -> list[str]:
        """One for any broken row, and one for each other cause of a notable share of drops."""
        found = [f"Broken rows were dropped. {self.describe(reason)}" for reason in self.broken]
        rows = len(self.kept)
        return found + [
            f"{count:,} of {rows:,} rows ({count / rows:.0%}) were dropped: {self._why[reason]}"
            for reason, count in self.counts.items()
            if reason not in self.broken and count > NOTABLE_SHARE * rows
        ]
