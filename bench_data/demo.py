"""Builds, trains and predicts on a table of twice the memory limit, through the command line."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from .commands import LIMIT_MIB, Outcome, generate, run_command

_COLUMNS = 28


def _step(arguments: str, folder: Path) -> Outcome:
    arguments += f" --memory-limit {LIMIT_MIB}MiB"
    print(f"\n$ ooc-boost {arguments}", flush=True)
    outcome = run_command(arguments, folder)
    print(outcome.output, end="", flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    size = options.rows * _COLUMNS * 4 / 1e9
    print(f"Generating {options.rows:,} rows of {_COLUMNS} columns: {size:.2f} GB as float32.")
    training = f"train store --rounds {options.rounds} --valid valid.parquet"
    scoring = "test.parquet --metric auc --metric logloss --json"
    steps = {
        "build": "build train.parquet -o store --label label",
        "train": f"{training} -o model.json --report model.run",
        "train on samples": f"{training} -o sampled.json --report sampled.run "
        f"--sample-rows {options.rows // 10}",
        "predict": "predict model.json test.parquet -o scores.parquet --keep label",
        "evaluate": f"evaluate model.json {scoring}",
        "evaluate on samples": f"evaluate sampled.json {scoring}",
    }
    tables = {"train": options.rows, "valid": options.rows // 50, "test": options.rows // 10}
    with tempfile.TemporaryDirectory(prefix="ooc-boost-demo-") as folder:
        sys.stdout.flush()
        for seed, (name, rows) in enumerate(tables.items()):
            generate(f"higgs {rows} {name}.parquet --seed={seed}", Path(folder))
        results = {step: _step(command, Path(folder)) for step, command in steps.items()}
        runs = [
            json.loads(Path(folder, f"{name}.run").read_text()) for name in ("model", "sampled")
        ]
    print(f"\n{'step':20}{'seconds':>8}{'peak MiB':>10}")
    for step, outcome in results.items():
        print(f"{step:20}{outcome.seconds:8.1f}{outcome.peak_mib:10.0f}")
    print()
    evaluations = {"All rows": "evaluate", "Samples of a tenth": "evaluate on samples"}
    for (title, step), run in zip(evaluations.items(), runs, strict=True):
        scores = json.loads(results[step].output)
        print(
            f"{title}: {run['passes']} passes in {run['seconds']['boost']:.1f} s. "
            f"Held-out AUC {scores['auc']:.4f}, log loss {scores['logloss']:.4f}."
        )
    peak = max(outcome.peak_mib for outcome in results.values())
    print(f"Peak memory {peak:.0f} MiB, with a limit of {LIMIT_MIB} MiB.")
    if peak > LIMIT_MIB:
        sys.exit("The limit was exceeded.")


if __name__ == "__main__":
    main()
