"""Exact search as a torch graph, alone or behind the graph that makes its vectors."""

import numpy as np
from torch import Tensor, nn

from segue.runtimes.modules import BATCH_SIZES, TorchGraph
from segue.search.device_index import FLOOR, SCORES_AT_ONCE, SearchInputs

EXAMPLE = SearchInputs(
    np.zeros((1, 2), np.int64),
    np.zeros(1, np.float32),
    np.zeros((1, 1), np.bool_),
    np.zeros(1, np.int64),
    np.zeros(1, np.bool_),
)
AXES = ("pairs",), ("pairs",), ("masks", "catalog"), ("batch",), ("k",)


class Search(nn.Module):
    table: Tensor

    def __init__(self, table: Tensor, encoder: nn.Module | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("table", table)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *own, excluded, penalties, banned, banned_rows, ranks = inputs
        outputs = self.encoder(*own) if self.encoder else ()
        scores = (outputs or own)[0] @ self.table.T
        scores.view(-1).index_add_(0, excluded[:, 0] * len(self.table) + excluded[:, 1], penalties)
        return *scores.masked_fill_(banned[banned_rows], FLOOR).topk(len(ranks)), *outputs


def search_graph(table: Tensor, encoder: TorchGraph | None = None) -> TorchGraph:
    """What `DeviceIndex` calls. `encoder`'s first output is the vectors."""
    size, dim = table.shape
    first = encoder or TorchGraph(
        nn.Identity(), {"vectors": np.zeros((1, dim), np.float32)}, {"vectors": ("batch",)}, {}, {}
    )
    padded_sizes = {
        "batch": [rows for rows in BATCH_SIZES if rows * size <= SCORES_AT_ONCE],
        "pairs": [4_096],
        "masks": [2],
        "catalog": [1, size],
        "k": [min(k, size) for k in (16, 160)],
    }
    return TorchGraph(
        Search(table, encoder.module if encoder else None),
        {**first.example, **EXAMPLE._asdict()},
        {**first.axes, **dict(zip(SearchInputs._fields, AXES, strict=True))},
        {"top_scores": ("batch", "k"), "top_items": ("batch", "k"), **first.outputs},
        {**first.padded_sizes, **padded_sizes},
    )
