"""SIGKILL at seeded points of builds, refreshes and training. Each, run again, must not change."""

import argparse
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import ooc_boost as ob
from ooc_boost.cli import main as cli

from .tables import write_table

_COLUMNS = "-o store --label label --quiet --scratch scratch"
_PARAMS = {"subsample": 0.5, "colsample_bytree": 0.5, "max_depth": 4, "eta": 1.0, "lambda": 0}
_TRAININGS = {
    "train": _PARAMS,
    "train on samples": _PARAMS | {"sample_rows": 5000, "resample_every": 3},
}
_ROUNDS = 60
_PATIENCE = 5
STEPS = {
    "build": f"build ../events/day=[12] {_COLUMNS}",
    "append": f"build ../events/day=[123] --append {_COLUMNS}",
    "sync": f"build ../events/day=[234] --sync {_COLUMNS}",
}
for _step, _params in _TRAININGS.items():
    STEPS[_step] = (
        "train store -o model.json --checkpoint checkpoint --valid ../valid --quiet "
        f"--scratch scratch --rounds {_ROUNDS} --early-stopping-rounds {_PATIENCE} "
        + " ".join(f"-p {name}={value}" for name, value in _params.items())
    )
_PRELOADED = ["bench_data.kills", "ooc_boost.cli.training", "numba.np.arraymath"]
_FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


class _Ending(NamedTuple):
    status: int | None
    output: str


class Trials:
    """A run without kills comes first. It saves the state before each step, and counts events."""

    def __init__(self, folder: Path, day_rows: int = 75_000) -> None:
        self._folder = folder
        for day in (1, 2, 3, 4):
            write_table(
                _made(folder / "events" / f"day={day}") / "part.parquet",
                "mixed",
                day_rows,
                35,
                seed=day,
            )
        write_table(_made(folder / "valid" / "day=3") / "part.parquet", "mixed", 5000, 35, seed=5)
        self._valid = ob.build_store(folder / "valid", folder / "valid.store", label="label")
        work = _made(folder / "work" / "scratch").parent
        self._events = {}
        self._expected = {}
        for step in STEPS:
            shutil.copytree(work, folder / f"before-{step}")
            self._events[step] = int(self._run(step, 0, 0).output.split()[-1])
            self._expected[step] = self._model_of(work / "store", step)
            shutil.rmtree(work / "checkpoint", ignore_errors=True)  # The next training has its own.

    def kill(self, step: str, seed: int) -> bool:
        """False if the command ended before its kill. Anything wrong raises an error."""
        work = self._folder / "work"
        draws = random.Random(f"{step} {seed}")
        shutil.rmtree(work)
        shutil.copytree(self._folder / f"before-{step}", work)
        # With a delay, the kill lands within whatever follows the event.
        point = draws.randint(1, self._events[step]), draws.choice([0, draws.random() / 200])
        if self._run(step, *point).status != -signal.SIGKILL:
            return False
        if step != "build":  # The store must be whole, as the old version or as the new one.
            ob.open_store(work / "store").verify()
        again = self._run(step, 0, 0)
        if again.status and not (step == "build" and "already exists" in again.output):
            raise RuntimeError(f"{step} failed after a kill at {point}: {again.output}")
        if step in _TRAININGS:
            is_same = (work / "model.json").read_bytes() == self._expected[step]
        else:
            is_same = self._model_of(work / "store", step) == self._expected[step]
        if not is_same:
            raise RuntimeError(f"A kill of {step} at {point} changed the model.")
        if left := [*work.rglob(".ooc-boost-*")]:
            raise RuntimeError(f"A kill of {step} at {point} left {left}.")
        return True

    def _run(self, step: str, event: int, delay: float) -> _Ending:
        """Run a step in a process of its own, which dies at that event unless it is 0."""
        # Forked from a server that has imported everything, since that takes longer than a step.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        log = self._folder / "log"
        arguments = STEPS[step].split(), self._folder / "work", log, dict(os.environ), event, delay
        process = context.Process(target=_run_until, args=arguments)
        process.start()
        process.join()
        return _Ending(process.exitcode, log.read_text())

    def _model_of(self, store: Path, step: str) -> bytes:
        params = _TRAININGS.get(step, _PARAMS) | {"verbosity": 0}
        evals = [(self._valid, "valid")]
        model = ob.train(params, store, _ROUNDS, evals=evals, early_stopping_rounds=_PATIENCE)
        model.save_model(path := self._folder / "model.json")
        return path.read_bytes()


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True)
    return folder


def _run_until(
    arguments: list[str],
    folder: Path,
    log: Path,
    environment: dict[str, str],
    last_event: int,
    delay: float,
) -> None:
    """Run the command line, and die at a numbered use of a file in the working `folder`.

    What it prints goes to `log`, and ends with the number of those uses.
    """
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["ooc-boost", *arguments]
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    events = itertools.count(1)
    here = os.getcwd()

    def count(event: str, arguments: tuple[object, ...]) -> None:
        path = str(arguments[0]) if event in _FILE_EVENTS else "/"
        if (path.startswith(here) or not os.path.isabs(path)) and next(events) == last_event:
            timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            timer.start() if delay else timer.run()

    sys.addaudithook(count)
    try:
        cli.main()
    finally:
        print(next(events) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    wanted = parser.parse_args().kills
    kills: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder).resolve())
        for seed, step in enumerate(itertools.cycle(STEPS)):
            if kills.total() == wanted:
                break
            kills[step] += trials.kill(step, seed)
    print(f"{wanted} kills, each followed by the same model: {dict(kills)}")


if __name__ == "__main__":
    main()
