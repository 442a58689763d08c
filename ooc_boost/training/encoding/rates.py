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

from ...encoders.rates import Rates, SeenRows
from ...encoders.text_index import TextIndex
from .fitter import BlockLabels, Fitter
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
    """Sums the labels of some `categories` by fold. All others share one more row of the sums."""

    reads_labels = True

    def __init__(
        self, column: str, categories: pa.Array, residuals: Residuals, seen: SeenRows
    ) -> None:
        self.column = column
        self._categories = categories
        self._residuals = residuals
        self._seen = seen
        self._index = TextIndex.of(categories)
        self._counts = np.zeros(len(categories) + 1)
        self._sums = np.zeros((1 + len(residuals.priors), len(categories) + 1, FOLDS))
        self._lock = threading.Lock()

    def add(self, rows: Rows, labels: BlockLabels) -> None:
        positions, _ = self._positions(rows)
        cells = positions * FOLDS + labels.folds
        with self._lock:
            np.add.at(self._counts, positions, 1.0)
            for sums, terms in zip(self._sums, labels.terms, strict=True):
                np.add.at(sums.reshape(-1), cells, terms)

    def finish(self, communicator: Communicator) -> None:
        counts = communicator.sum_in_place(self._counts)
        sums = communicator.sum_in_place(self._sums)
        # A category of one row has no rows in other folds, so no tree could learn from its rate.
        is_kept = counts > 1
        is_kept[-1] = False
        sums[:, ~is_kept] = 0
        exposures, residuals = self._residuals.in_label_units(sums)
        smoothing = self._best_smoothing(exposures, residuals)
        if smoothing is None:
            message = (
                "The categories of %r tell nothing of the label, so the model leaves them out."
            )
            log.warning(message, self.column)
            is_kept[:] = False
            sums[:] = 0
            smoothing = 1.0
        counts[~is_kept] = 0

        priors = self._residuals.priors[:, None]
        table = np.empty((len(priors) + 1, len(counts)), np.float32)
        table[-1] = counts
        self._fold_rates = np.empty(residuals.shape, np.float32)
        for strip in _strips(len(counts)):
            own_exposures = exposures[strip]
            own = residuals[:, strip]
            table[:-1, strip] = priors + own.sum(axis=2) / (own_exposures.sum(axis=1) + smoothing)
            others = _in_other_folds(own) / (_in_other_folds(own_exposures) + smoothing)
            self._fold_rates[:, strip] = priors[:, :, None] + others
        kept = np.flatnonzero(is_kept)
        self.encoder = Rates(
            categories=self._categories.take(wrap_numbers(kept)),
            classes=self._residuals.classes,
            table=table[:, np.append(kept, -1)],
            seen=self._seen,
        )
        # A row to be predicted is not in its category's count, and so a training row is not either.
        self._counts = np.maximum(counts - 1, 0).astype(np.float32)
        del self._sums, self._categories

    def encode(self, rows: Rows, folds: Array) -> Array:
        positions, is_null = self._positions(rows)
        features = np.vstack([self._fold_rates[:, positions, folds], self._counts[positions]])
        features[:, is_null] = np.nan
        return features

    def _positions(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's position in the sums, and whether it is null. Then that is the last."""
        codes, values = rows.coded(self.column)
        others = len(self._counts) - 1
        found = self._index.find(hash_text(values)) % (others + 1)  # An absent one gives -1.
        return by_code(codes, found, null=others), np.isnan(codes)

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


def _strips(count: int) -> list[slice]:
    return [slice(start, start + _STRIP_CATEGORIES) for start in range(0, count, _STRIP_CATEGORIES)]


def _in_other_folds(sums: Array) -> Array:
    """For sums whose last axis is the folds, return for each fold the total of the others."""
    return np.asarray(sums.sum(axis=-1, keepdims=True) - sums)
