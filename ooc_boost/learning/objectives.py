"""Objectives: each owns its derivatives, its link, its intercept and its range of labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError, listing, suggestion
from ooc_storage.format.manifest import LabelKind, LabelSummary
from ooc_storage.sources.targets import MAX_CLASSES
from ooc_storage.store import Targets

from ..kernels import losses
from ..params import Params

_EPSILON = 1e-6


@dataclass(frozen=True)
class Objective(ABC):
    """Margins and derivatives are float32 arrays of outputs by rows."""

    outputs: int = 1
    scale_pos_weight: float = 1.0

    name: ClassVar[str]
    default_metric: ClassVar[str]
    is_classifier: ClassVar[bool] = False
    is_multiclass: ClassVar[bool] = False
    constant_hessian: ClassVar[bool] = False

    @abstractmethod
    def derivatives(self, margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
        """Fill in the derivatives of each row's loss, before weighting."""

    def inverse_link(self, margins: Array) -> Array:
        return margins

    def predictions(self, margins: Array) -> Array:
        """What XGBoost's `predict` gives."""
        return self.inverse_link(margins)[0]

    def start_margins(self, base_score: Array) -> Array:
        """From the scale on which `base_score` is given and saved."""
        return base_score

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        if len(base_score) not in (1, self.outputs):
            raise ParameterError(f"base_score must have {self.outputs} values, or one.")

    def check_labels(self, label: LabelSummary) -> None:
        if label.kind is LabelKind.TEXT and not self.is_classifier:
            raise InputError(f"{self.name} needs numbers, but the label {label.name!r} is text.")

    def row_weights(self, targets: Targets) -> Array | None:
        if self.scale_pos_weight == 1:
            return targets.weights
        factors = np.where(targets.labels == 1, np.float32(self.scale_pos_weight), np.float32(1))
        return factors if targets.weights is None else factors * targets.weights

    def intercept_sums(self, targets: Targets) -> Array:
        """A block's share of the sums that `intercept` needs."""
        values, masses = targets.labels, np.ones_like(targets.labels)
        if self.scale_pos_weight != 1:
            # As in XGBoost, one Newton step from a margin of zero then replaces the mean.
            margins, gradients = np.zeros((2, 1, len(values)), np.float32)
            self.derivatives(margins, targets.labels, gradients, masses[None])
            values = -gradients[0]
        weights = self.row_weights(targets)
        return np.array([weighted_sum(values, weights), weighted_sum(masses, weights)])

    def intercept(self, sums: Array) -> Array:
        """The default `base_score`."""
        step = np.array([[sums[0] / sums[1]]], np.float32)
        return (step if self.scale_pos_weight == 1 else self.inverse_link(step))[0]

    def saved_settings(self) -> dict[str, dict[str, str]]:
        return {"reg_loss_param": {"scale_pos_weight": f"{self.scale_pos_weight:.9g}"}}


class SquaredError(Objective):
    name = "reg:squarederror"
    default_metric = "rmse"
    constant_hessian = True

    def derivatives(self, margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
        np.subtract(margins, labels, out=gradients)
        hessians.fill(1)


class Logistic(Objective):
    name = "binary:logistic"
    default_metric = "logloss"
    is_classifier = True

    def derivatives(self, margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
        losses.logistic_derivatives(margins[0], labels, gradients[0], hessians[0])

    def inverse_link(self, margins: Array) -> Array:
        probabilities = np.empty_like(margins)
        losses.sigmoid(margins[0], probabilities[0])
        return probabilities

    def start_margins(self, base_score: Array) -> Array:
        one = np.float32(1)
        probability = np.clip(base_score[0], np.float32(_EPSILON), one - np.float32(_EPSILON))
        return np.array([-math.log(one / probability - one)], np.float32)

    def intercept(self, sums: Array) -> Array:
        return np.clip(super().intercept(sums), np.float32(_EPSILON), np.float32(1 - _EPSILON))

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        super().check_base_score(base_score)
        if not 0 < np.float32(base_score[0]) < 1:
            raise ParameterError(f"With {self.name}, base_score must lie between 0 and 1.")

    def check_labels(self, label: LabelSummary) -> None:
        if label.kind is LabelKind.TEXT and len(label.classes) != 2:
            advice = " Use multi:softprob." if len(label.classes) > 2 else ""
            raise InputError(
                f"{self.name} needs two classes, but the label {label.name!r} has "
                f"{len(label.classes)}: {listing(label.classes)}.{advice}"
            )
        if label.minimum < 0 or label.maximum > 1:
            raise _out_of_range(self.name, "from 0 to 1", label)


class SoftProb(Objective):
    name = "multi:softprob"
    default_metric = "mlogloss"
    is_classifier = True
    is_multiclass = True

    def derivatives(self, margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
        losses.softmax_derivatives(margins, labels, gradients, hessians)

    def inverse_link(self, margins: Array) -> Array:
        probabilities = np.empty_like(margins)
        losses.softmax(margins, probabilities)
        return probabilities

    def predictions(self, margins: Array) -> Array:
        return self.inverse_link(margins).T

    def intercept_sums(self, targets: Targets) -> Array:
        return np.bincount(targets.labels.astype(np.intp), targets.weights, self.outputs)

    def intercept(self, sums: Array) -> Array:
        logs = np.array([math.log(share + _EPSILON) for share in sums / math.fsum(sums)])
        return np.asarray(logs - math.fsum(logs) / len(logs), np.float32)

    def check_labels(self, label: LabelSummary) -> None:
        if label.kind is LabelKind.TEXT and len(label.classes) != self.outputs:
            raise InputError(
                f"{self.name} is set to {self.outputs} classes, but the label {label.name!r} has "
                f"{len(label.classes)}: {listing(label.classes)}."
            )
        if label.minimum < 0 or label.maximum >= self.outputs or not label.whole:
            raise _out_of_range(self.name, f"that are whole, from 0 to {self.outputs - 1}", label)

    def saved_settings(self) -> dict[str, dict[str, str]]:
        return {"softmax_multiclass_param": {"num_class": str(self.outputs)}}


class SoftMax(SoftProb):
    name = "multi:softmax"

    def predictions(self, margins: Array) -> Array:
        return np.asarray(margins.argmax(axis=0), np.float32)


_OBJECTIVES: dict[str, type[Objective]] = {
    kind.name: kind for kind in (SquaredError, Logistic, SoftProb, SoftMax)
}


def objective_named(name: str) -> type[Objective]:
    if name not in _OBJECTIVES:
        raise ParameterError(
            f"The objective {name!r} is not supported.{suggestion(name, _OBJECTIVES)} "
            f"The objectives are {listing(_OBJECTIVES, 99)}."
        )
    return _OBJECTIVES[name]


def default_objective(label: LabelSummary, num_class: int | None) -> str:
    if len(label.classes) > 2 or (num_class or 0) > 1:
        return SoftProb.name
    is_binary = label.whole and label.minimum >= 0 and label.maximum <= 1
    return Logistic.name if is_binary else SquaredError.name


def choose_objective(params: Params, label: LabelSummary) -> Objective:
    """The objective that the parameters ask for, once it is known to suit the labels."""
    kind = objective_named(params.objective or default_objective(label, params.num_class))
    outputs = 1
    if kind.is_multiclass:
        outputs = params.num_class or min(max(int(label.maximum) + 1, 2), MAX_CLASSES)
        if not 2 <= outputs <= MAX_CLASSES:
            raise ParameterError(f"num_class must be from 2 to {MAX_CLASSES:,}, not {outputs}.")
        if params.scale_pos_weight != 1:
            raise ParameterError(f"{kind.name} has no scale_pos_weight. Use a weight column.")
    elif (params.num_class or 0) > 1:
        raise ParameterError(f"num_class goes with multi:softprob, not with {kind.name}.")
    objective = kind(outputs, params.scale_pos_weight)
    objective.check_labels(label)
    if params.base_score is not None:
        objective.check_base_score(params.base_score)
    return objective


def weighted_sum(values: Array, weights: Array | None) -> float:
    terms = values if weights is None else np.multiply(values, weights, dtype=np.float64)
    return float(terms.sum(dtype=np.float64))


def exact_total(parts: Iterable[Array]) -> Array:
    """The sum of the blocks' sums, whatever order they come in."""
    return np.array([math.fsum(column) for column in zip(*parts, strict=True)])


def _out_of_range(objective: str, wanted: str, label: LabelSummary) -> InputError:
    fractions = "" if label.whole else ", with fractions"
    return InputError(
        f"{objective} needs labels {wanted}, but the label {label.name!r} runs from "
        f"{label.minimum:g} to {label.maximum:g}{fractions}. Recode it or change the objective."
    )
