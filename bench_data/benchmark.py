"""Runs ooc-boost beside XGBoost and LightGBM, and prints a table for each workload."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ooc_storage.sizes import MIB

from .contestants import Spec
from .tables import SHAPES, write_table

_HELD_OUT_CELLS = 14_000_000


@dataclass(frozen=True)
class Contestant:
    library: str
    variant: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    shape: str
    rows: int
    rounds: int
    contestants: list[Contestant]  # ooc-boost first: the ratios are to it.
    depth: int = 6


def _beside_xgboost(method: str) -> list[Contestant]:
    return [Contestant(name, method, {"method": method}) for name in ("ooc-boost", "XGBoost")]


_HIST = [
    *_beside_xgboost("hist"),
    Contestant("LightGBM", "plain"),
    Contestant("LightGBM", "quantized", {"use_quantized_grad": True}),
]
WORKLOADS = {
    "hist": Workload("higgs", 10_000_000, 12, _HIST),
    "exact": Workload("higgs", 1_000_000, 5, _beside_xgboost("exact")),
    "approx": Workload("higgs", 1_000_000, 10, _beside_xgboost("approx")),
    "hist-depth-8": Workload("higgs", 10_000_000, 10, _HIST, depth=8),
    "exact-10M": Workload("higgs", 10_000_000, 2, _beside_xgboost("exact")),
    "approx-10M": Workload("higgs", 10_000_000, 4, _beside_xgboost("approx")),
    "mixed": Workload("mixed", 2_000_000, 20, _HIST[:3]),
    "wide": Workload("wide", 300_000, 10, _HIST),
    "onehot": Workload("onehot", 300_000, 10, _HIST[:3]),
}
_DEFAULT = ["hist", "exact", "approx"]


def measure(spec: Spec, environment: dict[str, str] | None = None) -> dict[str, float]:
    command = [sys.executable, "-m", "bench_data.contestants", json.dumps(asdict(spec))]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def run_workload(work: Workload, rows: int, threads: int, repeats: int, folder: Path) -> None:
    width = SHAPES[work.shape][1]
    train = str(write_table(folder / "train.parquet", work.shape, rows))
    held_out = str(
        write_table(folder / "test.parquet", work.shape, _HELD_OUT_CELLS // width, seed=1)
    )

    def spec(who: Contestant, table: str, rounds: int) -> Spec:
        return Spec(
            who.library, table, held_out, str(folder), rounds, work.depth, threads, who.options
        )

    # Compiling is timed apart: the same small job with an empty kernel cache, then with a full one.
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    # It runs every round, because some kernels are first called in a later one.
    small_job = spec(work.contestants[0], held_out, work.rounds)
    cold, warm = (measure(small_job, environment) for _ in range(2))
    compiling = cold["prepare"] - warm["prepare"]
    compiling += work.rounds * (cold["per_tree"] - warm["per_tree"])
    runs: list[list[dict[str, float]]] = [[] for _ in work.contestants]
    for _ in range(repeats):
        for who, results in zip(work.contestants, runs, strict=True):
            results.append(measure(spec(who, train, work.rounds), environment))
    medians = [{key: statistics.median(r[key] for r in some) for key in cold} for some in runs]

    print(f"\n{work.shape}, {rows:,} x {width}, depth {work.depth}, {work.rounds} rounds, ", end="")
    print(f"{threads} threads, median of {repeats}. ", end="")
    print(f"ooc-boost compiles once, in {compiling:.0f} s.\n")
    print("| Contestant | Prepare, s | Ratio | Per tree, s | Ratio | Peak, MiB | Held-out AUC |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for who, figures in zip(work.contestants, medians, strict=True):
        prepare, per_tree = (figures[key] / medians[0][key] for key in ("prepare", "per_tree"))
        print(
            f"| {who.library} {who.variant} | {figures['prepare']:.1f} | {prepare:.1f} "
            f"| {figures['per_tree']:.3f} | {per_tree:.1f} "
            f"| {figures['peak'] / MIB:,.0f} | {figures['auc']:.4f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}", default=_DEFAULT)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="where the tables go; they are deleted after")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    for name in arguments.workloads:
        work = WORKLOADS[name]
        with tempfile.TemporaryDirectory(
            prefix="ooc-boost-bench-", dir=arguments.scratch
        ) as folder:
            rows = int(work.rows * arguments.scale)
            run_workload(work, rows, arguments.threads, arguments.repeats, Path(folder))


if __name__ == "__main__":
    main()
