"""The benchmarks run by hand, so this is what notices when one's imports go stale."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLES = sorted(path.stem.replace("_", "-") for path in ROOT.glob("benchmarks/[!_]*.py"))


@pytest.fixture
def help_of(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)

    def run(*table):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *table, "--help"])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("benchmarks", run_name="__main__")
        assert ended.value.code == 0
        return capsys.readouterr().out

    return run


def test_every_table_is_listed(help_of):
    assert re.findall(r"^    ([a-z-]+)", help_of(), re.MULTILINE) == TABLES


@pytest.mark.parametrize("table", TABLES)
def test_table_imports_and_shows_its_own_help(help_of, table):
    assert help_of(table).startswith(f"usage: python -m benchmarks {table} ")
