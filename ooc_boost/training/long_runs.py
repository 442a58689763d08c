"""Warning of a run that will read for long, with the `sample_rows` that would shorten it."""

import logging
import math
from dataclasses import replace

from ooc_storage import BlockStore

from ..rows.importance import draws_samples, rounds_per_sample
from .methods.registry import tree_method_for
from .workload import Workload

log = logging.getLogger("ooc_boost")

_DISK_BYTES_A_SECOND = 10**9
_LONG_RUN_BYTES = 10**12
# A smaller sample seldom learns as well as all rows, and a larger share saves too little.
_FEWEST_ADVISED_ROWS = 1_000_000
_LARGEST_ADVISED_SHARE = 0.1


def advise_on_long_run(work: Workload, store: BlockStore, reads: int, resident_bytes: int) -> None:
    """Warn if a run `reads` very much, and name a `sample_rows` that would stay resident."""
    if reads < _LONG_RUN_BYTES:
        return
    params = replace(work.params, sampling_method="uniform", subsample=1.0)
    if not params.searches_histograms:
        params = replace(params, tree_method="hist", proposal="global")
    most_rows = math.ceil(store.rows * _LARGEST_ADVISED_SHARE)
    trial = replace(work, params=replace(params, sample_rows=most_rows))
    demands = tree_method_for(trial.params, store.rows).demands(trial, store)
    sample_bytes = sum(demand.size for demand in demands if demand.is_sample)
    fitting_rows = most_rows * resident_bytes // sample_bytes
    rows = _rounded_down(min(most_rows, max(fitting_rows, _FEWEST_ADVISED_ROWS)))
    if draws_samples(work.params, store.rows) and work.params.sample_rows <= 2 * rows:
        return  # Most of the reading is then the table's, and a smaller sample would not help.

    option = f"--sample-rows {_spelled(rows)} (sample_rows in Python)"
    if not work.params.searches_histograms:
        option += " and the tree method hist"
    if work.params.sampling_method != "uniform":
        option += f" in place of {work.params.sampling_method}"
    if rows > fitting_rows:
        option += " and a higher memory limit"
    log.warning(
        "This run will read about %.3g TB, which takes %s at 1 GB/s. With %s, the trees grow on "
        "samples in memory, and the table is read once in %s rounds.",
        reads / 10**12,
        _duration(reads / _DISK_BYTES_A_SECOND),
        option,
        rounds_per_sample(params),
    )


def _rounded_down(rows: int) -> int:
    """Keep only the first digit, as in 20,000,000 for 26,500,000."""
    unit: int = 10 ** (len(str(rows)) - 1)
    return rows // unit * unit


def _spelled(rows: int) -> str:
    return f"{rows // 10**6}M" if rows >= 10**6 else str(rows)


def _duration(seconds: float) -> str:
    hours = seconds / 3600
    if hours >= 48:
        return f"{hours / 24:,.0f} days"
    return f"{hours:.0f} hours" if hours >= 2 else f"{seconds / 60:.0f} minutes"
