"""Exact TreeSHAP, by Gaussian quadrature, for a batch of rows in step.

Take a leaf, and each feature j on its path: z is the share of the cover that passes j's splits, and
o is 1 if the row passes them too. With f = z + (o - z) t, feature i gets the leaf's value times the
integral from 0 to 1 of (o - z) / f for i, times the product of all the f. That is a polynomial, so
half as many points as there are features give it exactly.

One walk over the tree carries the products down and their sums over the leaves up. Where a feature
comes again on a path, the lower edge corrects what the upper one has counted.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

BATCH_ROWS = 128
_u = np.uint64
_f = np.float32
_B = _u(BATCH_ROWS)

# `share` is of the parent's cover. `line` is the feature's place among those that are split on.
SHAPLEY_NODE = np.dtype(
    [
        *((name, "i4") for name in ("left", "line")),
        *((name, "f4") for name in ("threshold", "value", "share")),
        ("default_left", "?"),
    ],
    align=True,
)
SHAPLEY_TREE = np.dtype([(name, "u4") for name in ("root", "depth", "points")])
# A node on the walk's path, and the edge into it. `earlier` is the depth of the last edge above
# with the same feature, or else 0.
_EDGE = np.dtype([*((name, "i8") for name in ("node", "line", "earlier", "next")), ("z", "f8")])


class Explained(NamedTuple):
    trees: Array
    nodes: Array
    category_bounds: Array
    category_bits: Array
    points: Array  # Line n has the n points of a rule,
    weights: Array  # and their weights.


class _Walk(NamedTuple):
    """Each array has a stretch of `BATCH_ROWS` for each depth, or each depth and point."""

    path: Array
    goes_right: Array
    passes: Array  # The o of the edge's feature.
    products: Array
    sums: Array


@kernel
def _decide(model: Explained, number: int, values: Array, first: int, out: Array, at: int) -> None:
    node = model.nodes[number]
    threshold = node.threshold
    missing = _f(not node.default_left)
    start = model.category_bounds[number]
    end = model.category_bounds[number + 1]
    if start == end:
        for row in range(_B):
            value = values[_u(first) + row]
            out[_u(at) + row] = _f(value >= threshold) if value == value else missing
        return
    for row in range(_B):
        value = values[_u(first) + row]
        out[_u(at) + row] = 0 if value == value else missing
        if 0 <= value < 32 * (end - start):
            code = np.uint32(value)
            out[_u(at) + row] = model.category_bits[start + (code >> 5)] >> (code & 31) & 1


@kernel
def _go_down(walk: _Walk, depth: int, side: float, share: float, points: Array) -> None:
    edge = walk.path[depth]
    passes = walk.passes
    products = walk.products
    here = _u(depth) * _B
    earlier = _u(edge.earlier) * _B
    z_before = walk.path[edge.earlier].z
    edge.z = z_before * share
    goes_right = walk.goes_right
    wanted = _f(side)
    if_gone = _f(share)
    for row in range(_B):
        passes[here + row] = passes[earlier + row] * _f(goes_right[here - _B + row] == wanted)
    for point in range(len(points)):
        t = points[point]
        before = z_before + (1 - z_before) * t
        if_on = _f((edge.z + (1 - edge.z) * t) / before)
        if_off = _f(edge.z * (1 - t) / before)
        own = _u(depth * len(points) + point) * _B
        parent = own - _u(len(points)) * _B
        for row in range(_B):
            ratio = if_off if passes[earlier + row] else if_gone
            products[own + row] = products[parent + row] * (if_on if passes[here + row] else ratio)


@kernel
def _go_up(walk: _Walk, depth: int, below: Array, value: float, points: Array, out: Array) -> None:
    """Credit the edge's feature with `below` times `value`, and add that to the parent's sums."""
    edge = walk.path[depth]
    passes = walk.passes
    sums = walk.sums
    here = _u(depth) * _B
    earlier = _u(edge.earlier) * _B
    z_before = walk.path[edge.earlier].z
    line = _u(edge.line) * _B
    factor = _f(value)
    keeps = _f(walk.path[depth - 1].next > 1)
    for point in range(len(points)):
        t = points[point]
        counted = (1 - z_before) / (z_before + (1 - z_before) * t)
        if_on = _f((1 - edge.z) / (edge.z + (1 - edge.z) * t) - counted)
        if_off = _f(-1 / (1 - t) - counted)
        own = _u(depth * len(points) + point) * _B
        parent = own - _u(len(points)) * _B
        for row in range(_B):
            credit = if_on if passes[here + row] else if_off * passes[earlier + row]
            out[line + row] += credit * factor * below[own + row]
        for row in range(_B):
            sums[parent + row] = keeps * sums[parent + row] + factor * below[own + row]


@kernel
def _explain(model: Explained, index: int, values: Array, walk: _Walk, out: Array) -> None:
    tree = model.trees[index]
    path = walk.path
    points = model.points[tree.points, : tree.points]
    for point in range(tree.points):
        walk.products[point * BATCH_ROWS : (point + 1) * BATCH_ROWS] = model.weights[
            tree.points, point
        ]
    depth = 0
    path[0].node = tree.root
    path[0].next = 0
    path[0].z = 1.0
    while depth >= 0:
        edge = path[depth]
        node = model.nodes[edge.node]
        if node.left < 0 or edge.next == 2:
            if depth and node.left < 0:
                _go_up(walk, depth, walk.products, np.float64(node.value), points, out)
            elif depth:
                _go_up(walk, depth, walk.sums, 1.0, points, out)
            depth -= 1
            continue
        if edge.next == 0:
            first = node.line * BATCH_ROWS
            _decide(model, edge.node, values, first, walk.goes_right, depth * BATCH_ROWS)
        side = edge.next
        child = path[depth + 1]
        edge.next = side + 1
        depth = depth + 1
        child.node = node.left + side
        child.line = node.line
        child.next = 0
        child.earlier = depth - 1
        while child.earlier and path[child.earlier].line != node.line:
            child.earlier -= 1
        _go_down(walk, depth, side, np.float64(model.nodes[child.node].share), points)


@kernel
def add_contributions(
    model: Explained, matrix: Array, lines: Array, features: Array, first_row: int, out: Array
) -> None:
    """`out` is rows by outputs by all the model's features, of which `features` are split on."""
    levels = 1
    for index in range(len(model.trees)):
        levels = max(levels, model.trees[index].depth + 1)
    stretch = levels * BATCH_ROWS
    longer = levels * len(model.points) * BATCH_ROWS
    flags = np.ones(stretch, np.float32), np.ones(stretch, np.float32)
    walk = _Walk(np.zeros(levels, _EDGE), *flags, np.zeros(longer, _f), np.zeros(longer, _f))
    values = np.zeros(len(lines) * BATCH_ROWS, _f)
    credits = np.empty(len(lines) * BATCH_ROWS, _f)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = min(BATCH_ROWS, matrix.shape[1] - start)
        for line in range(len(lines)):
            for row in range(count):
                values[line * BATCH_ROWS + row] = matrix[lines[line], start + row]
        for output in range(out.shape[1]):
            credits[:] = 0
            for index in range(output, len(model.trees), out.shape[1]):
                _explain(model, index, values, walk, credits)
            for row in range(count):
                for line in range(len(lines)):
                    out[first_row + start + row, output, features[line]] = credits[
                        line * BATCH_ROWS + row
                    ]
