"""Runs ooc-boost beside XGBoost, LightGBM and CatBoost, and prints a table for each workload."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ooc_storage.sizes import MIB

from .contestants import Spec
from .tables import SHAPES, write_sparse_table, write_table
from .workloads import WORKLOADS, Contestant, Workload

_HELD_OUT_CELLS = 14_000_000
_HELD_OUT_SPARSE_ROWS = 200_000
# Enough to call every kernel: some are first called in a later round.
_WARM_UP_ROUNDS = 12
_DEFAULT = ["hist", "exact", "approx"]


def measure(spec: Spec, kernels: Path) -> list[dict[str, float]]:
    # This setting is compiled in, so each value needs a kernel cache of its own.
    variant = spec.tuning.get("gather_rows", "")
    environment = os.environ | {"NUMBA_CACHE_DIR": f"{kernels}{variant}"}
    command = [sys.executable, "-m", "bench_data.contestants", json.dumps(asdict(spec))]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    return list(json.loads(done.stdout.splitlines()[-1]))


def _tables(work: Workload, rows: int, width: int, folder: Path) -> list[Path]:
    """The training table, and the held-out one."""
    if work.sparse_width:
        sizes = (rows, min(rows, _HELD_OUT_SPARSE_ROWS))
        write = write_sparse_table
        suffix = "npz"
    else:
        sizes = (rows, min(rows, _HELD_OUT_CELLS // width))
        write = write_table
        suffix = "parquet"
    return [
        write(folder / f"{width}-{seed}.{suffix}", work.shape, size, width, seed)
        for seed, size in enumerate(sizes)
    ]


def run_workload(
    work: Workload, rows: int, threads: int, repeats: int, folder: Path, kernels: Path
) -> None:
    width = work.sparse_width or SHAPES[work.shape][1]
    widths = {who.width or width for who in work.contestants}
    tables = {each: _tables(work, rows, each, folder) for each in widths}

    def run(who: Contestant, is_warm_up: bool = False) -> list[dict[str, float]]:
        train, held_out = map(str, tables[who.width or width])
        spec = Spec(
            library=who.library,
            train=train,
            held_out=held_out,
            scratch=str(folder),
            rounds=work.rounds,
            trees=list(work.trees),
            threads=threads,
            repeats=repeats,
            params=who.params,
            tuning=who.tuning,
        )
        if is_warm_up:
            rounds = min(work.rounds, _WARM_UP_ROUNDS)
            return measure(replace(spec, train=held_out, rounds=rounds, repeats=1), kernels)
        return measure(replace(spec, memory_limit=work.memory_limit, is_cold=work.is_cold), kernels)

    # Compiling is timed apart: the same small job with an empty kernel cache, then with a full one.
    if not kernels.exists():
        cold, warm = (run(work.contestants[0], is_warm_up=True)[0]["seconds"] for _ in range(2))
        print(f"ooc-boost compiles once, in {cold - warm:.0f} s.")
    for who in work.contestants:
        if who.library == "ooc-boost":
            run(who, is_warm_up=True)
    by_contestant = [run(who) for who in work.contestants]
    for trees, figures in zip(work.trees, zip(*by_contestant, strict=True), strict=True):
        print(f"\n{work.shape}, {rows:,} x {width:,}, {trees}, {work.rounds} rounds, ", end="")
        print(f"{threads} threads, median of {repeats}.\n")
        _print_table(work.contestants, figures)


def _print_table(contestants: list[Contestant], all_figures: Sequence[dict[str, float]]) -> None:
    print("| Contestant | Prepare, s | Ratio | Per tree, s | Ratio | Peak, MiB | Log loss | AUC |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for who, figures in zip(contestants, all_figures, strict=True):
        prepare, per_tree = (figures[key] / all_figures[0][key] for key in ("prepare", "per_tree"))
        print(
            f"| {who.library} {who.variant} | {figures['prepare']:.1f} | {prepare:.1f} "
            f"| {figures['per_tree']:.3f} | {per_tree:.2f} "
            f"| {figures['peak'] / MIB:,.0f} | {figures['loss']:.4f} | {figures['auc']:.4f} |",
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
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
        for work in map(WORKLOADS.__getitem__, arguments.workloads):
            size = int(work.rows * arguments.scale), arguments.threads, arguments.repeats
            with tempfile.TemporaryDirectory(dir=home) as folder:
                run_workload(work, *size, Path(folder), Path(home, "kernels"))


if __name__ == "__main__":
    main()
