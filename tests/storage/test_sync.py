"""A sync leaves a store with the rows that a fresh build would have."""

import fcntl
import os
import shutil
import socket
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from tests.buckets import Bucket
from tests.lakehouse import DeltaLake, Iceberg
from tests.store_format import exact_labels, read_with_zarr
from tests.support import assert_synced, snapshot

ROW = {"x": [1], "t": ["a"], "y": [0]}


def sync(source, store, **options):
    return ob.build_store(source, store.path, **{"label": "y", "sync": True} | options)


def rows_of(seed, count, is_text_label=False):
    """Every kind of column. Each seed has categories, classes and extreme labels of its own."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count).astype(np.float32)
    labels = np.round(x + seed).astype(np.int64)
    return {
        "x": pa.array(x, mask=random.random(count) < 0.2),
        "flag": random.random(count) < 0.3,
        "serial": 10**12 + random.integers(0, 10**6, count),
        "time": (1_700_000_000 + random.integers(0, 999, count)).astype("datetime64[s]"),
        "shop": (seed + random.integers(0, 3, count)).astype(str),
        "region": (seed + random.integers(0, 2, count)).astype(str),
        "w": random.integers(1, 4, count),
        "y": pa.array(labels.astype(str) if is_text_label else labels, mask=x > 1.5),
    }


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_are_followed(seed, store_of, folder_of, tune, tmp_path):
    tune(block_size=64, pack_bytes=[1, 9000][seed % 2])
    random = np.random.default_rng(seed)
    options = {"weight": "w", "keep": ["region"], "drop_missing_labels": True}
    shards = [tmp_path / "a", tmp_path / "b"] if seed == 1 else []

    def write(name):
        count = random.choice([0, 3, 40, 64, 200])
        folder_of({name: rows_of(random.integers(9), count, is_text_label=seed == 2)}, folder)

    folder = folder_of({f"{part}.parquet": rows_of(part, 90, seed == 2) for part in range(6)})
    store = ob.build_store(
        folder, tmp_path / "s", label="y", sync=True, shard_dirs=shards, **options
    )
    for step in range(6):
        for file in random.permutation(sorted(folder.iterdir()))[: random.integers(3)]:
            file.unlink() if random.random() < 0.6 else write(file.name)
        for part in range(random.integers(3)):
            write(f"{random.integers(9)}-{step}-{part}.parquet")
        store = sync(folder, store, drop_missing_labels=True)
        fresh = store_of(folder, **options)
        assert_synced(store, fresh)
        for region in "35":
            assert len({s.filter(f"region!='{region}'").rows for s in (store, fresh)}) == 1
    store.verify()


def table_rows(first, count=100):
    ids = np.arange(first, first + count)
    return {"id": ids, "x": np.sin(ids), "k": (ids % 3).astype(str), "y": np.cos(ids) + ids % 3}


@pytest.mark.parametrize("kind", [DeltaLake, Iceberg])
def test_a_table_is_followed_through_its_commits(kind, store_of, tune, tmp_path, caplog):
    def follow(files):
        caplog.clear()
        synced = sync(table.path, store)
        assert files in caplog.text
        assert sorted(read_with_zarr(synced)["id"]) == sorted(table.read()["id"].to_pylist())
        assert synced.info()["table_version"] == table.version
        assert_synced(synced, store_of(table.read()), but=("table", "table_version"))

    tune(block_size=64)
    table = kind(tmp_path / "table", table_rows(0))
    first_version = table.version
    store = store_of(table.path)
    table.append(table_rows(100))
    assert ob.build_store(table.table, store.path, label="y", append=True).rows == 200
    table.append(table_rows(200))
    follow("1 new, 0 read again, 0 gone, 2 kept")
    table.compact()
    with pytest.raises(ob.OocBoostError, match=r"the table does not.*--sync"):
        ob.build_store(table.path, store.path, label="y", append=True)
    follow("1 new, 0 read again, 3 gone, 0 kept")
    table.append(table_rows(300))
    table.append(table_rows(400))
    follow("2 new, 0 read again, 0 gone, 1 kept")
    table.delete("id", [305, 306])
    follow("1 new, 0 read again, 1 gone, 2 kept")
    table.overwrite(table_rows(500))
    table.append(table_rows(600))
    follow("2 new, 0 read again, 3 gone, 0 kept")
    table.mark_deleted("id", [500, 599])
    with pytest.raises(ob.OocBoostError, match=r"have changed.*--sync"):
        ob.build_store(table.path, store.path, label="y", append=True)
    follow("0 new, 1 read again, 0 gone, 1 kept")
    assert sync(table.path, store, table_version=first_version).rows == 100


@pytest.mark.parametrize("kind", [partial(DeltaLake, mapping="name"), Iceberg])
def test_a_tables_renamed_column_is_followed(kind, store_of, tmp_path, caplog):
    table = kind(tmp_path / "table", table_rows(0))
    store = store_of(table.path, exclude=["id"])
    table.rename("x", "angle")
    assert sync(table.path, store).feature_names == ["angle", "k"]
    assert "become features: 'angle'" in caplog.text


def test_csv_files_keep_the_types_of_the_store(store_of, tmp_path):
    folder = tmp_path / "csv"
    folder.mkdir()
    (folder / "a.csv").write_text("code,x,y\nA1,1,0\n")
    store = store_of(folder)
    (folder / "b.csv").write_text("y,code,x\n1,1.10,2.5\n")
    assert read_with_zarr(sync(folder, store)) == {"code": ["A1", "1.10"], "x": [1, 2.5]}
    (folder / "c.csv").write_text("y,code,x\n1,B,low\n")
    assert read_with_zarr(sync(folder, store))["x"] == ["1", "2.5", "low"]
    (folder / "c.csv").write_text("y,code,x\noops,B,3\n")
    assert sync(folder, store).info()["classes"] == ["0", "1", "oops"]
    (folder / "c.csv").write_text("y,code,x\n10,B,3\n")
    assert_synced(sync(folder, store), store_of(folder))
    (folder / "d.csv").write_text("y,code,x\n1,B,007\n")
    (folder / "b.csv").write_text("y,code,x\n1,C,25\n")
    assert_synced(sync(folder, store), store_of(folder))


def test_options_outlast_a_column_that_comes_and_goes(store_of, tmp_path):
    file = tmp_path / "t.csv"
    file.write_text("id,rate,x,y\n1,10%,1,0\n")
    store = store_of(file, exclude=["id"], categorical=["rate"])
    file.write_text("x,y\n1,0\n")
    assert sync(file, store, exclude=["id"], categorical=["rate"]).feature_names == ["x"]
    file.write_text("id,rate,x,y\n2,20%,1,0\n")
    assert read_with_zarr(sync(file, store)) == {"rate": ["20%"], "x": [1]}


def test_a_folder_that_takes_anothers_place_leaves_none_of_its_rows(store_of, folder_of):
    names = ["current/p0", "current/p1", "staging/p0", "staging/p1", "staging/p2"]
    folder = folder_of(
        {name: {"x": range(at + 1), "y": [at] * (at + 1)} for at, name in enumerate(names)}
    )
    store = store_of(folder)
    shutil.rmtree(folder / "current")
    (folder / "staging").rename(folder / "current")
    assert_synced(sync(folder, store), store_of(folder))


def test_a_checkpoint_knows_which_rows_a_fraction_held_out(store_of, folder_of, tune, tmp_path):
    tune(block_size=8)
    folder = folder_of({str(part): {"x": range(8), "y": [part] * 8} for part in range(3)})
    store = store_of(folder)
    (folder / "0").unlink()
    options = {"valid_fraction": 0.5, "checkpoint": tmp_path / "run"}
    ob.train({}, sync(folder, store), 1, **options)
    with pytest.raises(ob.OocBoostError, match="differs in its training set"):
        ob.train({}, store_of(folder), 2, **options)


def test_a_new_file_without_the_label_needs_no_other_files(store_of, folder_of, caplog):
    folder = folder_of({"a": ROW})
    store = store_of(folder)
    folder_of({"b": {"x": [2], "t": ["b"]}}, folder)
    assert sync(folder, store, drop_missing_labels=True).rows == 1
    assert "read again" not in caplog.text


def test_exact_values_outlast_the_blocks_that_are_cut(store_of, folder_of, tune):
    def day(number):
        serials = 2**60 + 40 * number + np.arange(40)[::-1]
        return {"serial": serials, "time": (serials - 2**59).astype("datetime64[ns]"), "y": serials}

    tune(block_size=64)
    folder = folder_of({f"day={number}/p": day(number) for number in range(4)})
    store = store_of(folder)
    shutil.rmtree(folder / "day=0")
    store = sync(folder_of({"day=4/p": day(4)}, folder), store)
    serials = np.concatenate([day(number)["y"] for number in range(1, 5)]).tolist()
    found = read_with_zarr(store, exact=True)
    assert found["serial"] == [int(label) + int(rest) for label, rest in exact_labels(store)]
    assert (found["serial"], found["time"]) == (serials, [serial - 2**59 for serial in serials])


def test_a_rolling_window_costs_and_frees_what_has_changed(store_of, folder_of, tune, caplog):
    def packs():
        return {file: file.stat().st_size for file in store.path.glob("*/t*/*/c.0")}

    def day(number):
        return {f"day={number:02}/p": rows_of(number % 3, 300) | {"y": np.arange(300)}}

    tune(block_size=128, pack_bytes=4000)
    folder = folder_of({name: rows for n in range(10, 40) for name, rows in day(n).items()})
    store = store_of(folder, threads=1)
    before = packs()
    shutil.rmtree(folder / "day=10")
    folder_of(day(40), folder)
    estimate = sync(folder, store, dry_run=True)
    assert (estimate["rows"], packs()) == (300, before)
    store = sync(folder, store)
    assert "added 300 rows and dropped 300. Files: 1 new, 0 read again, 1 gone, 29" in caplog.text
    after = packs()
    written = sum(size for file, size in after.items() if file not in before)
    assert written < 0.15 * sum(after.values())
    assert sum(after.values()) < 1.01 * sum(before.values())

    for number in range(11, 31):
        shutil.rmtree(folder / f"day={number}")
    assert sync(folder, store).rows == 3000
    assert sum(packs().values()) < 0.36 * sum(after.values())
    unchanged = snapshot(store.path)
    sync(folder, store)
    assert snapshot(store.path) == unchanged
    assert "is up to date" in caplog.text


def test_whole_blocks_keep_their_side_of_a_validation_fraction(store_of, folder_of, tune):
    def held_out(store):
        def note(margins, block):
            seen.update(block.get_label().tolist())
            return "zero", 0.0

        seen = set()
        ob.train({}, store, 1, valid_fraction=0.3, custom_metric=note, verbose_eval=False)
        return seen

    tune(block_size=64)
    ids = np.arange(256).reshape(4, 64)
    folder = folder_of({str(part): {"x": own, "y": own} for part, own in enumerate(ids)})
    store = store_of(folder)
    before = held_out(store)
    (folder / "0").unlink()
    assert held_out(sync(folder, store)) == before - set(range(64)) != set()


def test_moved_files_are_not_read_again(store_of, folder_of, tmp_path, caplog):
    folder = folder_of({"k=1/a": ROW, "k=2/b": ROW})
    store = store_of(folder)
    packs = sorted(store.path.rglob("c.0"))
    moved = folder.rename(tmp_path / "moved")
    sync(moved, store)
    (moved / "k=2/b").rename(moved / "k=2/c")
    store = sync(moved, store)
    assert (store.rows, sorted(store.path.rglob("c.0"))) == (2, packs)
    (moved / "k=2").rename(moved / "k=3")
    assert sorted(read_with_zarr(sync(moved, store))["k"]) == [1, 3]


@pytest.mark.parametrize(
    ("first", "last", "reason"),
    [
        ({"z": [1]}, {}, "No file has 'z' any more"),
        ({"z": [1]}, {"z": ["text"]}, "no plain numbers in 'z'"),
        ({"z": [1]}, {"Z": [1]}, "is now spelled"),
    ],
)
def test_other_columns_make_it_read_everything_with_the_stores_options(
    first, last, reason, store_of, folder_of, caplog
):
    row = ROW | {"id": [1], "code": [7], "day": [1], "w": [2]}
    options = {"exclude": ["id"], "categorical": ["code"], "keep": ["day"], "weight": "w"}
    folder = folder_of({"a": row | first, "b": row | {"x": [2]}})
    store = store_of(folder, **options)
    (folder / "a").unlink()
    store = sync(folder_of({"c": row | {"x": [3]} | last}, folder), store)
    assert reason in caplog.text
    assert_synced(store, store_of(folder, **options))


def test_a_new_column_needs_no_other_files(store_of, folder_of, tune, caplog):
    tune(block_size=2)
    folder = folder_of({name: ROW | {"x": [at]} for at, name in enumerate("abcde")})
    store = store_of(folder)
    (folder / "a").unlink()
    store = sync(folder_of({"f": ROW | {"new": [5], "y": [4]}}, folder), store)
    assert "0 read again" in caplog.text
    assert_synced(store, store_of(folder))


def test_groups_are_checked_across_old_and_new_rows(store_of, folder_of):
    folder = folder_of({str(q): {"x": [1, 2], "y": [0, 1], "q": [q, q]} for q in range(3)})
    store = store_of(folder, group="q")
    folder_of({"1": {"x": [1, 2, 3], "y": [0, 1, 1], "q": [0, 1, 2]}}, folder)
    assert sync(folder, store).rows == 7  # Its groups go on in the files before and after it.
    folder_of({"1": {"x": [1, 2], "y": [0, 1], "q": [1, 1]}}, folder)
    folder_of({"3": {"x": [3], "y": [1], "q": [0]}}, folder)
    with pytest.raises(ob.OocBoostError, match="scattered"):
        sync(folder, store)
    (folder / "0").unlink()
    assert sync(folder, store).rows == 5


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a": ROW}, {"label": "x"}, "its label is 'y'"),
        ({"a": ROW}, {"exclude": ["x"]}, "its features include 'x'"),
        ({"b": ROW}, {"features": ["x"]}, "its features include 't'"),
        ({"b": ROW | {"x": [2]}}, {"weight": "x"}, "without the weight"),
        ({"a": ROW, "b": ROW | {"y": [None]}}, {}, "in 1 of 1 rows"),
        ({"a": ROW, "b": ROW | {"x": ["1"]}}, {}, "integer in .* but text in"),
        ({"b": pa.table(ROW)[:0]}, {}, "no rows"),
        ({"a": ROW}, {"append": True}, "Ask for one"),
    ],
)
def test_a_refused_sync_leaves_the_store_as_it_was(files, options, message, store_of, folder_of):
    folder = folder_of({"a": ROW})
    store = store_of(folder)
    before = snapshot(store.path)
    (folder / "a").unlink()
    with pytest.raises(ob.OocBoostError, match=message):
        sync(folder_of(files, folder), store, **options)
    assert snapshot(store.path) == before


def test_rows_from_memory_replace_all_and_are_replaced(store_of, parquet_of):
    source = parquet_of(ROW)
    store = ob.build_store(
        pa.table(ROW | {"x": [2]}), store_of(source).path, label="y", append=True
    )
    assert (store.rows, sync(source, store).rows) == (2, 1)
    assert read_with_zarr(sync(pa.table(ROW | {"x": [9]}), store))["x"] == [9]


def test_the_command_syncs_a_store_at_a_url_from_a_url(gateway, cli, tune, tmp_path):
    def put(name, first):
        pq.write_table(pa.table({"x": np.arange(first, first + 9), "y": [1] * 9}), tmp_path / "p")
        bucket.client.upload_file(str(tmp_path / "p"), "synced", f"events/{name}")

    tune(block_size=8)
    bucket = Bucket(gateway.port, "synced")
    build = ("build", bucket.url("events"), "-o", bucket.url("store"), "--label", "y")
    put("a.parquet", 0)
    put("b.parquet", 9)
    assert cli(*build, "--sync").status == 0
    put("renamed.parquet", 0)
    bucket.client.delete_object(Bucket="synced", Key="events/a.parquet")
    put("c.parquet", 18)
    appended = cli(*build, "--append")
    assert appended.status == 0 or "--sync" in appended.err
    assert cli(*build, "--sync").status == 0
    copy = ob.open_store(bucket.download(tmp_path / "copy") / "store")
    assert sorted(read_with_zarr(copy)["x"]) == list(range(27))


@pytest.mark.parametrize("how", ["overwrite", "append", "sync"])
@pytest.mark.parametrize("where", ["url", "shared folder"])
def test_of_two_builders_the_second_to_finish_fails(
    how, where, request, monkeypatch, tune, tmp_path
):
    def build(rows, name):
        monkeypatch.setattr(socket, "gethostname", lambda: name)
        return ob.build_store(rows, path, label="y", **{how: True})

    def slow_rows():
        yield from pa.table({"x": [1] * 9, "y": [1] * 9}).to_batches(3)
        build(pa.table({"x": [2], "y": [2]}), "quick")
        monkeypatch.setattr(socket, "gethostname", lambda: "slow")

    tune(block_size=4, pack_bytes=1)
    path = tmp_path
    if where == "url":
        path = Bucket(request.getfixturevalue("gateway").port, f"rivals-{how}").url("store")
    # As on NFS, where one machine does not see another's lock on a folder.
    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda fd, how: os.path.isdir(fd) or flock(fd, how))
    build(pa.table({"x": [0], "y": [0]}), "first")
    schema = pa.schema({"x": pa.int64(), "y": pa.int64()})
    with pytest.raises(ob.OocBoostError, match="Another build has written"):
        build(pa.RecordBatchReader.from_batches(schema, slow_rows()), "slow")
    store = ob.open_store(path)
    store.verify()
    assert store.rows == 1 + (how == "append")


def test_a_build_waits_for_one_that_is_publishing_but_not_for_a_dead_one(store_of, monkeypatch):
    store = store_of(ROW)
    marker = store.path / f".publishing-{'0' * 12}-{'0' * 12}"
    marker.touch()
    pauses = []
    monkeypatch.setattr(
        "time.sleep", lambda pause: (pauses.append(pause), os.utime(marker, (0, 0)))
    )
    assert sync(pa.table(ROW), store).rows == 1
    assert (len(pauses), [*store.path.glob(".publishing*")]) == (1, [])
