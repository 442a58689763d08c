"""Lists of varying length give their length, and flags for their most frequent text."""

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob

TAGS = [["a", "b"], [], None, ["b", None, "b", ""], ["x\x1fy"], ["é"], ["b", "é"]]


def expected_features(lists, items):
    return [
        [np.nan] * (1 + len(items)) if row is None else [len(row), *(item in row for item in items)]
        for row in lists
    ]


@pytest.mark.parametrize(
    "data_type",
    [
        pa.list_(pa.string()),
        pa.large_list(pa.large_string()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
    ],
)
def test_the_length_and_the_items(data_type, store_of, parquet_of, tune):
    tune(block_size=16)
    lists = TAGS * 10
    tags = pa.array(lists, pa.list_(pa.string())).cast(data_type)
    y = [-1 if row is None else len(row) + 10 * ("é" in row) for row in lists]
    path = parquet_of({"tags": tags, "y": y})
    store = store_of(path)
    model = ob.train({"eta": 1, "lambda": 0}, store, 3)
    assert model.feature_names == ["tags"]
    for data in (store, path, pa.table({"tags": tags})):
        np.testing.assert_allclose(model.predict(data), y, atol=1e-4)
        rows = model.transform(data)
        assert rows.column_names[:3] == ["tags:length", "tags:has:b", "tags:has:é"]
        found = np.column_stack([rows[f"tags:{part}"] for part in ("length", "has:a", "has:b")])
        np.testing.assert_array_equal(found, expected_features(lists, ["a", "b"]))


def test_only_the_most_frequent_items_get_flags(store_of):
    lists = [[f"t{item}" for item in range(row % 50)] for row in range(500)]
    table = pa.table({"tags": lists, "y": np.arange(500)})
    names = ob.train({}, store_of(table), 1).transform(table).column_names
    assert names == ["tags:length", *(f"tags:has:t{item}" for item in range(31))]


@pytest.mark.parametrize("item", [1, 0.5, {"a": 1}, [1, 2]])
def test_other_lists_give_their_length(item, store_of, folder_of):
    def rows(*lengths):
        return {"v": [[item] * length for length in lengths], "y": lengths}

    # The first files show only one length each, and so do the rows to predict.
    folder = folder_of({"a.parquet": rows(2, 2), "b.parquet": rows(3, 3), "c.parquet": rows(0, 5)})
    path = store_of(folder).path
    folder_of({"d.parquet": rows(4, 4)}, folder)
    store = ob.build_store(folder, path, label="y", sync=True)
    model = ob.train({"eta": 1, "lambda": 0}, store, 2)
    assert model.feature_names == ["v"]
    for length in (0, 2, 3, 4):
        assert model.predict(pa.table(rows(length))) == pytest.approx([length], abs=1e-5)


def test_a_list_that_the_model_leaves_out_changes_nothing(store_of, saved):
    columns = {"x": np.arange(7), "y": np.arange(7)}
    model = ob.train({}, store_of({"tags": TAGS, **columns}), 2, exclude=["tags"])
    assert saved(model).read_bytes() == saved(ob.train({}, store_of(columns), 2)).read_bytes()


def test_a_list_is_only_a_feature(store_of):
    table = pa.table({"tags": TAGS, "y": np.arange(7)})
    for role in ({"label": "tags"}, {"keep": ["tags"]}, {"group": "tags"}):
        with pytest.raises(ob.OocBoostError, match="it is a list"):
            store_of(table, **role)
    text = pa.table({"tags": list("abcdefg"), "y": np.arange(7)})
    for trained, other in ((table, text), (text, table)):
        with pytest.raises(ob.OocBoostError, match="is known as a"):
            ob.train({}, store_of(trained), 1).predict(other)
