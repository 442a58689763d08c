"""Cross-validation. The folds train in turn, so that each has the whole memory limit."""

import logging
from dataclasses import replace
from statistics import fmean

import numpy as np

from ooc_storage import BlockStore, Draw, labels_of, weighted_rows
from ooc_storage.runtime.resources import Resources

from ..ensemble.labels import roles_in
from .callbacks import History
from .config import TrainingConfig
from .final_scores import announce_if_worse_than_constant, describe_scores
from .holdout import divide
from .init_model import InitialModel
from .loop import RunRecord
from .trainer import train_model

log = logging.getLogger("ooc_boost")


def cross_validate(
    config: TrainingConfig, store: BlockStore, folds: int, seed: int, resources: Resources
) -> dict[str, list[float]]:
    """Train on each of `folds` random folds, and return the scores' means and deviations.

    The result has one list for each key such as `test-rmse-mean` or `train-rmse-std`, with a value
    for each round.

    Early stopping follows the mean over the folds, so they advance together, in stages. A stage is
    half as long as all before it, and at least twice the patience.
    """
    config.check(has_validation=True, resources=resources)
    metrics = config.learning(labels_of(weighted_rows(store)), roles_in(store)).metrics
    draws = (Draw(seed, fold / folds, (fold + 1) / folds) for fold in range(folds))
    pairs = [divide(store, draw, f"one of {folds} folds") for draw in draws]
    models: list[InitialModel | None] = [None] * folds
    histories: list[History] = [{} for _ in pairs]
    constants: list[dict[str, float]] = [{} for _ in pairs]
    stopping = config.early_stopping("test", metrics)

    done = 0
    end = int(config.rounds)
    while done < end:
        stage = end - done
        if config.patience is not None:
            stage = min(stage, max(2 * int(config.patience), done // 2))
        for fold, (train, test) in enumerate(pairs):
            fold_config = replace(config, rounds=stage, patience=None, initial=models[fold])
            record = RunRecord()
            validation = {"train": train, "test": test}
            model = train_model(fold_config, train, validation, resources, record)
            models[fold] = InitialModel(model, resources) if done + stage < end else None
            constants[fold] = record.baselines.constant["test"]
            for name, by_metric in record.history.items():
                for metric, scores in by_metric.items():
                    histories[fold].setdefault(name, {}).setdefault(metric, []).extend(scores)
        means = _over_folds(histories, "mean")
        numbers = range(done, done + stage)
        done += stage
        if stopping is not None and any(stopping.stops_after(n, means) for n in numbers):
            break

    if stopping is not None and stopping.best_round is not None:
        end = stopping.best_round + 1
    summaries = {kind: _over_folds(histories, kind) for kind in ("mean", "std")}
    if done and constants[0]:
        final = {metric: scores[end - 1] for metric, scores in summaries["mean"]["test"].items()}
        _compare(final, constants, config.directions(metrics, {"test": final}))
    return {
        f"{name}-{metric}-{kind}": summary[name][metric][:end]
        for name, by_metric in histories[0].items()
        for metric in by_metric
        for kind, summary in summaries.items()
    }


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
