"""Probing a custom objective or metric, by calling it on fixed rows with fixed margins."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ooc_storage import BlockStore, ReadMeter, Targets, group_bounds
from ooc_storage.arrays import Array

from ..metrics.custom import custom_scores, weight_in_mean
from ..objectives.custom import Function
from ..rows.draws import row_draws
from .config import Learning, TrainingConfig

Results = list[list[float]]  # Some numbers for each call; none if it failed.
Probes = dict[str, Results]  # By the function's keyword.

# Results may differ by this share on another processor, or with another NumPy.
_TOLERANCE = 1e-5
_SMALL_PART = 16  # `is_mean` cuts off about one in this many rows or groups.


def probe_functions(config: TrainingConfig, learning: Learning, store: BlockStore) -> Probes:
    """Return the custom functions' results on fixed inputs.

    A checkpoint uses them to tell functions apart, whatever their names are.
    """
    probes: Probes = {"obj": [], "custom_metric": []}
    if config.custom_objective is None and config.custom_metric is None:
        return probes
    for targets in _fixed_rows(learning, store):
        for margins in _fixed_margins(targets, learning.loss.outputs):
            if config.custom_objective is not None:
                probes["obj"].append(_tried(partial(_derivative_sums, learning, margins, targets)))
            if config.custom_metric is not None:
                probes["custom_metric"].append(
                    _scores(config.custom_metric, learning, margins, targets)
                )
    return probes


def are_alike(first: Results, second: Results) -> bool:
    """Return whether two lists of results have the same shape, and agree up to rounding."""
    if [len(numbers) for numbers in first] != [len(numbers) for numbers in second]:
        return False
    pairs = zip(first, second, strict=True)
    return all(np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0) for ours, theirs in pairs)


def is_mean(function: Function, learning: Learning, store: BlockStore) -> bool:
    """Return whether a custom metric's score is the weighted mean of its scores on parts.

    If so, it can be scored block by block. The answer is True only if no probe contradicts that,
    and in at least one probe the two parts scored differently.
    """
    has_evidence = False
    for targets in _fixed_rows(learning, store):
        cut = _cut(targets)
        if not cut:
            continue
        parts = slice(cut), slice(cut, None)
        weights = [weight_in_mean(targets.part(part)) for part in parts]
        for margins in _fixed_margins(targets, learning.loss.outputs):
            margins[:, :cut] = 2 * margins[:, :cut] + 1  # Parts that score alike prove little.
            whole = _scores(function, learning, margins, targets)
            if not whole:
                continue
            apart = [_scores(function, learning, margins[:, p], targets.part(p)) for p in parts]
            if not all(apart):
                return False
            mean_of_parts = np.average(apart, axis=0, weights=weights).tolist()
            if not are_alike([whole], [mean_of_parts]):
                return False
            if apart[0] != apart[1]:
                has_evidence = True
    return has_evidence


def _fixed_rows(learning: Learning, store: BlockStore) -> Iterator[Targets]:
    """Yield the first, middle and last block's targets, since a table may be sorted by label."""
    parts = store.targets(ReadMeter())
    blocks = store.blocks
    for block in dict.fromkeys([blocks[0], blocks[len(blocks) // 2], blocks[-1]]):
        targets = store.unpack_targets(parts.read((block, 0)), learning.label.classes)
        if targets.groups is not None:
            bounds = group_bounds(targets.groups)
            if len(bounds) > 3:
                # The first and last groups may be cut by the block's edges.
                targets = targets.part(slice(bounds[1], bounds[-2]))
        yield targets


def _fixed_margins(targets: Targets, outputs: int) -> Iterator[Array]:
    """Yield three sets of margins: small and positive, of both signs, and around the labels."""
    draws = row_draws(seed=0, round_number=0, block=0, rows=outputs * len(targets.labels))
    shares = (draws / 2**32).astype(np.float32).reshape(outputs, -1)
    yield 0.1 + 0.8 * shares
    yield 6 * shares - 3
    yield targets.of_label(0).labels * (0.5 + shares)


def _cut(targets: Targets) -> int:
    """Return a row that divides `targets` unevenly, between groups, or 0 if there is none."""
    rows = len(targets.labels)
    bounds = np.arange(rows + 1) if targets.groups is None else group_bounds(targets.groups)
    return int(bounds[1 + len(bounds) // _SMALL_PART]) % rows


def _derivative_sums(learning: Learning, margins: Array, targets: Targets) -> list[float]:
    """Return each output's sums of positive gradients, negative gradients and hessians."""
    gradients, hessians = np.empty((2, *margins.shape), np.float32)
    learning.loss.derivatives(margins, targets, gradients, hessians)
    parts = gradients.clip(min=0), gradients.clip(max=0), hessians
    return [total for part in parts for total in part.sum(axis=1, dtype=np.float64).tolist()]


def _scores(
    function: Function, learning: Learning, margins: Array, targets: Targets
) -> list[float]:
    """Return the custom metric's scores, or an empty list if it fails."""
    predictions = np.ascontiguousarray(margins)
    if learning.loss is learning.objective:
        predictions = learning.objective.inverse_link(predictions)
    return _tried(lambda: list(custom_scores(function, predictions, targets).values()))


def _tried(call: Callable[[], list[float]]) -> list[float]:
    """Return the results of `call`, or an empty list if it raises or they are not all finite.

    A function need not work on these margins. If it fails in training, it is reported there.
    """
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        results = call()
        if all(map(math.isfinite, results)):
            return results
    return []
