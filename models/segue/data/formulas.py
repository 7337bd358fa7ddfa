"""Keeps a CSV cell from running as a formula in a spreadsheet, in a way that can be undone."""

import polars as pl

_FORMULA = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r\n])"
"""How a formula starts. Text that looks guarded already is guarded again, so no two cells meet."""
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"

SCORE_COLUMNS = ("user_id", "rank", "item_id", "score")
"""The first columns of what `segue score` writes, by which a reader knows that it is guarded."""


def guard_formulas(cells: pl.Series) -> pl.Series:
    """Put `'` before each cell that a spreadsheet would run. A plain number is left as it is."""
    return cells.zip_with(cells.str.contains(_NUMBER), cells.str.replace(f"^{_FORMULA}", "'$0"))


def unguard_formulas(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^'({_FORMULA})", "$1")
