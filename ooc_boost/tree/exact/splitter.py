"""Exact split search: every threshold of every column, streamed in sorted order."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...features.training_set import TrainingSet
from ...kernels import sorted_scans as kernels
from ...kernels.sorted_scans import Sweep
from ...kernels.splits import SCAN, Best
from ...params import Params
from ..forest import Forest, Level
from ..splitter import (
    BIN_BYTES,
    best_of,
    in_real_units,
    no_splits,
    part_of,
    scoring_for,
    search_categories,
)
from .row_table import RowTable
from .sorted_columns import PACK_COLUMNS, MergedColumns


class _TreeScan(NamedTuple):
    """One tree's open nodes, while a pack of features is searched for them."""

    sweep: Sweep
    allowed: Array  # Whether each node may use each feature, of shape (features, nodes).
    best: Best


class ExactSplitter:
    """The `Splitter` of `exact`. One scan of a sorted column serves all of a level's nodes."""

    prunes_afterwards: ClassVar[bool] = True

    def __init__(
        self,
        data: TrainingSet,
        params: Params,
        merged: MergedColumns,
        rows: RowTable,
    ) -> None:
        self._data = data
        self._params = params
        self._merged = merged
        self._rows = rows
        self._scoring = scoring_for(params, rows.exponents)

    def best_splits(self, forest: Forest, level: Level, room: int) -> tuple[Best, Array]:
        """Return each open node's best split, and its sums of gradients and hessians."""
        spans = forest.tree_spans(level.nodes)
        totals = self._rows.totals
        used = level.used_features
        packs = [at for at, pack in enumerate(self._merged.packs) if used[pack.features].any()]
        self._merged.schedule(packs)
        pool = self._data.pool
        found = pool.share(packs, partial(self._search, level, spans, totals, room // pool.count))
        self._data.passes += 1
        return best_of(found), in_real_units(totals, self._scoring)

    def _search(
        self, level: Level, spans: list[slice], totals: Array, room: int, packs: Iterator[int]
    ) -> Best:
        """Return the best splits on one thread's `packs`.

        `spans` has each tree's open nodes, and `room` is the thread's memory for histograms.
        """
        best = no_splits(level, self._data, self._params)
        sweeps = [
            _sweep(table, totals[span], best.splits[span])
            for table, span in zip(self._rows.tables, spans, strict=True)
        ]
        for pack in packs:
            columns = self._merged.columns[self._merged.packs[pack].features]
            trees = []
            for sweep, span in zip(sweeps, spans, strict=True):
                allowed = level.allowed(span, columns["feature"])
                if allowed.any():
                    by_feature = np.ascontiguousarray(allowed.T)
                    trees.append(_TreeScan(sweep, by_feature, part_of(best, span)))
            feature = columns["feature"].item(0)
            if len(columns) > 1:
                self._search_short_columns(pack, columns, trees)
            elif self._data.is_category[feature]:
                self._search_categories(pack, feature, trees, room)
            else:
                self._search_column(pack, columns[0], trees)
        return best

    def _search_short_columns(self, pack: int, columns: Array, trees: list[_TreeScan]) -> None:
        bounds = self._merged.packs[pack].bounds
        for values, rows in self._merged.chunks(pack):
            for sweep, allowed, _ in trees:
                kernels.scan_short_columns(
                    values, rows, bounds, columns, allowed, self._scoring, sweep
                )

    def _search_column(self, pack: int, column: np.void, trees: list[_TreeScan]) -> None:
        """Scan one numeric column, carrying each node's running sums from chunk to chunk."""
        if not column["is_whole"]:
            # The sums of the implicit entries are the nodes' totals less those of the stored ones.
            for values, rows in self._merged.chunks(pack):
                for tree in trees:
                    kernels.sum_stored(values, rows, tree.sweep)
        for tree in trees:
            kernels.begin_column(column, tree.allowed[0], self._scoring, tree.sweep)
        for values, rows in self._merged.chunks(pack):
            for tree in trees:
                kernels.scan_sorted(values, rows, column, self._scoring, tree.sweep)
        for tree in trees:
            kernels.end_column(column, self._scoring, tree.sweep)

    def _search_categories(
        self, pack: int, feature: int, trees: list[_TreeScan], room: int
    ) -> None:
        """Search a categorical column by histogram, for as many nodes at a time as fit."""
        bins = self._data.category_counts.item(feature) + 1
        batch = max(1, room // (len(trees) or 1) // (bins * BIN_BYTES))
        most_nodes = max((len(tree.sweep.totals) for tree in trees), default=0)
        for first in range(0, most_nodes, batch):
            nodes = slice(first, first + batch)
            sums = [np.zeros((len(t.sweep.totals[nodes]), bins, 2), np.int64) for t in trees]
            for values, rows in self._merged.chunks(pack):
                for tree, histograms in zip(trees, sums, strict=True):
                    kernels.add_rows(values, rows, tree.sweep.table, first, histograms)
            for tree, histograms in zip(trees, sums, strict=True):
                totals = tree.sweep.totals[nodes, :2].copy()
                # The last bin is for missing values: all the rows that are in no category.
                histograms[:, -1] = totals - histograms.sum(axis=1)
                best = part_of(tree.best, nodes)
                allowed = tree.allowed[0, nodes]
                search_categories(
                    histograms=histograms,
                    feature=feature,
                    bins=(0, bins),
                    allowed=allowed,
                    params=self._params,
                    scoring=self._scoring,
                    best=best,
                    totals=totals,
                )


def sweep_bytes(open_nodes: int) -> int:
    """Return the memory of one thread's scan state, from `_sweep`, and of its masks of features."""
    sums = 3 * 3 * 8  # Three arrays of three int64 sums.
    return open_nodes * (SCAN.itemsize + sums + 2 * PACK_COLUMNS)


def _sweep(table: Array, totals: Array, splits: Array) -> Sweep:
    """Allocate one thread's scan state for the open nodes of one tree."""
    scans = np.empty(len(totals), SCAN)
    stored_sums = np.zeros((2, len(totals), 1, 3), np.int64)
    return Sweep(table, totals, splits, scans, stored_sums, np.empty_like(totals), np.empty(2))
