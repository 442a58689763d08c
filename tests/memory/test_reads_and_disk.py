"""What training reads, and what a store takes on disk."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from bench_data.tables import batches, write_table
from ooc_storage import ReadLimits, cut_within, open_source
from ooc_storage.runtime.resources import Resources
from tests.store_format import chunks_in, spoil


@pytest.mark.parametrize("shape", ["higgs", "letters"])
def test_a_round_of_depth_d_takes_d_passes(shape, store_of, streamed, tune):
    tune(block_size=4096, prefetches=False)
    store = store_of(pa.Table.from_batches(batches(shape, 14 * 4096, 12)), label="label")
    streamed({"max_depth": 1}, store, 1)
    _, record = streamed({"max_depth": 4}, store, 3)
    assert record.passes == 3 * 4
    # The labels are read once a round, and twice before the first. The rest is indexes and cuts.
    assert record.bytes_read <= (record.passes + 1) * store.rows * 12 + 5 * store.rows * 4


@pytest.mark.parametrize("sampling", ["colsample_bytree", "colsample_bylevel"])
def test_columns_that_sampling_leaves_out_are_not_read(sampling, store_of, streamed, saved, tune):
    store = store_of(pa.Table.from_batches(batches("wide", 280_000, 32)), label="label")
    streamed({}, store, 1)
    everything, (model, quarter) = streamed({}, store, 3)[1], streamed({sampling: 0.25}, store, 3)
    assert quarter.bytes_read < 0.6 * everything.bytes_read
    chunk = chunks_in(*store.path.glob("data-*/cache/bins-*"))[1, 0, "bins"]
    spoil(chunk)
    streamed({sampling: 0.25}, store, 1)
    assert not chunk[0].exists()  # The damage was noticed, and the cache built again.
    tune(resident_shares=[1])
    assert saved(ob.train({sampling: 0.25}, store, 3)).read_bytes() == saved(model).read_bytes()


def test_columns_read_in_slices_come_back_side_by_side(parquet_of, tmp_path):
    table = pa.Table.from_batches(batches("mixed", 5000, 10))
    files = [
        parquet_of(table[:1234].drop_columns("x0"), row_group_size=100),
        parquet_of(table[1234:], row_group_size=150),
    ]
    source, names = open_source(files, Resources.resolve())[0], table.column_names
    limits = ReadLimits(reader_bytes=source.sizes.reader_bytes(names[:3]))
    whole = list(source.cut(names, 256, range(512, 4999)))
    sliced = list(cut_within(source, names, 256, range(512, 4999), limits, tmp_path))
    assert [rows.count for rows in sliced] == [rows.count for rows in whole]
    for name in names:
        ours, theirs = (
            [v for r in some for p in r.column(name) for v in p.to_pylist()]
            for some in (sliced, whole)
        )
        assert ours == theirs


def test_shards_share_the_blocks_and_are_cleaned_up(store_of, saved, tmp_path, tune):
    tune(block_size=512, pack_bytes=1)
    table = pa.Table.from_batches(batches("higgs", 2000, 5))
    shards = [tmp_path / "a", tmp_path / "b"]
    store = store_of(table, label="label", shard_dirs=shards)
    for method in ("hist", "exact"):
        models = (
            ob.train({"tree_method": method}, s, 2) for s in (store, store_of(table, label="label"))
        )
        assert len({saved(model).read_bytes() for model in models}) == 1
    for grid in ("tiles", "cache/bins-*"):
        packs = [len(list(home.glob(f"data-*/{grid}/pack-*"))) for home in (store.path, *shards)]
        assert packs == [1, 2, 2]  # The store's own is the index.

    copy = Path(shutil.copytree(store.path, tmp_path / "copy"))
    ob.build_store(table[:9], copy, label="label", overwrite=True)
    assert ob.train({}, store, 1).predict(store).shape == (2000,)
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
    assert estimate["store_bytes"] == pytest.approx(
        actual, rel=0.25, abs=4 * 300_000
    )  # For the labels.


def test_too_little_disk_is_refused_at_the_start(store_of, monkeypatch, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(100_000, 20))
    store, usage = store_of(matrix, label=matrix[:, 0]), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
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
