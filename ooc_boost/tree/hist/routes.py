"""Splits as rules over bins, by which rows move to the children."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...binning.binned import Lookup, Tile
from ...binning.groups import Groups
from ...kernels.rows import NO_LINE, RULE, route_few, route_rows
from ..forest import Forest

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
    routes = []
    first_line = 0
    for group, lookup, nodes, fields in _by_lookup(forest, levels, groups):
        features = forest.nodes["feature"][nodes]
        trees = forest.tree_of[nodes]
        rules["line"][nodes] = first_line + fields["line"]
        rules["shift"][nodes] = fields["shift"]
        rules["mask"][nodes] = fields["mask"]
        # The last bin is for missing values. If there are none, it may not fit the field.
        rules["high"][nodes] = np.minimum(rules["high"][nodes], fields["mask"])
        by_tree = {tree: nodes[trees == tree] for tree in _distinct(trees)}
        is_few = max(map(len, by_tree.values())) <= _FEW_SPLITS and not rules["table"][nodes].any()
        routes.append(
            Route(group, lookup.read, features, first_line, by_tree, is_few, rules, tables)
        )
        first_line += len(lookup.columns)
    return routes


def _distinct(values: Array) -> list[int]:
    """For a level's few values, this is quicker than `np.unique`."""
    return sorted(set(values.tolist()))


def _by_lookup(
    forest: Forest, levels: Iterable[Array], groups: Groups
) -> Iterator[tuple[int, Lookup, Array, Array]]:
    """A group, one of its lookups, the nodes that this serves, and their fields in it."""
    for parents in levels:
        features = forest.nodes["feature"][parents]
        group_of = groups.group_of[features]
        column_of = groups.column_of[features]
        for group in _distinct(group_of):
            in_group = group_of == group
            nodes = parents[in_group]
            columns = column_of[in_group]
            for lookup in groups[group].lookups(np.array(_distinct(columns))):
                places = lookup.columns.searchsorted(columns)
                if (is_here := lookup.columns.take(places, mode="clip") == columns).any():
                    yield group, lookup, nodes[is_here], lookup.fields[places[is_here]]


def _rules(forest: Forest, parents: Array, groups: Groups) -> tuple[Array, Array]:
    """A rule for every node, still without its field, and the tables of categories."""
    rules = np.zeros(len(forest.nodes), RULE)
    splits = forest.nodes[parents]
    rules["line"] = NO_LINE
    marked = {}  # Each table's categories, by its start.
    table_end = 1
    fields = (splits[name].tolist() for name in ("left", "feature", "default_left"))
    for node, threshold, left, feature, default_left in zip(
        parents.tolist(), splits["threshold"], *fields, strict=True
    ):
        edges = groups.edges_of(feature)
        missing_bin = len(edges)
        if (categories := forest.categories.get(node)) is None:
            table = 0
            low = edges.searchsorted(threshold)
        else:
            # It sends no run of bins right but the one for missing values.
            table = table_end
            low = missing_bin
            marked[table] = categories
            table_end = table + missing_bin + 1
        rules[node] = NO_LINE, left, table, low, missing_bin - default_left, 0, 0
    tables = np.zeros(table_end, np.uint8)
    for start, categories in marked.items():
        tables[start:][categories] = 1
    return rules, tables
