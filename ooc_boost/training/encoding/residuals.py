"""The labels as the encoders sum them: how far each row's is above the constant model's.

A rate is `prior + sum(residuals) / (sum(exposures) + smoothing)`. A row's exposure is its weight.
Under a log link, it is multiplied by what the base margin predicts. Under any other, the base
margin is subtracted from the label. If the objective tolerates outliers, which would sway a mean,
the label gives way to its rank.

The terms are scaled and rounded to whole numbers, whose float64 sums are exact in any order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from ooc_storage import Targets
from ooc_storage.arrays import Array

from ...objectives.base import Objective, exact_total
from .passes import TrainingPasses

MOST_RATED_CLASSES = 31
_SUM_BITS = 51  # Rounding the terms adds less than one more.


@dataclass(frozen=True)
class _Observer:
    """Reads what a rate is the mean of. With `ranked_among`, that is a label's rank among those.

    `ranked_among` has a sorted sample for each label.
    """

    objective: Objective
    ranked_among: list[Array] | None

    @classmethod
    def of(cls, passes: TrainingPasses, objective: Objective) -> Self:
        """Return the observer that suits the objective."""
        if not objective.tolerates_outliers:
            return cls(objective, None)
        sample = passes.sampled_targets()
        by_label = map(sample.of_label, range(objective.label_count))
        return cls(objective, [np.sort(_less_base_margins(objective, own)) for own in by_label])

    def observed_and_exposures(self, targets: Targets, label: int = 0) -> tuple[Array, Array]:
        """Return each row's weighted label and its exposure, as float64. `label` is a position."""
        objective = self.objective
        targets = targets.of_label(label)
        weights = np.ones(len(targets.labels))
        if targets.weights is not None:
            weights *= targets.weights
        if self.ranked_among is not None:
            sample = self.ranked_among[label]
            values = _less_base_margins(objective, targets)
            twice_ranks = sample.searchsorted(values) + sample.searchsorted(values, "right")
            return weights * twice_ranks / (2 * len(sample)), weights
        if objective.has_log_link and targets.base_margins is not None:
            expected = objective.inverse_link(targets.base_margins[None])[0]
            return weights * targets.labels, weights * expected
        return weights * _less_base_margins(objective, targets), weights

    def terms(self, targets: Targets, classes: tuple[int, ...], priors: Array) -> Iterator[Array]:
        """Yield the rows' exposures, and then their weighted residuals for each rate."""
        observed, exposures = self.observed_and_exposures(targets)
        yield exposures
        if not classes:
            yield observed - priors[0] * exposures
        for position, prior in zip(classes, priors, strict=False):
            if self.objective.is_multiclass:
                yield exposures * ((targets.labels == position) - prior)
            else:
                yield self.observed_and_exposures(targets, position)[0] - prior * exposures


def rates_for(objective: Objective) -> int:
    """Return how many rates a category could have: one for each class, or for each label."""
    return objective.outputs if objective.is_joint else objective.label_count


def _less_base_margins(objective: Objective, targets: Targets) -> Array:
    """Return the labels as float64, with what any base margins predict taken out."""
    labels = targets.labels.astype(np.float64)
    if targets.base_margins is None:
        return labels
    if objective.has_log_link:
        return np.asarray(labels / objective.inverse_link(targets.base_margins[None])[0])
    return np.asarray(labels - targets.base_margins)


@dataclass(frozen=True)
class Residuals:
    """Turns targets into terms. Its arrays have an entry for each rate.

    Attributes:
        observer: Reads the labels.
        classes: The positions of the classes, or of the several labels, that have rates. It is
            empty if there is just one rate.
        priors: The rates over all the training rows.
        noise: The mean square of a row's residual, for each unit of exposure.
        row_exposure: The mean exposure of a row.
        residual_unit: What 1 stands for in a residual's term.
        exposure_unit: The same for an exposure's term.
        informative_rows: How many labels differ from the commoner of 0 and 1.
    """

    observer: _Observer
    classes: tuple[int, ...]
    priors: Array
    noise: Array
    row_exposure: float
    residual_unit: float
    exposure_unit: float
    informative_rows: int

    @classmethod
    def of(
        cls, passes: TrainingPasses, objective: Objective, classes: tuple[int, ...] | None = None
    ) -> Self:
        """Measure the labels in two passes. By default, the commonest `classes` get rates."""
        observer = _Observer.of(passes, objective)

        def first_sums(block: int) -> list[float]:
            targets = passes.targets(block)
            by_output = []
            for label in range(objective.label_count):
                observed, exposures = observer.observed_and_exposures(targets, label)
                by_output.append(observed.sum())
            if objective.is_multiclass:
                labels = targets.labels.astype(np.intp)
                by_output = np.bincount(labels, exposures, objective.outputs).tolist()
            first_labels = targets.of_label(0).labels
            counts = [int(np.count_nonzero(first_labels != value)) for value in (0, 1)]
            return [*counts, exposures.sum(), *by_output]

        totals = exact_total(passes.pool.map(first_sums, passes.store.blocks), passes.communicator)
        exposure = totals.item(2)
        priors = totals[3:] / exposure
        if classes is None:
            commonest = np.argsort(-priors, kind="stable")[:MOST_RATED_CLASSES]
            classes = tuple(sorted(commonest.tolist())) if len(priors) > 1 else ()
        priors = priors[list(classes)] if classes else priors

        def second_sums(block: int) -> list[float]:
            residuals = islice(observer.terms(passes.targets(block), classes, priors), 1, None)
            return [
                total for own in residuals for total in (np.abs(own).sum(), np.square(own).sum())
            ]

        sums = exact_total(passes.pool.map(second_sums, passes.store.blocks), passes.communicator)
        return cls(
            observer=observer,
            classes=classes,
            priors=priors,
            noise=sums[1::2] / exposure,
            row_exposure=exposure / passes.store.rows,
            residual_unit=_unit(sums[0::2].max()),
            exposure_unit=_unit(exposure),
            informative_rows=int(totals[:2].min()),
        )

    def terms(self, targets: Targets) -> Iterator[Array]:
        """Yield the rows' exposures, and then their residuals for each rate, in their units."""
        terms = self.observer.terms(targets, self.classes, self.priors)
        yield np.rint(next(terms) / self.exposure_unit)
        for residuals in terms:
            yield np.rint(residuals / self.residual_unit)

    def in_label_units(self, sums: Array) -> tuple[Array, Array]:
        """Scale sums of the `terms` back, in place. Returns the exposures and the residuals."""
        sums[0] *= self.exposure_unit
        sums[1:] *= self.residual_unit
        return sums[0], sums[1:]


def _unit(total: float) -> float:
    """Return the power of two in which terms whose sizes add up to `total` have exact sums."""
    return math.ldexp(1, math.frexp(total)[1] - _SUM_BITS)
