"""A run's configuration, and the features, objective and metrics that follow from it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from ooc_storage import FeatureKind, LabelKind, Labels, LabelSummary, Roles, is_logarithm, names_in
from ooc_storage.arrays import FLOAT32_MAX
from ooc_storage.errors import InputError, ParameterError, listing, suggestion
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent
from ..ensemble.labels import LabelSpec, require_groups
from ..features.vocabulary import check_category_params
from ..metrics.custom import custom_metric
from ..metrics.definitions import Metric, choose_metrics, metric_named
from ..objectives.base import Objective
from ..objectives.custom import CustomObjective, Function
from ..objectives.registry import (
    choose_objective,
    default_objective,
    given_settings,
    objective_named,
    with_classes,
)
from ..objectives.regression import Poisson, SquaredError
from ..param_checks import whole_number
from ..params import Params, check_together
from ..tree.constraints import NamedConstraints
from .callbacks import Scores, TrainingCallback, check_callback
from .early_stopping import EarlyStopping
from .init_model import InitialModel
from .methods.registry import tree_method_for

# Objective settings that are accepted under any objective. The grower reads `max_delta_step`
# itself, and `scale_pos_weight` has a value, 1, that changes nothing.
_ALWAYS_ACCEPTED = {"max_delta_step", "scale_pos_weight"}
_FEWEST_LABEL_STEPS = 64


class Learning(NamedTuple):
    """The learning task: the configuration, resolved against the training labels."""

    params: Params  # With the objective's name, and its defaults.
    objective: Objective  # The one that is saved with the model.
    loss: Objective  # Where the gradients come from: `objective`, or a custom objective.
    label: LabelSpec
    metrics: list[Metric]

    def check_validation(self, labels: Labels, roles: Roles, where: str) -> None:
        """Refuse a validation set whose labels, base margin or groups do not fit the task.

        `where` names the set in error messages.
        """
        try:
            self.label.check(labels, self.objective, self.metrics)
        except InputError as error:
            is_class = self.objective.is_multiclass and self.label.kind is not LabelKind.TEXT
            advice = " If training lacks a class, set num_class." if is_class else ""
            raise InputError(f"Cannot validate on {where}. {error}{advice}") from None
        self.label.require_base_margin(roles, where)
        require_groups(self.metrics, roles, where)
        if roles.base_margin is not None and self.label.base_margin is None:
            raise InputError(f"There is a base margin in {where}, but none in the training set.")


@dataclass(frozen=True)
class TrainingConfig:
    """What the user asked of a training run, apart from its data and resources."""

    params: Params
    rounds: int
    patience: int | None = None  # XGBoost's `early_stopping_rounds`.
    _: KW_ONLY
    callbacks: Sequence[TrainingCallback] = ()
    features: Iterable[str] | None = None
    exclude: Iterable[str] | None = None
    initial: InitialModel | None = None
    # A checkpoint's model. The run keeps the objective, classes and categories that it chose then.
    resumed: ModelContent | None = None
    custom_objective: Function | None = None
    custom_metric: Function | None = None
    maximize: bool | None = None

    def check(self, has_validation: bool, resources: Resources) -> None:
        """Refuse settings that are wrong whatever the data is."""
        check_together(self.params)
        if resources.cluster is not None:
            tree_method_for(self.params, rows=0).check_cluster()
        whole_number(0)("The number of rounds", self.rounds)
        if self.patience is not None:
            whole_number(1)("early_stopping_rounds", self.patience)
            if not has_validation:
                raise ParameterError(
                    "Early stopping needs a validation set: --valid, --valid-where or "
                    "--valid-fraction (evals=, valid_where= or valid_fraction= in Python)."
                )
        for callback in self.callbacks:
            check_callback(callback)
        for name, given in ("obj", self.custom_objective), ("custom_metric", self.custom_metric):
            if given is not None and not callable(given):
                raise ParameterError(f"{name} must be a function, not {given!r}.")
        if self.params.objective is not None:
            objective_named(self.params.objective)
        for name in self.params.eval_metric:
            metric_named(name)

    def learning(self, labels: Labels, roles: Roles) -> Learning:
        """Choose the objective and metrics for the training labels, and check that they fit."""
        params = self._with_objective(labels, roles)
        objective, label = self._objective_and_label(params, labels, roles)
        _check_roles(objective, roles)
        if self.initial is not None:
            self.initial.check_outputs(objective)
        if self.resumed is None and not (objective.is_classifier or objective.takes_bounds):
            _check_precision(labels.summary)
        loss = objective
        if self.custom_objective is not None:
            if objective.settings.scale_pos_weight != 1:
                raise ParameterError(
                    "scale_pos_weight does not act on obj, which does the weighting."
                )
            loss = CustomObjective(objective.outputs, function=self.custom_objective)

        metrics = self._metrics(objective, roles)
        used = {
            *objective.setting_names,
            *(metric.setting for metric in metrics),
            *_ALWAYS_ACCEPTED,
        }
        unused = given_settings(params).keys() - used
        if unused:
            name = min(unused)
            raise ParameterError(f"{name} has no effect on {objective.name}, or on these metrics.")

        if "max_delta_step" in objective.setting_names:
            params = replace(params, max_delta_step=objective.settings.max_delta_step)
        elif params.max_delta_step is None and loss.largest_leaf and any(params.learning_rates):
            step = min(loss.largest_leaf / max(params.learning_rates), FLOAT32_MAX)
            params = replace(params, max_delta_step=step)
        return Learning(params, objective, loss, label, metrics)

    def choose_features(
        self, offered: Mapping[str, FeatureKind], filter_columns: Collection[str]
    ) -> dict[str, FeatureKind]:
        """Return the names and kinds of the model's features, in the model's order.

        `offered` has the store's features, and `filter_columns` its filter columns' names. An
        initial model's features come first, and others are added only if `features` names them.
        """
        for name in names_in(self.features):
            if name in filter_columns and name not in offered:
                raise InputError(
                    f"{name!r} is only kept, or is the label or weight. Any other kept column is a "
                    "feature too if it is built with --keep-feature (keep_features= in Python)."
                )
        excluded = set(_with_parts(self.exclude, offered))
        names = list(offered) if self.features is None else _with_parts(self.features, offered)
        kinds = {name: offered[name] for name in names if name not in excluded}
        if self.initial is not None:
            known = self.initial.kinds(list(kinds))
            if lost := [name for name in known if name not in kinds]:
                raise InputError(
                    f"The initial model has the features {listing(lost)}, and this training not."
                )
            added = {name: kind for name, kind in kinds.items() if name not in known}
            kinds = known
            if added and self.features:
                kinds = known | added
        if not kinds:
            raise InputError("No feature is left to train on.")
        check_category_params(offered, self.params)
        NamedConstraints.of(self.params, kinds)  # Raises if the constraints do not fit.
        return kinds

    def early_stopping(self, data: str, metrics: list[Metric]) -> EarlyStopping | None:
        """Return early stopping on the last metric of the set `data`, or None if it is off."""
        if self.patience is None:
            return None
        maximize = metrics[-1].higher_is_better if self.maximize is None else self.maximize
        return EarlyStopping(int(self.patience), data, higher_is_better=maximize)

    def directions(self, metrics: list[Metric], scores: Scores) -> dict[str, bool]:
        """Return whether higher is better, by metric name.

        A custom metric's names are known only from its `scores`. Its last one is included if
        `maximize` or early stopping implies a direction.
        """
        known = {metric.name: metric.higher_is_better for metric in metrics}
        is_stated = self.maximize is not None or self.patience is not None
        if self.custom_metric is not None and is_stated and scores:
            first_set_scores = next(iter(scores.values()))
            *_, last_metric = first_set_scores
            known[last_metric] = bool(self.maximize)
        return known

    def _objective_and_label(
        self, params: Params, labels: Labels, roles: Roles
    ) -> tuple[Objective, LabelSpec]:
        if self.resumed is not None:
            return self.resumed.objective, self.resumed.label
        if self.initial is None or self.initial.is_foreign:
            summary = with_classes(labels, objective_named(str(params.objective)), params.num_class)
            objective = choose_objective(params, summary)
            objective.check_labels(summary)
            return objective, LabelSpec.of(summary, roles, objective)
        known = self.initial.content
        summary = known.label.check(labels, known.objective, [])
        self.initial.check_base_margin(roles)
        objective = choose_objective(params, summary)
        label = LabelSpec.of(summary, roles, objective)
        return objective, replace(label, kind=known.label.kind)

    def _with_objective(self, labels: Labels, roles: Roles) -> Params:
        """Return the parameters with the objective's name filled in."""
        params = self.params
        if self.resumed is not None:
            params = replace(params, objective=self.resumed.objective.name)
        if self.initial is not None:
            return self.initial.fill_in(params)
        if params.objective is not None:
            return params
        has_classes = params.num_class or labels.summary.kind is LabelKind.TEXT
        if self.custom_objective is not None and not has_classes:
            return replace(params, objective=SquaredError.name)
        if is_logarithm(roles.base_margin) and not has_classes:
            return replace(params, objective=Poisson.name)
        return replace(params, objective=default_objective(labels.summary, params.num_class))

    def _metrics(self, objective: Objective, roles: Roles) -> list[Metric]:
        """Return the built-in metrics, followed by the custom one if there is one."""
        metrics = choose_metrics(self.params.eval_metric, objective)
        if self.params.disable_default_eval_metric and not self.params.eval_metric:
            metrics = []
        if self.custom_metric is not None:
            takes_margins = self.custom_objective is not None
            by_group = roles.group is not None
            metrics.append(custom_metric(self.custom_metric, takes_margins, by_group))
        if not metrics and self.patience is not None:
            raise ParameterError("Early stopping needs a metric, and the default one is disabled.")
        return metrics


def _check_roles(objective: Objective, roles: Roles) -> None:
    """Refuse a training set that lacks needed groups, or has an unusable base margin."""
    require_groups([objective], roles, "the training set")
    if roles.base_margin is not None and objective.outputs > 1:
        raise InputError(f"A base margin is one column, and {objective.name} has several margins.")


def _check_precision(label: LabelSummary) -> None:
    """Refuse labels that lie so far from zero that float32 has few values in their range."""
    largest = max(abs(label.minimum), abs(label.maximum))
    step = float(np.spacing(np.float32(largest)))
    spread = label.maximum - label.minimum
    is_constant = not spread and step <= 1  # With a larger step, whole numbers may have merged.
    if spread < _FEWEST_LABEL_STEPS * step and not is_constant:
        raise InputError(
            f"The label {label.name!r} runs from {label.minimum:.10g} to {label.maximum:.10g}. "
            f"Labels and predictions are float32, which moves in steps of {step:g} there, so the "
            f"trees cannot learn it. Subtract {label.minimum:.10g} from the label."
        )


def _with_parts(names: Iterable[str] | None, offered: Mapping[str, FeatureKind]) -> list[str]:
    """Return `names`, with each struct or list column replaced by the features made from it."""
    found = []
    for name in names_in(names):
        parts = [name] if name in offered else [n for n in offered if n.startswith(f"{name}.")]
        if not parts:
            raise InputError(f"{name!r} is not a feature of the store.{suggestion(name, offered)}")
        found += parts
    return found
