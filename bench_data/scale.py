"""Builds and trains on tables larger than RAM. Each is a folder of links to one generated file."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from .commands import generate, run_command


class Table(NamedTuple):
    file_rows: int
    width: int
    links: int


TABLES = {"250Mx28": Table(10_000_000, 28, 25), "2.2Gx2": Table(50_000_000, 2, 44)}
_ROUNDS = 10
_COMMON = "--memory-limit 1GiB --threads 2 --scratch . --quiet"


def gigabytes(folder: Path) -> float:
    return sum(path.stat().st_blocks for path in folder.rglob("*")) * 512 / 1e9


def run_table(table: Table, folder: Path) -> dict[str, str]:
    generate(f"higgs {table.file_rows} part.parquet --width={table.width}", folder)
    generate(f"higgs 500000 test.parquet --width={table.width} --seed=1", folder)
    (folder / "table").mkdir()
    for number in range(table.links):
        (folder / "table" / f"{number}.parquet").symlink_to(folder / "part.parquet")
    build = run_command(f"build table -o store --label label {_COMMON}", folder)
    store_size = gigabytes(folder / "store")
    options = f"--rounds {_ROUNDS} --report run.json {_COMMON}"
    train = run_command(f"train store -o model.json {options}", folder)
    scores = run_command(f"evaluate model.json test.parquet --metric auc --json {_COMMON}", folder)
    seconds = json.loads((folder / "run.json").read_text())["seconds"]
    return {
        "Rows": f"{table.file_rows * table.links:,}",
        "Parquet, GB": f"{gigabytes(folder / 'table'):.1f}",
        "Store, GB": f"{store_size:.1f}",
        "Bins, GB": f"{gigabytes(folder / 'store') - store_size:.1f}",
        "Build, s": f"{build.seconds:.0f}",
        "Build, peak MiB": f"{build.peak_mib:.0f}",
        "Sketch and bin, s": f"{seconds['prepare']:.0f}",
        "A tree, s": f"{seconds['boost'] / _ROUNDS:.1f}",
        "Train, peak MiB": f"{train.peak_mib:.0f}",
        "Held-out AUC": f"{json.loads(scores.output)['auc']:.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)}")
    parser.add_argument("--scratch", type=Path, help="needs 70 GB, which is freed afterwards")
    arguments = parser.parse_args()
    for name in arguments.tables:
        with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
            figures = run_table(TABLES[name], Path(home).absolute())
        print(f"\n| | {name} |\n|---|--:|")
        print("\n".join(f"| {what} | {figure} |" for what, figure in figures.items()), flush=True)


if __name__ == "__main__":
    main()
