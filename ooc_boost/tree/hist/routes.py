"""Splits restated as rules over bins, which move rows from parents to children."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...binning.binned import Lookup, Tile
from ...binning.groups import Groups, distinct
from ...kernels.rows import NO_BIN_COLUMN, RULE, route_few, route_rows
from ..forest import Forest, ForestSize

# Up to this many splits in a tree, a sweep for each is quicker than one that looks rules up.
_FEW_SPLITS = 32
# Python's objects and the small arrays for one split, while its rule is worked out.
_PLANNING_BYTES = 256


class Route(NamedTuple):
    """Those of a level's splits whose features can be read from one bin matrix of a tile.

    Attributes:
        group: The feature group of the tile.
        read: Returns the bin matrix from a tile, of shape (bin columns, rows).
        features: The feature of each split.
        first_bin_column: The number by which `rules` refers to the matrix's first bin column.
        nodes: The split nodes, by tree.
        is_few: Whether the splits are all numeric, and few enough for a sweep each.
        rules: A `RULE` record for every node of the forest.
        tables: The categorical splits' tables, end to end, with 1 for a category that goes right.
    """

    group: int
    read: Callable[[Tile], Array]
    features: Array
    first_bin_column: int
    nodes: dict[int, Array]
    is_few: bool
    # Shared by the routes of a step, so that their memory follows the number of nodes.
    rules: Array
    tables: Array

    def follow(self, tile: Tile, positions: Array) -> None:
        """Move a block's rows to the children, by updating `positions`, of shape (trees, rows)."""
        bins = self.read(tile)
        for tree, nodes in self.nodes.items():
            if self.is_few:
                route_few(bins, self.first_bin_column, self.rules, nodes, positions[tree])
            else:
                route_rows(bins, self.first_bin_column, self.rules, self.tables, positions[tree])


def plan_routes(forest: Forest, levels: list[Array], groups: Groups) -> list[Route]:
    """Return the routes that take rows through some splits, in the order to follow them.

    `levels` has an array of split nodes for each depth, the shallowest first.
    """
    rules, tables = _rules(forest, np.concatenate([np.empty(0, np.intp), *levels]), groups)
    routes = []
    first_bin_column = 0
    for group, lookup, nodes, fields in _by_lookup(forest, levels, groups):
        features = forest.nodes["feature"][nodes]
        trees = forest.tree_of[nodes]
        rules["bin_column"][nodes] = first_bin_column + fields["bin_column"]
        rules["shift"][nodes] = fields["shift"]
        rules["mask"][nodes] = fields["mask"]
        # The last bin is for missing values. If there are none, it may not fit the field.
        rules["high"][nodes] = np.minimum(rules["high"][nodes], fields["mask"])
        by_tree = {tree: nodes[trees == tree] for tree in distinct(trees)}
        most_splits = max(map(len, by_tree.values()))
        is_few = most_splits <= _FEW_SPLITS and not rules["table"][nodes].any()
        routes.append(
            Route(
                group=group,
                read=lookup.read,
                features=features,
                first_bin_column=first_bin_column,
                nodes=by_tree,
                is_few=is_few,
                rules=rules,
                tables=tables,
            )
        )
        first_bin_column += len(lookup.columns)
    return routes


def route_bytes(forest: ForestSize, categories: int, from_roots: bool) -> int:
    """Return the memory of the routes through one level's splits, or `from_roots` through all.

    `categories` is the most that any feature has, and so the length of a split's table.
    """
    splits = forest.nodes // 2 if from_roots else forest.open_nodes
    return forest.nodes * RULE.itemsize + splits * (_PLANNING_BYTES + categories)


def _by_lookup(
    forest: Forest, levels: Iterable[Array], groups: Groups
) -> Iterator[tuple[int, Lookup, Array, Array]]:
    """Yield, level by level, a group, one of its lookups, the nodes it serves, and their fields."""
    for parents in levels:
        for group, lookup, indices, fields in groups.locate(forest.nodes["feature"][parents]):
            yield group, lookup, parents[indices], fields


def _rules(forest: Forest, parents: Array, groups: Groups) -> tuple[Array, Array]:
    """Return a rule for every node, still without its field, and the tables of categories."""
    rules = np.zeros(len(forest.nodes), RULE)
    splits = forest.nodes[parents]
    rules["bin_column"] = NO_BIN_COLUMN
    marked = {}  # Each table's categories, by its start.
    table_end = 1  # A start of 0 means that a rule has no table.
    for node, threshold, left, feature, default_left in zip(
        parents.tolist(),
        splits["threshold"],
        splits["left"].tolist(),
        splits["feature"].tolist(),
        splits["default_left"].tolist(),
        strict=True,
    ):
        edges = groups.edges_of(feature)
        missing_bin = len(edges)
        categories = forest.categories.get(node)
        if categories is None:
            table = 0
            low = edges.searchsorted(threshold)
        else:
            # The table decides for the categories, so the range has at most the missing bin.
            table = table_end
            low = missing_bin
            marked[table] = categories
            table_end = table + missing_bin + 1
        # The bins from `low` to `high` go right.
        high = missing_bin - 1 if default_left else missing_bin
        rules[node] = NO_BIN_COLUMN, left, table, low, high, 0, 0
    tables = np.zeros(table_end, np.uint8)
    for start, categories in marked.items():
        tables[start:][categories] = 1
    return rules, tables
