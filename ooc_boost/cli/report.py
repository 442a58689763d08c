"""The file of `train --report`. Scripts read its keys, which docs/memory.md lists."""

import json
import math
from pathlib import Path
from typing import Any

from ooc_storage.fs.files import replacing
from ooc_storage.runtime.memory import peak_memory

from ..model.model import Model
from ..training.loop import RunRecord


def write_report(path: Path, record: RunRecord, model: Model) -> None:
    """Write a run's times, reads and scores to `path` as JSON, atomically."""
    facts: dict[str, Any] = {
        "seconds": record.seconds,
        "rounds": record.rounds,
        "rounds_kept": record.rounds_kept,
        "round_seconds": record.round_seconds,
        "best_iteration": model.best_iteration,
        "passes": record.passes,
        "bytes_read": record.bytes_read,
        "scratch_bytes_read": record.scratch_bytes_read,
        "peak_memory_bytes": peak_memory(),
        "history": _finite(record.history),
        "final_scores": _finite(record.final_scores),
        "constant_scores": _finite(record.baselines.constant),
        "initial_scores": _finite(record.baselines.initial),
    }
    if record.workers:
        facts["workers"] = [worker._asdict() for worker in record.workers]
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(facts, indent=2) + "\n")


def _finite(scores: Any) -> Any:
    """Copy nested scores, with None in place of NaN and infinity, which JSON cannot hold."""
    if isinstance(scores, dict):
        return {name: _finite(nested) for name, nested in scores.items()}
    if isinstance(scores, list):
        return [_finite(score) for score in scores]
    return scores if math.isfinite(scores) else None
