"""Builds, trains and predicts on a table of twice the memory limit, through the command line."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# This process stays small, since Linux counts a parent's memory in its child's peak.
_MIB = 1 << 20
_LIMIT_MIB = 512
_COLUMNS = 28


def run(arguments: str, folder: Path) -> tuple[str, float, float]:
    """A command's output, its seconds, and its peak MiB by the operating system's count."""
    arguments += f" --memory-limit {_LIMIT_MIB}MiB"
    print(f"\n$ ooc-boost {arguments}", flush=True)
    command, began = [sys.executable, "-m", "ooc_boost", *arguments.split()], time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The demo failed.")
    print(output, end="", flush=True)
    unit = 1 if sys.platform == "darwin" else 1024
    return output, time.perf_counter() - began, usage.ru_maxrss * unit / _MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    size = options.rows * _COLUMNS * 4 / 1e9
    print(f"Generating {options.rows:,} rows of {_COLUMNS} columns: {size:.2f} GB as float32.")
    steps = {
        "build": "train.parquet -o store --label label",
        "train": f"store -o model.json --rounds {options.rounds} --valid valid.parquet",
        "predict": "model.json test.parquet -o scores.parquet --keep label",
        "evaluate": "model.json test.parquet --metric auc --metric logloss --json",
    }
    tables = {"train": options.rows, "valid": options.rows // 50, "test": options.rows // 10}
    with tempfile.TemporaryDirectory(prefix="ooc-boost-demo-") as folder:
        sys.stdout.flush()
        for seed, (name, rows) in enumerate(tables.items()):
            table = ["higgs", str(rows), f"{folder}/{name}.parquet", f"--seed={seed}"]
            subprocess.run([sys.executable, "-m", "bench_data.tables", *table], check=True)
        results = {step: run(f"{step} {rest}", Path(folder)) for step, rest in steps.items()}
    print(f"\n{'step':10}{'seconds':>8}{'peak MiB':>10}")
    for step, (_, seconds, peak) in results.items():
        print(f"{step:10}{seconds:8.1f}{peak:10.0f}")
    scores, peak = json.loads(results["evaluate"][0]), max(r[2] for r in results.values())
    print(f"\nHeld-out AUC {scores['auc']:.4f}, log loss {scores['logloss']:.4f}.")
    print(f"Peak memory {peak:.0f} MiB, with a limit of {_LIMIT_MIB} MiB.")
    if peak > _LIMIT_MIB:
        sys.exit("The limit was exceeded.")


if __name__ == "__main__":
    main()
