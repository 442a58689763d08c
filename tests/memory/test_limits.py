"""Commands under their memory limits. Peaks are the system's, for a process of its own."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.commands import LIMIT_MIB, quoted_limit, run_command
from bench_data.limits import Case, run_case
from bench_data.tables import batches, write_table
from ooc_boost.kernels import training_compiler
from ooc_boost.model.loading import read_model_file
from ooc_boost.model.saving import write_model
from ooc_boost.objectives.regression import SquaredError
from ooc_boost.params import parse_params
from ooc_boost.store import blocks_of
from ooc_boost.training.config import TrainingConfig
from ooc_boost.training.dataset_statistics import DatasetStatistics
from ooc_boost.training.demands import Demand
from ooc_boost.training.loop import RunRecord
from ooc_boost.training.memory_plan import MemoryPlan
from ooc_boost.training.trainer import train_model
from ooc_boost.training.workload import Workload
from ooc_boost.tree.forest import ForestSize
from ooc_storage.runtime.communicator import SINGLE_PROCESS
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB

# Each would break this limit if it were held whole, or read with pyarrow's defaults.
SMALL_LIMIT_MIB = 448
SMALL_CASES = {
    "many rows": Case("higgs 14000000 --width=2"),
    "samples": Case(
        "higgs 1200000 --width=8", "--sample-rows 1M -p resample_every=1 --valid-fraction 0.1"
    ),
    "wide": Case("wide 2000 --width=5000", "--max-depth 8"),
    "deep": Case("higgs 300000", "--max-depth 12"),
    "26 classes": Case("letters 700000 --width=8", "--max-depth 4", "mlogloss"),
    "12 labels": Case(
        "wide 400000 --width=16",
        "--objective reg:absoluteerror --max-depth 3 --valid-fraction 0.1",
        "mae",
        " ".join(f"--label x{number}" for number in range(11)),
    ),
    "one row group": Case("higgs 3000000 --group-rows=3000000"),
    "unique text": Case("unique 2000000 --width=4"),
}
# It has the most kernels to compile: those of ranking, approx, goss, views and contributions.
RANKING = Case(
    "searches 1000000 --width=20",
    "--objective rank:ndcg --valid-fraction 0.2 --tree-method approx "
    "-p sampling_method=goss --learning-rate 1",
    "ndcg@10",
    "--group query",
    "--contributions",
)


@pytest.mark.own_kernel_cache
def test_every_command_stays_under_the_limit_that_it_quotes_while_it_compiles(tmp_path, extra_mib):
    RANKING.generate(tmp_path)
    peaks = run_case(RANKING, tmp_path, rounds=2, own_cache=True, limit_mib=None).peaks
    for limit, peak in peaks.values():
        assert 0.7 * limit < peak < limit <= LIMIT_MIB + extra_mib
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", SMALL_CASES)
def test_every_command_stays_under_the_limit(name, tmp_path, extra_mib):
    SMALL_CASES[name].generate(tmp_path)
    peaks = run_case(
        SMALL_CASES[name],
        tmp_path,
        rounds=2,
        own_cache=False,
        limit_mib=SMALL_LIMIT_MIB + extra_mib,
    ).peaks
    assert not {step: peak for step, (limit, peak) in peaks.items() if peak >= limit}
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_the_limit_that_a_refusal_names_works_and_gives_the_same_model(method, cli, tmp_path):
    table = write_table(tmp_path / "t.parquet", "mixed", 300_000)
    arguments = f"train {table} --label label --rounds 3 --tree-method {method} --quiet -o"
    cli(*arguments.split(), tmp_path / "roomy.json")
    limit = quoted_limit(f"{arguments} m.json", tmp_path)
    tight = run_command(f"{arguments} tight.json --memory-limit {limit}MiB", tmp_path)
    assert tight.peak_mib < limit
    assert (tmp_path / "tight.json").read_bytes() == (tmp_path / "roomy.json").read_bytes()


def test_a_large_model_is_refused_or_stays_under_the_limit(store_of, saved, tmp_path):
    table = pa.Table.from_batches(batches("higgs", 30_000, 4))
    table = table.rename_columns(["\N{EVERGREEN TREE}", *table.column_names[1:]])
    pq.write_table(table[:100], tmp_path / "t.parquet")
    params = {"objective": "reg:squarederror", "max_depth": 16}
    small = saved(ob.train(params, store_of(table, label="label"), 1))
    content, _ = read_model_file(small, Resources.resolve())
    trees = content.trees * (800_000 // len(content.trees[0].nodes))
    write_model(content._replace(trees=trees), tmp_path / "m.json")

    arguments = "predict m.json t.parquet -o out.parquet --quiet"
    limit = quoted_limit(arguments, tmp_path)
    assert run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path).peak_mib < limit
    with pytest.raises(ob.OocBoostError, match=r"A model of 2\d MiB needs a memory limit"):
        ob.load_model(tmp_path / "m.json").predict(table, memory_limit="32MiB")


@pytest.fixture
def plan_of(store_of):
    """Plans for a table that is said to have a million rows, in a process that adds 256 MiB."""

    def plan(params, demands=()):
        table = DatasetStatistics.of(blocks_of(store_of({"x": [1, 2], "y": [3, 4]})))
        table = dataclasses.replace(table, rows=10**6, stored_counts=np.array([10**6]))
        work = Workload(table, [], parse_params(params), SquaredError(1), metrics=[])
        return MemoryPlan(work, list(demands), Resources.resolve("256MiB", 1), SINGLE_PROCESS)

    return plan


def test_a_model_that_outgrows_the_limit_is_told_what_all_its_rounds_need(plan_of):
    plan, trees = plan_of({}), []

    def grow():
        for number in range(100):
            trees.append(np.ones(40 * MIB, np.uint8))
            plan.after_round(number, rounds=100, tree_bytes=40 * MIB)

    with pytest.raises(ob.OocBoostError, match=r"all 100 needs a memory limit of 4,[0-2]"):
        grow()
    assert 40 * len(trees) < 300


def test_histograms_and_resident_data_give_way_to_the_nodes_that_exist(plan_of):
    plan = plan_of({"max_depth": 20}, [Demand("bins", 10**9)])
    rooms, resident = [], []
    for width in (2, 20_000, 40_000):
        rooms.append(plan.make_room_for(ForestSize(width, 3 * width)))
        resident.append(plan.allowances["bins"].granted)
    assert rooms[0] > rooms[1] > rooms[2] > 0
    assert resident[0] > resident[1] > resident[2] > 0
    with pytest.raises(ob.OocBoostError, match=r"parts are the trees' nodes .*lower max_depth"):
        plan.make_room_for(ForestSize(500_000, 1_500_000))


def test_room_that_the_trees_do_not_use_goes_to_the_data(plan_of):
    plan = plan_of({"max_depth": 20}, [Demand("bins", 10**9)])
    plan.make_room_for(ForestSize(64, 200))
    assert plan.allowances["bins"].granted < 24 * MIB
    plan.after_round(0, rounds=2, tree_bytes=0)
    assert plan.allowances["bins"].granted > 170 * MIB


def test_memory_that_the_compiler_did_not_take_goes_to_the_histograms(store_of, saved):
    def train(rounds, limit):
        config, record = TrainingConfig(parse_params({"max_depth": 9}), rounds), RunRecord()
        model = train_model(config, blocks_of(store), {}, Resources.resolve(limit, 1), record)
        return saved(model).read_bytes(), record.passes

    store = store_of(pa.Table.from_batches(batches("higgs", 30_000, 28)), label="label")
    roomy, fewest = train(2, "1GiB")
    limit = training_compiler().size + 36 * MIB
    (_, batched), (tight, both) = train(1, limit), train(2, limit)
    assert tight == roomy
    assert batched > both - batched == fewest / 2


def test_a_pass_that_sums_each_block_leaves_no_holes_in_the_heap(store_of, tmp_path):
    values = np.broadcast_to(np.float32(1), (45_000_000, 1))
    store = store_of(values, label=np.tile(np.array([0, 1, 1], np.float32), 15_000_000))
    limit = quoted_limit(f"train {store.path} -o m", tmp_path)
    # With no rounds, little of what is reserved for the compiler is used.
    arguments = f"train {store.path} -o m --rounds 0 --threads 2 --quiet --memory-limit {limit}MiB"
    assert run_command(arguments, tmp_path).peak_mib < limit - 64


def test_many_threads_do_not_cost_passes(tmp_path):
    write_table(tmp_path / "t.parquet", "higgs", 1_100_000)
    options = f"--rounds 2 --threads 16 --memory-limit {LIMIT_MIB}MiB --report run.json"
    assert run_command(f"train t.parquet --label label -o m {options}", tmp_path).peak_mib < 512
    assert json.loads((tmp_path / "run.json").read_text())["passes"] == 2 * 6


PREDICT_IN_PYTHON = """
import sys, numpy, ooc_boost, psutil
from ooc_storage.runtime.memory import peak_memory
model, matrix = ooc_boost.load_model(sys.argv[1]), numpy.ones((3_000_000, 2), "f4")
model.predict(matrix[:9])
before = psutil.Process().memory_info().rss
result = model.predict(matrix, memory_limit="160MiB")
print((peak_memory() - before - result.nbytes) >> 20)
"""


def test_predict_holds_its_result_once(store_of, saved):
    matrix = np.random.default_rng(0).normal(size=(260, 2))
    params = {"objective": "multi:softprob", "num_class": 26, "max_depth": 1}
    model = saved(ob.train(params, store_of(matrix, label=np.arange(260) % 26), 1))
    assert int(subprocess.check_output([sys.executable, "-c", PREDICT_IN_PYTHON, model])) < 160


def test_a_sampled_tree_of_many_leaves_and_bins_stays_under_the_limit(store_of, tmp_path):
    values = np.random.default_rng(0).random((100_000, 1))
    store = store_of(values, label=1000 * values[:, 0])
    params = "grow_policy=lossguide max_leaves=3000 lambda=0 max_bin=65535 subsample=0.5"
    arguments = f"train {store.path} -o m --rounds 1 --max-depth 0 -p {params.replace(' ', ' -p ')}"
    limit = quoted_limit(arguments, tmp_path)
    assert run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path).peak_mib < limit


@pytest.mark.parametrize(("name", "cause"), [("keep", "Building"), ("exclude", "Training")])
def test_a_refusal_blames_the_step_that_needs_most(name, cause, cli, parquet_of, tmp_path):
    rows = np.arange(70_000)
    source = parquet_of({"text": [f"{row:0400}" for row in rows], "x": rows, "label": rows / 2})
    options = ["--label", "label", f"--{name}", "text", "--memory-limit", "1MB"]
    assert f"Error: {cause} " in cli("train", source, "-o", tmp_path / "m", *options).err
