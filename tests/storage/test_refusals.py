import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import ooc_boost as ob
from ooc_storage.sizes import parse_size
from tests.support import snapshot

TABLE = {"x": [1.0, 2.0, 3.0], "t": ["a", "b", "a"], "w": [1, 1, 2], "y": [0, 1, 0]}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"label": "Y"}, "label 'Y' is not a column.*Did you mean 'y'"),
        ({}, {"exclude": ["z"]}, "excluded column 'z'"),
        ({}, {"features": ["x", "y"]}, "'y' is the label"),
        ({}, {"features": ["x"], "categorical": ["w"]}, "'w' is named as categorical"),
        ({}, {"exclude": ["x", "t", "w"]}, "No column"),
        ({}, {"weight": "t"}, "must be a column of numbers"),
        ({}, {"label": [0, 1, 0]}, "name of a column"),
        ({"y": [0, None, np.inf]}, {}, "in 2 of 3 rows.*--drop-missing-labels"),
        ({"y": [None] * 3}, {"drop_missing_labels": True}, "in all 3 rows"),
        ({"w": [1, -1, 2]}, {"weight": "w"}, "weight 'w' is negative.* 1 of 3"),
        ({"w": [0, 0, 0]}, {"weight": "w"}, "zero in every row"),
        ({"x": pa.array([b"a"] * 3, pa.binary(1))}, {"features": ["x"]}, "binary.*not supported"),
        ({"t": pa.array([b"\xff", b"a", b"b"]).view(pa.string())}, {}, "'t' is.* not UTF-8"),
        ({}, {"memory_limit": "1MiB"}, r"needs a memory limit of \d+ MiB, but the limit is 1 MiB"),
        ({}, {"memory_limit": "lots"}, "not a size"),
    ],
)
@pytest.mark.parametrize("from_file", [True, False])
def test_bad_input_is_named_and_leaves_nothing(
    changes, options, message, from_file, parquet_of, tmp_path
):
    source = parquet_of(TABLE | changes) if from_file else pa.table(TABLE | changes)
    with pytest.raises(ob.OocBoostError, match=message) as raised:
        ob.build_store(source, tmp_path / "out", **{"label": "y"} | options)
    assert isinstance(raised.value, ValueError)
    assert not (tmp_path / "out").exists()


def test_bad_sources_are_named(store_of, parquet_of, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(parquet_of(TABLE).read_bytes()[:-9])
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    clash = [parquet_of(TABLE), parquet_of(TABLE | {"x": ["1", "2", "3"]})]
    cases = [
        (tmp_path / "absent.parquet", "no file or folder.*absent.parquet"),
        (str(tmp_path / "*.nothing"), "No file matches"),
        (tmp_path / "cut.parquet", "cut.parquet' as Parquet"),
        (tmp_path / "delta", "Delta Lake"),
        (parquet_of(pa.table(TABLE).slice(0, 0)), "no rows"),
        (clash, f"'x'.*{clash[0].name}.*{clash[1].name}"),
        (pa.table([[1], [2], [0]], names=["x", "x", "y"]), "2 columns have that name"),
        (store_of(TABLE).path, "is a store"),
        (42, "Cannot read rows from a int"),
    ]
    for source, message in cases:
        with pytest.raises(ob.OocBoostError, match=message):
            store_of(source)
    with pytest.raises(ob.OocBoostError, match="one value for each of the 3 rows"):
        store_of(np.zeros((3, 2)), label=[0, 1])
    with pytest.raises(ob.OocBoostError, match=r"1,073,741,824 features.* limit is 1,048,576"):
        store_of(sparse.csr_array((1, 2**30)), label=[0])
    with pytest.raises(ob.OocBoostError, match="more than 1,024 classes"):
        store_of({"x": range(2000), "y": list(map(str, range(2000)))})


def test_a_store_is_replaced_only_when_asked_and_only_by_a_whole_one(store_of):
    path = store_of(TABLE).path
    (path / "notes.txt").write_text("mine")
    before = snapshot(path)

    def failing():
        yield pa.record_batch(TABLE)
        raise OSError("connection lost")

    with pytest.raises(ob.OocBoostError, match=r"already exists.*--overwrite"):
        ob.build_store(pa.table(TABLE), path, label="y")
    stream = pa.RecordBatchReader.from_batches(pa.table(TABLE).schema, failing())
    with pytest.raises(ob.OocBoostError, match="connection lost"):
        ob.build_store(stream, path, label="y", overwrite=True)
    assert snapshot(path) == before
    assert ob.build_store(pa.table(TABLE)[:2], path, label="y", overwrite=True).rows == 2
    assert (path / "notes.txt").read_text() == "mine"
    assert len(list(path.glob("data-*"))) == 1


def test_a_folder_of_other_files_is_never_overwritten(parquet_of, tmp_path):
    source = parquet_of(TABLE)
    before = snapshot(tmp_path)
    for target in (tmp_path, source):
        with pytest.raises(ob.OocBoostError, match="is not a store"):
            ob.build_store(source, target, label="y", overwrite=True)
    assert snapshot(tmp_path) == before


def test_an_unfinished_store_does_not_open_and_can_be_built_again(store_of):
    path = store_of(TABLE).path
    (path / "zarr.json").unlink()
    with pytest.raises(ob.OocBoostError, match="unfinished"):
        ob.open_store(path)
    assert ob.build_store(pa.table(TABLE), path, label="y").rows == 3
    assert len(list(path.glob("data-*"))) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "version 3"),
        ({"format_version": 1}, "damaged"),
        ({"block_rows": [2]}, "damaged"),
    ],
)
def test_a_newer_or_altered_manifest_is_refused(change, message, store_of):
    manifest = store_of(TABLE).path / "zarr.json"
    content = json.loads(manifest.read_text())
    content["attributes"]["ooc_boost_store"] |= change
    manifest.write_text(json.dumps(content))
    with pytest.raises(ob.OocBoostError, match=message):
        ob.open_store(manifest.parent)


def test_sizes():
    sizes = {"512MiB": 2**29, "2GB": 2 * 10**9, "1.5g": 3 * 2**29, "1000": 1000, "4 kb": 4000, 7: 7}
    assert {text: parse_size(text) for text in sizes} == sizes


def test_the_storage_package_stands_alone():
    script = "import sys, ooc_storage.build.building; sys.exit('ooc_boost' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
