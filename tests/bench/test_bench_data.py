import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from bench_data.tables import SHAPES, batches


@pytest.mark.parametrize("shape", SHAPES)
def test_tables_follow_their_seed(shape):
    first, again, other = (pa.Table.from_batches(batches(shape, 500, 40, s)) for s in (1, 1, 2))
    assert first.shape == (500, 41)
    assert first.equals(again)
    assert not first.equals(other)
    assert len(first["label"].unique()) > 1


def test_the_demo_runs_under_its_limit():
    command = [sys.executable, "-m", "bench_data.demo", "--rows=200000", "--rounds=10"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    (all_passes, all_auc), (passes, auc) = re.findall(r"(\d+) passes .* AUC ([\d.]+),", done.stdout)
    assert (int(all_passes), int(passes)) == (60, 1)
    assert min(float(all_auc), float(auc)) > 0.65
