"""A small table from command to model: with an empty kernel cache, and then with a full one."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from .commands import run_command

_REPEATS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True, help="a folder with adult.parquet")
    table = parser.parse_args().tables.resolve() / "adult.parquet"
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-") as name:
        (folder := Path(name)).joinpath("t.parquet").symlink_to(table)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
        arguments = "train t.parquet --label income --objective binary:logistic -o m.json --quiet"
        first, *later = (
            run_command(arguments, folder, environment).seconds for _ in range(1 + _REPEATS)
        )
    print(f"A first run takes {first:.1f} s, and a later one {statistics.median(later):.1f} s.")


if __name__ == "__main__":
    main()
