"""Exact TreeSHAP by Gaussian quadrature, vectorised over a batch of rows.

For a leaf, and each feature on its path, let z be the fraction of the cover that follows the path
at that feature's splits. Let o be 1 if the row follows it there too, and otherwise 0. (These are
TreeSHAP's zero and one fractions.) With f = z + (o - z) t, the leaf contributes to feature i

    leaf value * integral from 0 to 1 of (o_i - z_i) / f_i * (product of all the f) dt.

The integrand is a polynomial, so half as many points as there are features integrate it exactly.

One depth-first walk carries the products down the tree, and their sums over the leaves back up.
Where a feature repeats on a path, the lower edge corrects what the upper one has counted.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel

BATCH_ROWS = 128
_u = np.uint64
_f = np.float32
_B = _u(BATCH_ROWS)

# `share` is the node's fraction of its parent's cover. `feature` is its feature's index among
# those that are split on. `left` is negative in a leaf.
SHAPLEY_NODE = np.dtype(
    [
        *((name, "i4") for name in ("left", "feature")),
        *((name, "f4") for name in ("threshold", "value", "share")),
        ("default_left", "?"),
    ],
    align=True,
)
# `points` is the number of quadrature points that the tree needs.
SHAPLEY_TREE = np.dtype([(name, "u4") for name in ("root", "depth", "points")])
# A node on the walk's path, and the edge into it. `earlier` is the depth of the last edge above
# with the same feature, or else 0. `next` counts the children that have been entered.
_EDGE = np.dtype([*((name, "i8") for name in ("node", "feature", "earlier", "next")), ("z", "f8")])


class Explained(NamedTuple):
    """Trees laid out for TreeSHAP, with their nodes numbered across all the trees."""

    trees: Array  # (trees,) SHAPLEY_TREE records.
    nodes: Array  # (nodes,) SHAPLEY_NODE records.
    category_bounds: Array  # (nodes + 1,) offsets into `category_bits`. Numeric nodes have no bits.
    category_bits: Array  # uint32 bit sets of the categories that go right.
    points: Array  # `points[n, :n]` is the n-point Gauss-Legendre rule on [0, 1].
    weights: Array  # The weights of those points, in the same layout.


class _Walk(NamedTuple):
    """The state of the walk. The flat arrays hold BATCH_ROWS items for each index described."""

    path: Array  # (depths,) _EDGE records, from the root to the current node.
    goes_right: Array  # By depth: 1 where the row goes right at that node.
    passes: Array  # By depth: the o of the edge's feature.
    products: Array  # By depth and point: the quadrature weight times the product of the f so far.
    sums: Array  # By depth and point: the sum of leaf value times product, over the leaves below.


@inner_kernel
def _decide(model: Explained, number: int, values: Array, first: int, out: Array, at: int) -> None:
    """Write 1 to `out[at:]` for each row that goes right at node `number`, and 0 for the rest.

    The batch's values of the node's feature start at `values[first]`.
    """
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


@inner_kernel
def _go_down(walk: _Walk, depth: int, side: float, share: float, points: Array) -> None:
    """Compute z, o and the products at `depth`, for the child on `side` (1 is right)."""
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


@inner_kernel
def _go_up(walk: _Walk, depth: int, below: Array, value: float, points: Array, out: Array) -> None:
    """Credit the edge's feature in `out`, and add the subtree's sums to its parent's.

    The subtree's sums are `below` times `value`: for a leaf, the products times its value.
    """
    edge = walk.path[depth]
    passes = walk.passes
    sums = walk.sums
    here = _u(depth) * _B
    earlier = _u(edge.earlier) * _B
    z_before = walk.path[edge.earlier].z
    feature_start = _u(edge.feature) * _B
    factor = _f(value)
    keeps = _f(walk.path[depth - 1].next > 1)  # The first child overwrites the parent's stale sums.
    for point in range(len(points)):
        t = points[point]
        counted = (1 - z_before) / (z_before + (1 - z_before) * t)
        if_on = _f((1 - edge.z) / (edge.z + (1 - edge.z) * t) - counted)
        if_off = _f(-1 / (1 - t) - counted)
        own = _u(depth * len(points) + point) * _B
        parent = own - _u(len(points)) * _B
        for row in range(_B):
            credit = if_on if passes[here + row] else if_off * passes[earlier + row]
            out[feature_start + row] += credit * factor * below[own + row]
        for row in range(_B):
            sums[parent + row] = keeps * sums[parent + row] + factor * below[own + row]


@inner_kernel
def _explain(model: Explained, index: int, values: Array, walk: _Walk, out: Array) -> None:
    """Add the contributions of tree `index` to `out`, which is laid out like `values`.

    `values` has BATCH_ROWS items for each feature that is split on.
    """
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
            first = node.feature * BATCH_ROWS
            _decide(model, edge.node, values, first, walk.goes_right, depth * BATCH_ROWS)
        side = edge.next
        child = path[depth + 1]
        edge.next = side + 1
        depth = depth + 1
        child.node = node.left + side
        child.feature = node.feature
        child.next = 0
        child.earlier = depth - 1
        while child.earlier and path[child.earlier].feature != node.feature:
            child.earlier -= 1
        _go_down(walk, depth, side, np.float64(model.nodes[child.node].share), points)


@allocating_kernel
def add_contributions(
    model: Explained, matrix: Array, columns: Array, features: Array, first_row: int, out: Array
) -> None:
    """Add each row's SHAP values for the features that the trees split on to `out`.

    Args:
        model: The trees. Tree `i` belongs to output `i % outputs`.
        matrix: (columns, rows) float32 feature values, with NaN for missing.
        columns: (used features,) each one's column in `matrix`.
        features: (used features,) each one's index on the last axis of `out`. Some may share one.
        first_row: The index in `out` of the matrix's first row.
        out: (all rows, outputs, features + 1). Other features and the bias are left as they are.
    """
    levels = 1
    for index in range(len(model.trees)):
        levels = max(levels, model.trees[index].depth + 1)
    stretch = levels * BATCH_ROWS
    longer = levels * len(model.points) * BATCH_ROWS
    flags = np.ones(stretch, np.float32), np.ones(stretch, np.float32)
    walk = _Walk(np.zeros(levels, _EDGE), *flags, np.zeros(longer, _f), np.zeros(longer, _f))
    values = np.zeros(len(columns) * BATCH_ROWS, _f)
    credits = np.empty(len(columns) * BATCH_ROWS, _f)
    for start in range(0, matrix.shape[1], BATCH_ROWS):
        count = min(BATCH_ROWS, matrix.shape[1] - start)
        for feature in range(len(columns)):
            for row in range(count):
                values[feature * BATCH_ROWS + row] = matrix[columns[feature], start + row]
        for output in range(out.shape[1]):
            credits[:] = 0
            for index in range(output, len(model.trees), out.shape[1]):
                _explain(model, index, values, walk, credits)
            for row in range(count):
                for feature in range(len(columns)):
                    credit = credits[feature * BATCH_ROWS + row]
                    out[first_row + start + row, output, features[feature]] += credit
