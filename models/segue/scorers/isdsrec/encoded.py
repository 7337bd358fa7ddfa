"""What one call of ISDSRec's graph gives, in either form, and the explanations in it."""

from collections.abc import Sequence
from typing import NamedTuple

from segue.arrays import Floats, Ints
from segue.search.query import Explanation, Query


class Encoded(NamedTuple):
    """One call of the graph. What has a value for each event is [rows, length], newest first."""

    items: Ints
    present: Ints
    """0 for padding."""
    users: Floats
    attention: Floats
    gate: Floats
    retention: Floats

    def explanations(self, queries: Sequence[Query]) -> dict[int, Explanation]:
        return {row: self._explain(row) for row, query in enumerate(queries) if query.explain}

    def _explain(self, row: int) -> Explanation:
        history = [
            {
                "item": int(self.items[row, event]),
                "attention": float(self.attention[row, event]),
                "retained_signal": float(self.retention[row, event]),
            }
            for event in self.present[row].nonzero()[0][::-1]
        ]
        return {"long_term_gate": float(self.gate[row, 0]), "history": history}
