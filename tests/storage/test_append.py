"""An append leaves what one build of all the rows would."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import ooc_boost as ob
from bench_data.tables import batches
from tests.support import METHODS, snapshot

ROW = {"x": [1], "t": ["a"], "w": [1], "y": [0]}
SAMPLED = {"subsample": 0.6, "max_depth": 3, "max_categories": 9}


def append(source, store, **options):
    return ob.build_store(source, store.path, **{"label": "y", "append": True} | options)


def facts(store):
    varying = ("bytes", "cache_bytes", "source_files", "shard_dirs")
    return {key: value for key, value in store.info().items() if key not in varying}


def daily_tables(sizes):
    """Later days bring new categories, a new class and a new column, and one lacks a column."""
    for day, rows in enumerate(sizes):
        table = pa.Table.from_batches(batches("mixed", rows, 6, seed=day))
        random = np.random.default_rng(day)
        labels = pa.array(["m", "z", "a"]).take(table["label"].to_numpy() * (1 + (day > 1)))
        columns = {
            "y": labels.take(pa.array(np.arange(rows), mask=random.random(rows) < 0.1)),
            "w": random.random(rows),
            "shop": (random.integers(0, 3, rows) + day).astype(str),
            "late": pa.nulls(rows) if day < 2 else random.integers(0, 3, rows).astype(str),
            "id": np.arange(rows),
        }
        columns |= {"new": random.random(rows)} if day > 1 else {}
        yield {
            n: table[n] for n in table.column_names if n not in ("label", f"x{day - 1}")
        } | columns


@pytest.mark.parametrize(
    ("block_size", "sizes", "shards"),
    [
        (1024, (1100, 9, 2200, 300), 0),
        (1024, (1024, 1023, 1, 50), 2),
        (65_536, (65_000, 9, 1000, 300), 0),
    ],
)
def test_daily_appends_give_the_model_of_one_build(
    block_size, sizes, shards, store_of, folder_of, saved, tune, tmp_path
):
    tune(block_size=block_size)
    options = {"weight": "w", "exclude": ["id"], "drop_missing_labels": True}
    folder, shard_dirs = tmp_path / "events", [tmp_path / f"shard{at}" for at in range(shards)]
    for day, columns in enumerate(daily_tables(sizes)):
        folder_of({f"day={day}/part.parquet": columns}, folder)
        given = options | {"shard_dirs": shard_dirs} if day == 0 else {"drop_missing_labels": True}
        store = ob.build_store(folder, tmp_path / "store", label="y", append=True, **given)
        ob.train({}, store, 1)  # Leaves caches, which the next append must not use.
    whole = store_of(folder, **options)
    assert facts(store) == facts(whole)
    for method in METHODS:
        models = (ob.train(SAMPLED | {"tree_method": method}, s, 2) for s in (store, whole))
        assert len({saved(model).read_bytes() for model in models}) == 1
    store.verify()
    assert len([*store.path.glob("*/cache")]) == 1
    packs = [file for home in [store.path, *shard_dirs] for file in home.glob("*/t*/*/c.0")]
    assert sum(file.stat().st_size for file in packs) < 1.02 * store.info()["bytes"] + 4000


@pytest.mark.parametrize("form", ["stream", "matrix"])
def test_rows_in_memory_are_appended_too(form, store_of, saved, tune):
    tune(block_size=1024)
    matrix = np.random.default_rng(0).normal(size=(2200, 34))
    labels = matrix[:, 0] * matrix[:, 33]

    def part(rows):
        if form == "matrix":
            return {"source": matrix[rows], "label": labels[rows]}
        columns = {f"f{at}": column for at, column in enumerate(matrix[rows].T)}
        return {"source": pa.table(columns | {"label": labels[rows]}), "label": "label"}

    whole, store = (store_of(matrix[:end], label=labels[:end]) for end in (None, 100))
    store = ob.build_store(path=store.path, append=True, **part(slice(100, None)))
    assert len({saved(ob.train(SAMPLED, s, 2)).read_bytes() for s in (store, whole)}) == 1


def test_only_new_files_are_read_wherever_the_folder_has_gone(
    store_of, folder_of, tmp_path, caplog
):
    folder = folder_of({"k=1/a": ROW, "k=2/a": ROW, "k=3/a": ROW})
    store = store_of(folder)
    before = snapshot(store.path)
    os.utime(folder / "k=1/a", (0, 0))
    assert append(folder, store).rows == 3
    assert snapshot(store.path) == before
    shutil.rmtree(folder / "k=1")
    moved = folder_of({"k=4/a": ROW}, folder.rename(tmp_path / "moved"))
    assert append(moved, store).rows == 4
    assert "sort before" not in caplog.text
    assert append(folder_of({"k=0/a": ROW}, moved) / "k=0", store).rows == 5
    assert append(folder_of({"k=1.5/a": ROW}, moved), store).rows == 6
    assert "sort before" in caplog.text
    folder_of({"k=3/a": ROW | {"x": [2]}}, moved)
    with pytest.raises(ob.OocBoostError, match=r"changed: .*k=3/a"):
        append(moved.rename(tmp_path / "again"), store)


def test_a_changed_file_is_refused_by_append_and_announced_by_train(store_of, folder_of, caplog):
    folder = folder_of({"a": ROW, "b": ROW, "c": ROW})
    store = store_of(folder)
    (folder / "a").unlink()
    os.utime(folder / "b", (0, 0))
    ob.train({}, store, 1)
    assert "changed" not in caplog.text
    folder_of({"c": ROW | {"x": [2]}}, folder)
    ob.train({}, store, 1)
    assert f"changed since: '{folder}/c'." in caplog.text
    with pytest.raises(ob.OocBoostError, match=f"have changed: '{folder}/c'.*--sync"):
        append(folder, store)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": ["1"]}, {}, "'x' is known as a number"),
        ({"t": [1]}, {}, "'t' is text in the store"),
        ({"y": ["a"]}, {}, "'y' is not text in the store"),
        ({"y": [None]}, {}, "in 1 of 1 rows"),
        ({}, {"label": "x"}, "its label is 'y'"),
        ({}, {"weight": "x"}, "without the weight"),
        ({}, {"exclude": ["x"]}, "features include 'x'"),
        ({}, {"features": ["x", "t", "w"]}, "built without 'w'"),
        ({}, {"categorical": ["x"]}, "'x' is not categorical"),
        ({}, {"shard_dirs": ["."]}, "Leave --shard-dir out"),
        ({}, {"overwrite": True}, "appends or overwrites"),
    ],
)
def test_a_refused_append_leaves_the_store_as_it_was(
    changes, options, message, store_of, folder_of
):
    folder = folder_of({"a": ROW})
    store = store_of(folder, exclude=["w"])
    before = snapshot(store.path)
    with pytest.raises(ob.OocBoostError, match=message):
        append(folder_of({"b": ROW | changes}, folder), store, **options)
    assert snapshot(store.path) == before


def test_named_features_stay_the_only_ones(store_of, folder_of):
    folder = folder_of({"a": ROW})
    store = store_of(folder, features=["x"])
    assert append(folder_of({"b": ROW | {"new": [1]}}, folder), store).feature_names == ["x"]
    with pytest.raises(ob.OocBoostError, match="sparse matrix cannot be appended"):
        append(sparse.eye(1), store, label=[0])


@pytest.mark.parametrize("how", ["append", "overwrite", "sync"])
def test_a_training_keeps_its_version_of_the_store(how, store_of, streamed, saved):
    class Refresh(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            ob.build_store(pa.table(ROW), store.path, label="y", **{how: True})

    store = store_of(
        {name: values * 2 for name, values in ROW.items()} | {"x": [1, 2], "y": [3, 5]}
    )
    expected = saved(ob.train({}, store, 3)).read_bytes()
    assert saved(ob.train({}, store, 3, callbacks=[Refresh()])).read_bytes() == expected
    ob.build_store(pa.table(ROW | {"x": [7]}), store.path, label="y", **{how: True})
    assert len([*store.path.glob("data-*")]) == 1
    with pytest.raises(ob.OocBoostError, match="Open it again"):
        ob.train({}, store, 1)


@pytest.mark.parametrize("folder_name", ["day=1/", ""])
def test_a_rewritten_folder_does_not_count_twice(folder_name, store_of, folder_of):
    folder = folder_of({f"{folder_name}a": ROW})
    store = store_of(folder)
    (folder / f"{folder_name}a").rename(folder / f"{folder_name}renamed")
    assert append(folder, store).rows == 1
    (folder / f"{folder_name}renamed").unlink()
    folder_of({f"{folder_name}b": ROW | {"x": [2]}}, folder)
    with pytest.raises(ob.OocBoostError, match="has new files, and has lost 'renamed'"):
        append(folder, store)
    assert append(folder / f"{folder_name}b", store).rows == 2


def test_a_moving_window_of_files_is_appended(store_of, folder_of):
    folder = folder_of({"a": ROW, "b": ROW | {"x": [2]}})
    store = store_of(folder)
    (folder / "a").unlink()
    assert append(folder_of({"c": ROW | {"x": [3]}}, folder), store).rows == 3


def events(first, count=300):
    ids = np.arange(first, first + count)
    return pa.table({"x": ids * 0.37 % 11, "t": (ids % 7).astype(str), "y": ids % 2})


@pytest.mark.parametrize(
    ("old", "compacted", "is_named"),
    [
        ("2024/01/p{}.parquet", "2024/01.parquet", False),
        ("2024/01/p{}.parquet", "2024/01.parquet", True),
        ("day=1/p{}.parquet", "day=1/hour=0/p.parquet", False),
        ("p{}.parquet", "q.parquet", False),
    ],
)
def test_compacted_files_do_not_count_twice(old, compacted, is_named, store_of, folder_of, tune):
    tune(block_size=256)
    folder = folder_of({old.format(part): events(300 * part) for part in range(4)})
    store = store_of(folder)
    before = snapshot(store.path)
    for part in range(3):
        (folder / old.format(part)).unlink()
    # In another order of rows and of columns, and without a few rows.
    rows = events(0, 900).take(np.random.default_rng(0).permutation(900)[:700])
    folder_of({compacted: rows.select(["y", "t", "x"])}, folder)
    with pytest.raises(ob.OocBoostError, match=r"repeat rows.*p0.parquet.*--sync"):
        append(folder / compacted if is_named else folder, store)
    assert snapshot(store.path) == before
    assert ob.build_store(folder, store.path, label="y", sync=True).rows == 1000


def test_a_compaction_that_loses_a_column_does_not_count_twice(store_of, folder_of):
    folder = folder_of({f"day=1/hour={hour}/p": events(300 * hour) for hour in range(3)})
    store = store_of(folder)
    shutil.rmtree(folder / "day=1")
    with pytest.raises(ob.OocBoostError, match="repeat rows"):
        append(folder_of({"day=1/all": events(0, 900).drop_columns("t")}, folder), store)


def test_rows_that_the_store_has_are_refused_from_any_source(store_of, parquet_of):
    store = append(events(300), store_of(parquet_of(events(0))))
    for more in (events(0, 450), events(300, 450)):
        for source in (more, parquet_of(more)):
            with pytest.raises(ob.OocBoostError, match="include those that the store has"):
                append(source, store)
    assert append(events(0), store).rows == 600


def test_rows_that_recur_by_chance_are_appended(store_of, parquet_of):
    random = np.random.default_rng(0)
    store = store_of(parquet_of({"x": np.arange(100), "y": np.zeros(100)}))
    for rows in (100, 300, 1000):
        more = pa.table({"x": random.integers(0, 100, rows), "y": np.zeros(rows)})
        before = store.rows
        store = append(more, store)
        assert store.rows == before + rows


def test_a_copy_of_a_file_is_not_appended(store_of, folder_of):
    folder = folder_of({"p0.parquet": events(0)})
    store = store_of(folder)
    shutil.copy(folder / "p0.parquet", folder / "p0 (copy).parquet")
    with pytest.raises(ob.OocBoostError, match=r"is a copy of .*p0.parquet.*--sync"):
        append(folder, store)


def test_a_retried_stream_changes_nothing(store_of, tune, caplog):
    tune(block_size=256)
    store = append(events(300), store_of(events(0)))
    before = snapshot(store.path)
    for retried in (events(0), events(300), events(300)[::-1], events(0)[:0]):
        assert append(retried, store).rows == 600
    assert snapshot(store.path) == before
    assert caplog.text.count("added these very rows") == 3


@pytest.mark.parametrize("column", ["x", "t", "time", "day", "y", "w"])
def test_a_stream_that_differs_in_one_value_is_no_retry(column, store_of, tune):
    tune(block_size=256)
    ones = np.ones(300, np.int64)
    rows = {"x": ones, "t": ones, "time": ones * 1_700_000_000, "day": ones, "y": ones, "w": ones}
    store = store_of(rows, weight="w", keep=["day"], categorical=["t"])
    rows[column] = rows[column] + (np.arange(300) == 299)
    assert append(pa.table(rows), store).rows == 600


def test_a_change_far_from_the_footer_is_refused(store_of, folder_of):
    columns = dict(zip("xy", np.random.default_rng(0).random((2, 600_000)), strict=True))
    folder = folder_of({"a": columns})
    store, size = store_of(folder), (folder / "a").stat().st_size
    columns["x"][[5, 6]] = columns["x"][[6, 5]]
    assert (folder_of({"a": columns}, folder) / "a").stat().st_size == size
    with pytest.raises(ob.OocBoostError, match="have changed"):
        append(folder, store)


@pytest.mark.parametrize(
    ("before", "after", "options", "message"),
    [
        ({"z": [1]}, {"Z": [1]}, {}, "'z' is now spelled 'Z'"),
        ({"z": [[1.0, 2.0]]}, {"z": [[1.0, 2.0, 3.0]]}, {}, "lists in 'z' are longer"),
        ({"z": [None]}, {"z": [[1.0, 2.0]]}, {}, "'z' had no values so far, and now it is a list"),
        ({}, {}, {"exclude": ["typo"]}, "'typo' is not in"),
        ({}, None, {"label": "x"}, "its label is 'y'"),
    ],
)
def test_an_append_refuses_what_would_be_misread(
    before, after, options, message, store_of, folder_of
):
    folder = folder_of({"a": ROW | before})
    store = store_of(folder)
    with pytest.raises(ob.OocBoostError, match=message):
        append(folder_of({} if after is None else {"b": ROW | after}, folder), store, **options)


def test_a_key_stays_a_number_unless_that_would_merge_two_values(store_of, folder_of):
    folder = folder_of({"k=1.1/a": ROW})
    store = store_of(folder)
    store = append(folder_of({"k=02/a": ROW}, folder), store)
    assert store.info()["features"][-1] == {"name": "k", "kind": "number", "missing": 0}
    with pytest.raises(ob.OocBoostError, match="'k' is a number in the store"):
        append(folder_of({"k=1.10/a": ROW}, folder), store)


def test_a_shard_is_no_store_and_hides_no_files(store_of, folder_of, tmp_path):
    folder = folder_of({"disk/a": ROW, "b": ROW})
    store = store_of(folder, shard_dirs=[folder / "disk"])
    assert store_of(folder).rows == store_of(folder / "disk").rows + 1 == 2
    with pytest.raises(ob.OocBoostError, match="exists and is not a store"):
        ob.build_store(pa.table(ROW), folder / "disk", label="y", overwrite=True)
    with pytest.raises(ob.OocBoostError, match="is only a shard"):
        ob.open_store(folder / "disk")
    with pytest.raises(ob.OocBoostError, match="cannot be another's shard"):
        store_of(ROW, shard_dirs=[store.path])
    store.verify()


def test_finished_parts_outlast_a_file_that_is_briefly_gone(
    folder_of, watched_build, tune, tmp_path, caplog
):
    def hide(tiles):
        if tiles == 1:
            (folder / "c").rename(tmp_path / "away")

    tune(block_size=1024)
    block = {"x": np.arange(1024), "y": np.arange(1024)}
    folder = folder_of({"a": block, "b": block, "c": block})
    with pytest.raises(ob.OocBoostError, match="Cannot read"):
        watched_build(folder, tmp_path / "store", hide)
    (tmp_path / "away").rename(folder / "c")
    assert ob.build_store(folder, tmp_path / "store", label="y").rows == 3 * 1024
    assert "Resuming a build" in caplog.text
