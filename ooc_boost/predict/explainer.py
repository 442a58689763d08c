"""What each feature adds to a row's margin, and how much the trees use each feature."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from ooc_storage.arrays import Array, offsets_of
from ooc_storage.errors import ParameterError, listing

from ..ensemble.content import ModelContent
from ..ensemble.predictor import bit_sets
from ..ensemble.tree import NO_CHILD, NODE, Tree
from ..features.dense import Window
from ..features.encoded import column_of_features
from ..kernels import shapley

_IMPORTANCES = ("weight", "count", "gain", "cover", "total_gain", "total_cover")


class Explainer:
    """Computes exact SHAP values for some trees of a model, and adds them up by column.

    `column_of` has the position of each feature's column.

    `features` has the model's indices of the features that the trees split on. As for a
    `Predictor`, the windows must hold those.
    """

    def __init__(self, trees: Sequence[Tree], outputs: int, column_of: Array) -> None:
        self._outputs = outputs
        self._width = column_of.item(-1) + 1
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        roots = offsets_of(sizes)[:-1]
        nodes, self.features = _join_nodes(trees, np.repeat(roots, sizes))
        self._columns = column_of[self.features]

        table = np.zeros(len(trees), shapley.SHAPLEY_TREE)
        table["root"] = roots
        table["depth"] = [tree.depth() for tree in trees]
        # A path's polynomial has a factor for each distinct feature on it, and a Gauss-Legendre
        # rule of n points is exact up to the degree 2n - 1.
        distinct = [len(np.unique(tree.nodes["feature"][tree.splits])) for tree in trees]
        table["points"] = (np.minimum(table["depth"], distinct) + 1) // 2
        points, weights = _legendre_rules(int(table["points"].max(initial=0)))
        category_bounds, category_bits = bit_sets(trees)
        self._flat = shapley.Explained(
            trees=table,
            nodes=nodes,
            category_bounds=category_bounds,
            category_bits=category_bits,
            points=points,
            weights=weights,
        )

        self._means = np.zeros(outputs)
        for number, (tree, root) in enumerate(zip(trees, roots.tolist(), strict=True)):
            self._means[number % outputs] += _mean_value(tree, nodes["share"][root:])

    def contributions(self, start_margins: Array, windows: Iterable[Window]) -> Array:
        """Return each column's contribution, in the shape (rows, outputs, columns + 1).

        The last is the bias: `start_margins`, of shape (outputs, rows), plus the trees' mean.
        """
        out = np.zeros((start_margins.shape[1], self._outputs, self._width + 1), np.float32)
        for first_row, matrix, feature_rows in windows:
            shapley.add_contributions(
                self._flat, matrix, feature_rows, self._columns, first_row, out
            )
        out[:, :, -1] = start_margins.T + self._means
        return out


def importances(content: ModelContent, kind: str) -> dict[str, float]:
    """Return the importance of each column that is split on, as XGBoost defines that `kind`."""
    if kind not in _IMPORTANCES:
        raise ParameterError(
            f"The importance type must be one of {listing(_IMPORTANCES)}, not {kind!r}."
        )
    by_tree = [tree.nodes[tree.splits] for tree in content.trees]
    splits = np.concatenate([np.empty(0, NODE), *by_tree])
    columns = column_of_features(content.columns)[splits["feature"]]
    used, positions, counts = np.unique(columns, return_inverse=True, return_counts=True)
    scores: Array
    if kind in ("weight", "count"):
        scores = counts.astype(np.float64)
    else:
        field = kind.removeprefix("total_")
        totals = np.bincount(positions, weights=splits[field], minlength=len(used))
        scores = totals if kind.startswith("total_") else totals / counts
    names = [content.columns[index].name for index in used]
    return dict(zip(names, scores.tolist(), strict=True))


def _join_nodes(trees: Sequence[Tree], root_of_node: Array) -> tuple[Array, Array]:
    """Return all the trees' nodes as `SHAPLEY_NODE` records, and the features that they split on.

    `root_of_node` has, for each node, the index of its tree's root among all the nodes.
    """
    saved = np.concatenate([np.empty(0, NODE), *(tree.nodes for tree in trees)])
    splits = np.flatnonzero(saved["left"] != NO_CHILD)
    nodes = np.zeros(len(saved), shapley.SHAPLEY_NODE)
    for field in ("left", "threshold", "value", "default_left"):
        nodes[field] = saved[field]
    features, positions = np.unique(saved["feature"][splits], return_inverse=True)
    nodes["feature"][splits] = positions
    nodes["left"][splits] += root_of_node[splits]

    # A child's share is its part of its parent's cover, or a half if the parent has none.
    covers = saved["cover"].astype(np.float64)
    left = nodes["left"][splits]
    for children in (left, left + 1):
        shares = np.full(len(splits), 0.5)
        np.divide(covers[children], covers[splits], out=shares, where=covers[splits] > 0)
        nodes["share"][children] = shares.clip(0, 1)
    return nodes, features


def _mean_value(tree: Tree, shares: Array) -> float:
    """Return the mean of a tree's leaves, each weighted by the product of the shares above it."""
    is_leaf = tree.nodes["left"] == NO_CHILD
    reach = np.ones(len(tree.nodes))
    for above, level in pairwise(tree.levels()):
        parents = above[~is_leaf[above]]
        reach[level] = reach[parents].repeat(2) * shares[level]
    return float((reach * tree.nodes["value"])[is_leaf].sum())


def _legendre_rules(max_points: int) -> tuple[Array, Array]:
    """Return Gauss-Legendre points and weights on [0, 1]. Row n has the n-point rule."""
    points = np.zeros((max_points + 1, max_points + 1))
    weights = np.zeros_like(points)
    for count in range(1, max_points + 1):
        # NumPy's rules are on [-1, 1].
        rule_points, rule_weights = np.polynomial.legendre.leggauss(count)
        points[count, :count] = (rule_points + 1) / 2
        weights[count, :count] = rule_weights / 2
    return points, weights
