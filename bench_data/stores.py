"""What a store takes: its size and files, a daily sync, and tables of three times the limit."""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .commands import generate, run_command
from .tables import batches

_COMMON = "--threads 2 --scratch . --quiet"
_DAYS = 30
_DAY_ROWS = (3_000_000, 10_000_000)
_LIMIT_MIB = 400
_LARGE_FILES = 13
_LARGE_FILE_ROWS = 1_000_000


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in _files(folder))


def sizes(folder: Path, tables: Path) -> Iterator[str]:
    """Compare stores with their Parquet, which pyarrow writes with snappy and its defaults."""
    yield "| Table | Parquet, MB | Store | With bins | Files, with bins | For each GB |"
    yield "|---|--:|--:|--:|--:|--:|"
    pq.write_table(pq.read_table(tables / "flights-3m.parquet"), folder / "flights.parquet")
    generate("clicks 50000000 clicks.parquet", folder)
    generate("higgs 10000000 higgs.parquet", folder)
    store = folder / "store"
    for name, label in {"flights": "delay", "clicks": "label", "higgs": "label"}.items():
        parquet = (folder / f"{name}.parquet").stat().st_size
        run_command(f"build {name}.parquet -o store --overwrite --label {label} {_COMMON}", folder)
        alone = _size(store)
        run_command(f"train store -o model.json --rounds 1 {_COMMON}", folder)
        with_bins = _size(store)
        files = len(_files(store))
        ratios = f"{alone / parquet:.2f} | {with_bins / parquet:.2f}"
        counts = f"{files} | {files / with_bins * 1e9:,.0f}"
        yield f"| {name} | {parquet / 1e6:,.0f} | {ratios} | {counts} |"


def sync(folder: Path, tables: Path) -> Iterator[str]:
    """Move a window of daily Hive folders on by a day, and time the whole commands."""
    yield "| Rows a day | Full build, s | A day out, a day in, s | Share | No change, s | Store |"
    yield "|--:|--:|--:|--:|--:|--:|"
    for day_rows in _DAY_ROWS:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            yield _rolling_window(Path(own), day_rows)


def _rolling_window(folder: Path, day_rows: int) -> str:
    def add_day(day: int) -> None:
        (folder / f"events/day={day}").mkdir(parents=True)
        os.link(folder / f"{day % 2}.parquet", folder / f"events/day={day}/part.parquet")

    for seed in range(2):
        generate(f"higgs {day_rows} {seed}.parquet --seed={seed}", folder)
    days = range(100, 100 + _DAYS)
    for day in days:
        add_day(day)
    run_command(f"build 0.parquet -o warm-up --label label {_COMMON}", folder)
    command = f"build events -o store --label label --sync --memory-limit 1GiB {_COMMON}"
    full = run_command(command, folder).seconds
    first_size = _size(folder / "store")
    syncs = []
    for day in days[:3]:
        shutil.rmtree(folder / f"events/day={day}")
        add_day(day + _DAYS)
        syncs.append(run_command(command, folder).seconds)
    seconds = statistics.median(syncs)
    unchanged = run_command(command, folder).seconds
    times = f"{full:.1f} | {seconds:.1f} | {seconds / full:.3f} | {unchanged:.1f}"
    growth = f"{first_size / 1e9:.2f} GB, then {_size(folder / 'store') / 1e9:.2f}"
    return f"| {day_rows:,} | {times} | {growth} |"


def _large_parts() -> Iterator[pa.Table]:
    for seed in range(_LARGE_FILES):
        yield pa.Table.from_batches(batches("higgs", _LARGE_FILE_ROWS, seed=seed))


def _write_delta(table: Path) -> None:
    from deltalake import write_deltalake

    for part in _large_parts():
        write_deltalake(table, part, mode="append")


def _write_iceberg(table: Path) -> None:
    from pyiceberg.catalog.memory import InMemoryCatalog

    catalog = InMemoryCatalog("bench", warehouse=str(table.parent))
    catalog.create_namespace("bench")
    schema = next(batches("higgs", 1)).schema
    written = catalog.create_table("bench.table", schema, location=str(table))
    for part in _large_parts():
        written.append(part)


def _write_csv(table: Path) -> None:
    table.mkdir()
    for number, part in zip(range(_LARGE_FILES // 2), _large_parts(), strict=False):
        pyarrow.csv.write_csv(part, table / f"{number}.csv")


def sources(folder: Path, tables: Path) -> Iterator[str]:
    """Build each kind of source twice, on 2 threads and on 1, and compare the models."""
    yield "| Source | Size, MiB | Build, s | Peak, MiB | The same model twice |"
    yield "|---|--:|--:|--:|---|"
    writers = {"Delta Lake": _write_delta, "Iceberg": _write_iceberg, "CSV": _write_csv}
    for name, write in writers.items():
        write(folder / "table")
        builds = []
        models = set()
        for threads in (2, 1):
            options = f"--memory-limit {_LIMIT_MIB}MiB {_COMMON} --threads {threads}"
            builds.append(run_command(f"build table -o store --label label {options}", folder))
            run_command(f"train store -o model.json --rounds 3 {_COMMON}", folder)
            models.add((folder / "model.json").read_bytes())
            shutil.rmtree(folder / "store")
        peak = max(build.peak_mib for build in builds)
        figures = f"{_size(folder / 'table') / 2**20:,.0f} | {builds[0].seconds:.0f} | {peak:.0f}"
        yield f"| {name} | {figures} | {'Yes' if len(models) == 1 else 'No'} |"
        shutil.rmtree(folder / "table")


PARTS: dict[str, Callable[[Path, Path], Iterator[str]]] = {
    "sizes": sizes,
    "sync": sync,
    "sources": sources,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}")
    parser.add_argument("--tables", type=Path, required=True, help="has flights-3m.parquet")
    parser.add_argument("--scratch", type=Path, help="where the tables go; they are deleted after")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
            for line in PARTS[part](Path(home).absolute(), arguments.tables):
                print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
