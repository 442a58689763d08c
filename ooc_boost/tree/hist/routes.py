"""Splits restated as rules over bins, which move rows from parents to children."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...binning.binned import Lookup, Tile
from ...binning.cuts import BYTE_CODES
from ...binning.groups import Groups, distinct
from ...kernels.intrinsics import SPARE_ROWS
from ...kernels.rows import RULE, route_few, route_rows
from ..forest import Forest, ForestSize

# Up to this many splits in a tree, a sweep for each is quicker than one that looks rules up.
_FEW_SPLITS = 32
# Python's objects and the small arrays for one split, while its rule is worked out.
_PLANNING_BYTES = 256


class _Splits(NamedTuple):
    """Some splits of one tree, as the arguments of `route_rows`."""

    nodes: Array
    rules: Array
    tables: Array

    def follow(self, bins: Array, positions: Array) -> None:
        nodes, rules, tables = self
        rows = np.empty(len(positions) + SPARE_ROWS, np.uint16)
        if len(nodes) <= _FEW_SPLITS:
            route_few(bins, nodes, rules, tables, rows, positions)
            return
        every_rule = np.empty(nodes.item(-1) + 1 - nodes.item(0), RULE)
        route_rows(bins, nodes, rules, tables, (every_rule, rows), positions)


class Route(NamedTuple):
    """Those of a level's splits whose features can be read from one bin matrix of a tile.

    Attributes:
        group: The feature group of the tile.
        read: Returns the bin matrix from a tile, of shape (bin columns, rows).
        features: The feature of each split.
        splits: The splits, by tree.
    """

    group: int
    read: Callable[[Tile], Array]
    features: Array
    splits: dict[int, _Splits]

    def follow(self, tile: Tile, positions: Array) -> None:
        """Move a block's rows to the children, by updating `positions`, of shape (trees, rows)."""
        bins = self.read(tile)
        for tree, splits in self.splits.items():
            splits.follow(bins, positions[tree])


def plan_routes(forest: Forest, levels: list[Array], groups: Groups) -> list[Route]:
    """Return the routes that take rows through some splits, in the order to follow them.

    `levels` has an array of split nodes for each depth, the shallowest first.
    """
    routes = []
    for group, lookup, nodes, fields in _by_lookup(forest, levels, groups):
        trees = forest.tree_of[nodes]
        splits = {}
        for tree in distinct(trees):
            is_own = trees == tree
            splits[tree] = _restate(forest, nodes[is_own], fields[is_own], groups)
        routes.append(Route(group, lookup.read, forest.nodes["feature"][nodes], splits))
    return routes


def route_bytes(forest: ForestSize, categories: int, from_roots: bool) -> int:
    """Return the memory of the routes through one level's splits, or `from_roots` through all.

    `categories` is the most that any feature has, and so about the length of a split's table.
    """
    splits = forest.nodes // 2 if from_roots else forest.open_nodes
    table_bytes = max(categories, BYTE_CODES) if categories else 0
    return forest.nodes * RULE.itemsize + splits * (_PLANNING_BYTES + table_bytes)


def _by_lookup(
    forest: Forest, levels: Iterable[Array], groups: Groups
) -> Iterator[tuple[int, Lookup, Array, Array]]:
    """Yield, level by level, a group, one of its lookups, the nodes it serves, and their fields."""
    for parents in levels:
        for group, lookup, indices, fields in groups.locate(forest.nodes["feature"][parents]):
            yield group, lookup, parents[indices], fields


def _restate(forest: Forest, nodes: Array, fields: Array, groups: Groups) -> _Splits:
    """Make a rule for each of the ascending `nodes`, whose features are in `fields`."""
    rules = []
    tables = [np.zeros(1, np.uint8)]  # A start of 0 means that a rule has no table.
    table_end = 1
    splits = forest.nodes[nodes]
    for node, threshold, left, feature, default_left, (bin_column, shift, mask) in zip(
        nodes.tolist(),
        splits["threshold"],
        splits["left"].tolist(),
        splits["feature"].tolist(),
        splits["default_left"].tolist(),
        fields.tolist(),
        strict=True,
    ):
        edges = groups.edges_of(feature)
        missing_bin = len(edges)
        categories = forest.categories.get(node)
        # The bins from `low` to `high` go right, and so do those that a table marks.
        if categories is None:
            table = 0
            low = int(edges.searchsorted(threshold))
            # If the feature has no missing values, their bin may not fit its field.
            high = min(missing_bin - 1 if default_left else missing_bin, mask)
        else:
            table = table_end
            # A range cannot be empty. If missing values have no part in it, a marked bin will do.
            has_missing_right = not default_left and missing_bin <= mask
            low = high = missing_bin if has_missing_right else categories.item(0)
            marks = np.zeros((missing_bin << shift) + 1, np.uint8)
            marks[categories << shift] = 1
            tables.append(marks)
            table_end += len(marks)
        rules.append((left, table, bin_column, mask << shift, low << shift, (high - low) << shift))
    return _Splits(nodes, np.array(rules, RULE), np.concatenate(tables))
