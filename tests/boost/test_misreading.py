"""Inputs and outputs that would be taken for something that they are not."""

import copy
import io
import itertools
import json
import sys
import time

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from tests.store_format import read_with_zarr


@pytest.mark.parametrize("null", ["NULL", "null", "None", "<NA>", ""])
def test_a_null_partition_is_a_missing_number(null, folder_of, store_of):
    keys = ["1", "10", "2", null]
    files = {f"k={key}/0.parquet": {"y": [at] * 9} for at, key in enumerate(keys)}
    store = store_of([(folder := folder_of(files)) / name for name in files])
    np.testing.assert_array_equal(read_with_zarr(store)["k"], np.repeat([1, 10, 2, np.nan], 9))
    model = ob.train({"eta": 1, "lambda": 0}, store, 2)
    np.testing.assert_allclose(model.predict(folder / f"k={null}"), 3, atol=1e-5)


def test_null_is_a_missing_date_but_a_word_among_words(folder_of, store_of):
    names = "day=2025-01-01/word=a/0.parquet", "day=NULL/word=NULL/0.parquet"
    found = read_with_zarr(store_of(folder_of({name: {"y": [1]} for name in names})))
    assert np.isnan(found["day"]).tolist() == [False, True]
    assert found["word"] == ["a", "NULL"]


def test_paths_that_overlap_are_refused(folder_of, store_of):
    folder = folder_of({"a/0.parquet": {"x": [1], "y": [1]}, "b/0.parquet": {"x": [2], "y": [2]}})
    with pytest.raises(ob.OocBoostError, match=r"would count twice: .*a/0\.parquet"):
        store_of([folder, folder / "a"])


def test_predictions_never_land_where_the_next_run_would_read_them(folder_of, store_of):
    folder = folder_of({"day=1/in.parquet": {"x": [1, 2], "y": [1, 2]}})
    model = ob.train({}, store_of(folder), 1)
    for source, output in ((folder, "out"), (f"{folder}/*/*.parquet", "day=1/out.parquet")):
        with pytest.raises(ob.OocBoostError, match="The next run would read"):
            model.predict_to_parquet(source, folder / output)
    for source, output in ((folder, "_out.parquet"), (f"{folder}/**/in*", "day=1/out.parquet")):
        for _ in range(2):
            assert model.predict_to_parquet(source, folder / output) == 2


def test_a_longer_embedding_is_refused(store_of, parquet_of, saved, cli, tmp_path):
    def embeddings(length):
        return parquet_of({"e": [[float(at)] * length for at in range(9)], "y": range(9)})

    for features in (None, ["e.0", "e.1"]):
        store = store_of(embeddings(3), features=features)
        model = ob.load_model(saved(ob.train({}, store, 1)))
        assert len(model.predict(embeddings(3))) == 9
        longer = store_of(embeddings(4), features=features)
        message = "have 3 values in training, but 4 in"
        for data in (embeddings(4), longer):
            with pytest.raises(ob.OocBoostError, match=message):
                model.predict(data)
        for options in ({"evals": [(longer, "v")]}, {"init_model": model}):
            with pytest.raises(ob.OocBoostError, match=message):
                ob.train({}, store if "evals" in options else longer, 1, **options)
    assert message in cli("train", store.path, "-o", tmp_path / "m", "--valid", embeddings(4)).err


def places_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))
    else:
        yield path, value


@pytest.mark.parametrize("classes", [2, 3])
def test_a_change_to_any_value_of_a_model_is_an_error_that_names_the_file(classes, store_of, saved):
    table = pa.table(
        {"x": range(30), "c": [*"abc"] * 10, "y": [*"pqr"[:classes]] * (30 // classes)}
    )
    path = saved(ob.train({"max_depth": 2, "min_child_weight": 0}, store_of(table), 1))
    document = json.loads(path.read_text())
    accepted = set()
    for (*above, key), value in places_in(document):
        changed = holder = copy.deepcopy(document)
        for step in above:
            holder = holder[step]
        holder[key] = "1000000000" if isinstance(value, str) else 1_000_000
        path.write_text(json.dumps(changed))
        try:
            ob.load_model(path)
        except ob.OocBoostError as error:
            refusal = str(error)
        else:
            accepted.add(key if isinstance(key, str) else above[-1])
            continue
        assert path.name in refusal
    assert accepted == {"version", "boost_from_average"}  # No prediction depends on these.


def test_an_interrupted_model_does_not_replace_an_earlier_one(cli, store_of, tmp_path, monkeypatch):
    class Log(io.StringIO):
        def write(self, text):
            if f" {stop}/100 rounds" in text:
                raise KeyboardInterrupt

    # On this clock, every round takes long enough to get a line of progress.
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=60.0).__next__)
    monkeypatch.setattr(sys, "stderr", Log())
    store = store_of({"x": range(9), "y": range(9)})
    for stop in (5, 2):  # noqa: B007
        assert cli("train", store.path, "-o", tmp_path / "m.json").status == 130
    names = "m.interrupted.json", "m.interrupted-2.json"
    assert [ob.load_model(tmp_path / name).num_boosted_rounds() for name in names] == [5, 2]
