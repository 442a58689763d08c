"""The encoders: the trials behind their defaults, and their time and memory on 50M rows."""

import argparse
import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import ooc_boost as ob

from .commands import LIMIT_MIB, generate, run_command

_ROWS = 50_000_000
_RUNS = {
    "`category_encoding=native`, without the time": "-p category_encoding=native --exclude time",
    "The defaults": "",
    "The defaults, on 1 thread under 2 GiB": "--threads 1 --memory-limit 2GiB",
    "`--sample-rows 2M`": "--sample-rows 2M",
}
# The rows, the categories of each of two columns, and the share of rows that are positive.
_TRIALS = [
    (200_000, 16, 0.3),
    (200_000, 64, 0.3),
    (200_000, 256, 0.3),
    (200_000, 1024, 0.3),
    (2_000_000, 64, 0.3),
    (2_000_000, 256, 0.3),
    (2_000_000, 1024, 0.3),
    (2_000_000, 64, 0.02),
    (2_000_000, 256, 0.02),
]


def scale(folder: Path) -> Iterator[str]:
    """Train 3 rounds on a table with 20M distinct ids. Each run starts without caches."""
    generate(f"visitors {_ROWS} table.parquet", folder)
    common = f"--memory-limit {LIMIT_MIB}MiB --threads 2 --scratch . --quiet"
    built = run_command(f"build table.parquet -o store --label label {common}", folder)
    yield "| Run | Prepare, s | With the build, s | Peak, MiB | Model, MB | Its hash |"
    yield "|---|--:|--:|--:|--:|---|"
    yield f"| The build | | {built.seconds:.0f} | {built.peak_mib:.0f} | | |"
    for name, options in _RUNS.items():
        for cache in folder.glob("store/data-*/cache"):
            shutil.rmtree(cache)
        command = f"train store -o model.json --rounds 3 --report run.json {common} {options}"
        peak = run_command(command, folder).peak_mib
        seconds = json.loads((folder / "run.json").read_text())["seconds"]["prepare"]
        model = (folder / "model.json").read_bytes()
        times = f"{seconds:.0f} | {seconds + built.seconds:.0f}"
        digest = hashlib.sha256(model).hexdigest()[:8]
        yield f"| {name} | {times} | {peak:.0f} | {len(model) / 1e6:.1f} | {digest} |"


def _two_ids(rows: int, categories: int, positives: float) -> pa.Table:
    """Each category has an effect of its own, and one that depends on a number."""
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    log_odds = np.log(positives / (1 - positives)) + 0.5 * x
    columns = {"x": x}
    for name in ("a", "b"):
        codes = (categories * random.random(rows) ** 2).astype(int)
        levels, slopes = 0.4 * random.normal(size=(2, categories))
        log_odds += levels[codes] + 0.5 * slopes[codes] * x
        columns[name] = codes
    return pa.table(columns | {"label": log_odds + random.logistic(size=rows) > 0})


def trials(folder: Path) -> Iterator[str]:
    """Set native splits beside rates."""
    yield "| Rows | Categories | Positives each | Native | Rates | `auto` |"
    yield "|--:|--:|--:|--:|--:|---|"
    for rows, categories, positives in _TRIALS:
        table = _two_ids(rows, categories, positives)
        store = ob.build_store(
            table, folder / "store", label="label", categorical=["a", "b"], overwrite=True
        )
        losses = []
        for encoding in ("native", "rates"):
            params = {"category_encoding": encoding}
            scores: dict[str, dict[str, list[float]]] = {}
            ob.train(
                params, store, 100, valid_fraction=0.2, evals_result=scores, verbose_eval=False
            )
            losses.append(f"{scores['valid']['logloss'][-1]:.4f}")
        chosen = ob.train({}, store, 0, valid_fraction=0.2).info()["features"][1]
        each = 0.8 * np.sum(table["label"]) / categories
        cells = [f"{rows:,}", f"{categories:,}", f"{each:,.0f}", *losses]
        yield f"| {' | '.join(cells)} | {chosen.get('encoder', 'native')} |"


PARTS: dict[str, Callable[[Path], Iterator[str]]] = {"trials": trials, "scale": scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}")
    parser.add_argument("--scratch", type=Path, help="where the tables go; they are deleted after")
    arguments = parser.parse_args()
    logging.getLogger("ooc_boost").setLevel(logging.ERROR)
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-", dir=arguments.scratch) as home:
            for line in PARTS[part](Path(home).absolute()):
                print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
