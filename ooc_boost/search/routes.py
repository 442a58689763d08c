"""A level's splits as look-up tables over bins, by which rows move to the children."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..data.bins import GroupBins
from ..kernels.rows import CUT, RULE, route_few, route_rows
from .forest import Forest

# Up to this many splits in a tree, a sweep for each is quicker than one that looks rules up.
_FEW_SPLITS = 16


class Route(NamedTuple):
    """The splits on the features of one panel."""

    panel: int
    trees: list[int]
    features: Array
    rules: Array
    goes_right: Array
    cuts: list[Array] | None  # For each of `trees`, if the splits are few and numeric.

    def follow(self, tile: list[Array], positions: Array) -> None:
        for at, tree in enumerate(self.trees):
            if self.cuts is None:
                route_rows(tile[self.panel], self.rules, self.goes_right, positions[tree])
            else:
                route_few(tile[self.panel], self.cuts[at], positions[tree])


def plan_routes(forest: Forest, parents: Array, groups: list[GroupBins]) -> dict[int, list[Route]]:
    """The routes of each column group that one of `parents` splits on."""
    features = forest.nodes["feature"][parents]
    group_of = np.searchsorted([bins.features.stop for bins in groups], features, side="right")
    routes: dict[int, list[Route]] = {}
    for group in np.unique(group_of).tolist():
        bins = groups[group]
        for index, panel in enumerate(bins.panels):
            is_here = np.zeros(len(bins.features), bool)
            is_here[panel.columns] = True
            nodes = parents[group_of == group]
            nodes = nodes[is_here[features[group_of == group] - bins.features.start]]
            if len(nodes):
                routes.setdefault(group, []).append(_route(forest, nodes, bins, index))
    return routes


def _route(forest: Forest, nodes: Array, bins: GroupBins, panel: int) -> Route:
    splits = forest.nodes[nodes]
    columns = splits["feature"] - bins.features.start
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
    lines = np.searchsorted(bins.panels[panel].columns, columns)
    # Every rule looks at a column that is split on, since the others may not have been read.
    rules["column"] = lines[0]
    rules["column"][nodes] = lines
    trees, counts = np.unique(forest.tree_of[nodes], return_counts=True)
    cuts = None
    if counts.max() <= _FEW_SPLITS and forest.categories.keys().isdisjoint(nodes.tolist()):
        every_cut = np.zeros(len(nodes), CUT)
        every_cut["node"], every_cut["column"], every_cut["left"] = nodes, lines, splits["left"]
        every_cut["low"] = [table.argmax() for table in tables[1:]]
        # The last bin is for missing values. If there are none, its code may not fit the panel.
        highest = np.diff(bounds)[1:] - 1 - splits["default_left"]
        every_cut["high"] = np.minimum(highest, np.iinfo(bins.panels[panel].dtype).max)
        cuts = np.split(every_cut, np.cumsum(counts)[:-1])
    return Route(panel, trees.tolist(), splits["feature"], rules, goes_right, cuts)
