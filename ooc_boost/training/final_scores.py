"""A finished model's scores beside those of the constant model, and of any initial one."""

import logging
from collections.abc import Mapping

from .callbacks import Scores
from .loop import RunRecord

log = logging.getLogger("ooc_boost")

# A smaller difference is rounding, as between a model without splits and the constant one.
_TOLERANCE = 1e-6


def describe_scores(final: Scores, constant: Scores) -> str:
    return "  ".join(
        f"{data}-{metric}: {score:.6g} (constant model: {constant[data][metric]:.6g})"
        for data, by_metric in final.items()
        for metric, score in by_metric.items()
    )


def announce_if_worse(record: RunRecord) -> None:
    final = record.final_scores
    directions = record.higher_is_better
    announce_if_worse_than_constant(final, record.baselines.constant, directions)
    if record.rounds and not record.rounds_kept:
        log.warning("No new round improved on the initial model, so none is kept.")
    if worse := _worse_scores(final, record.baselines.initial, directions):
        log.warning(
            "The model is worse than the initial one: %s. With early stopping, only the rounds "
            "that help are kept.",
            worse,
        )


def announce_if_worse_than_constant(
    final: Scores, constant: Scores, higher_is_better: Mapping[str, bool]
) -> None:
    if worse := _worse_scores(final, constant, higher_is_better):
        log.warning(
            "The model is worse than a constant prediction: %s. It has fitted noise, or those rows "
            "are unlike the training rows. Try early stopping, and leave out ids and timestamps.",
            worse,
        )


def _worse_scores(final: Scores, baseline: Scores, higher_is_better: Mapping[str, bool]) -> str:
    found = []
    for data in filter(baseline.__contains__, final):
        for metric in filter(higher_is_better.__contains__, final[data]):
            score = final[data][metric]
            other = baseline[data][metric]
            shortfall = other - score if higher_is_better[metric] else score - other
            if shortfall > _TOLERANCE * abs(other):
                found.append(f"{data}-{metric} is {score:.6g} against {other:.6g}")
    return "; ".join(found)
