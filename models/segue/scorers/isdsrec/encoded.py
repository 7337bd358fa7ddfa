"""What one call of ISDSRec's graph gives, in either form, and the explanations in it."""

from typing import NamedTuple

from segue.arrays import Floats, Ints
from segue.scorers.batch import QueryBatch
from segue.search.query import Explanation


class Encoded(NamedTuple):
    """One call of the graph. What has a value for each event is [rows, length], newest first."""

    rows: Ints
    items: Ints
    present: Ints
    """0 for padding."""
    users: Floats
    attention: Floats
    gate: Floats
    retention: Floats

    def explanations(self, batch: QueryBatch) -> dict[int, Explanation]:
        rows = enumerate(self.rows.tolist())
        return {row: self._explain(at) for at, row in rows if batch.queries[row].explain}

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
