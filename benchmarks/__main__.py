"""Measure one table of docs/benchmarks.md. `TABLE --help` gives its method and its arguments."""

import argparse
import ast
import importlib
import sys
from pathlib import Path

from segue.errors import SegueError


def tables():
    """Each table's name and summary. They are read and not imported, as some imports are slow."""
    return {
        path.stem.replace("_", "-"): ast.get_docstring(ast.parse(path.read_bytes())).splitlines()[0]
        for path in sorted(Path(__file__).parent.glob("[!_]*.py"))
    }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = parser.add_subparsers(dest="table", metavar="TABLE", required=True)
    for name, summary in tables().items():
        choices.add_parser(name, help=summary.replace("%", "%%"))
    table = parser.parse_args(sys.argv[1:2]).table
    sys.argv[:2] = [f"{parser.prog} {table}"]
    sys.stdout.reconfigure(line_buffering=True)  # A long run's first rows reach a log at once.
    try:
        importlib.import_module(f"benchmarks.{table.replace('-', '_')}").main()
    except SegueError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
