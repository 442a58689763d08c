"""Two Dask workers of one thread, on this machine, beside one process of two threads."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from ooc_storage.arrays import MAX_BLOCK_ROWS
from ooc_storage.sizes import MIB

from .commands import generate, run_command
from .loopback import LoopbackCluster

_ROUNDS = 8
_REPEATS = 3


class Figures(NamedTuple):
    build_seconds: float
    prepare_seconds: float
    tree_seconds: float
    sent_bytes: float  # By the busier worker, for each tree.


def measure(folder: Path, method: str, where: str) -> tuple[Figures, bytes]:
    options = f"{where} --memory-limit 4GiB --quiet"
    built = run_command(f"build t.parquet -o store --label label --overwrite {options}", folder)
    training = f"--rounds {_ROUNDS} --learning-rate 0.1 --tree-method {method} --report run.json"
    run_command(f"train store -o model.json {training} {options}", folder)
    run = json.loads((folder / "run.json").read_text())
    sent = max((worker["bytes_sent"] for worker in run.get("workers", ())), default=0)
    tree = statistics.median(run["round_seconds"][2:])
    figures = Figures(built.seconds, run["seconds"]["prepare"], tree, sent / _ROUNDS)
    return figures, (folder / "model.json").read_bytes()


def compare(folder: Path, method: str, address: str) -> list[Figures]:
    """The medians of runs that take turns."""
    places = "--threads 2", f"--scheduler {address}"
    runs = [[measure(folder, method, where) for where in places] for _ in range(_REPEATS)]
    if len({model for turn in runs for _, model in turn}) > 1:
        raise SystemExit("The models differ.")
    by_place = ([figures for figures, _ in own] for own in zip(*runs, strict=True))
    return [Figures(*map(statistics.median, zip(*own, strict=True))) for own in by_place]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2 * MAX_BLOCK_ROWS, 2 * 10**7])
    parser.add_argument("--method", default="hist")
    parser.add_argument("--scratch", type=Path, help="where the table goes; it is deleted after")
    arguments = parser.parse_args()
    print("| Rows | Build, s | Prepare, s | Tree, s | Ratio | Sent for a tree, MiB |")
    print("|--:|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as name,
        LoopbackCluster(folder := Path(name)) as cluster,
    ):
        cluster.scale(2, "--memory-limit", "8GiB")
        for rows in arguments.rows:
            generate(f"higgs {rows} t.parquet", folder)
            alone, shared = compare(folder, arguments.method, cluster.address)
            pairs = [
                f"{alone[at]:.{digits}f} / {shared[at]:.{digits}f}"
                for at, digits in enumerate((1, 1, 3))
            ]
            ratio = shared.tree_seconds / alone.tree_seconds
            sent = shared.sent_bytes / MIB
            print(f"| {rows:,} | {' | '.join(pairs)} | {ratio:.2f} | {sent:.3f} |", flush=True)


if __name__ == "__main__":
    main()
