"""A level's splits as look-up tables over bins, by which rows move to the children."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..data.groups import GroupBins, Groups, Lookup, Tile
from ..kernels.rows import CUT, RULE, route_few, route_rows
from .forest import Forest

# Up to this many splits in a tree, a sweep for each is quicker than one that looks rules up.
_FEW_SPLITS = 16


class Route(NamedTuple):
    """The splits on some features of one group."""

    group: int
    read: Callable[[Tile], Array]
    trees: list[int]
    features: Array
    rules: Array
    goes_right: Array
    cuts: list[Array] | None  # For each of `trees`, if the splits are few and numeric.

    def follow(self, tile: Tile, positions: Array) -> None:
        bins = self.read(tile)
        for at, tree in enumerate(self.trees):
            if self.cuts is None:
                route_rows(bins, self.rules, self.goes_right, positions[tree])
            else:
                route_few(bins, self.cuts[at], positions[tree])


def plan_routes(forest: Forest, parents: Array, groups: Groups) -> Iterator[Route]:
    """The routes of one level's splits, group by group."""
    features = forest.nodes["feature"][parents]
    group_of, column_of = groups.group_of[features], groups.column_of[features]
    for group in np.unique(group_of).tolist():
        nodes, columns = parents[group_of == group], column_of[group_of == group]
        for lookup in groups[group].lookups(np.unique(columns)):
            if (is_here := np.isin(columns, lookup.columns)).any():
                yield _route(forest, nodes[is_here], columns[is_here], group, groups[group], lookup)


def _route(
    forest: Forest, nodes: Array, columns: Array, group: int, bins: GroupBins, lookup: Lookup
) -> Route:
    splits = forest.nodes[nodes]
    # The first table is for the nodes that stay as they are, whatever bin they look at.
    tables = [np.zeros(np.diff(bins.starts).max(), bool)]
    for node, column, threshold in zip(nodes.tolist(), columns, splits["threshold"], strict=True):
        edges = bins.edges[bins.starts[column] : bins.starts[column + 1]]
        if node in forest.categories:
            tables.append(np.zeros(len(edges), bool))
            tables[-1][forest.categories[node]] = True
        else:
            tables.append(edges >= threshold)
    bounds = offsets_of([len(table) for table in tables])
    goes_right = np.concatenate(tables).view(np.uint8)
    goes_right[bounds[2:] - 1] = ~splits["default_left"]
    rules = np.zeros(len(forest.nodes), RULE)
    rules["left"] = np.arange(len(rules))
    rules["left"][nodes], rules["table_start"][nodes] = splits["left"], bounds[1:-1]
    lines = np.searchsorted(lookup.columns, columns)
    # Every rule looks at a column that is split on, since the others may not have been read.
    rules["column"] = lines[0]
    rules["column"][nodes] = lines
    trees, counts = np.unique(forest.tree_of[nodes], return_counts=True)
    cuts = None
    if counts.max() <= _FEW_SPLITS and forest.categories.keys().isdisjoint(nodes.tolist()):
        every_cut = np.zeros(len(nodes), CUT)
        every_cut["node"], every_cut["column"], every_cut["left"] = nodes, lines, splits["left"]
        every_cut["low"] = [table.argmax() for table in tables[1:]]
        # The last bin is for missing values. If there are none, its code may not fit the line.
        highest = np.diff(bounds)[1:] - 1 - splits["default_left"]
        every_cut["high"] = np.minimum(highest, np.iinfo(lookup.dtype).max)
        cuts = np.split(every_cut, np.cumsum(counts)[:-1])
    return Route(group, lookup.read, trees.tolist(), splits["feature"], rules, goes_right, cuts)
