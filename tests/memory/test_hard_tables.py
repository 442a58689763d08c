"""Tables that are small on disk, and whose trees or text could take any amount of memory."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.commands import LIMIT_MIB, quoted_limit, run_command

LIMIT = f"--memory-limit {LIMIT_MIB}MiB --threads 2 --quiet"


def numbers(rows, width):
    values = np.random.default_rng(0).normal(size=(width + 1, rows)).astype(np.float32)
    columns = {f"x{index}": values[index] for index in range(width)}
    return columns | {"y": values[0] * values[1] + values[width]}


def distinct_text(rows, length, start=0):
    digits = pa.array(np.arange(start, start + rows)).cast(pa.string())
    return pc.utf8_lpad(digits, length, "x")


def trained(file, options, folder, extra_mib=0):
    """The model, from a command that stayed under the limit."""
    limits = f"--memory-limit {LIMIT_MIB + extra_mib}MiB --threads 2 --quiet"
    outcome = run_command(f"train {file} --label y --rounds 1 -o m.json {options} {limits}", folder)
    assert outcome.peak_mib < LIMIT_MIB + extra_mib
    return ob.load_model(folder / "m.json")


def refusal_of(arguments, folder):
    """The message of a command that was refused under the limit."""
    outcome = run_command(f"{arguments} {LIMIT}", folder, status=1)
    assert outcome.peak_mib < LIMIT_MIB
    return outcome.errors


def test_a_deep_tree_needs_memory_only_for_the_nodes_that_it_has(parquet_of, tmp_path):
    columns = numbers(1_000_000, 8)
    model = trained(parquet_of(columns), "--max-depth 20 -p min_child_weight=100", tmp_path)
    rows_by_leaf = np.unique(model.predict(pa.table(columns), pred_leaf=True), return_counts=True)[
        1
    ]
    assert len(rows_by_leaf) > 2000
    assert rows_by_leaf.min() >= 100


def test_a_tree_may_have_no_limit_on_leaves_or_depth(parquet_of, tmp_path):
    import xgboost as xgb

    table = pa.table(numbers(20_000, 3))
    options = "--max-depth 0 -p grow_policy=lossguide"
    unlimited = trained(parquet_of(table), options, tmp_path).predict(table)
    limited = trained(parquet_of(table), f"{options} -p max_leaves=32768", tmp_path).predict(table)
    np.testing.assert_array_equal(unlimited, limited)

    frame = table.to_pandas()
    rows = xgb.DMatrix(frame.drop(columns="y"), frame["y"])
    theirs = xgb.train({"max_depth": 0, "grow_policy": "lossguide"}, rows, 1).predict(rows)
    errors = [np.mean((frame["y"] - each) ** 2) for each in (unlimited, theirs)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


def test_a_hundred_classes_train_and_their_quoted_limit_works(parquet_of, tmp_path, extra_mib):
    columns = numbers(200_000, 10)
    columns["y"] = pa.array(np.arange(200_000) % 100).cast(pa.string())
    file = parquet_of(columns)
    assert len(trained(file, "--max-depth 3", tmp_path, extra_mib).classes) == 100

    columns["y"] = pa.array(np.arange(200_000) % 400).cast(pa.string())
    arguments = (
        f"train {parquet_of(pa.table(columns)[:66_000])} --label y --rounds 1 --max-depth 1 -o m"
    )
    limit = quoted_limit(arguments, tmp_path)
    assert (
        LIMIT_MIB < run_command(f"{arguments} --memory-limit {limit}MiB", tmp_path).peak_mib < limit
    )


def test_many_columns_of_distinct_text_build_and_train(parquet_of, tmp_path, extra_mib):
    rows = 200_000
    columns = {f"t{index}": distinct_text(rows, 43, index * rows) for index in range(24)}
    model = trained(parquet_of(columns | {"y": np.arange(rows) % 2}), "", tmp_path, extra_mib)
    assert len(model.feature_names) == 24


def test_a_few_long_values_are_held_once(parquet_of, tmp_path):
    codes = np.random.default_rng(0).integers(5, size=100_000, dtype=np.int32)
    text = pa.DictionaryArray.from_arrays(codes, distinct_text(5, 20_000))
    file = parquet_of({"text": text, "y": 10.0 * codes}, store_schema=False)
    model = trained(file, "--learning-rate 1 --keep-feature text", tmp_path)
    np.testing.assert_allclose(model.predict(file), 10 * codes, atol=0.01)


def test_a_burst_of_long_values_is_copied_within_the_limit(parquet_of, store_of, tmp_path):
    rows = np.arange(200_000)
    short = pa.array(["a"]).take(np.zeros(99_550, np.int8))
    text = pa.chunked_array([short, distinct_text(900, 300_000), short])
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(384 * len(rows), np.float32), 384)
    table = pa.table({"x": rows % 7, "y": rows % 2, "text": text, "vector": vectors})
    file = parquet_of(table, write_batch_size=1, use_dictionary=False)
    ob.train({}, store_of(table.select(["x", "y"])[:99]), 1).save_model(tmp_path / "m.json")

    arguments = f"predict m.json {file} -o p --keep text --keep vector {LIMIT}"
    assert run_command(arguments, tmp_path).peak_mib < LIMIT_MIB
    assert pq.read_table(tmp_path / "p", columns=["text"])["text"].equals(text)
    with pytest.raises(ob.OocBoostError, match="exclude 'text', whose values take 4,1"):
        ob.build_store(file, tmp_path / "s", label="y", features=["text"], memory_limit="400MiB")
    assert not (tmp_path / "s").exists()


def test_a_page_that_is_too_large_is_refused_unread(parquet_of, tmp_path):
    file = parquet_of({"text": distinct_text(300, 1_000_000), "y": np.arange(300)})
    message = refusal_of(f"train {file} --label y -o m.json", tmp_path)
    assert re.search(r"the pages of 'text' \([\d,]+ MiB\).* exclude 'text'", message)


def test_a_footer_that_is_too_large_is_refused_unread(parquet_of, tmp_path):
    # The footer of 50,000 rows in groups of 10. Writing the rows themselves would take long.
    tenth = parquet_of(numbers(5000, 100), row_group_size=10)
    footer, file = pq.read_metadata(tenth), tmp_path / "footer.parquet"
    for _ in range(9):
        footer.append_row_groups(pq.read_metadata(tenth))
    footer.write_metadata_file(file)
    message = refusal_of(f"train {file} --label y -o m.json", tmp_path)
    assert re.search(r"parts are its footer .* write larger row groups", message)


def test_a_build_that_plans_again_gives_the_same_model(store_of, parquet_of, saved, caplog):
    # The estimate comes from the first row group and the last.
    pieces = [distinct_text(70_000, 6), distinct_text(70_000, 120), distinct_text(100, 6)]
    table = pa.table({"text": pa.chunked_array(pieces), "y": np.arange(140_100) // 50_000})
    source = parquet_of(table, row_group_size=70_000)
    stores = [store_of(source, threads=8, memory_limit=limit) for limit in ("300m", "8g")]
    assert caplog.text.count("starting again") == 1
    assert len({saved(ob.train({}, store, 2)).read_bytes() for store in stores}) == 1


def test_a_stream_whose_text_grows_is_refused_before_it_fills_the_memory(tmp_path):
    def batches():
        for number in range(600):
            made.append(number)
            text = distinct_text(100, 20_000 if number else 8, start=100 * number)
            yield pa.record_batch({"text": text, "y": np.arange(100)})

    made, schema = [], pa.schema({"text": pa.string(), "y": pa.int64()})
    stream = pa.RecordBatchReader.from_batches(schema, batches())
    with pytest.raises(ob.OocBoostError, match="longer than in its first rows"):
        ob.build_store(stream, tmp_path / "store", label="y", memory_limit="200MiB")
    assert len(made) * 2 * 10**6 < 50 << 20


def test_columns_of_few_categories_are_not_taken_for_long_text(parquet_of, store_of, caplog):
    codes = np.random.default_rng(0).integers(1000, size=700_000)
    text = distinct_text(1000, 6).take(codes)
    file = parquet_of({f"t{index}": text for index in range(12)} | {"y": codes})
    store_of(file, memory_limit="160MiB", threads=1)
    assert "longer than its estimate" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        "--where x0>-9 --objective multi:softprob",
        "--objective reg:quantileerror -p quantile_alpha=0.5 --max-depth 16",
    ],
)
def test_the_first_refusal_allows_for_what_the_labels_settle(options, parquet_of, cli, tmp_path):
    file = parquet_of(numbers(66_000, 2) | {"y": np.arange(66_000) % 400})
    arguments = [file, "--label", "y", "-o", tmp_path / "m", "--memory-limit", "1MB"]
    message = cli("train", *arguments, *options.split()).err
    assert re.search(r"parts are .*(gradients for 400 classes|the leaves' quantiles) \(", message)
