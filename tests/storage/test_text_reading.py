"""Text is read by bytes: the pages' sizes are known, and no batch is large."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_boost.store import blocks_of
from ooc_storage import ReadLimits, cut_within, open_source
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.parquet.pages import read_pages
from ooc_storage.sources.text_batches import PIECE_BYTES

WRITERS = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "version 2": {"data_page_version": "2.0", "write_page_checksum": True},
    "prefixes": {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
    "small row groups": {"row_group_size": 70},
    "no Arrow schema": {"store_schema": False, "dictionary_pagesize_limit": 1000},
}
# Arrow's buffers refer to their pool, which must therefore outlive them.
POOLS = []


def source_of(file):
    return open_source(file, Resources.resolve())[0]


def chunks_of(file):
    footer = pq.read_metadata(file)
    groups = map(footer.row_group, range(footer.num_row_groups))
    return [group.column(index) for group in groups for index in range(group.num_columns)]


def ragged_text(seed, rows=3000):
    """Mostly short, with nulls, repeats and bursts of long values."""
    random = np.random.default_rng(seed)
    lengths = np.where(np.arange(rows) // 100 % 7 == seed, 3000, 5)
    values = [f"{random.integers(200)}".ljust(length, "é") for length in lengths]
    return pa.array(values, mask=random.random(rows) < 0.1)


def values_in(runs, name):
    return [value for run in runs for piece in run.column(name) for value in piece.to_pylist()]


@pytest.mark.parametrize("writer", WRITERS)
def test_the_pages_add_up_to_what_the_footer_says(writer, parquet_of):
    file = parquet_of(
        {"text": ragged_text(1)}, data_page_size=4000, write_batch_size=10, **WRITERS[writer]
    )
    with pa.OSFile(str(file)) as raw:
        for chunk in chunks_of(file):
            pages = list(read_pages(raw, chunk))
            assert sum(page.values for page in pages if not page.is_dictionary) == chunk.num_values
            headers = chunk.total_compressed_size - sum(page.stored_bytes for page in pages)
            assert (
                sum(page.decoded_bytes for page in pages) + headers == chunk.total_uncompressed_size
            )


def test_the_pages_of_other_writers_are_understood(shared_data):
    understood = []
    for file in sorted((shared_data / "parquet-testing").rglob("*.parquet")):
        try:
            chunks = chunks_of(file)
        except (OSError, pa.ArrowException):
            continue
        with pa.OSFile(str(file)) as raw:
            counts = [
                sum(p.values for p in read_pages(raw, c) if not p.is_dictionary) for c in chunks
            ]
        understood.append(counts == [chunk.num_values for chunk in chunks])
    assert len(understood) > 30
    assert np.mean(understood) > 0.85  # Some of the files are damaged on purpose.


def test_a_damaged_page_header_is_an_ordinary_error(parquet_of, tmp_path):
    file = parquet_of({"text": ragged_text(0), "y": np.arange(3000)})
    intact = file.read_bytes()
    for byte in (0x00, 0x1C, 0x7F, 0xFF):
        file.write_bytes(intact[:4] + bytes([byte]) * 40 + intact[44:])
        with pytest.raises(ob.OocBoostError, match="Cannot read"):
            ob.build_store(file, tmp_path / f"{byte}", label="y")


@pytest.mark.parametrize("writer", WRITERS)
def test_runs_that_end_by_bytes_have_the_same_rows(writer, parquet_of, tmp_path):
    table = pa.table({"text": ragged_text(2), "other": ragged_text(4), "row": np.arange(3000)})
    source = source_of(parquet_of(table, **WRITERS[writer]))
    names = table.column_names
    for reader_bytes in (0, 1 << 40):  # One column at a time, and all at once.
        limits = ReadLimits(reader_bytes, run_text_bytes=50_000)
        runs = list(cut_within(source, names, 512, range(7, 2990), limits, tmp_path))
        for name in names:
            assert values_in(runs, name) == table[name].to_pylist()[7:2990]
        assert max(run.count for run in runs) > 100
        for run in runs:
            text = [*values_in([run], "text"), *values_in([run], "other")]
            assert sum(len(value.encode()) for value in text if value) < 50_000 + 2 * 6000


@pytest.mark.parametrize("writer", ["dictionary", "plain", "no Arrow schema"])
def test_long_values_are_decoded_a_few_at_a_time(writer, parquet_of):
    # One long value that repeats, and then enough others to end a dictionary.
    repeated = pa.array(["z" * 100_000]).take(np.zeros(600, np.int8))
    others = pa.array([f"{number:020}" for number in range(250_000)])
    text = pa.chunked_array([repeated, others])
    source = source_of(parquet_of({"text": text}, write_batch_size=8, **WRITERS[writer]))
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in source.batches(["text"], 65_536)]
    assert max(held) < 3 * PIECE_BYTES < repeated.nbytes / 2


@pytest.mark.parametrize("writer", WRITERS)
def test_the_store_does_not_depend_on_how_the_text_was_written(writer, parquet_of, store_of, tune):
    tune(block_size=1024)
    labels = pa.array(np.arange(3000) % 3, mask=np.arange(3000) % 11 == 0)
    table = pa.table({"text": ragged_text(3), "y": labels})
    options = {"keep_features": ["text"], "drop_missing_labels": True}
    from_file = store_of(parquet_of(table, **WRITERS[writer]), **options)
    assert blocks_of(from_file).fingerprint == blocks_of(store_of(table, **options)).fingerprint


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_long_text_gets_narrow_column_groups_and_the_same_model(method, store_of, tune):
    tune(block_size=256)
    random = np.random.default_rng(0)
    codes = random.integers(150, size=(6, 1000))
    labels = codes[1] % 7 + codes[4] % 3 * codes[5] % 2

    def table_of(padding):
        text = {f"t{at}": [f"{code:03}{padding}" for code in row] for at, row in enumerate(codes)}
        return pa.table(text | {"y": labels * 1.5})

    tables = [table_of(""), table_of("." * 100)]
    stores = [store_of(table) for table in tables]
    assert [len(blocks_of(store).groups) for store in stores] == [1, 3]
    short, long = (ob.train({"tree_method": method}, s, 3).predict(s) for s in stores)
    np.testing.assert_array_equal(short, long)


def test_one_huge_value_in_a_large_dictionary_is_not_written_out_for_each_row(parquet_of):
    values = pa.array(["z" * 5_000_000, *(f"{number}" for number in range(500))])
    codes = np.concatenate([np.zeros(40, np.int32), np.arange(501, dtype=np.int32)])
    text = pa.DictionaryArray.from_arrays(codes, values)
    source = source_of(parquet_of({"text": text}, store_schema=False))
    POOLS.append(pa.proxy_memory_pool(usual := pa.default_memory_pool()))
    pa.set_memory_pool(POOLS[-1])
    try:
        assert sum(map(len, source.batches(["text"], 65_536))) == len(codes)
    finally:
        pa.set_memory_pool(usual)
    assert POOLS[-1].max_memory() < 40 * 5_000_000 / 3


@pytest.mark.parametrize("distinct", [1000, 17_000, 66_000, 200_000])
def test_the_estimate_of_a_reader_covers_its_table_of_short_values(distinct, parquet_of):
    ids = pa.array(np.random.default_rng(0).permutation(200_000) % distinct).cast(pa.string())
    source = source_of(parquet_of(pa.table({"id": ids})))
    before = pa.total_allocated_bytes()
    runs = source.cut(["id"], 5000, None, ReadLimits(1 << 40))
    held = max(pa.total_allocated_bytes() - before for _ in runs)
    assert held <= source.sizes.reader_bytes(["id"]) + (1 << 18) < 3 * held
