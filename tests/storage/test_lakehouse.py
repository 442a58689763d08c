"""Delta Lake and Iceberg tables, against their libraries' own readers and the rows written."""

import datetime as dt
import json
import pickle
import shutil
import sys
import uuid
from dataclasses import replace
from decimal import Decimal
from functools import partial

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record

import ooc_boost as ob
from ooc_boost.sklearn import OOCBoostRegressor
from ooc_storage import at_version, open_source
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources import lakehouse
from ooc_storage.sources.columns import NO_VALUES
from ooc_storage.sources.opening import list_paths
from tests.buckets import SECRET, Bucket
from tests.lakehouse import DeltaLake, Iceberg
from tests.store_format import read_with_zarr
from tests.support import assert_same, transformed

both_formats = pytest.mark.parametrize("kind", [DeltaLake, Iceberg])
with_renaming = pytest.mark.parametrize(
    "kind",
    [partial(DeltaLake, mapping="name"), partial(DeltaLake, mapping="id"), Iceberg],
    ids=["name", "id", "iceberg"],
)


def rows(start, stop):
    ids = list(range(start, stop))
    return {"id": ids, "k": ["ab"[at % 2] for at in ids], "y": [at % 3 * 1.0 for at in ids]}


def source_of(data):
    return open_source(data, Resources.resolve())[0]


def read(data, names=None, span=None):
    """The rows in our order, by a source that has been pickled as for a cluster."""
    source = pickle.loads(pickle.dumps(source_of(data)))
    names = names or [name for name in source.columns if "." not in name]
    return [row for batch in source.batches(names, 7, span) for row in batch.to_pylist()]


def ids_of(data, span=None):
    return [row["id"] for row in read(data, ["id"], span)]


def by_id(found):
    return sorted(found, key=lambda row: row["id"])


def assert_as_library(table):
    assert by_id(read(table.path)) == by_id(table.read().to_pylist())


def edit_metadata(table, change):
    """Changes the JSON of an Iceberg table's current metadata file."""
    file = max((table.path / "metadata").glob("*.metadata.json"))
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@both_formats
def test_each_version_has_the_rows_that_the_library_reads(kind, tmp_path):
    table = kind(tmp_path / "a table", rows(0, 10), partition_by=["k"])
    changes = [
        partial(table.append, rows(10, 20)),
        partial(table.mark_deleted, "id", [0, 3, 18]),
        partial(table.delete, "id", [4]),
        table.compact,
        partial(table.overwrite, rows(30, 33)),
    ]
    expected = {table.version: list(range(10))}
    for change in changes:
        change()
        assert_as_library(table)
        expected[table.version] = sorted(table.read()["id"].to_pylist())
    assert list(map(len, expected.values())) == [10, 20, 17, 16, 16, 3]
    for version, ids in expected.items():
        listed = at_version(table.table, version)
        assert sorted(ids_of(listed)) == ids
        assert listed.table[1:] == (str(table.path), version)
    assert sorted(ids_of(table.table)) == [30, 31, 32]


@pytest.mark.parametrize(
    ("kind", "storage"),
    [*((DeltaLake, each) for each in "upi"), (Iceberg, "parquet"), (Iceberg, "puffin")],
)
def test_any_range_of_live_rows_is_read_oldest_file_first(kind, storage, tmp_path):
    table = kind(tmp_path, rows(0, 40))
    for start in (40, 80, 120):
        table.append(rows(start, start + 40))
    for file in tmp_path.rglob("*.parquet"):
        pq.write_table(pq.ParquetFile(file).read(), file, row_group_size=10)
    deleted = [0, 1, 9, *range(20, 30), 39, *range(40, 80), *range(81, 120, 2), 159]
    table.mark_deleted("id", deleted[::2], storage)
    table.mark_deleted("id", deleted, storage)
    live = [at for at in range(160) if at not in deleted]
    assert ids_of(tmp_path) == live
    for span in (range(1), range(6, 18), range(17, 27), range(26, 47), range(60, len(live))):
        assert ids_of(tmp_path, span) == live[span.start : span.stop]
    source = source_of(tmp_path)
    assert [fragment.rows for fragment in source.fragments] == [26, 20, 39]
    assert source.fragments[0].file is source.listing.files[0]
    assert source.fragments[0].row_group_starts.tolist() == [0, 7, 17, 17, 26]


@both_formats
def test_partition_values_have_the_types_of_the_schema(kind, tmp_path):
    keys = {
        "text": ["007", "a b/c%20:é", None],
        "day": [dt.date(2025, 1, 2), None, dt.date(1969, 1, 1)],
        "moment": [dt.datetime(2025, 1, 2, 3, 4, 5, 6, dt.UTC), None, None],
        "number": pa.array([-1, 2, None], pa.int32()),
        "flag": [True, False, None],
        "price": pa.array([Decimal("1.50"), Decimal("20.25"), None], pa.decimal128(6, 2)),
    }
    written = pa.table({"id": [0, 1, 2]} | keys)
    table = kind(tmp_path, written, partition_by=keys)
    assert by_id(read(tmp_path)) == written.to_pylist()
    table.append(written.take([0, 0]).set_column(0, "id", [[3, 4]]))
    table.mark_deleted("id", [3])
    assert [row["text"] for row in read(tmp_path, ["text"])].count("007") == 2


@with_renaming
def test_columns_follow_renames_drops_and_additions(kind, tmp_path):
    def people(start):
        return {
            "id": [start, start + 1],
            "k": ["a", "b"],
            "a": [1.0, 2.0],
            "b": [3.0, 4.0],
            "old": [5.0, 6.0],
            "count": pa.array([7, 8], pa.int32()),
            "user": [{"age": 30, "city": "x"}, None],
            "vector": [[1.0, 2.0], None],
            "visits": [[{"page": "p"}], None],
            "tags": pa.array([[("t", {"n": 1})], None], pa.map_(pa.string(), tag)),
        }

    tag = pa.struct({"n": pa.int64()})
    table = kind(tmp_path, people(0), partition_by=["k"])
    first = table.version
    table.append(people(2))
    for names in (("a", "c"), ("b", "a"), ("k", "key"), ("user.age", "years"), ("vector", "v")):
        table.rename(*names)
    table.drop("old")
    table.add_column("old")
    assert_as_library(table)
    table.widen("count")
    names = ["id", "key", "a", "c", "old", "count", "user.years", "v.1"]
    assert list(by_id(read(tmp_path, names))[0].values()) == [0, "a", 3.0, 1.0, None, 7, 30, 2.0]
    assert next(source_of(tmp_path).batches(["count"], 9)).schema.types == [pa.int64()]
    then = by_id(read(at_version(tmp_path, first)))
    assert then == by_id(table.read(first).to_pylist())
    assert then[0] == pa.table(people(0)).to_pylist()[0]


def test_iceberg_fields_inside_lists_follow_renames(tmp_path):
    visits = [[{"page": "p", "time": 1}], [], [], [None, {"page": "q", "time": 2}]]
    table = Iceberg(tmp_path, {"id": [0, 1, 2, 3], "visits": visits})
    table.rename("visits.element.page", "url")
    table.drop("visits.element.time")
    found = [row["visits"] for row in read(tmp_path, span=range(1, 4))]
    assert found == [[], [], [None, {"url": "q"}]]


@with_renaming
def test_a_state_changes_only_with_its_files_rows(kind, tmp_path):
    table = kind(tmp_path, rows(0, 4))
    table.append(rows(4, 8))
    files = list_paths(tmp_path).files

    def changed_by(change, *arguments):
        before = list(map(list_paths(tmp_path).state_of, files))
        change(*arguments)
        after = map(list_paths(tmp_path).state_of, files)
        return [old != new for old, new in zip(before, after, strict=True)]

    assert changed_by(table.mark_deleted, "id", [5]) == [False, True]
    assert changed_by(table.mark_deleted, "id", [0, 5]) == [True, False]
    assert changed_by(table.append, rows(8, 9)) == [False, False]
    assert changed_by(table.add_column, "z") == [False, False]
    assert changed_by(table.rename, "z", "w") == [False, False]
    assert changed_by(table.rename, "k", "key") == [True, True]
    assert changed_by(table.drop, "key") == [True, True]

    listed = list_paths(tmp_path)
    shutil.move(listed.files[0].path, tmp_path / "unread")
    newest = replace(listed, files=listed.files[2:])
    assert read(newest) == [{"id": 8, "y": 2.0, "w": None}]
    source = source_of(newest)
    source.columns["key"] = NO_VALUES  # As an append does with a column that only its store has.
    assert [batch.to_pydict() for batch in source.batches(["id", "key"], 7)] == [{"id": [8]}]


def test_iceberg_files_without_ids_keys_or_new_columns(tmp_path):
    moment = dt.datetime(2025, 1, 2)
    empty = pa.table({"id": [0], "k": ["a"], "ts": [moment], "s": [{"a": 1}]}).slice(0, 0)
    table = Iceberg(tmp_path, empty, partition_by=["k", ("ts", "day")])
    assert source_of(tmp_path).rows == 0
    file = tmp_path / "data" / "k=wrong" / "ts_day=2025-01-02" / "0.parquet"
    file.parent.mkdir(parents=True)
    pq.write_table(pa.table({"old_id": [1, 2], "ts": [moment] * 2, "s": [{"a": 1}, None]}), file)
    table.commit_files([(file, Record("right", 20090))])
    with pytest.raises(ob.OocBoostError, match=r"0\.parquet' has no field ids"):
        source_of(tmp_path)

    def add_mapping_and_defaults(content):
        mapping = json.loads(table.table.schema().name_mapping.model_dump_json())
        mapping[0]["names"].append("old_id")
        content["properties"]["schema.name-mapping.default"] = json.dumps(mapping)
        fields = content["schemas"][-1]["fields"]
        new = {"required": False, "type": "date", "initial-default": "2025-01-02"}
        fields[3]["type"]["fields"].append(new | {"id": 8, "name": "since"})
        fields.append(new | {"id": 9, "name": "u", "type": "uuid", "initial-default": str(key)})

    key = uuid.uuid4()
    edit_metadata(table, add_mapping_and_defaults)
    common = {"k": "right", "ts": moment, "u": key}
    assert read(tmp_path) == [
        common | {"id": 1, "s": {"a": 1, "since": moment.date()}},
        common | {"id": 2, "s": None},
    ]
    assert read(tmp_path, ["s.since"]) == [{"s.since": moment.date()}, {"s.since": None}]


def test_the_current_iceberg_metadata_is_found_or_asked_for(tmp_path):
    table = Iceberg(tmp_path / "t", rows(0, 1), format_version=1)
    for start in range(1, 4):
        table.append(rows(start, start + 1))
    folder = shutil.move(table.path, tmp_path / "moved")
    files = sorted((folder / "metadata").glob("*.json"))
    assert ids_of(folder) == [0, 1, 2, 3]
    assert ids_of(files[2]) == [0, 1]
    rival = shutil.copy(files[1], folder / "metadata" / f"00004-{uuid.uuid4()}.metadata.json")
    with pytest.raises(ob.OocBoostError, match=f"Cannot tell which .*{rival.name}"):
        source_of(folder)
    hint = folder / "metadata" / "version-hint.text"
    hint.write_text(rival.name)
    assert ids_of(folder) == [0]
    hint.unlink()
    rival.unlink()
    Iceberg(folder, rows(7, 8))  # Made again, among the files of the dropped table.
    with pytest.raises(ob.OocBoostError, match="Cannot tell which"):
        source_of(folder)


@pytest.mark.parametrize(
    ("content", "file_format", "message"),
    [
        ("EQUALITY_DELETES", "PARQUET", "equality deletes"),
        ("POSITION_DELETES", "AVRO", "AVRO delete files"),
        ("DATA", "ORC", "ORC data files"),
    ],
)
def test_iceberg_files_that_cannot_be_read_are_named(content, file_format, message, tmp_path):
    table = Iceberg(tmp_path, rows(0, 2))
    (tmp_path / "other").touch()
    table.commit_files([(tmp_path / "other", Record())], content, file_format)
    with pytest.raises(ob.OocBoostError, match=f"has {message}, such as 'other'"):
        source_of(tmp_path)


def test_a_damaged_vector_and_an_unknown_feature_are_named(tmp_path):
    table = DeltaLake(tmp_path, rows(0, 4))
    table.mark_deleted("id", [1])
    (file,) = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes()[:-6] + b"\x02" + file.read_bytes()[-5:])
    with pytest.raises(ob.OocBoostError, match=r"\.bin' fails its checksum"):
        source_of(tmp_path)
    table.commit(table.protocol_with("futureFeature"))
    with pytest.raises(ob.OocBoostError, match=r"Delta Lake table.*'futureFeature'"):
        source_of(tmp_path)


@both_formats
def test_a_wrong_use_of_a_table_is_named(kind, store_of, parquet_of, tmp_path, monkeypatch):
    table = kind(tmp_path / "t", rows(0, 4))
    plain = parquet_of(rows(0, 4))
    cases = [
        ([table.path, plain], None, "Give the table itself, as the only source"),
        ([table.table, plain], None, "as the only source"),
        (table.path, 99, "(version|no snapshot) 99"),
        (table.path, "1", "must be a whole number"),
        (plain, 0, "needs a Delta Lake or Iceberg table"),
        (rows(0, 4), 0, "needs a Delta Lake or Iceberg table"),
    ]
    for source, version, message in cases:
        with pytest.raises(ob.OocBoostError, match=message):
            store_of(source, table_version=version)
    next(table.path.rglob("*.parquet")).unlink()
    with pytest.raises(ob.OocBoostError, match=r"\.parquet', which is missing"):
        store_of(table.path)

    extra, package = ("delta", "deltalake") if kind is DeltaLake else ("iceberg", "pyiceberg.io")
    monkeypatch.delattr(lakehouse, extra)
    monkeypatch.delitem(sys.modules, f"{lakehouse.__name__}.{extra}")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"from the extra '{extra}'"):
        store_of(table.path)


@both_formats
def test_a_table_serves_every_command(kind, cli, store_of, tune, tmp_path):
    tune(block_size=16)
    table = kind(tmp_path / "t", rows(0, 40))
    table.append(rows(40, 60))
    table.mark_deleted("id", list(range(0, 60, 4)))
    version = ["--table-version", table.version]
    live = pa.table(rows(0, 60)).filter([at % 4 > 0 for at in range(60)])
    store = store_of(table.table)
    assert_same(read_with_zarr(store), live.select(["id", "k"]).to_pydict())
    assert_same(transformed(store, table.table), read_with_zarr(store))
    table.append(rows(60, 70))

    built, model, scores = (tmp_path / name for name in ("store", "m.json", "p.parquet"))
    training = ["--label", "y", "--objective", "reg:squarederror", "--rounds", 2]
    outcomes = [
        cli("build", table.path, "-o", built, "--label", "y", *version),
        cli("train", table.path, "-o", model, "--valid", table.path, *training, *version),
        cli("predict", model, table.path, "-o", scores, "--keep", "id", "--keep", "k", *version),
        cli("evaluate", model, table.path, "--json", *version),
    ]
    assert [outcome.status for outcome in outcomes] == [0] * 4, outcomes
    assert ob.open_store(built).rows == 45
    expected = ob.train({"objective": "reg:squarederror"}, store_of(live), 2)
    found = pq.read_table(scores)
    assert found.select(["id", "k"]).to_pydict() == live.select(["id", "k"]).to_pydict()
    np.testing.assert_array_equal(found["prediction"], expected.predict(live))
    assert json.loads(outcomes[-1].out) == pytest.approx(expected.evaluate(live))
    assert "inside the table" in cli("predict", model, table.path, "-o", table.path / "_p").err
    assert "needs a Delta Lake or" in cli("evaluate", model, built, *version).err


@both_formats
def test_a_table_in_a_bucket_is_read_with_the_urls_options(kind, gateway, store_of, tmp_path):
    written = rows(0, 6) | {"k": ["a b/c%20", "d"] * 3}
    table = kind(tmp_path / "t", written, partition_by=["k"])
    table.mark_deleted("id", [2])
    bucket = Bucket(gateway.port, kind.__name__.lower())
    for file in filter(lambda path: path.is_file(), table.path.rglob("*")):
        key = str(file.relative_to(tmp_path))
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=file.read_bytes())
    endpoint = f"http://127.0.0.1:{gateway.port}"
    sources = [bucket.url("t")]
    if kind is DeltaLake:
        options = {"access_key_id": "dummy", "secret_access_key": SECRET, "region": "us-east-1"}
        options |= {"endpoint": endpoint, "allow_http": "true"}
        sources.append(deltalake.DeltaTable(f"s3://{bucket.name}/t", storage_options=options))
    else:
        options = {"s3.access-key-id": "dummy", "s3.secret-access-key": SECRET}
        options |= {"s3.endpoint": endpoint, "s3.region": "us-east-1"}
        live = pa.table(written).take([0, 1, 3, 4, 5])
        remote = Iceberg(f"s3://{bucket.name}/u", live, partition_by=["k"], properties=options)
        sources.append(StaticTable.from_metadata(remote.table.metadata_location, options))
    shutil.rmtree(table.path)
    for source in sources:
        assert sorted(ids_of(source)) == [0, 1, 3, 4, 5]
        assert SECRET not in repr(list_paths(source))
    assert SECRET not in (store_of(sources[0]).path / "zarr.json").read_text()
    gateway.refusal = lambda request: 403 if request.key.endswith(".json") else None
    with pytest.raises(ob.OocBoostError, match=f"s3://{bucket.name}/t") as raised:
        source_of(sources[0])
    assert SECRET not in str(raised.value)


def test_an_estimator_takes_a_table_object(tmp_path):
    table = DeltaLake(tmp_path / "table", rows(0, 30))
    fitted = OOCBoostRegressor(n_estimators=2).fit(table.table, "y")
    np.testing.assert_array_equal(fitted.predict(table.table), fitted.model_.predict(table.read()))
