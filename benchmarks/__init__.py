"""The tables of docs/benchmarks.md. Run one with `python -m benchmarks TABLE`, on Linux.

To add a table, add a module here with a docstring, and a `main()` that parses the arguments and
prints. What several tables share is in `harness/`.
"""

import sys
from pathlib import Path

# The benchmarks start servers and make up data with the same code as the tests.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
