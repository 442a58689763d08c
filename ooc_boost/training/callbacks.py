"""Hooks into the boosting loop, with the same form as XGBoost's."""

import sys
from typing import TYPE_CHECKING, Any

from ooc_storage.errors import ParameterError

if TYPE_CHECKING:
    from ..model.model import Model

Scores = dict[str, dict[str, float]]  # By validation set and metric.
History = dict[str, dict[str, list[float]]]  # By validation set, metric and round.


class TrainingCallback:
    """The base class for hooks into `train`, with the four methods of XGBoost's callbacks.

    Override any of the methods, and pass an instance in `callbacks`. Callbacks are called in the
    order of that list. On a cluster they run on the client.

    In `cv`, `model` is a list of the folds' models, each score is a pair of its mean and its
    deviation, and a model that a hook returns is ignored.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> class StopAfterThree(ob.TrainingCallback):
    ...     def after_iteration(self, model, epoch, evals_log):
    ...         return epoch == 2
    >>> model = ob.train({}, "events.store", 100, callbacks=[StopAfterThree()])
    >>> model.num_boosted_rounds()
    3
    """

    def before_training(self, model: "Model") -> "Model | None":
        """Run once, before the first round.

        Parameters
        ----------
        model : Model
            The model at the start. It has no trees, unless they come from `init_model` or a
            checkpoint.

        Returns
        -------
        Model or None
            The same model, or None. Unlike XGBoost, `train` refuses another model: to start from
            one, give it as `init_model`.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> class ShowFeatures(ob.TrainingCallback):
        ...     def before_training(self, model):
        ...         print(model.feature_names)
        ...         return model
        >>> model = ob.train({}, "events.store", 2, callbacks=[ShowFeatures()])
        ['price', 'age', 'city']
        """
        return model

    def before_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        """Run before each round.

        Parameters
        ----------
        model : Model
            The model so far.
        epoch : int
            The round's number. It counts from 0, and leaves out the rounds of any `init_model`.
        evals_log : dict
            The scores so far, as `evals_log[set_name][metric][round]`.

        Returns
        -------
        bool
            True to stop training without this round.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> class AtMostTwo(ob.TrainingCallback):
        ...     def before_iteration(self, model, epoch, evals_log):
        ...         return model.num_boosted_rounds() >= 2
        >>> model = ob.train({}, "events.store", 100, callbacks=[AtMostTwo()])
        >>> model.num_boosted_rounds()
        2
        """
        return False

    def after_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        """Run after each round, once the validation sets have been scored.

        Parameters
        ----------
        model : Model
            The model so far.
        epoch : int
            The round's number. It counts from 0, and leaves out the rounds of any `init_model`.
        evals_log : dict
            The scores so far, as `evals_log[set_name][metric][round]`.

        Returns
        -------
        bool
            True to stop training after this round.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> class GoodEnough(ob.TrainingCallback):
        ...     def after_iteration(self, model, epoch, evals_log):
        ...         return evals_log["valid"]["logloss"][-1] < 0.68
        >>> model = ob.train({}, "events.store", valid_fraction=0.2, callbacks=[GoodEnough()])
        >>> model.num_boosted_rounds()
        1
        """
        return False

    def after_training(self, model: "Model") -> "Model | None":
        """Run once, after the last round. It is not called if training fails.

        Parameters
        ----------
        model : Model
            The trained model, or the one that an earlier callback returned. Any early stopping has
            already cut it.

        Returns
        -------
        Model or None
            The model for the next callback to get, and for `train` to return. None keeps `model`.
            The scores that `train` reports remain those of the model that it trained.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> class ShowModel(ob.TrainingCallback):
        ...     def after_training(self, model):
        ...         print(model)
        ...         return model
        >>> model = ob.train({}, "events.store", 2, callbacks=[ShowModel()])
        <ooc_boost.Model binary:logistic: 2 rounds, 3 features>
        """
        return model


# These call what only XGBoost's own booster has.
_INSTEAD_OF_XGBOOSTS = {
    "EarlyStopping": "Give early_stopping_rounds.",
    "TrainingCheckPoint": "Give checkpoint.",
}


def check_callback(callback: object) -> None:
    if not all(hasattr(callback, hook) for hook in vars(TrainingCallback) if hook[0] != "_"):
        raise ParameterError(f"A callback must be a TrainingCallback, not {callback!r}.")
    for name, advice in _INSTEAD_OF_XGBOOSTS.items():
        if derives_from(callback, "xgboost", name):
            raise ParameterError(f"XGBoost's {name} is not supported. {advice}")


def derives_from(callback: object, package: str, name: str) -> bool:
    """Whether it is an instance of a package's class, without importing that package."""
    return any(
        kind.__name__ == name and kind.__module__.startswith(package)
        for kind in type(callback).__mro__
    )


def for_training(callback: TrainingCallback) -> TrainingCallback:
    """Return a user's callback in the form that suits the scores of `train`."""
    is_optunas = derives_from(callback, "optuna", "XGBoostPruningCallback")
    return _AsOneFold(callback) if is_optunas else callback


class _AsOneFold(TrainingCallback):
    """Shows a callback each score as a mean and a deviation, as a cross-validation would.

    Optuna's pruning callback expects those from any model that is not XGBoost's own booster.
    """

    def __init__(self, callback: TrainingCallback) -> None:
        self._callback = callback

    def before_training(self, model: "Model") -> "Model | None":
        return self._callback.before_training(model)

    def before_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        return self._callback.before_iteration(model, epoch, _as_pairs(evals_log))

    def after_iteration(self, model: "Model", epoch: int, evals_log: History) -> bool:
        return self._callback.after_iteration(model, epoch, _as_pairs(evals_log))

    def after_training(self, model: "Model") -> "Model | None":
        return self._callback.after_training(model)


def _as_pairs(history: History) -> Any:
    return {
        name: {metric: [(score, 0.0) for score in scores] for metric, scores in by_metric.items()}
        for name, by_metric in history.items()
    }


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
