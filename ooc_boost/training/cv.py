"""Cross-validation. The folds train in turn, so that each has the whole memory limit."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from ooc_storage import BlockStore, labels_of, weighted_rows
from ooc_storage.runtime.resources import Resources

from ..ensemble.labels import roles_in
from ..model.model import Model
from .callbacks import History
from .config import TrainingConfig
from .final_scores import announce_if_worse_than_constant, describe_scores
from .folds import Fold
from .init_model import InitialModel
from .loop import RunRecord
from .trainer import train_model

log = logging.getLogger("ooc_boost")

_FIRST_STAGE = 10  # Rounds, if only callbacks could stop the run.


class _FoldRun:
    """One fold's model and scores so far. `held_out` are scored beside its own two sets."""

    def __init__(self, fold: Fold, held_out: dict[str, BlockStore], resources: Resources) -> None:
        self._fold = fold
        self._validation = {"train": fold.train, "test": fold.test, **held_out}
        self._resources = resources
        self.model: Model | None = None
        self.history: History = {}
        self.constant: dict[str, float] = {}  # The constant model's scores on the test rows.

    def advance(self, config: TrainingConfig, rounds: int) -> Model:
        """Train that many more rounds, and return the model."""
        initial = None if self.model is None else InitialModel(self.model, self._resources)
        config = replace(config, rounds=rounds, patience=None, callbacks=(), initial=initial)
        record = RunRecord()
        model = train_model(config, self._fold.train, self._validation, self._resources, record)
        self.model = model
        self.constant = record.baselines.constant["test"]
        for name, by_metric in record.history.items():
            for metric, scores in by_metric.items():
                self.history.setdefault(name, {}).setdefault(metric, []).extend(scores)
        return model


class _Hooks:
    """Calls the callbacks as XGBoost's `cv` does, but once the folds have trained the round.

    `models` is the list that they are given, which the caller keeps up to date.
    """

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self._callbacks = callbacks
        self.models: list[Model] = []
        self._log: dict[str, dict[str, list[tuple[float, float]]]] = {}
        for callback in callbacks:
            callback.before_training(self.models)

    def stop_before(self, number: int) -> bool:
        """Call `before_iteration`, and return whether any callback asks to stop."""
        stops = [hook.before_iteration(self.models, number, self._log) for hook in self._callbacks]
        return any(stops)

    def stop_after(self, number: int, means: History, deviations: History) -> bool:
        """Add a round's scores, call `after_iteration`, and return whether any asks to stop."""
        for name, by_metric in means.items():
            for metric, scores in by_metric.items():
                pair = scores[number], deviations[name][metric][number]
                self._log.setdefault(name, {}).setdefault(metric, []).append(pair)
        stops = [hook.after_iteration(self.models, number, self._log) for hook in self._callbacks]
        return any(stops)

    def finish(self) -> None:
        """Call `after_training`."""
        for callback in self._callbacks:
            callback.after_training(self.models)


def cross_validate(
    config: TrainingConfig,
    store: BlockStore,
    folds: list[Fold],
    held_out: dict[str, BlockStore],
    resources: Resources,
) -> dict[str, list[float]]:
    """Train on each of the folds of `store`, and return the scores' means and deviations.

    The result has one list for each key such as `test-rmse-mean` or `train-rmse-std`, with a value
    for each round.

    Early stopping and callbacks follow the mean over the folds, so those advance together, in
    stages.
    """
    metrics = config.learning(labels_of(weighted_rows(store)), roles_in(store)).metrics
    runs = [_FoldRun(fold, held_out, resources) for fold in folds]
    histories = [run.history for run in runs]
    stopping = config.early_stopping("test", metrics)
    hooks = _Hooks(config.callbacks)
    summaries: dict[str, History] = {"mean": {}, "std": {}}

    trained = 0
    end = 0
    for number in range(int(config.rounds)):
        if hooks.stop_before(number):
            break
        if number == trained:
            stage = _stage(config, trained)
            hooks.models[:] = [run.advance(config, stage) for run in runs]
            summaries = {kind: _over_folds(histories, kind) for kind in summaries}
            trained += stage
        end = number + 1
        is_stopped = hooks.stop_after(number, summaries["mean"], summaries["std"])
        if (stopping is not None and stopping.stops_after(number, summaries["mean"])) or is_stopped:
            break
    hooks.finish()

    if stopping is not None and stopping.best_round is not None:
        end = stopping.best_round + 1
    if end and runs[0].constant:
        final = {metric: scores[end - 1] for metric, scores in summaries["mean"]["test"].items()}
        constants = [run.constant for run in runs]
        _compare(final, constants, config.directions(metrics, {"test": final}))
    return {
        f"{name}-{metric}-{kind}": summary[name][metric][:end]
        for name, by_metric in histories[0].items()
        for metric in by_metric
        for kind, summary in summaries.items()
    }


def _stage(config: TrainingConfig, trained: int) -> int:
    """Return how many rounds each fold trains next, after `trained` rounds.

    Each stage starts with a pass to catch up, so it is at least half as long as all before it.
    """
    left = int(config.rounds) - trained
    if config.patience is not None:
        return min(left, max(2 * int(config.patience), trained // 2))
    return min(left, max(_FIRST_STAGE, trained // 2)) if config.callbacks else left


def _compare(
    final: dict[str, float], constants: list[dict[str, float]], higher_is_better: dict[str, bool]
) -> None:
    """Log the folds' mean test scores beside the mean scores of their constant models."""
    constant = {metric: fmean(scores[metric] for scores in constants) for metric in final}
    log.info("%s", describe_scores({"test": final}, {"test": constant}))
    announce_if_worse_than_constant({"test": final}, {"test": constant}, higher_is_better)


def _over_folds(histories: list[History], kind: str) -> History:
    """Reduce each round's scores over the folds with NumPy's `kind`: `mean` or `std`."""
    reduce = getattr(np, kind)
    with np.errstate(invalid="ignore"):
        return {
            name: {
                metric: reduce([history[name][metric] for history in histories], axis=0).tolist()
                for metric in by_metric
            }
            for name, by_metric in histories[0].items()
        }
