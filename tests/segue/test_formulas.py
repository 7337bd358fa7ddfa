"""The guard on CSV cells."""

from itertools import product

import polars as pl

from segue.data.formulas import guard_formulas, unguard_formulas


def test_formulas_are_guarded_and_numbers_are_not():
    plain = ["-8214", "+4915", "-1.5", "o'brien", "'quoted'", "a=b", "", None]
    assert guard_formulas(pl.Series(plain)).to_list() == plain
    risky = ["=1+1", "-1+1", "-1\n=A1", " @bob", "'@bob", "'-8214", "\tx", "＝A1", "-"]
    assert guard_formulas(pl.Series(risky)).to_list() == [f"'{text}" for text in risky]


def test_every_short_text_comes_back_as_it_was():
    texts = pl.Series(["".join(text) for n in range(5) for text in product("'=-1 .a\n$", repeat=n)])
    assert unguard_formulas(guard_formulas(texts)).equals(texts)
