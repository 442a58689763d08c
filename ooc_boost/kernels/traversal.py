"""Sending rows down trees.

Rows go in small batches, a level at a time and without branches, so that their steps overlap.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

BATCH_ROWS = 128
_u = np.uint64

# A leaf is its own left child, and its threshold is NaN, which no value reaches.
STEP = np.dtype([("input", "u4"), ("threshold", "f4"), ("left", "u4"), ("value", "f4")])
TREE = np.dtype([("root", "u4"), ("depth", "u4"), ("output", "u4"), ("has_categories", "u4")])


class FlatTrees(NamedTuple):
    trees: Array
    steps: Array
    category_bounds: Array  # Each node's words of `category_bits`; none if it is numeric.
    category_bits: Array
    # An input is a feature with missing values replaced by the infinity that goes the right way.
    input_fills: Array


@kernel
def _load_batch(flat: FlatTrees, matrix: Array, lines: Array, start: int, batch: Array) -> int:
    count = min(BATCH_ROWS, matrix.shape[1] - start)
    for index in range(len(lines)):
        source = matrix[lines[index], start:]
        target = batch[index * BATCH_ROWS :]
        fill = flat.input_fills[index]
        for row in range(count):
            target[row] = source[row] if source[row] == source[row] else fill
    return int(count)


@kernel
def _descend(flat: FlatTrees, index: int, batch: Array, count: int, nodes: Array) -> None:
    tree = flat.trees[index]
    steps = flat.steps
    bounds = flat.category_bounds
    nodes[:] = tree.root
    for _ in range(tree.depth):
        if not tree.has_categories:
            for row in range(_u(count)):
                step = steps[nodes[row]]
                nodes[row] = step.left + _u(batch[step.input + row] >= step.threshold)
            continue
        for row in range(_u(count)):
            node = nodes[row]
            step = steps[node]
            value = batch[step.input + row]
            goes_right = _u(value >= step.threshold)
            if 0 <= value < 32 * (bounds[node + _u(1)] - bounds[node]):
                code = np.uint32(value)
                goes_right = _u(flat.category_bits[bounds[node] + (code >> 5)] >> (code & 31) & 1)
            nodes[row] = step.left + goes_right


@kernel
def add_tree_values(
    flat: FlatTrees, matrix: Array, lines: Array, first_row: int, margins: Array
) -> None:
    batch = np.zeros((len(lines) + 1) * BATCH_ROWS, np.float32)
    nodes = np.empty(BATCH_ROWS, np.uint32)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = _load_batch(flat, matrix, lines, start, batch)
        for index in range(len(flat.trees)):
            _descend(flat, index, batch, count, nodes)
            out = margins[flat.trees[index].output, first_row + start :]
            for row in range(_u(count)):
                out[row] += flat.steps[nodes[row]].value


@kernel
def find_leaves(
    flat: FlatTrees, matrix: Array, lines: Array, first_row: int, leaves: Array
) -> None:
    batch = np.zeros((len(lines) + 1) * BATCH_ROWS, np.float32)
    nodes = np.empty(BATCH_ROWS, np.uint32)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = _load_batch(flat, matrix, lines, start, batch)
        for index in range(len(flat.trees)):
            _descend(flat, index, batch, count, nodes)
            out = leaves[index, first_row + start :]
            for row in range(_u(count)):
                out[row] = nodes[row] - flat.trees[index].root
