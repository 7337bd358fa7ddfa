"""Loops over a list of items for each query: flat arrays, with an offset for each query."""

from typing import Annotated

import numpy as np
from numba import types

from segue.kernels.compiling import (
    Flags,
    Float32s,
    Int32s,
    Int64s,
    Matrix,
    Scratch,
    array,
    compiled,
)
from segue.kernels.lanes import read_ahead

Halves = Annotated[Int64s, array(types.int16, 2)]
"""The bits of 16-bit floats, for which Numba has no type."""


@compiled
def products(offsets: Int64s, table: Matrix, rows: Int64s, vectors: Matrix) -> Float32s:
    """The inner product of each listed row of the table with its query's vector."""
    found = np.empty(len(rows), np.float32)
    for query in range(len(offsets) - 1):
        for at in range(offsets[query], offsets[query + 1]):
            read_ahead(table, rows, at)
            row, total = rows[at], np.float32(0)
            for axis in range(table.shape[1]):
                total += table[row, axis] * vectors[query, axis]
            found[at] = total
    return found


@compiled
def look_up(
    starts: Int64s, counted: Int64s, columns: Matrix, offsets: Int64s, items: Int64s, slots: Scratch
) -> Float32s:
    """[columns, items]: each item's numbers among its query's `counted` items, or zeros."""
    found = np.zeros((len(columns), len(items)), np.float32)
    for query in range(len(offsets) - 1):
        for at in range(starts[query], starts[query + 1]):
            slots[counted[at]] = at + 1
        for at in range(offsets[query], offsets[query + 1]):
            slot = slots[items[at]]
            for column in range(len(columns) if slot else 0):
                found[column, at] = columns[column, slot - 1]
        for at in range(starts[query], starts[query + 1]):
            slots[counted[at]] = 0
    return found


@compiled
def merge(
    starts: Int64s,
    scored: Int64s,
    scores: Float32s,
    other_starts: Int64s,
    others: Int64s,
    least: float,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Float32s]:
    """Each query's `scored` items, then its other distinct ones. `others` score `least` or more."""
    offsets, end = np.zeros(len(starts), np.int64), 0
    items = np.empty(len(scored) + len(others), np.int64)
    merged = np.empty(len(items), np.float32)
    for query in range(len(starts) - 1):
        for at in range(starts[query], starts[query + 1]):
            items[end], merged[end] = scored[at], scores[at]
            end += 1
            slots[scored[at]] = end
        for at in range(other_starts[query], other_starts[query + 1]):
            item = others[at]
            if not slots[item]:
                items[end], merged[end] = item, least
                end += 1
                slots[item] = end
            elif merged[slots[item] - 1] < least:
                merged[slots[item] - 1] = least
        for at in range(offsets[query], end):
            slots[items[at]] = 0
        offsets[query + 1] = end
    return offsets, items[:end], merged[:end]


@compiled
def renumbered(
    offsets: Int64s, items: Int64s, numbers: Int32s, shared: Int64s
) -> tuple[Int64s, Int64s]:
    """Each list's `numbers[items] - 1`, without the items whose number is 0, and then `shared`."""
    starts, end = np.zeros(len(offsets), np.int64), 0
    found = np.empty(len(items) + len(shared) * (len(offsets) - 1), np.int64)
    for query in range(len(offsets) - 1):
        for at in range(offsets[query], offsets[query + 1]):
            found[end] = numbers[items[at]] - 1
            end += found[end] >= 0
        for at in range(len(shared)):
            found[end + at] = shared[at]
        starts[query + 1] = end = end + len(shared)
    return starts, found[:end]


@compiled
def overlaid(
    table: Matrix, rows: Int64s, others: Matrix, numbers: Int32s, is_other: Flags, items: Int64s
) -> Matrix:
    """These `rows` of the table, but `others[numbers[item] - 1]` for each item that `is_other`."""
    found = np.empty((len(items), table.shape[1]), np.float32)
    for at, item in enumerate(items):
        read_ahead(table, rows, at)
        source = others[numbers[item] - 1] if is_other[item] else table[rows[at]]
        for axis in range(len(source)):
            found[at, axis] = source[axis]
    return found


@compiled
def widened(halves: Halves, rows: Int64s) -> Matrix:
    """These rows of a table of finite 16-bit floats, in 32 bits. NumPy takes ten times as long."""
    found = np.empty((len(rows), halves.shape[1]), np.float32)
    for at, row in enumerate(rows):
        for axis in range(halves.shape[1]):
            # The sign, exponent and fraction move to their places, and the factor mends the bias.
            bits = np.int32(np.int32(halves[row, axis]) << 13 & ~0x70000000)
            found[at, axis] = bits.view(np.float32) * np.float32(2.0**112)
    return found


@compiled
def newest(starts: Int64s, events: Int64s, most: int) -> tuple[Int64s, Int64s, Float32s]:
    """Each query's last events, newest first, scoring 1 / their place in that order."""
    offsets, end = np.zeros(len(starts), np.int64), 0
    items, weights = np.empty(len(events), np.int64), np.empty(len(events), np.float32)
    for query in range(len(starts) - 1):
        for place in range(1, min(most, starts[query + 1] - starts[query]) + 1):
            items[end], weights[end] = events[starts[query + 1] - place], 1 / place
            end += 1
        offsets[query + 1] = end
    return offsets, items[:end], weights[:end]
