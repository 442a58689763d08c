"""Memory, disk and reads. Peaks are the operating system's, for a process of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.commands import LIMIT_MIB, run_command
from bench_data.limits import Case, run_case
from bench_data.tables import batches, write_table
from ooc_boost.ensemble.tree import Tree
from ooc_boost.params import parse_params
from ooc_boost.store import blocks_of
from ooc_boost.training import memory_requirements
from ooc_boost.training.config import TrainingConfig
from ooc_boost.training.loop import RunRecord
from ooc_boost.training.trainer import train_model
from ooc_storage.fs import disk
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB
from ooc_storage.sources.opening import open_source
from ooc_storage.sources.spilling import cut_within

# Each would break the limit if it were held whole, or read with pyarrow's defaults.
SMALL_CASES = {
    "many rows": Case("higgs 24000000 --width=2"),
    "wide": Case("wide 5000 --width=5000", "--max-depth 8"),
    "deep": Case("higgs 300000", "--max-depth 12"),
    "26 classes": Case("letters 1000000 --width=8", "--max-depth 4", "mlogloss"),
    "one row group": Case("higgs 3000000 --group-rows=3000000"),
    "unique text": Case("unique 2000000 --width=4"),
    "ranking": Case(
        "searches 2000000 --width=20",
        "--objective rank:ndcg --valid-fraction 0.2",
        "ndcg@10",
        "--group query",
        "--contributions",
    ),
}


@pytest.mark.parametrize("name", SMALL_CASES)
def test_every_command_stays_under_the_limit(name, tmp_path):
    peaks = run_case(SMALL_CASES[name], tmp_path, rounds=2, cold=name == "one row group")
    assert max(peaks[step] for step in ("build", "train", "predict", "evaluate")) < LIMIT_MIB
    shutil.rmtree(tmp_path)


def limit_asked_for(arguments, folder):
    command = [sys.executable, "-m", "ooc_boost", *arguments.split(), "--memory-limit=1MB"]
    refusal = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return int(re.search(r"needs a memory limit of (\d+) MiB", refusal.stderr)[1])


def test_a_large_model_is_refused_or_stays_under_the_limit(store_of, tmp_path):
    table = pa.Table.from_batches(batches("higgs", 30_000, 4))
    table = table.rename_columns(["\N{EVERGREEN TREE}", *table.column_names[1:]])
    pq.write_table(table[:100], tmp_path / "t.parquet")
    params = {"objective": "reg:squarederror", "max_depth": 16}
    model = ob.train(params, store_of(table, label="label"), 1)
    model._content.trees[:] *= 800_000 // len(model._content.trees[0].nodes)
    model.save_model(tmp_path / "m.json")
    arguments = "predict m.json t.parquet -o out.parquet --quiet"
    limit = limit_asked_for(arguments, tmp_path)
    assert run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path).peak_mib < limit
    with pytest.raises(ob.OocBoostError, match=r"A model of 2\d MiB needs a memory limit"):
        model.predict(table, memory_limit="32MiB")


def test_a_model_that_outgrows_the_limit_is_told_what_all_its_rounds_need(store_of, monkeypatch):
    class Ballast(ob.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            trees.append(np.ones(tree_mib << 20, np.uint8))

    trees, tree_mib, store = [], 40, store_of({"x": [1, 2], "y": [3, 4]})
    monkeypatch.setattr(Tree, "nbytes", tree_mib << 20)
    with pytest.raises(ob.OocBoostError, match=r"all 100 needs a memory limit of 4,[0-2]"):
        ob.train({}, store, 100, callbacks=[Ballast()], memory_limit="256MiB")
    assert len(trees) * tree_mib < 400


def test_long_values_that_the_sample_misses_stay_under_the_limit(tmp_path):
    rows = np.arange(140_000)
    text = pa.array(["a", "b" * 4000]).take(np.int8(rows > 70_000))
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(384 * len(rows), np.float32), 384)
    table = pa.table({"x": rows % 7, "label": rows % 2, "text": text, "vector": vectors})
    pq.write_table(table, tmp_path / "t.parquet")
    limit = f"--memory-limit {LIMIT_MIB}MiB"
    run_command("train t.parquet --label label --feature x --rounds 1 -o m.json", tmp_path)
    kept = run_command(f"predict m.json t.parquet -o p --keep text --keep vector {limit}", tmp_path)
    assert kept.peak_mib < LIMIT_MIB
    assert pq.read_table(tmp_path / "p")["text"].equals(table["text"])
    with pytest.raises(ob.OocBoostError, match="exclude 'text', whose values take 3,"):
        ob.build_store(tmp_path / "t.parquet", tmp_path / "s", label="label", memory_limit="400MiB")
    assert not (tmp_path / "s").exists()


def test_a_build_that_plans_again_gives_the_same_store(store_of, parquet_of, saved, caplog):
    rows = np.arange(140_000)
    text = pa.array(["a", "b" * 150]).take(np.int8(rows > 70_000))
    source = parquet_of(pa.table({"text": text, "label": rows // 50_000}))
    stores = [store_of(source, label="label", threads=8, memory_limit=m) for m in ("300m", "8g")]
    assert caplog.text.count("starting again") == 1
    assert len({saved(ob.train({}, store, 2)).read_bytes() for store in stores}) == 1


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


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_the_limit_that_a_refusal_names_works_and_gives_the_same_model(method, tmp_path):
    write_table(tmp_path / "t.parquet", "mixed", 300_000)
    arguments = f"train t.parquet --label label --rounds 3 --tree-method {method} --quiet -o"
    limit = limit_asked_for(f"{arguments} m.json", tmp_path)
    assert (
        run_command(f"{arguments} tight.json --memory-limit {limit}MiB", tmp_path).peak_mib < limit
    )
    run_command(f"{arguments} roomy.json", tmp_path)
    assert (tmp_path / "tight.json").read_bytes() == (tmp_path / "roomy.json").read_bytes()


def test_the_limit_that_a_refusal_names_holds_while_many_kernels_compile(store_of, tmp_path):
    table = pa.Table.from_batches(batches("searches", 300_000, 28))
    store = store_of(table, label="label", group="query")
    options = "--objective rank:ndcg --tree-method approx -p sampling_method=goss --learning-rate 1"
    arguments = f"train {store.path} -o m --rounds 3 --valid-fraction 0.2 {options}"
    limit = limit_asked_for(arguments, tmp_path)
    uncached = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    assert (
        run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path, uncached).peak_mib < limit
    )


def test_memory_that_the_compiler_did_not_take_goes_to_the_histograms(store_of, saved, monkeypatch):
    def train(rounds):
        job, record = TrainingConfig(parse_params({"max_depth": 11}), rounds), RunRecord()
        model = train_model(job, blocks_of(store), {}, Resources.resolve("1GiB", 1), record)
        return saved(model).read_bytes(), record.passes

    store = store_of(pa.Table.from_batches(batches("higgs", 30_000, 28)), label="label")
    roomy, fewest = train(2)
    monkeypatch.setattr(memory_requirements, "_COMPILER_BYTES", 980 * MIB)
    (_, batched), (tight, both) = train(1), train(2)
    assert tight == roomy
    assert batched > both - batched == fewest / 2


def test_a_sampled_tree_of_many_leaves_and_bins_stays_under_the_limit(store_of, tmp_path):
    values = np.random.default_rng(0).random((100_000, 1))
    store = store_of(values, label=1000 * values[:, 0])
    params = "grow_policy=lossguide max_leaves=4000 lambda=0 max_bin=65535 subsample=0.5"
    arguments = f"train {store.path} -o m --rounds 1 --max-depth 0 -p {params.replace(' ', ' -p ')}"
    limit = limit_asked_for(arguments, tmp_path)
    assert run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path).peak_mib < limit


@pytest.mark.parametrize(("length", "cause"), [(400, "Building"), (1, "exact")])
def test_a_refusal_blames_the_step_that_needs_most(length, cause, cli, parquet_of, tmp_path):
    source = parquet_of(pa.table({"text": ["a" * length] * 70_000, "label": np.arange(70_000)}))
    options = ["--label", "label", "--tree-method", "exact", "--memory-limit", "1MB"]
    assert f"Error: {cause} " in cli("train", source, "-o", tmp_path / "m", *options).err


@pytest.mark.parametrize("shape", ["higgs", "letters"])
def test_a_round_of_depth_d_takes_d_passes(shape, store_of, streamed):
    store = store_of(pa.Table.from_batches(batches(shape, 14 * 65_536, 12)), label="label")
    streamed({"max_depth": 1}, store, 1)
    _, record = streamed({"max_depth": 4}, store, 3)
    assert record.passes == 3 * 4
    # The labels are read once a round, and the reader runs on into a pass that never comes.
    assert record.bytes_read <= (record.passes + 1) * store.rows * 12 + 5 * store.rows * 4


@pytest.mark.parametrize("sampling", ["colsample_bytree", "colsample_bylevel"])
def test_columns_that_sampling_leaves_out_are_not_read(
    sampling, store_of, streamed, saved, monkeypatch
):
    store = store_of(pa.Table.from_batches(batches("wide", 280_000, 32)), label="label")
    streamed({}, store, 1)
    everything, (model, quarter) = streamed({}, store, 3)[1], streamed({sampling: 0.25}, store, 3)
    assert quarter.bytes_read < 0.6 * everything.bytes_read
    (chunk,) = store.path.glob("data-*/cache/bins-*/1-0/bins/c.0")
    intact = chunk.read_bytes()
    chunk.write_bytes(intact[::-1])
    streamed({sampling: 0.25}, store, 1)
    assert chunk.read_bytes() == intact
    monkeypatch.undo()
    assert saved(ob.train({sampling: 0.25}, store, 3)).read_bytes() == saved(model).read_bytes()


def test_columns_read_in_slices_come_back_side_by_side(parquet_of, tmp_path):
    table = pa.Table.from_batches(batches("mixed", 5000, 10))
    files = [
        parquet_of(table[:1234].drop_columns("x0"), row_group_size=100),
        parquet_of(table[1234:], row_group_size=150),
    ]
    source, names = open_source(files)[0], table.column_names
    whole = list(source.cut(names, 256, range(512, 4999)))
    sliced = list(
        cut_within(source, names, 256, range(512, 4999), source.reader_bytes(names[:3]), tmp_path)
    )
    assert [rows.count for rows in sliced] == [rows.count for rows in whole]
    for name in names:
        ours, theirs = (
            [v for r in some for p in r.column(name) for v in p.to_pylist()]
            for some in (sliced, whole)
        )
        assert ours == theirs


def test_shards_share_the_blocks_and_are_cleaned_up(store_of, saved, tmp_path):
    table = pa.Table.from_batches(batches("higgs", 200_000, 5))
    shards = [tmp_path / "a", tmp_path / "b"]
    store = store_of(table, label="label", shard_dirs=shards)
    for method in ("hist", "exact"):
        models = (
            ob.train({"tree_method": method}, s, 2) for s in (store, store_of(table, label="label"))
        )
        assert len({saved(model).read_bytes() for model in models}) == 1
    for parts in ("tiles/*-0", "cache/bins-*/*-0"):
        assert [len(list(home.glob(f"data-*/{parts}"))) for home in (store.path, *shards)] == [
            0,
            2,
            2,
        ]

    copy = Path(shutil.copytree(store.path, tmp_path / "copy"))
    ob.build_store(table[:9], copy, label="label", overwrite=True)
    assert ob.train({}, store, 1).predict(store).shape == (200_000,)
    shards[1].rename(tmp_path / "unmounted")
    with pytest.raises(ob.OocBoostError, match=r"shard.*is gone"):
        ob.open_store(store.path)
    ob.build_store(table[:9], store.path, label="label", overwrite=True)
    assert not list(shards[0].iterdir())


@pytest.mark.parametrize("shape", ["higgs", "mixed", "onehot"])
def test_a_dry_run_foresees_the_size_and_writes_nothing(shape, cli, tmp_path):
    source = write_table(tmp_path / "t.parquet", shape, 300_000, 60)
    outcome = cli("build", source, "-o", tmp_path / "s", "--label", "label", "--dry-run")
    estimate = ob.build_store(source, tmp_path / "s", label="label", dry_run=True)
    assert "300,000" in outcome.out
    assert list(tmp_path.iterdir()) == [source]
    store = ob.build_store(source, tmp_path / "s", label="label")
    actual = sum(path.stat().st_blocks * 512 for path in store.path.rglob("*"))
    assert estimate["store_bytes"] == pytest.approx(actual, rel=0.25)


def test_too_little_disk_is_refused_at_the_start(store_of, monkeypatch, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(100_000, 20))
    store, usage = store_of(matrix, label=matrix[:, 0]), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
    with pytest.raises(ob.OocBoostError, match=r"store needs about \d+ MiB.*1 MiB free"):
        ob.build_store(matrix, tmp_path / "new", label=matrix[:, 0])
    with pytest.raises(ob.OocBoostError, match="Training needs about 2 MiB"):
        ob.train({}, store, 1)
    assert not [*tmp_path.glob("new"), *store.path.glob("data-*/cache/bins*")]


def test_the_report_accounts_for_the_run(cli, tmp_path):
    source, report = write_table(tmp_path / "t.parquet", "higgs", 5000), tmp_path / "run.json"
    outcome = cli(
        "train", source, "--label", "label", "-o", tmp_path / "m", "--rounds", 2, "--report", report
    )
    facts = json.loads(report.read_text())
    assert "working data is resident. Disk:" in outcome.err
    assert set(facts["seconds"]) == {"build", "prepare", "boost", "validate", "waiting_for_reads"}
    assert (facts["passes"], len(facts["round_seconds"])) == (12, 2)
    assert facts["bytes_read"] > 5000 * 28
