"""SIGKILL at seeded points of build, append and train. Run again, each must give the same model."""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import ooc_boost as ob
from ooc_boost.cli import main as cli

from .tables import write_table

_COLUMNS = "-o store --label label --quiet --scratch scratch"
_PARAMS = {"subsample": 0.5, "colsample_bytree": 0.5, "max_depth": 4, "eta": 1.0, "lambda": 0}
_ROUNDS = 60
_PATIENCE = 5
STEPS = {
    "build": f"build ../events/day=[12] {_COLUMNS}",
    "append": f"build ../events --append {_COLUMNS}",
    "train": "train store -o model.json --checkpoint checkpoint --valid ../valid --quiet "
    f"--scratch scratch --rounds {_ROUNDS} --early-stopping-rounds {_PATIENCE} "
    + " ".join(f"-p {name}={value}" for name, value in _PARAMS.items()),
}
_FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


class Trials:
    """A run without kills comes first. It saves the state before each step, and counts events."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for day in (1, 2, 3):
            write_table(
                _made(folder / "events" / f"day={day}") / "part.parquet",
                "mixed",
                75_000,
                35,
                seed=day,
            )
        write_table(_made(folder / "valid" / "day=3") / "part.parquet", "mixed", 5000, 35, seed=4)
        ob.build_store(folder / "events", folder / "whole", label="label")
        self._valid = ob.build_store(folder / "valid", folder / "valid.store", label="label")
        self._expected = self._model_of(folder / "whole")
        work = _made(folder / "work" / "scratch").parent
        self._events = {}
        for step in STEPS:
            shutil.copytree(work, folder / f"before-{step}")
            self._events[step] = int(self._run(step, 0, 0).stdout.split()[-1])

    def kill(self, step: str, seed: int) -> bool:
        """False if the command ended before its kill. Anything wrong raises an error."""
        work = self._folder / "work"
        draws = random.Random(f"{step} {seed}")
        shutil.rmtree(work)
        shutil.copytree(self._folder / f"before-{step}", work)
        # With a delay, the kill lands within whatever follows the event.
        point = draws.randint(1, self._events[step]), draws.choice([0, draws.random() / 200])
        if self._run(step, *point).returncode != -signal.SIGKILL:
            return False
        again = self._run(step, 0, 0)
        if again.returncode and not (step == "build" and "already exists" in again.stderr):
            raise RuntimeError(f"{step} failed after a kill at {point}: {again.stderr}")
        if step == "build":
            ob.build_store(self._folder / "events", work / "store", label="label", append=True)
        model = (
            (work / "model.json").read_bytes()
            if step == "train"
            else self._model_of(work / "store")
        )
        if model != self._expected:
            raise RuntimeError(f"A kill of {step} at {point} changed the model.")
        if left := [*work.rglob(".ooc-boost-*")]:
            raise RuntimeError(f"A kill of {step} at {point} left {left}.")
        return True

    def _run(self, step: str, event: int, delay: float) -> "subprocess.CompletedProcess[str]":
        script = f"from bench_data.kills import run_until; run_until({event}, {delay})"
        paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        return subprocess.run(
            [sys.executable, "-c", script, *STEPS[step].split()],
            cwd=self._folder / "work",
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            capture_output=True,
            text=True,
            check=False,
        )

    def _model_of(self, store: Path) -> bytes:
        params = _PARAMS | {"verbosity": 0}
        evals = [(self._valid, "valid")]
        model = ob.train(params, store, _ROUNDS, evals=evals, early_stopping_rounds=_PATIENCE)
        model.save_model(path := self._folder / "model.json")
        return path.read_bytes()


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True)
    return folder


def run_until(last_event: int, delay: float) -> None:
    """Run the command line, and die at a numbered use of a file in the working folder."""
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
