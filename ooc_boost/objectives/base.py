"""The `Objective` base class, and the exact sums that objectives and metrics share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage import LabelKind, LabelSummary, Targets
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator

EPSILON = 1e-6


class Settings(NamedTuple):
    """The parameters of objectives and metrics, with XGBoost's defaults."""

    scale_pos_weight: float = 1.0
    huber_slope: float = 1.0
    quantile_alpha: float | None = None
    tweedie_variance_power: float = 1.5
    max_delta_step: float = 0.7
    lambdarank_num_pair_per_sample: int = 32
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    ndcg_exp_gain: bool = True


class LabelRange(NamedTuple):
    """The labels that an objective or a metric accepts."""

    low: float = -math.inf
    high: float = math.inf
    is_open: bool = False  # Whether `low` itself is excluded.
    is_whole: bool = False  # Whether the labels must be whole numbers.
    advice: str = "Recode it, or choose another."  # The last sentence of the error message.

    def check(self, user: str, label: LabelSummary) -> None:
        """Raise `InputError` if `label` is out of range. `user` names the objective or metric."""
        is_too_low = label.minimum < self.low or (self.is_open and label.minimum == self.low)
        has_refused_fractions = self.is_whole and not label.whole
        if not is_too_low and label.maximum <= self.high and not has_refused_fractions:
            return

        if self.high < math.inf:
            wanted = f"from {self.low:g} to {self.high:g}"
        elif self.is_open:
            wanted = f"above {self.low:g}"
        else:
            wanted = f"of at least {self.low:g}"
        if self.is_whole:
            wanted = f"that are whole, {wanted}"
        found = f"from {label.minimum:g} to {label.maximum:g}"
        if not label.whole:
            found += ", with fractions"
        raise InputError(
            f"{user} needs labels {wanted}, but the label {label.name!r} runs {found}. "
            f"{self.advice}"
        )


UNIT_RANGE = LabelRange(0, 1)


class GradientSums(NamedTuple):
    """Sums of one output's weighted gradients g and hessians h, over all the training rows."""

    g: float
    abs_g: float
    squared_g: float  # With each row's weight taken once, and not squared.
    h: float
    perfect_gain: float  # The sum of g² / h: what giving each row its own leaf would gain.
    unweighted_gain: float  # The same, if every weight were 1.
    weight: float
    rows: float

    @property
    def typical_weight(self) -> float:
        """The mean row weight, with each row counted by its unweighted gain g² / h.

        That is the weight of the rows with most left to learn, which may be far below the mean.
        """
        if 0 < self.unweighted_gain < math.inf:
            return self.perfect_gain / self.unweighted_gain
        return self.weight / self.rows


@dataclass(frozen=True)
class Objective(ABC):
    """A loss to minimise, with its derivatives, link function, intercept and range of labels.

    Margins, gradients and hessians are float32 arrays of shape (outputs, rows). `outputs` is the
    number of classes for a multiclass objective, and otherwise 1.
    """

    outputs: int = 1
    settings: Settings = Settings()
    # The typical size of the current round's residuals. An objective that has a `quantile`
    # smooths its loss on this scale.
    residual_scale: float = 1.0

    name: ClassVar[str]
    # Where XGBoost's model file has the settings that this objective uses, and their names.
    section: ClassVar[str] = "reg_loss_param"
    setting_names: ClassVar[tuple[str, ...]] = ("scale_pos_weight",)
    is_classifier: ClassVar[bool] = False
    is_multiclass: ClassVar[bool] = False
    predicts_class: ClassVar[bool] = False  # Whether `predictions` gives a class's position.
    by_group: ClassVar[bool] = False  # Whether `derivatives` must see whole groups.
    constant_hessian: ClassVar[bool] = False
    takes_scale_pos_weight: ClassVar[bool] = False
    # The limit on the size of a leaf's value after shrinkage, unless `max_delta_step` is set.
    largest_leaf: ClassVar[float | None] = None
    has_log_link: ClassVar[bool] = False  # Whether a margin is a logarithm, of a mean or of odds.
    is_minimised_by_mean: ClassVar[bool] = True  # Whether the best constant is the mean label.
    tolerates_outliers: ClassVar[bool] = False  # Whether it is meant for labels with a heavy tail.

    @property
    @abstractmethod
    def default_metric(self) -> str:
        """The name of the metric that is reported if the user names none."""

    @property
    def label_range(self) -> LabelRange:
        """The labels that this objective accepts."""
        return LabelRange()

    @property
    def quantile(self) -> float | None:
        """The quantile of its rows' residuals that each leaf is refitted to, or None."""
        return None

    @abstractmethod
    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        """Fill `gradients` and `hessians` for one block of rows, without applying row weights."""

    def leaf_weights(self, newton_steps: Array) -> Array:
        """Turn the leaves' Newton steps into their weights. The mapping must be increasing."""
        return newton_steps

    def typical_hessian(self, sums: GradientSums, label: LabelSummary) -> float:
        """Estimate what one row of weight 1 adds to a leaf's sum of hessians."""
        mean = sums.h / sums.weight
        if not self.has_log_link or not sums.h:
            return mean
        # Where events are rare, the row that counts is one with an event. This ratio is its size.
        return max(mean, sums.squared_g / sums.h)

    def inverse_link(self, margins: Array) -> Array:
        """Map margins to the label's scale, such as probabilities. The shape stays the same."""
        return margins

    def predictions(self, margins: Array) -> Array:
        """Return what XGBoost's `predict` does: shape (rows,), or (rows, classes) for softprob."""
        return self.inverse_link(margins)[0]

    def start_margins(self, base_score: Array) -> Array:
        """Convert `base_score`, as it is given and saved, to margins. Both are (outputs,)."""
        return base_score

    def as_base_score(self, margins: Array) -> Array:
        """Apply the inverse link to one margin for each output, to give a `base_score`."""
        return self.inverse_link(margins[:, None])[:, 0]

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        """Raise `ParameterError` if this objective cannot start from the user's `base_score`."""
        if len(base_score) not in (1, self.outputs):
            raise ParameterError(f"base_score must have {self.outputs} values, or one.")

    def check_labels(self, label: LabelSummary) -> None:
        """Raise `InputError` if this objective cannot learn `label`."""
        if label.kind is LabelKind.TEXT and not self.is_classifier:
            raise InputError(f"{self.name} needs numbers, but the label {label.name!r} is text.")
        self.label_range.check(f"The objective {self.name}", label)

    def row_weights(self, targets: Targets) -> Array | None:
        """Return the rows' weights with `scale_pos_weight` applied, or None if unweighted."""
        factor = self.settings.scale_pos_weight
        if factor == 1:
            return targets.weights
        factors = np.where(targets.labels == 1, np.float32(factor), np.float32(1))
        return factors if targets.weights is None else factors * targets.weights

    def intercept_sums(self, targets: Targets) -> Array:
        """Return one block's share of the sums that `intercept` needs.

        By default these are the weighted sum of the labels and the sum of the weights.
        """
        weights = self.row_weights(targets)
        columns = [targets.labels, np.ones_like(targets.labels)]
        return np.array([weighted_sum(column, weights) for column in columns])

    def intercept(self, sums: Array) -> Array:
        """Estimate `base_score` from the total of `intercept_sums`: by default, the mean label."""
        return np.array([sums[0] / sums[1]], np.float32)


def weighted_sum(values: Array, weights: Array | None) -> float:
    """Return the float64 sum of `values * weights`, or of `values` if `weights` is None."""
    terms = values if weights is None else np.multiply(values, weights, dtype=np.float64)
    return float(terms.sum(dtype=np.float64))


def total_weight(targets: Targets) -> float:
    """Return the sum of the rows' weights, or the number of rows if they are unweighted."""
    return len(targets.labels) if targets.weights is None else weighted_sum(targets.weights, None)


def exact_total(
    parts: Iterable[Iterable[float]], communicator: Communicator = SINGLE_PROCESS
) -> Array:
    """Add up vectors of one length, such as the blocks' sums, over all the workers.

    Each element is rounded only once, so the result does not depend on the order of `parts` or on
    which worker has them. On a cluster, every worker must call this.
    """
    columns: Iterable[Sequence[float]] = zip(*parts, strict=True)
    if communicator.size > 1:
        own_terms = [_exact_terms(column) for column in columns]
        # A worker without parts sends an empty list.
        by_rank = [terms for terms in communicator.allgather(own_terms) if terms]
        columns = (list(chain(*terms)) for terms in zip(*by_rank, strict=True))
    return np.array([_rounded_sum(column) for column in columns])


def _rounded_sum(terms: Sequence[float]) -> float:
    """Return the correctly rounded sum, or an infinity or NaN if a term is not finite."""
    if all(map(math.isfinite, terms)):
        return math.fsum(terms)
    # `math.fsum` raises an error on infinities of both signs.
    return sum(map(float, terms))


def _exact_terms(terms: Sequence[float]) -> list[float]:
    """Shorten `terms` to a few floats with exactly the same sum.

    The first is the rounded sum, and each of the others is the rounding error that is left.
    """
    found = [_rounded_sum(terms)]
    while found[-1] and math.isfinite(found[-1]):
        found.append(math.fsum([*terms, *(-term for term in found)]))
    return found
