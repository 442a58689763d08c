"""From Parquet to 500 trees on samples, under 2 GiB, on a table that fills the disk.

The table is a folder of copies of two generated files, since generating them all takes long.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .commands import generate, run_command
from .scale import gigabytes

_FILE_ROWS = 10_000_000
_DISTINCT_FILES = 2
_TRAINING = "--rounds 500 --sample-rows 20M --learning-rate 0.1 --report run.json"
_COMMON = "--memory-limit 2GiB --threads 2 --scratch . --quiet"


def write_files(table: Path, files: int) -> None:
    table.mkdir()
    for number in range(files):
        if number < _DISTINCT_FILES:
            generate(f"higgs {_FILE_ROWS} {number}.parquet --seed={number}", table)
        else:
            shutil.copy(table / f"{number % _DISTINCT_FILES}.parquet", table / f"{number}.parquet")
    os.sync()


def figures(folder: Path, files: int) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each figure, as it is measured."""
    write_files(folder / "table", files)
    yield "Parquet, GB", f"{gigabytes(folder / 'table'):.1f}"

    build = run_command(f"build table -o store --label label {_COMMON}", folder)
    store_size = gigabytes(folder / "store")
    yield "Store, GB", f"{store_size:.1f}"
    yield "Build, s", f"{build.seconds:.0f}"
    yield "Build, peak MiB", f"{build.peak_mib:.0f}"

    train = run_command(f"train store -o model.json {_TRAINING} {_COMMON}", folder)
    report = json.loads((folder / "run.json").read_text())
    # A round that draws a sample takes one pass longer than the others.
    passes = report["passes"]
    rounds = sorted(report["round_seconds"])
    tree_seconds = statistics.mean(rounds[:-passes])
    yield "Bins, GB", f"{gigabytes(folder / 'store') - store_size:.1f}"
    yield "Sketch and bin, s", f"{report['seconds']['prepare']:.0f}"
    yield "Passes", f"{passes}"
    yield "A pass, s", f"{statistics.mean(rounds[-passes:]) - tree_seconds:.1f}"
    yield "A tree on the sample, s", f"{tree_seconds:.2f}"
    yield "Train, peak MiB", f"{train.peak_mib:.0f}"
    yield "From Parquet to the model, s", f"{build.seconds + train.seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=28, help="each takes 2.5 GB of disk in all")
    parser.add_argument("--scratch", type=Path, help="where the table goes; it is deleted after")
    arguments = parser.parse_args()
    print(f"| | {arguments.files * _FILE_ROWS:,} x 28 |\n|---|--:|")
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
        for what, figure in figures(Path(home).absolute(), arguments.files):
            print(f"| {what} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
