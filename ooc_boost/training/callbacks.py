"""Hooks into the boosting loop, with the same form as XGBoost's."""

import sys
from typing import TYPE_CHECKING

from ooc_storage.errors import ParameterError

if TYPE_CHECKING:
    from ..model.model import Model

Scores = dict[str, dict[str, float]]  # By validation set and metric.
History = dict[str, dict[str, list[float]]]  # By validation set, metric and round.


class TrainingCallback:
    """Override any of the hooks. `epoch` counts rounds from 0; returning True stops training."""

    def before_training(self, model: "Model") -> "Model":
        return model

    def before_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        return False

    def after_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        return False

    def after_training(self, model: "Model") -> "Model":
        return model


# These call what only XGBoost's own booster has.
_INSTEAD_OF_XGBOOSTS = {
    "EarlyStopping": "Give early_stopping_rounds.",
    "LearningRateScheduler": "Train in stages, each with the last one's model as init_model.",
    "TrainingCheckPoint": "Give checkpoint.",
}


def check_callback(callback: object) -> None:
    if not all(hasattr(callback, hook) for hook in vars(TrainingCallback) if hook[0] != "_"):
        raise ParameterError(f"A callback must be a TrainingCallback, not {callback!r}.")
    for kind in type(callback).__mro__:
        if kind.__module__ == "xgboost.callback" and kind.__name__ in _INSTEAD_OF_XGBOOSTS:
            advice = _INSTEAD_OF_XGBOOSTS[kind.__name__]
            raise ParameterError(f"XGBoost's {kind.__name__} is not supported. {advice}")


class PrintScores(TrainingCallback):
    def __init__(self, period: int) -> None:
        self._period = period
        self._unprinted = ""

    def after_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        self._unprinted = f"[{epoch}] {latest_scores(evals_log)}" if evals_log else ""
        if epoch % self._period == 0:
            self.after_training(model)
        return False

    def after_training(self, model: "Model") -> "Model":
        if self._unprinted:
            print(self._unprinted, file=sys.stderr)
        self._unprinted = ""
        return model


def latest_scores(history: History) -> str:
    return "  ".join(
        f"{data}-{metric}: {scores[-1]:.6g}"
        for data, metrics in history.items()
        for metric, scores in metrics.items()
    )
