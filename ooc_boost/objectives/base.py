"""The `Objective` base class, and the exact sums that objectives and metrics share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from ooc_storage import LabelKind, LabelSummary, Targets, label_names
from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator

EPSILON = 1e-6


class Settings(NamedTuple):
    """The parameters of objectives and metrics, with XGBoost's defaults."""

    scale_pos_weight: float = 1.0
    huber_slope: float = 1.0
    quantile_alpha: float | tuple[float, ...] | None = None
    tweedie_variance_power: float = 1.5
    max_delta_step: float = 0.7
    lambdarank_num_pair_per_sample: int = 32
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    ndcg_exp_gain: bool = True
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1.0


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

    Margins, gradients and hessians are float32 arrays of shape (outputs, rows). There is an output
    for each class of a softmax, each of several labels, or each of several quantiles.
    """

    outputs: int = 1
    settings: Settings = Settings()
    # The typical size of each output's residuals in the current round. An objective that has a
    # `quantile` smooths its loss on this scale.
    residual_scales: tuple[float, ...] = ()
    class_weights: tuple[float, ...] = ()  # The factor on the weight of each class's rows, if any.

    name: ClassVar[str]
    # Where XGBoost's model file has the settings that this objective uses, and their names.
    section: ClassVar[str] = "reg_loss_param"
    setting_names: ClassVar[tuple[str, ...]] = ("scale_pos_weight",)
    link: ClassVar[Literal["identity", "log", "logit", "softmax"]] = "identity"
    # Whether it takes all its outputs at once. Otherwise each is fitted by itself, by `of_output`.
    is_joint: ClassVar[bool] = False
    takes_bounds: ClassVar[bool] = False  # Whether its two labels are the ends of an interval.
    is_classifier: ClassVar[bool] = False
    is_multiclass: ClassVar[bool] = False
    predicts_class: ClassVar[bool] = False  # Whether `predictions` gives a class's position.
    by_group: ClassVar[bool] = False  # Whether `derivatives` must see whole groups.
    constant_hessian: ClassVar[bool] = False
    takes_scale_pos_weight: ClassVar[bool] = False
    # The limit on the size of a leaf's value after shrinkage, unless `max_delta_step` is set.
    largest_leaf: ClassVar[float | None] = None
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
        """The quantile of its rows' residuals that the first output's leaves get, or None."""
        return None

    @property
    def has_log_link(self) -> bool:
        """Whether a margin is a logarithm, of a mean or of odds."""
        return self.link != "identity"

    @property
    def class_count(self) -> int:
        """The number of classes that a label has, if this is a classifier."""
        return self.outputs if self.is_multiclass else 2

    @property
    def label_count(self) -> int:
        """The number of labels that a row must have."""
        return self.outputs

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction. It is empty if that is a single number."""
        return () if self.outputs == 1 or self.predicts_class else (self.outputs,)

    @property
    def sorts_predictions(self) -> bool:
        """Whether `inverse_link` also puts each row's outputs in rising order."""
        return False

    @classmethod
    def outputs_for(cls, labels: int, settings: Settings) -> int:
        """Return the number of outputs for that many labels. A softmax goes by its classes."""
        return labels

    def of_output(self, output: int) -> Self:
        """Return the objective of one output, if each is fitted by itself."""
        return replace(self, outputs=1, residual_scales=self.residual_scales[output : output + 1])

    def weighted_derivatives(self, margins: Array, targets: Targets, out: Array) -> None:
        """Fill `out`, of shape (2, outputs, rows), with the weighted gradients and hessians."""
        if self.outputs > 1 and not self.is_joint:
            for output in range(self.outputs):
                own = slice(output, output + 1)
                single = self.of_output(output)
                single.weighted_derivatives(margins[own], targets.of_label(output), out[:, own])
            return
        self.derivatives(margins, targets, out[0], out[1])
        weights = self.row_weights(targets)
        if weights is not None:
            out *= weights

    @abstractmethod
    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        """Fill `gradients` and `hessians` for one block of rows, without applying row weights.

        Unless it `is_joint`, the objective has one output here.
        """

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
        """Return what XGBoost's `predict` does: shape (rows,), or (rows, outputs) for several."""
        predictions = self.inverse_link(margins)
        return predictions[0] if self.outputs == 1 else predictions.T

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
        count = len(label_names(label.name))
        if count != self.label_count:
            wanted = "one label" if self.label_count == 1 else f"{self.label_count} labels"
            raise InputError(f"This {self.name} takes {wanted}, and {label.name} has {count}.")
        if (
            count > 1
            and not self.takes_bounds
            and max(-label.minimum, label.maximum) >= FLOAT32_MAX
        ):
            raise InputError(f"{label.name} has infinite values, which only survival:aft takes.")
        self.label_range.check(f"The objective {self.name}", label)

    def row_weights(self, targets: Targets) -> Array | None:
        """Return the rows' weights with those of their classes applied, or None if unweighted."""
        factor = self.settings.scale_pos_weight
        if factor == 1 and not self.class_weights:
            return targets.weights
        if self.class_weights:
            factors = np.array(self.class_weights, np.float32)[targets.labels.astype(np.intp)]
        else:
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
