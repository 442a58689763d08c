"""Running the command line as a user would, with its peak memory by the system's count."""

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

LIMIT_MIB = 512

# Linux counts a parent's memory in its child's peak, so a tiny process stands in between.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Outcome(NamedTuple):
    output: str
    seconds: float
    peak_mib: float
    errors: str


def run_command(
    arguments: str, folder: Path, environment: dict[str, str] | None = None, status: int = 0
) -> Outcome:
    """Run `ooc-boost` in `folder`, and raise unless it exits with `status`.

    If it is to fail, its standard error is returned. Otherwise that is shown.
    """
    command = [
        sys.executable,
        "-c",
        _LAUNCHER,
        sys.executable,
        "-m",
        "ooc_boost",
        *arguments.split(),
    ]
    began = time.perf_counter()
    errors = subprocess.PIPE if status else None
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
    )
    seconds = time.perf_counter() - began
    if done.returncode != status:
        raise subprocess.CalledProcessError(done.returncode, arguments, done.stdout, done.stderr)
    *output, peak = done.stdout.splitlines(keepends=True)
    return Outcome("".join(output), seconds, float(peak), done.stderr or "")


def quoted_limit(arguments: str, folder: Path, environment: dict[str, str] | None = None) -> int:
    """Return the MiB that a command asks for when its memory limit is far too low."""
    refusal = run_command(f"{arguments} --memory-limit=1MB", folder, environment, status=1).errors
    quote = re.search(r"needs a memory limit of ([\d,]+) MiB", refusal)
    if quote is None:
        raise RuntimeError(f"The command was not refused for its memory limit: {refusal}")
    return int(quote[1].replace(",", ""))


def generate(arguments: str, folder: Path) -> None:
    """Write a table with `bench_data.tables`, whose memory goes back to the system afterwards."""
    shape, rows, name, *options = arguments.split()
    command = [sys.executable, "-m", "bench_data.tables", shape, rows, str(folder / name), *options]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
