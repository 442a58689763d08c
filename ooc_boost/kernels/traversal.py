"""Prediction: sending rows down trees.

Rows go in small batches, one level at a time and without branches, so that the processor can
overlap their steps. An input is a feature with its missing values replaced by the infinity that
takes a split's default direction, so one feature can give two inputs.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel

BATCH_ROWS = 128
_u = np.uint64

# A node. `input` is the offset of its input in a batch, and its right child is `left + 1`. A leaf
# is its own left child and has a NaN threshold, so rows stay in it without a test for leaves.
STEP = np.dtype([("input", "u4"), ("threshold", "f4"), ("left", "u4"), ("value", "f4")])
CATEGORY_SET = np.dtype([("first_word", "u4"), ("bit_count", "f4")])  # In `category_bits`.
TREE = np.dtype([("root", "u4"), ("depth", "u4"), ("output", "u4"), ("has_categories", "u4")])


class FlatTrees(NamedTuple):
    """Trees laid out for traversal, with their nodes numbered across all the trees."""

    trees: Array  # (trees,) TREE records.
    steps: Array  # (nodes,) STEP records.
    category_sets: Array  # (nodes,) CATEGORY_SET records. Numeric nodes have no bits.
    category_bits: Array  # uint32 bit sets of the categories that go right, and a spare word.
    input_fills: Array  # (inputs,) what replaces missing values: -inf goes left, and inf right.


@inner_kernel
def _load_batch(flat: FlatTrees, matrix: Array, columns: Array, start: int, batch: Array) -> int:
    """Copy the inputs of up to BATCH_ROWS rows from `start` to `batch`. Return the row count."""
    count = min(BATCH_ROWS, matrix.shape[1] - start)
    for index in range(len(columns)):
        source = matrix[columns[index], start:]
        target = batch[index * BATCH_ROWS :]
        fill = flat.input_fills[index]
        for row in range(count):
            target[row] = source[row] if source[row] == source[row] else fill
    return int(count)


@inner_kernel
def _descend_two_levels(steps: Array, root: int, batch: Array, count: int, nodes: Array) -> None:
    """Send the rows from a numeric `root` through its children.

    Every row tries all three splits. That needs no look-up by row, and so runs in vectors.
    """
    top_input, top_threshold = steps[root].input, steps[root].threshold
    left = steps[steps[root].left]
    right = steps[steps[root].left + _u(1)]
    # Copied out, since the compiler cannot tell that writing `nodes` leaves `steps` alone.
    left_input, left_threshold, left_child = left.input, left.threshold, left.left
    right_input, right_threshold, right_child = right.input, right.threshold, right.left
    for row in range(_u(count)):
        by_left = left_child + np.uint32(batch[left_input + row] >= left_threshold)
        by_right = right_child + np.uint32(batch[right_input + row] >= right_threshold)
        nodes[row] = by_right if batch[top_input + row] >= top_threshold else by_left


@inner_kernel
def _descend_numeric(steps: Array, levels: int, batch: Array, count: int, nodes: Array) -> None:
    """Send the rows on from their `nodes`, by some levels of numeric splits."""
    for _ in range(levels):
        for row in range(_u(count)):
            step = steps[nodes[row]]
            nodes[row] = step.left + _u(batch[step.input + row] >= step.threshold)


@inner_kernel
def _descend_any(flat: FlatTrees, index: int, batch: Array, count: int, nodes: Array) -> None:
    """Send the rows from the root of tree `index` to their leaves, by splits of any kind."""
    tree = flat.trees[index]
    steps = flat.steps
    sets = flat.category_sets
    bits = flat.category_bits
    for row in range(_u(count)):
        nodes[row] = tree.root
    for _ in range(tree.depth):
        for row in range(_u(count)):
            node = nodes[row]
            step = steps[node]
            value = batch[step.input + row]
            own = sets[node]
            # A value outside the set reads some bit too, and ignores it. A branch would be slower.
            is_inside = _u(value >= np.float32(0)) & _u(value < own.bit_count)
            code = _u(np.int32(min(max(value, np.float32(0)), own.bit_count)))
            bit = _u(bits[own.first_word + (code >> _u(5))]) >> (code & _u(31))
            nodes[row] = step.left + (_u(value >= step.threshold) | (bit & is_inside))


@allocating_kernel
def add_tree_values(
    flat: FlatTrees, matrix: Array, columns: Array, first_row: int, margins: Array
) -> None:
    """Add every tree's leaf values to the rows' margins.

    Args:
        flat: The trees.
        matrix: (columns, rows) float32 feature values, with NaN for missing.
        columns: (inputs,) the column of `matrix` that each input reads.
        first_row: The index in `margins` of the matrix's first row.
        margins: (outputs, all rows), added to.
    """
    steps = flat.steps
    batch = np.zeros((len(columns) + 1) * BATCH_ROWS, np.float32)
    nodes = np.empty(BATCH_ROWS, np.uint32)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = _load_batch(flat, matrix, columns, start, batch)
        for index in range(len(flat.trees)):
            tree = flat.trees[index]
            if tree.has_categories or tree.depth < 2:
                _descend_any(flat, index, batch, count, nodes)
            else:
                _descend_two_levels(steps, tree.root, batch, count, nodes)
                _descend_numeric(steps, tree.depth - 2, batch, count, nodes)
            first = _u(first_row + start)
            for row in range(_u(count)):
                margins[tree.output, first + row] += steps[nodes[row]].value


@allocating_kernel
def find_leaves(
    flat: FlatTrees, matrix: Array, columns: Array, first_row: int, leaves: Array
) -> None:
    """Write each row's leaf, numbered within its tree, to `leaves` (trees, all rows).

    The other arguments are as in `add_tree_values`.
    """
    batch = np.zeros((len(columns) + 1) * BATCH_ROWS, np.float32)
    nodes = np.empty(BATCH_ROWS, np.uint32)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = _load_batch(flat, matrix, columns, start, batch)
        for index in range(len(flat.trees)):
            tree = flat.trees[index]
            if tree.has_categories:
                _descend_any(flat, index, batch, count, nodes)
            else:
                nodes[:] = tree.root
                _descend_numeric(flat.steps, tree.depth, batch, count, nodes)
            out = leaves[index, first_row + start :]
            for row in range(_u(count)):
                out[row] = nodes[row] - tree.root
