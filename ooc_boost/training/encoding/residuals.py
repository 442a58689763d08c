"""The labels as the encoders sum them: how far each row's is above the constant model's.

A rate is `prior + sum(residuals) / (sum(exposures) + smoothing)`. A row's exposure is its weight.
Under a log link, it is multiplied by what the base margin predicts. Under any other, the base
margin is subtracted from the label.

The terms are scaled and rounded to whole numbers, whose float64 sums are exact in any order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage import Targets
from ooc_storage.arrays import Array

from ...objectives.base import Objective, exact_total
from .passes import TrainingPasses

MOST_RATED_CLASSES = 31
_SUM_BITS = 51  # Rounding the terms adds less than one more.


@dataclass(frozen=True)
class Residuals:
    """Turns targets into terms. Its arrays have an entry for each rate.

    Attributes:
        objective: The model's.
        classes: The positions of the classes that have rates. It is empty for a label with one.
        priors: The rates over all the training rows.
        noise: The mean square of a row's residual, for each unit of exposure.
        row_exposure: The mean exposure of a row.
        residual_unit: What 1 stands for in a residual's term.
        exposure_unit: The same for an exposure's term.
        informative_rows: How many labels differ from the commoner of 0 and 1.
    """

    objective: Objective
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

        def first_sums(block: int) -> list[float]:
            targets = passes.targets(block)
            observed, exposures = _observed_and_exposures(objective, targets)
            by_output = [observed.sum()]
            if objective.is_multiclass:
                labels = targets.labels.astype(np.intp)
                by_output = np.bincount(labels, exposures, objective.outputs).tolist()
            counts = [int(np.count_nonzero(targets.labels != value)) for value in (0, 1)]
            return [*counts, exposures.sum(), *by_output]

        totals = exact_total(passes.pool.map(first_sums, passes.store.blocks), passes.communicator)
        exposure = totals.item(2)
        priors = totals[3:] / exposure
        if classes is None:
            commonest = np.argsort(-priors, kind="stable")[:MOST_RATED_CLASSES]
            classes = tuple(sorted(commonest.tolist())) if objective.is_multiclass else ()
        priors = priors[list(classes)] if classes else priors

        def second_sums(block: int) -> list[float]:
            residuals = _residuals(objective, classes, priors, passes.targets(block))
            return [
                total for own in residuals for total in (np.abs(own).sum(), np.square(own).sum())
            ]

        sums = exact_total(passes.pool.map(second_sums, passes.store.blocks), passes.communicator)
        return cls(
            objective=objective,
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
        _, exposures = _observed_and_exposures(self.objective, targets)
        yield np.rint(exposures / self.exposure_unit)
        for residuals in _residuals(self.objective, self.classes, self.priors, targets):
            yield np.rint(residuals / self.residual_unit)

    def in_label_units(self, sums: Array) -> tuple[Array, Array]:
        """Scale sums of the `terms` back, in place. Returns the exposures and the residuals."""
        sums[0] *= self.exposure_unit
        sums[1:] *= self.residual_unit
        return sums[0], sums[1:]


def _observed_and_exposures(objective: Objective, targets: Targets) -> tuple[Array, Array]:
    """Return each row's weighted label and its exposure, as float64."""
    labels = targets.labels.astype(np.float64)
    weights = (
        np.ones(len(labels)) if targets.weights is None else targets.weights.astype(np.float64)
    )
    if targets.base_margins is None:
        return weights * labels, weights
    if objective.has_log_link:
        return weights * labels, weights * objective.inverse_link(targets.base_margins[None])[0]
    return weights * (labels - targets.base_margins), weights


def _residuals(
    objective: Objective, classes: tuple[int, ...], priors: Array, targets: Targets
) -> Iterator[Array]:
    observed, exposures = _observed_and_exposures(objective, targets)
    if not classes:
        yield observed - priors[0] * exposures
    for position, prior in zip(classes, priors, strict=False):
        yield exposures * ((targets.labels == position) - prior)


def _unit(total: float) -> float:
    """Return the power of two in which terms whose sizes add up to `total` have exact sums."""
    return math.ldexp(1, math.frexp(total)[1] - _SUM_BITS)
