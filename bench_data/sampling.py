"""How soon `sample_rows` reaches the held-out loss of training on all rows.

Beside it run XGBoost on one uniform sample of the same size and, on the first table, XGBoost's
external memory on all rows.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xgboost as xgb

import ooc_boost as ob
from ooc_storage.arrays import Array
from ooc_storage.runtime.memory import peak_memory
from ooc_storage.sizes import MIB

from .chart import draw_losses
from .commands import LIMIT_MIB, generate, run_command
from .page_cache import evicting
from .streaming import external_memory_matrix

TARGET_ROUNDS = 150
# The slowest contestants grow the same trees on all rows, or nearly, so only this many are timed.
_TIMED_ROUNDS = 10
_HELD_OUT_ROWS = 2_000_000
_COMMON = f"--memory-limit {LIMIT_MIB}MiB --threads 2 --scratch . --quiet"


class Table(NamedTuple):
    rows: int  # Generated, in the shape of the table's name. Flights are real, and have 0.
    sample_rows: int
    sampled_rounds: int  # How long the contestants on samples get to reach the target.
    depth: int = 6

    @property
    def params(self) -> dict[str, Any]:
        return {"objective": "binary:logistic", "max_depth": self.depth, "learning_rate": 0.1}


TABLES = {
    "higgs": Table(50_000_000, 2_000_000, 300),
    "rare": Table(20_000_000, 1_000_000, 300),
    "clicks": Table(20_000_000, 1_000_000, 300),
    "flights": Table(0, 270_000, 1200, depth=8),
}


class Curve(NamedTuple):
    """One contestant's run. The arrays have the totals so far after each round."""

    name: str
    prepare_seconds: float
    seconds: Array
    losses: Array
    passes: Array | None = None
    peak_mib: float | None = None

    def rounds_to(self, target: float) -> int | None:
        """The fewest rounds after which the loss is at most `target`, if it ever is."""
        reached = np.flatnonzero(self.losses <= target)
        return int(reached[0]) + 1 if len(reached) else None


def write_flights(source: Path, folder: Path) -> None:
    """Whether a flight is over 15 minutes late, with a random tenth held out."""
    table = pq.read_table(source)
    when = table["date"]
    columns = {
        "day": pc.day_of_year(when),
        "time": pc.add(pc.multiply(pc.hour(when), 60), pc.minute(when)),
        **{name: table[name] for name in ("distance", "origin", "destination")},
        "label": pc.greater(table["delay"], 15).cast(pa.int8()),
    }
    is_held_out = np.random.default_rng(0).random(len(table)) < 0.1
    pq.write_table(pa.table(columns).filter(~is_held_out), folder / "table.parquet")
    pq.write_table(pa.table(columns).filter(is_held_out), folder / "held_out.parquet")


class Contest:
    """The runs on one table, whose files are in `folder`."""

    def __init__(self, table: Table, folder: Path) -> None:
        self._table = table
        self._folder = folder
        self._sampling = f"--sample-rows {table.sample_rows}"
        run_command(f"build held_out.parquet -o small --label label {_COMMON}", folder)
        self._train("small", 26, "--sample-rows 10K")  # Compiles the kernels.
        building = run_command(f"build table.parquet -o store --label label {_COMMON}", folder)
        self._prepare_seconds = building.seconds + self._train("store", 0)[0]["seconds"]["prepare"]
        # XGBoost gets the same categories as ours have.
        self._encoder = ob.load_model(folder / "model.json")
        self._held_out = self._matrix(pq.read_table(folder / "held_out.parquet"))

    def curves(self, is_timed_in_full: bool) -> Iterator[Curve]:
        """Run the contestants in turn. The first is training on all rows, which sets the target."""
        all_rows = self._ours("all rows", TARGET_ROUNDS)
        yield all_rows
        rounds = self._table.sampled_rounds
        yield self._ours("`sample_rows`", rounds, self._sampling)
        yield self._xgboost_on_one_sample()
        if not is_timed_in_full:
            return
        yield _projected(self._ours("all rows, cold", _TIMED_ROUNDS, is_cold=True), all_rows)
        yield self._ours("`sample_rows`, cold", rounds, self._sampling, is_cold=True)
        yield _projected(self._xgboost_on_all_rows(), all_rows)._replace(passes=None)

    def _train(self, store: str, rounds: int, options: str = "") -> tuple[dict[str, Any], float]:
        """Return the run's report, and its peak in MiB."""
        params = " ".join(f"-p {name}={value}" for name, value in self._table.params.items())
        # XGBoost's sample would otherwise get rates that are fitted on all rows' labels.
        params += " -p category_encoding=native"
        command = f"train {store} -o model.json --report run.json --rounds {rounds} {params}"
        outcome = run_command(f"{command} {options} {_COMMON}", self._folder)
        return json.loads((self._folder / "run.json").read_text()), outcome.peak_mib

    def _ours(self, name: str, rounds: int, options: str = "", is_cold: bool = False) -> Curve:
        with evicting(self._folder) if is_cold else nullcontext():
            report, peak_mib = self._train("store", rounds, options)
        # The passes are spread evenly over the run, and each comes before the rounds it serves.
        passes = np.ceil(np.arange(1, rounds + 1) * report["passes"] / rounds)
        seconds = np.cumsum(report["round_seconds"])
        losses = self._losses(xgb.Booster(model_file=self._folder / "model.json"))
        return Curve(f"ooc-boost, {name}", self._prepare_seconds, seconds, losses, passes, peak_mib)

    def _xgboost_on_one_sample(self) -> Curve:
        began = time.perf_counter()
        file = pq.ParquetFile(self._folder / "table.parquet")
        share = self._table.sample_rows / file.metadata.num_rows
        random = np.random.default_rng(0)
        drawn = [batch.filter(random.random(len(batch)) < share) for batch in file.iter_batches()]
        sample = self._matrix(pa.Table.from_batches(drawn))
        booster, prepare, seconds = _timed(self._table, sample, self._table.sampled_rounds, began)
        name = "XGBoost, one uniform sample"
        return Curve(name, prepare, seconds, self._losses(booster), np.ones(len(seconds)))

    def _xgboost_on_all_rows(self) -> Curve:
        command = [sys.executable, "-m", "bench_data.sampling", "--external", str(self._folder)]
        prepare, seconds, peak = json.loads(subprocess.check_output(command).splitlines()[-1])
        losses = self._losses(xgb.Booster(model_file=self._folder / "xgboost.json"))
        name = "XGBoost, external memory"
        return Curve(name, prepare, np.array(seconds), losses, peak_mib=peak / MIB)

    def _matrix(self, table: pa.Table) -> xgb.DMatrix:
        features = self._encoder.transform(table)
        return xgb.DMatrix(features, table["label"].to_numpy(), enable_categorical=True)

    def _losses(self, booster: xgb.Booster) -> Array:
        """The held-out log loss after each round."""
        held_out = self._held_out
        signs = 1 - 2 * held_out.get_label().astype(np.float64)
        held_out.set_base_margin(np.empty(0))
        losses = []
        for number in range(booster.num_boosted_rounds()):
            # A slice has only that round's tree, and goes on from the margins so far.
            margins = booster[number].predict(held_out, output_margin=True, validate_features=False)
            held_out.set_base_margin(margins)
            losses.append(np.logaddexp(0, signs * margins).mean())
        return np.array(losses)


def _projected(start: Curve, all_rows: Curve) -> Curve:
    """Return `all_rows` at the pace that `start` has after its first two rounds."""
    seconds = np.diff(start.seconds[1:]).mean() * np.arange(1, TARGET_ROUNDS + 1)
    name = f"{start.name} (projected)"
    return start._replace(
        name=name, seconds=seconds, losses=all_rows.losses, passes=all_rows.passes
    )


def _timed(table: Table, data: Any, rounds: int, began: float) -> tuple[xgb.Booster, float, Array]:
    """Train XGBoost. Return it, the seconds from `began` to its first round, and its own totals."""
    ends = []

    class Clock(xgb.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            ends.append(time.perf_counter())
            return False

    booster = xgb.train(table.params | {"nthread": 2}, data, rounds, callbacks=[Clock()])
    # What the first round takes beyond the second counts as preparation.
    start = 2 * ends[0] - ends[1]
    return booster, start - began, np.array(ends) - start


def train_in_external_memory(folder: Path) -> None:
    """Train XGBoost on all rows, in this process, and print its times and its peak."""
    began = time.perf_counter()
    data = external_memory_matrix(folder / "table.parquet", folder)
    booster, prepare, seconds = _timed(TABLES["higgs"], data, _TIMED_ROUNDS, began)
    booster.save_model(folder / "xgboost.json")
    print(json.dumps([prepare, seconds.tolist(), peak_memory()]))


def describe(curve: Curve, target: float) -> str:
    """Return the curve's row of the table."""
    rounds = curve.rounds_to(target)
    cells = [curve.name, f"{curve.prepare_seconds:.0f}"]
    if rounds is None:
        cells += [f"over {len(curve.losses)}", f"over {curve.seconds[-1]:,.0f}", ""]
    else:
        passes = "" if curve.passes is None else f"{math.ceil(curve.passes[rounds - 1]):,}"
        cells += [f"{rounds}", f"{curve.seconds[rounds - 1]:,.1f}", passes]
    cells.append(f"{curve.losses.min():.5f} at {curve.losses.argmin() + 1}")
    cells.append("" if curve.peak_mib is None else f"{curve.peak_mib:,.0f}")
    return f"| {' | '.join(cells)} |"


def run_table(name: str, table: Table, folder: Path, real: Path, chart: Path | None) -> None:
    if table.rows:
        generate(f"{name} {table.rows} table.parquet", folder)
        generate(f"{name} {min(table.rows, _HELD_OUT_ROWS)} held_out.parquet --seed=1", folder)
    else:
        write_flights(real / "flights-3m.parquet", folder)
    print(f"\n{name}, samples of {table.sample_rows:,} rows.\n")
    print("| Contestant | Prepare, s | Trees | Time, s | Passes | Best loss | Peak, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    curves = []
    for curve in Contest(table, folder).curves(is_timed_in_full=name == "higgs"):
        curves.append(curve)
        print(describe(curve, target=curves[0].losses.min()), flush=True)
    if chart is not None and name == "higgs":
        warm = {c.name: (c.seconds, c.losses) for c in curves[:3]}
        draw_losses(warm, curves[0].losses.min(), chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)}")
    parser.add_argument("--tables", type=Path, help="the folder of flights-3m.parquet")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the generated rows")
    parser.add_argument("--chart", type=Path, help="where to draw the losses on higgs, as SVG")
    parser.add_argument("--scratch", type=Path, help="where the tables go; they are deleted after")
    parser.add_argument("--external", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.external:
        train_in_external_memory(arguments.external)
        return
    if "flights" in arguments.names and arguments.tables is None:
        parser.error("flights needs --tables")
    for name in arguments.names:
        table = TABLES[name]
        if table.rows:
            rows, sample_rows = (int(size * arguments.scale) for size in table[:2])
            table = table._replace(rows=rows, sample_rows=sample_rows)
        with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
            run_table(name, table, Path(home).absolute(), arguments.tables, arguments.chart)


if __name__ == "__main__":
    main()
