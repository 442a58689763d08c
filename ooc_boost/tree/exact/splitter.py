"""Exact split search: every threshold of every column, streamed in sorted order."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...features.training_set import TrainingSet
from ...kernels import splits as kernels
from ...kernels.splits import SCAN, Best, Sweep
from ...params import Params
from ..forest import Forest, Level
from ..splitter import (
    BIN_BYTES,
    RoundLimits,
    best_of,
    in_real_units,
    no_splits,
    part_of,
    scoring_for,
    search_categories,
)
from .row_table import RowTable
from .sorted_columns import MergedColumns


class _TreeScan(NamedTuple):
    """One tree's open nodes, while a pack of features is searched for them."""

    sweep: Sweep
    allowed: Array  # Features by nodes.
    best: Best


class ExactSplitter:
    """Scans each column once for all of a level's nodes."""

    prunes_afterwards: ClassVar[bool] = True

    def __init__(
        self,
        data: TrainingSet,
        params: Params,
        merged: MergedColumns,
        rows: RowTable,
        limits: RoundLimits,
    ) -> None:
        self._data = data
        self._params = params
        self._merged = merged
        self._rows = rows
        self._histogram_bytes = limits.histogram_bytes
        self._scoring = scoring_for(params, rows.exponents)

    def best_splits(self, forest: Forest, level: Level) -> tuple[Best, Array]:
        spans = forest.tree_spans(level.nodes)
        totals = self._rows.totals
        used = level.used_features
        packs = [at for at, pack in enumerate(self._merged.packs) if used[pack.features].any()]
        self._merged.schedule(packs)
        found = self._data.pool.share(packs, lambda some: self._search(level, spans, totals, some))
        self._data.passes += 1
        return best_of(found), in_real_units(totals, self._scoring)

    def _search(
        self, level: Level, spans: list[slice], totals: Array, packs: Iterator[int]
    ) -> Best:
        best = no_splits(level, self._data, self._params)
        sweeps = [
            _sweep(table, totals[span], best.splits[span])
            for table, span in zip(self._rows.tables, spans, strict=True)
        ]
        for pack in packs:
            columns = self._merged.columns[self._merged.packs[pack].features]
            trees = [
                _TreeScan(sweep, np.ascontiguousarray(allowed.T), part_of(best, span))
                for sweep, span in zip(sweeps, spans, strict=True)
                if (allowed := level.allowed(span, columns["feature"])).any()
            ]
            if len(columns) > 1:
                self._search_short_columns(pack, columns, trees)
            elif self._data.is_category[feature := columns["feature"].item()]:
                self._search_categories(pack, feature, trees)
            else:
                self._search_column(pack, columns[0], trees)
        return best

    def _search_short_columns(self, pack: int, columns: Array, trees: list[_TreeScan]) -> None:
        bounds = self._merged.packs[pack].bounds
        for chunk in self._merged.chunks(pack):
            for sweep, allowed, _ in trees:
                kernels.scan_short_columns(*chunk, bounds, columns, allowed, self._scoring, sweep)

    def _search_column(self, pack: int, column: np.void, trees: list[_TreeScan]) -> None:
        for chunk in () if column["is_whole"] else self._merged.chunks(pack):
            for tree in trees:
                kernels.sum_listed(*chunk, tree.sweep)
        for tree in trees:
            kernels.begin_column(column, tree.allowed[0], self._scoring, tree.sweep)
        for chunk in self._merged.chunks(pack):
            for tree in trees:
                kernels.scan_sorted(*chunk, column, self._scoring, tree.sweep)
        for tree in trees:
            kernels.end_column(column, self._scoring, tree.sweep)

    def _search_categories(self, pack: int, feature: int, trees: list[_TreeScan]) -> None:
        bins = self._data.category_counts.item(feature) + 1
        room = self._histogram_bytes // self._data.pool.count
        batch = max(1, room // (len(trees) or 1) // (bins * BIN_BYTES))
        for first in range(0, max((len(t.sweep.totals) for t in trees), default=0), batch):
            nodes = slice(first, first + batch)
            sums = [np.zeros((len(t.sweep.totals[nodes]), bins, 2), np.int64) for t in trees]
            for values, rows in self._merged.chunks(pack):
                for tree, histograms in zip(trees, sums, strict=True):
                    kernels.add_rows(values, rows, tree.sweep.table, first, histograms)
            for tree, histograms in zip(trees, sums, strict=True):
                totals = tree.sweep.totals[nodes, :2].copy()
                histograms[:, -1] = totals - histograms.sum(axis=1)
                best = part_of(tree.best, nodes)
                allowed = tree.allowed[0, nodes]
                search_categories(
                    histograms,
                    feature,
                    (0, bins),
                    allowed,
                    self._params,
                    self._scoring,
                    best,
                    totals,
                )


def _sweep(table: Array, totals: Array, splits: Array) -> Sweep:
    scans = np.empty(len(totals), SCAN)
    listed = np.zeros((2, len(totals), 1, 3), np.int64)
    return Sweep(table, totals, splits, scans, listed, np.empty_like(totals), np.empty(2))
