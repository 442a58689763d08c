"""Exact split search: every threshold of every column, streamed in sorted order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ..data.dense import DenseBlocks
from ..data.merged import MergedColumns
from ..data.training_set import TrainingSet
from ..kernels import splits as kernels
from ..kernels.splits import ROW, SCAN, Best, Scoring
from ..model.predictor import Predictor
from ..params import Params
from .base import best_of, in_real_units, no_splits, part_of, scoring_for, search_categories
from .forest import Forest, Level
from .gradients import Gradients, scales
from .histogram import BIN_BYTES

_CLOSED = np.uint32(0xFFFFFFFF)


class _TreeScan(NamedTuple):
    """One tree's open nodes, while a feature is searched for them."""

    table: Array
    totals: Array  # Each node's gradient, hessian and number of rows.
    allowed: Array
    best: Best


@dataclass(frozen=True)
class _LevelSearch:
    level: Level
    spans: list[slice]  # Each tree's share of the level.
    totals: Array


class ExactSearch:
    prunes_afterwards: ClassVar[bool] = True

    def __init__(
        self,
        data: TrainingSet,
        merged: MergedColumns,
        dense: DenseBlocks,
        gradients: Gradients,
        outputs: int,
        params: Params,
        histogram_bytes: int,
    ) -> None:
        self._data, self._merged, self._dense = data, merged, dense
        self._gradients, self._params = gradients, params
        self._histogram_bytes = histogram_bytes // data.workers.count
        # The one thing that must be in memory: a sorted column visits the rows in any order.
        self._tables = np.empty((outputs, data.store.rows), ROW)
        self._last_trees = Predictor([], outputs)
        self._scoring: Scoring = scoring_for(params)

    def begin_round(self, number: int, tree_features: Array) -> None:
        trees, gradients = self._last_trees, self._gradients

        def refresh(block: int) -> None:
            margins = gradients.margins(block)
            trees.add_to(margins, self._dense.windows(block, trees.features))
            gradients.refresh(block, margins, number, may_round=False)

        def fill_tables(block: int) -> None:
            pairs = gradients.pairs.load(block).view(np.float32)
            rows = self._tables[:, self._rows_of(block)]
            for part, field in enumerate("gh"):
                rows[field] = pairs[:, part::2] * np.float64(scales(exponents)[part])

        gradients.schedule()
        self._dense.schedule(trees.features)
        self._data.workers.map(refresh, self._data.store.blocks)
        self._data.passes += bool(len(trees.features))
        exponents = gradients.common_exponents()
        self._data.workers.map(fill_tables, self._data.store.blocks)
        self._scoring = scoring_for(self._params, exponents)

    def best_splits(self, forest: Forest, level: Level) -> tuple[Best, Array]:
        bounds = forest.tree_bounds(level.nodes)
        spans = [slice(*bounds[tree : tree + 2]) for tree in range(forest.tree_count)]
        search = _LevelSearch(level, spans, self._place_rows(forest, level, spans))
        features = np.flatnonzero(level.feature_masks.any(axis=0)).tolist()
        self._merged.schedule(features)
        found = self._data.workers.share(features, lambda drawn: self._search(search, drawn))
        self._data.passes += 1 + bool(level.depth)
        return best_of(found), in_real_units(search.totals, self._scoring)

    def end_round(self, forest: Forest) -> None:
        self._last_trees = Predictor(forest.trees(), forest.tree_count)

    def _rows_of(self, block: int) -> slice:
        return slice(*self._merged.first_rows[block : block + 2])

    def _place_rows(self, forest: Forest, level: Level, spans: list[slice]) -> Array:
        """Note each row's open node in the tables, and return the nodes' totals."""
        slot_of_node = np.full(len(forest.nodes), _CLOSED)
        for span in spans:
            slot_of_node[level.nodes[span]] = np.arange(span.stop - span.start)
        slots = [slot_of_node[forest.members(tree)] for tree in range(forest.tree_count)]
        trees = Predictor(forest.trees(), forest.tree_count)

        def place(blocks: Iterator[int]) -> Array:
            totals = np.zeros((len(level.nodes), 1, 3), np.int64)
            for block in blocks:
                span = self._rows_of(block)
                rows = np.arange(span.start, span.stop, dtype=np.uint32)
                leaves = trees.leaves(len(rows), self._dense.windows(block, trees.features))
                for tree, table in enumerate(self._tables):
                    table["slot"][span] = slots[tree].take(leaves[tree])
                    kernels.add_rows(rows.view(np.float32), rows, table, 0, totals[spans[tree]])
            return totals[:, 0]

        self._dense.schedule(trees.features)
        return np.asarray(sum(self._data.workers.share(self._data.store.blocks, place)))

    def _search(self, search: _LevelSearch, features: Iterator[int]) -> Best:
        best = no_splits(len(search.level.nodes), self._data, self._params)
        for feature in features:
            allowed = search.level.allowed(slice(None), range(feature, feature + 1))[:, 0]
            trees = [
                _TreeScan(table, search.totals[span], allowed[span], part_of(best, span))
                for table, span in zip(self._tables, search.spans, strict=True)
                if allowed[span].any()
            ]
            if self._data.is_category[feature]:
                self._search_categories(feature, trees)
                continue
            # A scan serves all of a tree's nodes, so those that may not use it are put back.
            barred = best.splits[~allowed]
            self._search_thresholds(feature, trees)
            best.splits[~allowed] = barred
        return best

    def _search_thresholds(self, feature: int, trees: list[_TreeScan]) -> None:
        scoring, has_missing = self._scoring, bool(self._data.missing[feature])
        missing, zeros = self._unlisted_sums(feature, trees)
        scans = [np.empty(len(tree.totals), SCAN) for tree in trees]
        for tree, scan, sums in zip(trees, scans, missing, strict=True):
            kernels.begin_column(tree.totals, sums, tree.best.splits, scoring, scan)
        extremes = []
        for stretch in self._stretches(feature):
            extremes += [0.0] if stretch is None else [stretch[0][0], stretch[0][-1]]
            for at, (tree, scan) in enumerate(zip(trees, scans, strict=True)):
                rest = feature, has_missing, scoring, scan, tree.best.splits
                if stretch is None:
                    kernels.scan_zeros(zeros[at], *rest)
                else:
                    kernels.scan_sorted(stretch[0], stretch[1], tree.table, *rest)
        if has_missing and extremes:
            is_constant = bool(extremes[0] == extremes[-1])
            for tree, scan in zip(trees, scans, strict=True):
                kernels.end_column(feature, is_constant, scoring, scan, tree.best.splits)

    def _stretches(self, feature: int) -> Iterator[tuple[Array, Array] | None]:
        """The present values in rising order, with None in the place of the unlisted zeros."""
        zeros_to_come = self._merged.columns[feature].zero_filled
        for values, rows in self._merged.chunks(feature):
            start, end = 0, _count_below(values, np.nan)
            if zeros_to_come and (negatives := _count_below(values, 0)) < len(values):
                if negatives:
                    yield values[:negatives], rows[:negatives]
                yield None
                start, zeros_to_come = negatives, False
            if start < end:
                yield values[start:end], rows[start:end]
        if zeros_to_come:
            yield None

    def _unlisted_sums(
        self, feature: int, trees: list[_TreeScan]
    ) -> tuple[list[Array], list[Array]]:
        """Each node's sums over its missing values and over its unlisted zeros."""
        column = self._merged.columns[feature]
        present, missing = ([np.zeros_like(t.totals)[:, None] for t in trees] for _ in range(2))
        if column.listed == self._data.store.rows:
            return [sums[:, 0] for sums in missing], []
        for values, rows in self._merged.chunks(feature):
            end = _count_below(values, np.nan)
            for at, tree in enumerate(trees):
                kernels.add_rows(values[:end], rows[:end], tree.table, 0, present[at])
                kernels.add_rows(values[end:], rows[end:], tree.table, 0, missing[at])
        rest = [tree.totals - (present[at] + missing[at])[:, 0] for at, tree in enumerate(trees)]
        return ([sums[:, 0] for sums in missing], rest) if column.zero_filled else (rest, [])

    def _search_categories(self, feature: int, trees: list[_TreeScan]) -> None:
        bins = self._data.category_counts[feature] + 1
        batch = max(1, self._histogram_bytes // (len(trees) or 1) // (bins * BIN_BYTES))
        for first in range(0, max((len(tree.totals) for tree in trees), default=0), batch):
            nodes = slice(first, first + batch)
            sums = [np.zeros((len(tree.totals[nodes]), bins, 2), np.int64) for tree in trees]
            for values, rows in self._merged.chunks(feature):
                for tree, histograms in zip(trees, sums, strict=True):
                    kernels.add_rows(values, rows, tree.table, first, histograms)
            for tree, histograms in zip(trees, sums, strict=True):
                totals = tree.totals[nodes, :2].copy()
                histograms[:, -1] = totals - histograms.sum(axis=1)
                best, allowed = part_of(tree.best, nodes), tree.allowed[nodes]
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


def _count_below(values: Array, limit: float) -> int:
    """NaN counts as the largest value."""
    return int(np.searchsorted(values, np.float32(limit)))
