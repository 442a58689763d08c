"""What every objective owns: its derivatives, its link, its intercept and its range of labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.format.manifest import LabelKind, LabelSummary
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.store.block_store import Targets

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
    low: float = -math.inf
    high: float = math.inf
    is_open: bool = False  # At the low end.
    is_whole: bool = False
    advice: str = "Recode it, or choose another."

    def check(self, user: str, label: LabelSummary) -> None:
        is_low = label.minimum < self.low or (self.is_open and label.minimum == self.low)
        if not is_low and label.maximum <= self.high and (label.whole or not self.is_whole):
            return
        wanted = f"{'above' if self.is_open else 'of at least'} {self.low:g}"
        if self.high < math.inf:
            wanted = f"from {self.low:g} to {self.high:g}"
        raise InputError(
            f"{user} needs labels {'that are whole, ' * self.is_whole}{wanted}, but the label "
            f"{label.name!r} runs from {label.minimum:g} to {label.maximum:g}"
            f"{', with fractions' * (not label.whole)}. {self.advice}"
        )


UNIT_RANGE = LabelRange(0, 1)


class GradientSums(NamedTuple):
    """Of one output's weighted gradients g and hessians h, over all the training rows."""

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
        """That of the rows that have most to be learned, which may be far below the mean."""
        if 0 < self.unweighted_gain < math.inf:
            return self.perfect_gain / self.unweighted_gain
        return self.weight / self.rows


@dataclass(frozen=True)
class Objective(ABC):
    """Margins and derivatives are float32 arrays of outputs by rows."""

    outputs: int = 1
    settings: Settings = Settings()
    residual_scale: float = 1.0  # Of the current round, for an objective that has a `quantile`.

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
    largest_leaf: ClassVar[float | None] = None  # After shrinkage, unless `max_delta_step` is set.
    has_log_link: ClassVar[bool] = False  # Whether a margin is a logarithm, of a mean or of odds.
    is_minimised_by_mean: ClassVar[bool] = True  # Whether the best constant is the mean label.

    @property
    @abstractmethod
    def default_metric(self) -> str: ...

    @property
    def label_range(self) -> LabelRange:
        return LabelRange()

    @property
    def quantile(self) -> float | None:
        """If there is one, each leaf is refitted to that quantile of its rows' residuals."""
        return None

    @abstractmethod
    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        """Fill in the derivatives of each row's loss, before weighting."""

    def leaf_weights(self, newton_steps: Array) -> Array:
        """Each leaf's weight, as a rising function of its Newton step."""
        return newton_steps

    def typical_hessian(self, sums: GradientSums, label: LabelSummary) -> float:
        """What one row of weight 1 adds to a leaf's hessian."""
        mean = sums.h / sums.weight
        if not self.has_log_link or not sums.h:
            return mean
        # Where events are rare, the row that counts is one with an event. This ratio is its size.
        return max(mean, sums.squared_g / sums.h)

    def inverse_link(self, margins: Array) -> Array:
        return margins

    def predictions(self, margins: Array) -> Array:
        """What XGBoost's `predict` gives."""
        return self.inverse_link(margins)[0]

    def start_margins(self, base_score: Array) -> Array:
        """From the scale on which `base_score` is given and saved."""
        return base_score

    def as_base_score(self, margins: Array) -> Array:
        return self.inverse_link(margins[:, None])[:, 0]

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        if len(base_score) not in (1, self.outputs):
            raise ParameterError(f"base_score must have {self.outputs} values, or one.")

    def check_labels(self, label: LabelSummary) -> None:
        if label.kind is LabelKind.TEXT and not self.is_classifier:
            raise InputError(f"{self.name} needs numbers, but the label {label.name!r} is text.")
        self.label_range.check(f"The objective {self.name}", label)

    def row_weights(self, targets: Targets) -> Array | None:
        if (factor := self.settings.scale_pos_weight) == 1:
            return targets.weights
        factors = np.where(targets.labels == 1, np.float32(factor), np.float32(1))
        return factors if targets.weights is None else factors * targets.weights

    def intercept_sums(self, targets: Targets) -> Array:
        """A block's share of the sums that `intercept` needs."""
        weights = self.row_weights(targets)
        columns = [targets.labels, np.ones_like(targets.labels)]
        return np.array([weighted_sum(column, weights) for column in columns])

    def intercept(self, sums: Array) -> Array:
        """The mean label, as a `base_score`."""
        return np.array([sums[0] / sums[1]], np.float32)


def weighted_sum(values: Array, weights: Array | None) -> float:
    terms = values if weights is None else np.multiply(values, weights, dtype=np.float64)
    return float(terms.sum(dtype=np.float64))


def total_weight(targets: Targets) -> float:
    return len(targets.labels) if targets.weights is None else weighted_sum(targets.weights, None)


def exact_total(
    parts: Iterable[Iterable[float]], communicator: Communicator = SINGLE_PROCESS
) -> Array:
    """The sum of the blocks' sums, whatever order they come in and whichever worker has them."""
    columns: Iterable[Sequence[float]] = zip(*parts, strict=True)
    if communicator.size > 1:
        by_rank = filter(None, communicator.allgather([*map(_exact_terms, columns)]))
        columns = ([*chain(*terms)] for terms in zip(*by_rank, strict=True))
    return np.array([*map(_rounded_sum, columns)])


def _rounded_sum(terms: Sequence[float]) -> float:
    return math.fsum(terms) if all(map(math.isfinite, terms)) else sum(map(float, terms))


def _exact_terms(terms: Sequence[float]) -> list[float]:
    """A few numbers with exactly the same sum: it, what rounding took from it, and so on."""
    found = [_rounded_sum(terms)]
    while found[-1] and math.isfinite(found[-1]):
        found.append(math.fsum([*terms, *(-term for term in found)]))
    return found
