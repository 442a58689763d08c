"""`hist` under a memory limit beside XGBoost's external memory, with a warm and a cold page cache.

For the cold figure, a thread keeps evicting the contestant's files while it trains.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet as pq

from ooc_storage.runtime.memory import memory_in_use, peak_memory
from ooc_storage.sizes import MIB

from .commands import LIMIT_MIB, generate
from .page_cache import evicting

_PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1, "nthread": 2}
# Two rounds to settle, then the warm ones, one for the eviction to take hold, and the cold ones.
_WARM = range(2, 5)
_COLD = range(6, 9)
_BATCH_ROWS = 1 << 20


def _ooc_boost(table: Path, folder: Path, clock: Callable[[type], Any]) -> None:
    import ooc_boost as ob

    def limit() -> int:
        """In Python the limit counts what a call adds, so the rest of the process comes off."""
        return LIMIT_MIB * MIB - memory_in_use()

    store = ob.build_store(table, folder / "store", label="label", threads=2, memory_limit=limit())
    callbacks = [clock(ob.TrainingCallback)]
    ob.train(_PARAMS, store, _COLD.stop, callbacks=callbacks, scratch=folder, memory_limit=limit())


def external_memory_matrix(table: Path, folder: Path) -> Any:
    """Return XGBoost's matrix of a table of numbers, with its cache in `folder`."""
    import xgboost as xgb

    class Batches(xgb.DataIter):
        def reset(self) -> None:
            self.batches = pq.ParquetFile(table, pre_buffer=False).iter_batches(_BATCH_ROWS)

        def next(self, input_data: Callable[..., None]) -> bool:
            if (batch := next(self.batches, None)) is not None:
                *features, labels = (column.to_numpy() for column in batch)
                input_data(data=np.column_stack(features), label=labels)
            return batch is not None

    batches = Batches(cache_prefix=str(folder / "cache"))
    batches.reset()
    return xgb.ExtMemQuantileDMatrix(batches, nthread=2)


def _xgboost(table: Path, folder: Path, clock: Callable[[type], Any]) -> None:
    import xgboost as xgb

    data = external_memory_matrix(table, folder)
    xgb.train(_PARAMS, data, _COLD.stop, callbacks=[clock(xgb.callback.TrainingCallback)])


_CONTESTANTS = {"ooc-boost": _ooc_boost, "XGBoost": _xgboost}


def run_one(name: str, table: Path, folder: Path) -> list[float]:
    ends = []
    reads = []
    began = time.perf_counter()

    def after_iteration(self: Any, model: Any, epoch: int, evals_log: Any) -> bool:
        ends.append(time.perf_counter())
        reads.append(psutil.Process().io_counters().read_bytes)
        if epoch == _WARM.start - 2:
            os.sync()  # What was written so far should not go to disk during the timed rounds.
        if epoch == _WARM.stop:
            stack.enter_context(evicting(folder))
        return False

    def clock(base: type) -> Any:
        return type("Clock", (base,), {"after_iteration": after_iteration})()

    with ExitStack() as stack:
        _CONTESTANTS[name](table, folder, clock)

    def each(counts: list[Any], rounds: range) -> float:
        return float(np.median([counts[number] - counts[number - 1] for number in rounds]))

    warm = each(ends, _WARM)
    cold = each(ends, _COLD)
    sizes = each(reads, _WARM), each(reads, _COLD), peak_memory()
    return [ends[0] - began - warm, warm, cold, *(size / MIB for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--scratch", type=Path, help="where the table goes; it is deleted after")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as folder:
        if arguments.only:
            print(json.dumps(run_one(arguments.only[0], Path(arguments.only[1]), Path(folder))))
            return
        generate(f"higgs {arguments.rows} table.parquet", Path(folder))
        print("| Contestant | Prepare, s | Warm, s | Cold, s ", end="")
        print("| Warm, MiB from disk | Cold, MiB from disk | Peak, MiB |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name in _CONTESTANTS:
            options = ["--scratch", folder, "--only", name, f"{folder}/table.parquet"]
            command = [sys.executable, "-m", "bench_data.streaming", *options]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            prepare, warm, cold, *sizes = json.loads(output.splitlines()[-1])
            cells = [f"{prepare:.0f}", f"{warm:.2f}", f"{cold:.2f}", *(f"{s:,.0f}" for s in sizes)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
