"""CSV and TSV files give the rows that were written to them, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import os
from dataclasses import replace
from datetime import date, datetime, time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_storage import open_source
from ooc_storage.errors import InputError, MemoryLimitError, StorageError
from ooc_storage.fs import disk
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.delimited import copying, parsing
from ooc_storage.sources.listing import list_files
from tests.buckets import Bucket
from tests.store_format import read_with_zarr
from tests.support import assert_same

CLEAN = "x,name,y\n1.5,ann,0\n-2,bob,1\n,cy,1\n"
CLEAN_ROWS = {"x": [1.5, -2, None], "name": ["ann", "bob", "cy"], "y": [0, 1, 1]}


@pytest.fixture
def csv_of(new_path):
    def write(content, suffix=".csv"):
        path = new_path(suffix)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def csv_folder_of(new_path):
    def write(files):
        folder = new_path()
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    return write


def opened(data, **settings):
    return open_source(data, Resources.resolve(**settings))[0]


def rows_of(source, rows=None):
    """Every column's values. A column that cannot be used raises its error."""
    names = list(source.columns)
    for name in names:
        source.schema.usable(name, "feature")
    found = {name: [] for name in names}
    for batch in source.batches(names, 1000, rows):
        columns = batch.to_pydict()
        for name in names:
            found[name] += columns.get(name, [None] * len(batch))
    return found


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def one_column(cells, delimiter=","):
    return as_csv([["x", "y"], *([cell, 0] for cell in cells)], delimiter)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("bob", '"bob"').replace("\n,", '\n"",'),
        CLEAN.replace("\n,", "\n#N/A,"),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sales by name\n\n" + CLEAN,
        "Sales by name,,\n,,\n" + CLEAN,
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_has_the_clean_rows(content, csv_of):
    assert rows_of(opened(csv_of(content))) == CLEAN_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "Line 1 of .*0.csv' is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "Line 1 of .* is not UTF-8"),
        ((CLEAN + "1,a,0\n" * 300 + "1,é,0\n").encode("cp1252"), "Line 305 of .* is not UTF-8"),
        (CLEAN.partition("\n")[2], "has no header: line 1"),
        (CLEAN + "\n1,a\n", "Line 6 of .* has 2 cells, but the header on line 1 has 3"),
        (CLEAN + "1,a,b,0\n1,a,0\n", "Line 5 of .* has 4 cells"),
        (CLEAN + CLEAN, "Data row 4 of .* repeats the header"),
        (CLEAN + ",Total,9\n,,\n", "last row of .* holds totals"),
        ("n,a,b\np,1,4\nq,2,5\nr,3,6\nSumme,6,15\n", "last row of .* holds totals"),
        ("Sales,2024,\n" + CLEAN, "Column 3 of .* has values, but no name on line 1"),
        ("x,x,y\n1,2,3\n", "several columns of .* have that name"),
        ('y,name\n0,"ann\n1,bob\n0,"cy\n', "quotes on line 2 of"),
        ("y,name\n" + "0,a\n" * 300 + '0,"ann\n1,bob\n', "quotes on line 302 of"),
        ('y,name\n0,a\n0,"say \\"hi\\""\n', "quotes on line 3 of"),
        pytest.param("y,name\n0,a\n1," + "a" * (3 << 20), "line 3 .* longer than", id="long"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_malformed_file_is_refused_with_the_cause(content, message, csv_of):
    with pytest.raises(InputError, match=message):
        rows_of(opened(csv_of(content)))


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["1", " +2 ", "NA", "null", "\\N"], ",", [1, 2, None, None, None]),
        (["1e3", ".5", "-inf", "#DIV/0!"], ",", [1000, 0.5, -np.inf, None]),
        (["1.234", "2"], ",", [1.234, 2]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["TRUE", "false", ""], ",", [True, False, None]),
        (["2024-02-29", "NA"], ",", [date(2024, 2, 29), None]),
        (
            ["2024-01-02", "2024-01-02T03:00+01:00", "2024-01-02 04:00:00.1234567 UTC"],
            ",",
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 2), datetime(2024, 1, 2, 4, 0, 0, 123456)],
        ),
        (["23:59", "00:00:01"], ",", [time(23, 59), time(0, 0, 1)]),
        (["007", "12"], ",", None),
        ([str(2**63), "1"], ",", None),
        (["0x1F", "1"], ",", None),
        (["NA", "DE", " it's ", "'a'", "#1", 'a,"b"\nc', "C:\\dir"], ",", None),
        (["1.2.10", "1.3"], ",", None),
        (["Total", "Shell", "Total"], ",", None),
    ],
)
def test_cells_get_their_type_or_stay_as_they_are_spelled(cells, delimiter, values, csv_of):
    assert rows_of(opened(csv_of(one_column(cells, delimiter))))["x"] == (values or cells)


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        *((["1", cell], ",") for cell in ("1,234", "1,5", "1,234.5", "1 234", "$5", "5 €", "5%")),
        *((["1", cell], ";") for cell in ("1,234", "1.234", "1.234,5")),
        *((["2024-01-01", cell], ",") for cell in ("01/02/2024", "2-Jan-24", "2023-02-29")),
    ],
)
def test_an_ambiguous_cell_is_named(cells, delimiter, csv_of):
    with pytest.raises(InputError) as refusal:
        rows_of(opened(csv_of(one_column(cells, delimiter))))
    assert f"{cells[1]!r} in data row 2 of" in str(refusal.value)


def test_types_come_from_the_last_row_of_the_last_file(csv_folder_of, monkeypatch, caplog):
    monkeypatch.setattr(parsing, "_PIECE_BYTES", 1)
    count = 100_000  # Over one block of the parser.
    early = "a,b,c,d\n" + "".join(f"{row},,{row},\n" for row in range(count))
    source = opened(csv_folder_of({"0.csv": early, "1.csv": "d;c;b;a\n;oops;7;1.5\n"}))
    assert len(source.fragments[0].row_group_starts) > 2
    assert rows_of(source, range(5, count + 1)) == {
        "a": [*range(5, count), 1.5],
        "b": [None] * (count - 5) + [7],
        "c": [*map(str, range(5, count)), "oops"],
        "d": [None] * (count - 4),
    }
    assert source.columns["d"].type == "null"
    assert "'c' is read as text, because of 'oops' in data row 1 of" in caplog.text


def test_a_folder_gives_the_store_of_the_same_rows_in_parquet(csv_folder_of, folder_of, store_of):
    parts = {
        "day=1/k=a/0": {"x": [0.1, None], "t": ["a,b", None], "y": [0, 1]},
        "day=2/1": {"y": [1], "k": ["b"], "t": ['"\n'], "on": [date(2024, 1, 2)]},
    }
    texts = {
        f"{name}.csv": as_csv([list(part), *zip(*part.values(), strict=True)])
        for name, part in parts.items()
    }
    texts |= {"day=3/empty.csv": "", "day=3/header.csv": "other,y", "notes.txt": "x"}
    found = read_with_zarr(store_of(csv_folder_of(texts)))
    expected = read_with_zarr(store_of(folder_of({f"{k}.parquet": v for k, v in parts.items()})))
    assert_same(found, expected)


def test_compressed_files_and_names_that_look_like_sql_or_globs(tmp_path):
    folder = tmp_path / "it's [a]*"
    folder.mkdir()
    text = b'"a"";--",*\n1,2\n'
    (folder / "?.csv.gz").write_bytes(gzip.compress(text) + gzip.compress(b"3,4\n"))
    (folder / "b.CSV.bz2").write_bytes(bz2.compress(text))
    (folder / "c'.tsv.zst").write_bytes(pa.compress(text.replace(b",", b"\t"), "zstd", True))
    assert rows_of(opened(folder, scratch=folder)) == {'a";--': [1, 3, 1, 1], "*": [2, 4, 2, 2]}
    (folder / "d.csv.gz").write_bytes(gzip.compress(text * 99)[:-12])
    with pytest.raises(InputError, match=r"Cannot read .*d\.csv\.gz"):
        opened(folder)


def test_files_at_a_url(gateway):
    bucket = Bucket(gateway.port, "exports")
    bucket.client.put_object(Bucket="exports", Key="t/0.csv.gz", Body=gzip.compress(CLEAN.encode()))
    assert rows_of(opened(bucket.url("t/*.gz"))) == CLEAN_ROWS


def test_parquet_wins_in_a_folder_and_paths_may_not_mix(csv_folder_of, folder_of, caplog):
    folder = folder_of({"a.parquet": {"z": [1]}}, csv_folder_of({"b.csv": CLEAN}))
    assert rows_of(opened(folder)) == {"z": [1]}
    assert "b.csv" in caplog.text
    with pytest.raises(InputError, match="mix CSV files"):
        opened([folder / "a.parquet", folder / "b.csv"])


def test_names_that_differ_in_case_are_refused(csv_folder_of):
    with pytest.raises(InputError, match=r"spelled 'x' in .* but 'X' in"):
        rows_of(opened(csv_folder_of({"0.csv": "x,y\n1,2\n", "1.csv": "X,y\n1,2\n"})))


def test_part_of_a_listing_reads_only_its_own_files(csv_folder_of):
    listing = list_files([csv_folder_of({"0.csv": '"broken', "1.csv": CLEAN})])
    source = opened(replace(listing, files=listing.files[1:]))
    assert [fragment.rows for fragment in source.fragments] == [3]
    assert source.fragments[0].file is listing.files[1]


def test_a_model_and_a_store_read_digits_as_the_text_that_they_know(csv_of, store_of, cli, saved):
    store = store_of(csv_of("code,n,y\n1.10,1,1\n1.1,1,2\nb,1,3\n"))
    model = saved(ob.train({"eta": 1, "lambda": 0, "min_child_weight": 0}, store, 3))
    later = csv_of("id,on,code,n\n01,1/2/2024,1.1,007\n,,,\n03,,1.10,\n")
    scores = later.with_suffix(".parquet")
    assert cli("predict", model, later, "-o", scores, "--keep", "id", "--keep", "on").status == 0
    found = pq.read_table(scores).to_pydict()
    assert found["id"] == ["01", None, "03"]
    assert found["on"] == ["1/2/2024", None, None]
    np.testing.assert_allclose(found["prediction"][::2], [2, 1], atol=1e-5)
    assert "is also an input" in cli("predict", model, later, "-o", later).err
    with pytest.raises(InputError, match=r"known as a number, but has '\?' in data row 2"):
        ob.load_model(model).predict(csv_of("code,n\nb,1\nb,?\n"))

    store = ob.build_store(csv_of("code,n,y\n1.10,2,1\n"), store.path, label="y", append=True)
    assert read_with_zarr(store)["code"] == ["1.10", "1.1", "b", "1.10"]


def test_a_frequent_placeholder_among_numbers_gets_a_notice(csv_of, caplog):
    opened(csv_of(one_column(["1", "2", "?", "?", "?"])))
    assert "'x' is read as text, because of '?' in data row 3 of" in caplog.text


def test_an_empty_line_is_a_row_if_there_is_one_column(csv_of):
    assert rows_of(opened(csv_of("x\n1\n\n3\n"))) == {"x": [1, None, 3]}


def test_a_pandas_index_is_no_feature(csv_of, store_of):
    assert list(read_with_zarr(store_of(csv_of(",x,y\n0,5,1\n1,6,0\n")))) == ["x"]


def test_a_file_that_changes_is_named(csv_of, monkeypatch):
    path = csv_of(CLEAN)

    def parse_and_append(file, dialect):
        yield from parsing.parse_pieces(file, dialect)
        path.write_text(CLEAN + "1,a,0\n")

    monkeypatch.setattr(copying, "parse_pieces", parse_and_append)
    with pytest.raises(InputError, match=r"0\.csv' changed while it was being read"):
        opened(path)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It lists files without names.")
def test_scratch_is_freed_after_use_and_after_an_error(csv_of, new_path):
    scratch = new_path()
    scratch.mkdir()

    def held():
        handles = [f"/proc/self/fd/{handle}" for handle in os.listdir("/proc/self/fd")]
        targets = [os.path.realpath(handle) for handle in handles]
        return os.listdir(scratch) + [path for path in targets if path.startswith(f"{scratch}/")]

    source = opened(csv_of(CLEAN), scratch=scratch)
    assert held()
    del source
    assert not held()
    with pytest.raises(InputError) as refusal:
        opened(csv_of(CLEAN + "1\n"), scratch=scratch)
    assert refusal.traceback
    assert not held()


def test_too_little_memory_or_disk_or_a_cluster_is_refused(csv_of, monkeypatch):
    path = csv_of(CLEAN)
    with pytest.raises(MemoryLimitError, match=r"Reading .*0\.csv' needs a memory limit"):
        opened(path, memory_limit="32MiB")
    with pytest.raises(InputError, match="A cluster does not read CSV"):
        open_source(path, replace(Resources.resolve(), cluster=object()))
    monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with pytest.raises(StorageError, match="Reading CSV needs about"):
        opened(path)


def test_cells_that_make_no_number_can_be_categories(store_of, tmp_path):
    (tmp_path / "t.csv").write_text("rate,y\n10%,0\n20%,1\n")
    store = store_of(tmp_path / "t.csv", categorical=["rate"])
    assert read_with_zarr(store) == {"rate": ["10%", "20%"]}


def test_an_initial_model_keeps_its_text_and_no_model_replaces_a_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("code,y\nA,0\n1.10,1\n1.1,2\n")
    (tmp_path / "b.csv").write_text("code,y\n2.10,1\n2.1,2\n")
    assert cli("train", "a.csv", "--label", "y", "--rounds", 1, "-o", "a.json").status == 0
    assert "no model may replace it" in cli("train", "a.csv", "--label", "y", "-o", "b.csv").err
    assert cli("train", "b.csv", "--init-model", "a.json", "-o", "b.json").status == 0
    assert ob.load_model("b.json").info()["features"][0]["categories"] == 5
