"""Comparing a finished model's scores with those of the constant and the initial model."""

import logging
from collections.abc import Mapping

from .callbacks import Scores
from .loop import RunRecord

log = logging.getLogger("ooc_boost")

# A smaller difference is rounding, as between a model without splits and the constant one.
_TOLERANCE = 1e-6


def describe_scores(final: Scores, constant: Scores) -> str:
    """Format the final scores on one line, each beside the constant model's."""
    return "  ".join(
        f"{data}-{metric}: {score:.6g} (constant model: {constant[data][metric]:.6g})"
        for data, by_metric in final.items()
        for metric, score in by_metric.items()
    )


def announce_if_worse(record: RunRecord) -> None:
    """Warn if the model is worse than a baseline, or if none of the new rounds was kept."""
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
    """Warn if a final score is worse than the constant model's."""
    if worse := _worse_scores(final, constant, higher_is_better):
        log.warning(
            "The model is worse than a constant prediction: %s. It has fitted noise, or those rows "
            "are unlike the training rows. Try early stopping, or a lower learning_rate.",
            worse,
        )


def _worse_scores(final: Scores, baseline: Scores, higher_is_better: Mapping[str, bool]) -> str:
    """Describe the scores that are worse than the baseline's. The text is empty if none is."""
    found = []
    for data, by_metric in final.items():
        if data not in baseline:
            continue
        for metric, score in by_metric.items():
            if metric not in higher_is_better:
                continue
            other = baseline[data][metric]
            shortfall = other - score if higher_is_better[metric] else score - other
            if shortfall > _TOLERANCE * abs(other):
                found.append(f"{data}-{metric} is {score:.6g} against {other:.6g}")
    return "; ".join(found)
