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
from ..kernels import shapley

_IMPORTANCES = ("weight", "count", "gain", "cover", "total_gain", "total_cover")


class Explainer:
    """As a `Predictor`, it takes windows that hold `features`."""

    def __init__(self, trees: Sequence[Tree], outputs: int, width: int) -> None:
        self._outputs = outputs
        self._width = width
        saved = np.concatenate([np.empty(0, NODE), *(tree.nodes for tree in trees)])
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        roots = offsets_of(sizes)[:-1]
        splits = np.flatnonzero(saved["left"] != NO_CHILD)
        nodes = np.zeros(len(saved), shapley.SHAPLEY_NODE)
        for field in ("left", "threshold", "value", "default_left"):
            nodes[field] = saved[field]
        self.features, nodes["line"][splits] = np.unique(
            saved["feature"][splits], return_inverse=True
        )
        nodes["left"][splits] += np.repeat(roots, sizes)[splits]
        covers = saved["cover"].astype(np.float64)
        for children in (nodes["left"][splits], nodes["left"][splits] + 1):
            even = np.full(len(splits), 0.5)
            shares = np.divide(covers[children], covers[splits], out=even, where=covers[splits] > 0)
            nodes["share"][children] = shares.clip(0, 1)

        table = np.zeros(len(trees), shapley.SHAPLEY_TREE)
        table["root"] = roots
        table["depth"] = [tree.depth() for tree in trees]
        distinct = [len(np.unique(tree.nodes["feature"][tree.splits])) for tree in trees]
        table["points"] = (np.minimum(table["depth"], distinct) + 1) // 2
        self._means = np.zeros(outputs)
        for number, (tree, root) in enumerate(zip(trees, roots.tolist(), strict=True)):
            self._means[number % outputs] += _mean_value(tree, nodes["share"][root:])
        rules = _legendre_rules(int(table["points"].max(initial=0)))
        self._flat = shapley.Explained(table, nodes, *bit_sets(trees), *rules)

    def contributions(self, start_margins: Array, windows: Iterable[Window]) -> Array:
        """Rows by outputs by features and the bias."""
        out = np.zeros((start_margins.shape[1], self._outputs, self._width + 1), np.float32)
        for first_row, matrix, lines in windows:
            shapley.add_contributions(self._flat, matrix, lines, self.features, first_row, out)
        out[:, :, -1] = start_margins.T + self._means
        return out


def importances(content: ModelContent, kind: str) -> dict[str, float]:
    """Of the features that are split on, as XGBoost defines them."""
    if kind not in _IMPORTANCES:
        raise ParameterError(
            f"The importance type must be one of {listing(_IMPORTANCES)}, not {kind!r}."
        )
    splits = np.concatenate([np.empty(0, NODE), *(t.nodes[t.splits] for t in content.trees)])
    used, places, counts = np.unique(splits["feature"], return_inverse=True, return_counts=True)
    scores: Array = counts.astype(np.float64)
    if kind not in ("weight", "count"):
        scores = np.bincount(places, splits[kind.removeprefix("total_")], len(used))
        scores = scores if kind.startswith("total_") else scores / counts
    return {content.features[at].name: s for at, s in zip(used, scores.tolist(), strict=True)}


def _mean_value(tree: Tree, shares: Array) -> float:
    left = tree.nodes["left"]
    reach = np.ones(len(tree.nodes))
    for above, level in pairwise(tree.levels()):
        reach[level] = reach[above[left[above] != NO_CHILD]].repeat(2) * shares[level]
    return float((reach * tree.nodes["value"])[left == NO_CHILD].sum())


def _legendre_rules(most: int) -> tuple[Array, Array]:
    """For integrals from 0 to 1."""
    points, weights = np.zeros((2, most + 1, most + 1))
    for count in range(1, most + 1):
        places, sizes = np.polynomial.legendre.leggauss(count)
        points[count, :count] = (places + 1) / 2
        weights[count, :count] = sizes / 2
    return points, weights
