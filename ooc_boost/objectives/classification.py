"""Objectives that predict probabilities."""

import math

import numpy as np

from ooc_storage import LabelSummary, Targets
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError, listing

from ..kernels import losses
from .base import EPSILON, UNIT_RANGE, GradientSums, LabelRange, Objective

# A leaf that has found a rare class has a Newton step of one over that class's share, where the
# logarithm of that would do. Unclipped, it saturates the probabilities, and training diverges.
_LARGEST_LEAF = 4.0


class LogisticRegression(Objective):
    """Log loss for labels from 0 to 1, treated as a regression."""

    name = "reg:logistic"
    default_metric = "rmse"
    label_range = UNIT_RANGE
    takes_scale_pos_weight = True
    largest_leaf = _LARGEST_LEAF
    link = "logit"

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        losses.logistic_derivatives(margins[0], targets.labels, gradients[0], hessians[0])

    def typical_hessian(self, sums: GradientSums, label: LabelSummary) -> float:
        """Cap the estimate at the largest label, if all the labels are below `EPSILON`.

        The intercept is clipped at `EPSILON`, and rates far below that have smaller hessians.
        """
        typical = super().typical_hessian(sums, label)
        return min(typical, label.maximum) if 0 < label.maximum < EPSILON else typical

    def inverse_link(self, margins: Array) -> Array:
        probabilities = np.empty(margins.shape, margins.dtype)
        losses.sigmoid(margins.ravel(), probabilities.ravel())
        return probabilities

    def start_margins(self, base_score: Array) -> Array:
        one = np.float32(1)
        probabilities = np.clip(base_score, np.float32(EPSILON), one - np.float32(EPSILON))
        return np.array([-math.log(one / own - one) for own in probabilities], np.float32)

    def intercept(self, sums: Array) -> Array:
        return np.clip(super().intercept(sums), np.float32(EPSILON), np.float32(1 - EPSILON))

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        super().check_base_score(base_score)
        if not all(0 < np.float32(own) < 1 for own in base_score):
            raise ParameterError(f"With {self.name}, base_score must lie between 0 and 1.")


class Logistic(LogisticRegression):
    """Log loss for binary classification."""

    name = "binary:logistic"
    default_metric = "logloss"
    is_classifier = True

    def check_labels(self, label: LabelSummary) -> None:
        if label.classes and len(label.classes) != 2:
            advice = " Use multi:softprob." if len(label.classes) > 2 else ""
            raise InputError(
                f"{self.name} needs two classes, but the label {label.name!r} has "
                f"{len(label.classes)}: {listing(label.classes)}.{advice}"
            )
        super().check_labels(label)


class SoftProb(Objective):
    """Softmax cross-entropy, with one output for each class. It predicts probabilities."""

    name = "multi:softprob"
    default_metric = "mlogloss"
    is_classifier = True
    is_multiclass = True
    largest_leaf = _LARGEST_LEAF
    link = "softmax"
    is_joint = True
    label_count = 1
    section = "softmax_multiclass_param"
    setting_names = ()

    @property
    def label_range(self) -> LabelRange:
        return LabelRange(0, self.outputs - 1, is_whole=True)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        losses.softmax_derivatives(margins, targets.labels, gradients, hessians)

    def inverse_link(self, margins: Array) -> Array:
        probabilities = np.empty_like(margins)
        losses.softmax(margins, probabilities)
        return probabilities

    def as_base_score(self, margins: Array) -> Array:
        """Return the margins, since XGBoost saves a softmax's intercepts as those."""
        return margins

    def intercept_sums(self, targets: Targets) -> Array:
        """Return the total weight of each class in one block, with shape (outputs,)."""
        return np.bincount(targets.labels.astype(np.intp), self.row_weights(targets), self.outputs)

    def intercept(self, sums: Array) -> Array:
        """Return the logarithms of the classes' shares, centred on 0."""
        logs = np.array([math.log(share + EPSILON) for share in sums / math.fsum(sums)])
        return np.asarray(logs - math.fsum(logs) / len(logs), np.float32)

    def check_labels(self, label: LabelSummary) -> None:
        if label.classes and len(label.classes) != self.outputs:
            raise InputError(
                f"{self.name} has num_class={self.outputs}, but the label {label.name!r} has "
                f"{len(label.classes)}: {listing(label.classes)}."
            )
        super().check_labels(label)


class SoftMax(SoftProb):
    """The same loss as `SoftProb`, but it predicts the position of the likeliest class."""

    name = "multi:softmax"
    predicts_class = True

    def predictions(self, margins: Array) -> Array:
        return np.asarray(margins.argmax(axis=0), np.float32)
