"""Which files are data, what their folders' names mean, and schemas that differ."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from tests.store_format import read_with_zarr
from tests.support import assert_same, transformed

ROW = {"x": [1], "y": [0]}
FIT = {"lambda": 0, "eta": 1, "min_child_weight": 0, "objective": "reg:squarederror"}


def test_folders_and_globs_skip_what_is_not_data(store_of, folder_of, tmp_path, caplog):
    data = ["a/000000_0", "a/HIVE_UNION_SUBDIR_1/b.pq", "b.parquet"]
    hidden = ["_temporary/c.parquet", ".d.parquet", "__magic/e.parquet", ".hive-staging/f", "_g=1"]
    files = {name: {"x": [at], "y": [0]} for at, name in enumerate(data + hidden)}
    folder = folder_of(files, tmp_path / "_table [1]")
    for name in ("_SUCCESS", "a_$folder$", "q-manifest.csv", "q.metadata"):
        (folder / name).touch()
    (folder / "a" / "up").symlink_to(folder / "a")
    store_of(ROW).path.rename(folder / "store")
    for source in (folder, f"{folder}/**", f"{folder}/*", f"file://{folder}/"):
        assert read_with_zarr(store_of(source))["x"] == [0, 1, 2]
    assert read_with_zarr(store_of(f"{folder}/**/*.p[aq]*"))["x"] == [1, 2]
    assert "q-manifest.csv" in caplog.text
    assert "$folder$" not in caplog.text


def test_a_broken_link_is_a_missing_file(store_of, folder_of):
    folder = folder_of({"a.parquet": ROW})
    (folder / "b.parquet").symlink_to(folder / "not fetched")
    with pytest.raises(ob.OocBoostError, match=r"b\.parquet'"):
        store_of(folder)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_table_with_a_log_is_refused_from_above_and_below(marker, kind, store_of, folder_of):
    lake = folder_of({"table/data/k=1/a.parquet": ROW, f"table/{marker}": ROW})
    sources = ["", "table/data/k=1", "table/data/k=1/a.parquet", "*/*/*/*.parquet"]
    way = "Give the table itself"
    if kind not in ("Delta Lake", "Iceberg"):
        sources.append("table")
        way = "Export it first:\n    spark"
    for source in sources:
        with pytest.raises(ob.OocBoostError, match=f"table' is .*{kind}.*{way}"):
            store_of(lake / source)


def test_hive_acid_is_told_from_folders_with_like_names(store_of, folder_of):
    assert store_of(folder_of({"delta_2025_01/a": ROW, "metadata/b": ROW})).rows == 2
    with pytest.raises(ob.OocBoostError, match="Hive ACID"):
        store_of(folder_of({"base_5/a": ROW, "delta_6_6/a": ROW}))


@pytest.mark.parametrize(
    ("spellings", "values"),
    [
        (["-3", "10"], [-3, 10]),
        (["0.5", "1.0E10", "NaN"], [0.5, 1e10, np.nan]),
        (["False", "true"], [0, 1]),
        (["1970-01-02", "1970-01-02 00%3A01"], [86_400, 86_460]),
        (["1970-01-01T02:00:00+01:00"], [3600]),
        (["01", "12"], ["01", "12"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (
            ["12e3", "2025-13-01", "9" * 30, "a=b", "٣"],
            ["12e3", "2025-13-01", "9" * 30, "a=b", "٣"],
        ),
        (["9" * 30], ["9" * 30]),
    ],
)
def test_a_keys_type_follows_from_all_its_values(spellings, values, store_of, folder_of):
    folder = folder_of({f"k={spelling}/a": {"y": [0]} for spelling in spellings})
    assert_same(read_with_zarr(store_of(folder)), {"k": values})


@pytest.mark.parametrize(
    ("spellings", "options"),
    [
        (["1.50", "true", "2020-01-01", "7", "other"], {}),
        (["1.0", "2.5"], {"categorical": ["k"]}),
        (["true", "false"], {"categorical": ["k"]}),
        (["2020-01-01", "2020-01-01 12:00:00"], {"categorical": ["k"]}),
        (["2020-01-01", "2020-02-01"], {}),
    ],
)
def test_one_partition_alone_is_read_as_in_training(spellings, options, store_of, folder_of, saved):
    folder = folder_of({f"k={text}/a": {"y": [at]} for at, text in enumerate(spellings)})
    model = ob.load_model(saved(ob.train(FIT, store_of(folder, **options), 1)))
    for at, text in enumerate(spellings):
        for source in (folder / f"k={text}", folder / f"k={text}" / "a"):
            assert model.predict(source) == pytest.approx([at], abs=1e-6)


def test_keys_as_label_validation_and_kept_column(cli, folder_of, tmp_path):
    folder = folder_of({f"y={y}/month={m}/a": {"x": [m]} for y, m in [("1", 9), ("no", 10)]})
    later = folder_of({"y=1/month=09/a": {"x": [9]}}) / "y=1"
    model, scores = tmp_path / "m.json", tmp_path / "p.parquet"
    options = ["--label", "y", "--exclude", "x", "-p", "min_child_weight=0", "--valid", later]
    assert cli("train", folder, "-o", model, "--rounds", 3, *options).status == 0
    assert cli("evaluate", model, later, "--metric", "error").out == "error: 0\n"
    assert cli("predict", model, later, "-o", scores, "--keep", "month").status == 0
    assert pq.read_table(scores).select([0, 2]).to_pylist() == [
        {"month": 9, "predicted_class": "1"}
    ]


def test_keys_that_the_given_path_fixes_are_features_only_if_asked_for(store_of, folder_of):
    run = folder_of({"run=3/day=1/a": ROW, "run=3/day=2/a": ROW}) / "run=3"
    for source in (run, f"{run}/day=*/a", sorted(run.iterdir())):
        assert store_of(source).feature_names == ["x", "day"]
    assert store_of(run / "day=1").feature_names == ["x"]
    assert read_with_zarr(store_of(run, features=["run"])) == {"run": [3, 3]}


def test_a_files_own_column_wins_over_its_folder_and_sets_the_type(store_of, folder_of):
    folder = folder_of({"k=1/a": {"k": ["one"], "y": [0]}, "k=2.50/a": {"y": [0]}, "z": {"y": [0]}})
    assert read_with_zarr(store_of(folder)) == {"k": ["one", "2.50", None]}


def test_a_column_without_values_has_no_say_in_the_type(store_of, parquet_of):
    blank = {"t": [np.nan], "n": pa.nulls(1, pa.string()), "y": pa.nulls(1, pa.float64())}
    files = [parquet_of(blank), parquet_of({"t": ["a"], "n": [5], "y": [True]}), parquet_of(blank)]
    store = store_of(files, drop_missing_labels=True)
    assert read_with_zarr(store) == {"t": ["a"], "n": [5]}
    assert repr(ob.train({}, store, 1).classes) == "[False, True]"
    assert_same(transformed(store, files[0]), {"t": [None], "n": [np.nan]})


def test_schema_faults_are_found_before_any_row_is_read(store_of, folder_of, monkeypatch):
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    cases = [
        ({"x": [1]}, {}, "label 'y' is not in .*b'"),
        ({"y": [1]}, {"weight": "x"}, "weight 'x' is not in .*b'"),
        ({"x": [1], "Y": [1]}, {}, "spelled 'y' in .*a' but 'Y' in .*b'"),
    ]
    for second, options, message in cases:
        with pytest.raises(ob.OocBoostError, match=message):
            store_of(folder_of({"a": ROW, "b": second}), **options)


def test_any_column_name_is_a_name(store_of, parquet_of, saved):
    names = [
        "",
        " ",
        "a",
        "A",
        "a.b",
        "a.b.c",
        "../x",
        "a\nb",
        "[<]",
        "%5B",
        "{0}",
        "名",
        "\0",
        "*",
    ]
    table = {name: [at, -1] for at, name in enumerate(names)}
    source = parquet_of(table | {"y": [0, 1]})
    store = store_of(source)
    assert read_with_zarr(store) == table
    assert_same(transformed(store, source), table)
    assert ob.load_model(saved(ob.train({}, store, 1))).feature_names == names


def test_bytes_are_categories_whether_or_not_they_are_utf8(store_of, parquet_of):
    source = parquet_of({"b": ["é".encode(), b"\xe9", b"\xe8", None], "y": [0] * 4})
    assert read_with_zarr(store_of(source)) == {"b": ["é", "\\xe9", "\\xe8", None]}


def test_a_page_that_fails_its_checksum_is_an_error(store_of, parquet_of):
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    source = parquet_of({"x": [0x41414141], "y": [0]}, write_page_checksum=True, **options)
    source.write_bytes(source.read_bytes().replace(b"AAAA\0", b"AAAB\0", 1))
    with pytest.raises(ob.OocBoostError, match=f"{source.name}' as Parquet.*checksum"):
        store_of(source)
