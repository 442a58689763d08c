"""Splits as rules over bins, by which rows move to the children."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..data.groups import Groups, Lookup, Tile
from ..kernels.rows import NO_LINE, RULE, route_few, route_rows
from .forest import Forest

# Up to this many splits in a tree, a sweep for each is quicker than one that looks rules up.
_FEW_SPLITS = 32


class Route(NamedTuple):
    """One level's splits on the features that one lookup gives."""

    group: int
    read: Callable[[Tile], Array]
    features: Array
    first_line: int
    nodes: dict[int, Array]  # By tree.
    is_few: bool  # And numeric.
    # Shared by the routes of a step, so that their memory follows the number of nodes.
    rules: Array
    tables: Array

    def follow(self, tile: Tile, positions: Array) -> None:
        bins = self.read(tile)
        for tree, nodes in self.nodes.items():
            if self.is_few:
                route_few(bins, self.first_line, self.rules, nodes, positions[tree])
            else:
                route_rows(bins, self.first_line, self.rules, self.tables, positions[tree])


def plan_routes(forest: Forest, levels: list[Array], groups: Groups) -> list[Route]:
    """The routes of some levels' splits, in order."""
    rules, tables = _rules(forest, np.concatenate([np.empty(0, np.intp), *levels]), groups)
    routes, first_line = [], 0
    for group, lookup, nodes in _by_lookup(forest, levels, groups):
        features, trees = forest.nodes["feature"][nodes], forest.tree_of[nodes]
        rules["line"][nodes] = first_line + lookup.columns.searchsorted(groups.column_of[features])
        # The last bin is for missing values. If there are none, its code may not fit the line.
        rules["high"][nodes] = np.minimum(rules["high"][nodes], np.iinfo(lookup.dtype).max)
        by_tree = {tree: nodes[trees == tree] for tree in np.unique(trees).tolist()}
        is_few = max(map(len, by_tree.values())) <= _FEW_SPLITS and not rules["table"][nodes].any()
        routes.append(
            Route(group, lookup.read, features, first_line, by_tree, is_few, rules, tables)
        )
        first_line += len(lookup.columns)
    return routes


def _by_lookup(
    forest: Forest, levels: Iterable[Array], groups: Groups
) -> Iterator[tuple[int, Lookup, Array]]:
    for parents in levels:
        features = forest.nodes["feature"][parents]
        group_of, column_of = groups.group_of[features], groups.column_of[features]
        for group in np.unique(group_of).tolist():
            nodes, columns = parents[group_of == group], column_of[group_of == group]
            for lookup in groups[group].lookups(np.unique(columns)):
                if (is_here := np.isin(columns, lookup.columns)).any():
                    yield group, lookup, nodes[is_here]


def _rules(forest: Forest, parents: Array, groups: Groups) -> tuple[Array, Array]:
    """A rule for every node, still without its line, and the tables of categories."""
    rules, splits = np.zeros(len(forest.nodes), RULE), forest.nodes[parents]
    rules["line"], rules["left"][parents] = NO_LINE, splits["left"]
    lows, missing_bins = np.empty((2, len(parents)), np.int64)
    for at, (feature, threshold) in enumerate(splits[["feature", "threshold"]].tolist()):
        bins, column = groups[groups.group_of[feature]], groups.column_of[feature]
        edges = bins.edges[bins.starts[column] : bins.starts[column + 1] - 1]
        lows[at], missing_bins[at] = edges.searchsorted(np.float32(threshold)), len(edges)
    # A split of categories sends no run of bins right but the one for missing values.
    has_table = np.isin(parents, [*forest.categories])
    rules["low"][parents] = np.where(has_table, missing_bins, lows)
    rules["high"][parents] = missing_bins - splits["default_left"]
    bounds = 1 + offsets_of(missing_bins[has_table] + 1)
    rules["table"][parents[has_table]], tables = bounds[:-1], np.zeros(bounds[-1], np.uint8)
    for node, start in zip(parents[has_table].tolist(), bounds.tolist(), strict=False):
        tables[start + forest.categories[node]] = 1
    return rules, tables
