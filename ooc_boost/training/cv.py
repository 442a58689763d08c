"""Cross-validation. The folds train in turn, so that each has the whole memory limit."""

import logging
from dataclasses import replace
from statistics import fmean

import numpy as np

from ooc_storage.runtime.resources import Resources
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.selection import Draw
from ooc_storage.store.views import labels_of, weighted_rows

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
    """Under early stopping, the folds go on in stages, each half as long as all before it."""
    config.check(True, resources)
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
        stage = end if config.patience is None else max(2 * int(config.patience), done // 2)
        stage = min(stage, end - done)
        for fold, (train, test) in enumerate(pairs):
            own = replace(config, rounds=stage, patience=None, initial=models[fold])
            record = RunRecord()
            model = train_model(own, train, {"train": train, "test": test}, resources, record)
            models[fold] = InitialModel(model, resources) if done + stage < end else None
            constants[fold] = record.baselines.constant["test"]
            for name, by_metric in record.history.items():
                for metric, scores in by_metric.items():
                    histories[fold].setdefault(name, {}).setdefault(metric, []).extend(scores)
        means = _over_folds(histories, "mean")
        numbers = range(done, done + stage)
        done = done + stage
        if stopping is not None and any(stopping.stops_after(n, means) for n in numbers):
            break
    end = end if stopping is None or stopping.best_round is None else stopping.best_round + 1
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
    """Set the folds' mean test scores beside the means of their constant models."""
    constant = {metric: fmean(scores[metric] for scores in constants) for metric in final}
    log.info("%s", describe_scores({"test": final}, {"test": constant}))
    announce_if_worse_than_constant({"test": final}, {"test": constant}, higher_is_better)


def _over_folds(histories: list[History], kind: str) -> History:
    with np.errstate(invalid="ignore"):
        return {
            name: {
                metric: getattr(np, kind)([own[name][metric] for own in histories], axis=0).tolist()
                for metric in by_metric
            }
            for name, by_metric in histories[0].items()
        }
