"""Fitting label rates. A training row gets the rate of its category's rows in the other folds."""

import logging
import threading

import numpy as np
import pyarrow as pa

from ooc_storage import Rows
from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.hashing import hash_text
from ooc_storage.text import by_code

from ...encoders.rates import Rates
from ...encoders.text_index import TextIndex
from ...kernels.hash_table import ABSENT
from .fitter import BlockLabels, Fitted, Fitter
from .passes import FOLDS
from .residuals import Residuals

log = logging.getLogger("ooc_boost")

# The smoothings to choose from, in rows.
_SMOOTHINGS = 2.0 ** np.arange(-2, 16)
# Rates must lower the squared error by this many rows' worth of noise. Those of a column that has
# no effect seldom reach half of it.
_LEAST_GAIN = 8
_STRIP_CATEGORIES = 4096  # Their sums fit the processor's cache.


class RateFitter(Fitter):
    """Sums the labels of some `categories` by fold, over that many training `rows`.

    All other categories share one more row of the sums, the last.
    """

    def __init__(self, column: str, categories: pa.Array, residuals: Residuals, rows: int) -> None:
        self._column = column
        self._categories = categories
        self._residuals = residuals
        self._rows = rows
        self._index = TextIndex.of(categories)
        self._counts = np.zeros(len(categories) + 1)
        self._sums = np.zeros((1 + len(residuals.priors), len(categories) + 1, FOLDS))
        self._lock = threading.Lock()

    def add(self, rows: Rows, labels: BlockLabels) -> None:
        positions, _ = _positions(self._index, rows, self._column)
        cells = positions * FOLDS + labels.folds
        with self._lock:
            np.add.at(self._counts, positions, 1.0)
            for sums, terms in zip(self._sums, labels.terms, strict=True):
                np.add.at(sums.reshape(-1), cells, terms)

    def finish(self, communicator: Communicator) -> Fitted:
        counts = communicator.sum_in_place(self._counts)
        sums = communicator.sum_in_place(self._sums)
        # A category of one row has no rows in other folds, so no tree could learn from its rate.
        is_kept = counts > 1
        is_kept[-1] = False
        sums[:, ~is_kept] = 0
        exposures, residuals = self._residuals.in_label_units(sums)
        smoothing = self._best_smoothing(exposures, residuals)
        if smoothing is None:
            log.warning(
                "The categories of %r do not differ in their label rates, so the model leaves them "
                "out. If they matter together with other columns, set category_encoding=native.",
                self._column,
            )
            is_kept[:] = False
            sums[:] = 0
            smoothing = 1.0
        counts[~is_kept] = 0

        priors = self._residuals.priors[:, None]
        table = np.empty((len(priors) + 1, len(counts)), np.float32)
        table[-1] = counts
        fold_rates = np.empty(residuals.shape, np.float32)
        for strip in _strips(len(counts)):
            own_exposures = exposures[strip]
            own = residuals[:, strip]
            table[:-1, strip] = priors + own.sum(axis=2) / (own_exposures.sum(axis=1) + smoothing)
            others = _in_other_folds(own) / (_in_other_folds(own_exposures) + smoothing)
            fold_rates[:, strip] = priors[:, :, None] + others
        kept = np.flatnonzero(is_kept)
        encoder = Rates(
            categories=self._categories.take(wrap_numbers(kept)),
            classes=self._residuals.classes,
            table=table[:, np.append(kept, -1)],
            rows=self._rows,
        )
        # A row to be predicted is not in its category's count, and so a training row is not either.
        other_rows = np.maximum(table[-1] - 1, 0)
        return _OutOfFold(self._column, encoder, self._index, fold_rates, other_rows)

    def _best_smoothing(self, exposures: Array, residuals: Array) -> float | None:
        """Return the smoothing whose rates predict the folds best, or None if none is of use."""
        smoothings = _SMOOTHINGS * self._residuals.row_exposure
        gains = np.zeros((len(smoothings), len(residuals)))
        for strip in _strips(len(exposures)):
            own_exposures = exposures[strip]
            own = residuals[:, strip]
            other_exposures = _in_other_folds(own_exposures)
            others = _in_other_folds(own)
            for gain, smoothing in zip(gains, smoothings, strict=True):
                predicted = others / (other_exposures + smoothing)
                gain += (predicted * (2 * own - predicted * own_exposures)).sum(axis=(1, 2))
        noise = self._residuals.noise
        in_noise = (gains[:, noise > 0] / noise[noise > 0]).sum(axis=1)
        best = int(in_noise.argmax())
        return smoothings.item(best) if in_noise[best] > _LEAST_GAIN else None


class _OutOfFold(Fitted):
    """Gives a training row the rates of its category's other folds, and its other rows' count.

    `rates` has the shape (rates, positions, folds), for the positions in `index` and one more.
    """

    def __init__(
        self, column: str, encoder: Rates, index: TextIndex, rates: Array, other_rows: Array
    ) -> None:
        super().__init__(column, encoder)
        self._index = index
        self._rates = rates
        self._other_rows = other_rows

    def encode(self, rows: Rows, folds: Array) -> Array:
        positions, is_null = _positions(self._index, rows, self.column)
        features = np.vstack([self._rates[:, positions, folds], self._other_rows[positions]])
        features[:, is_null] = np.nan
        return features


def _positions(index: TextIndex, rows: Rows, column: str) -> tuple[Array, Array]:
    """Return each row's position in `index` or else the one after, and whether it is null."""
    codes, values = rows.coded(column)
    others = len(index.hashes)
    found = index.find(hash_text(values))
    found[found == ABSENT] = others
    return by_code(codes, found, null=others), np.isnan(codes)


def _strips(count: int) -> list[slice]:
    return [slice(start, start + _STRIP_CATEGORIES) for start in range(0, count, _STRIP_CATEGORIES)]


def _in_other_folds(sums: Array) -> Array:
    """For sums whose last axis is the folds, return for each fold the total of the others."""
    return np.asarray(sums.sum(axis=-1, keepdims=True) - sums)
