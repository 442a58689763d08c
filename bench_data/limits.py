"""Peak memory of every command at its least limit and at 512 MiB, on tables that strain it."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from .commands import LIMIT_MIB, generate, quoted_limit, run_command


class Case(NamedTuple):
    table: str  # The arguments of `bench_data.tables`, without the path.
    training: str = ""
    metric: str = "auc"
    building: str = ""
    predicting: str = ""

    def generate(self, folder: Path) -> None:
        """Write the case's table."""
        shape, rows, *options = self.table.split()
        generate(" ".join([shape, rows, "table.parquet", *options]), folder)


CASES = {
    "5M": Case("higgs 5000000"),
    "20M": Case("higgs 20000000"),
    "50M": Case("higgs 50000000"),
    "100Mx4": Case("higgs 100000000 --width=4"),
    "200Kx5000": Case("wide 200000 --width=5000"),
    "depth-12": Case("higgs 5000000", "--max-depth 12"),
    "26-classes": Case("letters 2000000", metric="mlogloss"),
    "one-row-group": Case("higgs 19000000 --group-rows=19000000"),
    "unique-text": Case("unique 5000000"),
    "ids": Case("visitors 10000000", "--valid-fraction 0.1"),
    "approx": Case("higgs 5000000", "--tree-method approx --valid store --metric auc"),
    "local": Case("higgs 5000000", "--tree-method approx -p proposal=local -p sketch_eps=0.05"),
    "goss": Case("higgs 20000000", "-p sampling_method=goss --learning-rate 0.5"),
    "samples": Case("higgs 20000000", "--sample-rows 4M -p resample_every=2 --valid-fraction 0.05"),
    "lossguide": Case("higgs 5000000", "-p grow_policy=lossguide -p max_leaves=255 --max-depth 0"),
    "onehot": Case("onehot 2000000", "-p subsample=0.5"),
    "ranking": Case(
        "searches 10000000",
        "--objective rank:ndcg --valid-fraction 0.2",
        "ndcg@10",
        "--group query",
    ),
    "quantile": Case(
        "searches 10000000",
        "--objective reg:quantileerror -p quantile_alpha=0.6 --where day<80 --valid-where day>=80",
        "quantile",
        "--keep day --exclude query",
    ),
    "9-quantiles": Case(
        "lifetimes 5000000",
        "--objective reg:quantileerror -p quantile_alpha=[0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9]",
        "quantile",
        "--exclude upper",
    ),
    "10-labels": Case(
        "wide 3000000 --width=37",
        "--sample-rows 1M --valid-fraction 0.1",
        "rmse",
        " ".join(f"--label x{number}" for number in range(9)),
    ),
    "survival": Case(
        "lifetimes 10000000", "--objective survival:aft", "aft-nloglik", "--label upper"
    ),
    "map": Case("searches 10000000", "--objective rank:map", "map@10", "--group query"),
    "contributions": Case("wide 200000", predicting="--contributions"),
}


STEPS = ("build", "train", "predict", "evaluate")


class Peak(NamedTuple):
    limit_mib: int
    peak_mib: float


class Result(NamedTuple):
    peaks: dict[str, Peak]  # By command.
    round_seconds: float
    passes: float  # For each round.


def run_case(
    case: Case, folder: Path, rounds: int, own_cache: bool, limit_mib: int | None = LIMIT_MIB
) -> Result:
    """Run the four commands on the table in `folder`, and return their peaks.

    With `own_cache`, their kernels are cached in `folder`, so a first run there compiles them.
    Without `limit_mib`, each command gets the limit that its own refusal quotes.
    """
    shutil.rmtree(folder / "store", ignore_errors=True)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")} if own_cache else None
    arguments = {
        "build": f"table.parquet -o store --label label {case.building}",
        "train": f"store -o model.json --rounds {rounds} --report run.json {case.training}",
        "predict": f"model.json table.parquet -o scores.parquet {case.predicting}",
        "evaluate": f"model.json table.parquet --metric {case.metric}",
    }
    peaks = {}
    for step in STEPS:
        command = f"{step} {arguments[step]} --threads 2 --scratch . --quiet"
        limit = limit_mib or quoted_limit(command, folder, environment)
        outcome = run_command(f"{command} --memory-limit {limit}MiB", folder, environment)
        peaks[step] = Peak(limit, outcome.peak_mib)
    report = json.loads((folder / "run.json").read_text())
    later_rounds = report["round_seconds"][1:]
    return Result(peaks, sum(later_rounds) / len(later_rounds), report["passes"] / rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--scratch", type=Path, help="where the tables go; they are deleted after")
    arguments = parser.parse_args()
    print(f"| Case | {' | '.join(STEPS)} | Under {LIMIT_MIB} MiB | s a round | Passes a round |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in arguments.cases:
        case = CASES[name]
        with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
            folder = Path(home)
            case.generate(folder)
            least = run_case(case, folder, arguments.rounds, own_cache=True, limit_mib=None)
            usual = run_case(case, folder, arguments.rounds, own_cache=True, limit_mib=LIMIT_MIB)
        cells = [name, *(f"{peak:.0f} of {limit}" for limit, peak in least.peaks.values())]
        cells.append(" / ".join(f"{peak:.0f}" for _, peak in usual.peaks.values()))
        cells += [f"{usual.round_seconds:.2f}", f"{usual.passes:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
