"""The file of `train --report`. Scripts read its keys, which docs/memory.md lists."""

import json
import math
from pathlib import Path

from ooc_storage.files import replacing
from ooc_storage.resources import peak_memory

from ..model.model import Model
from ..training.rounds import RunRecord


def write_report(path: Path, record: RunRecord, model: Model, rounds_kept: int) -> None:
    history = {
        name: {
            metric: [s if math.isfinite(s) else None for s in all_] for metric, all_ in by.items()
        }
        for name, by in record.history.items()
    }
    facts = {
        "seconds": record.seconds,
        "rounds": record.rounds,
        "rounds_kept": rounds_kept,
        "round_seconds": record.round_seconds,
        "best_iteration": model.best_iteration,
        "passes": record.passes,
        "bytes_read": record.bytes_read,
        "scratch_bytes_read": record.scratch_bytes_read,
        "peak_memory_bytes": peak_memory(),
        "history": history,
    } | ({"workers": [worker._asdict() for worker in record.workers]} if record.workers else {})
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(facts, indent=2) + "\n")
