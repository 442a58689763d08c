"""A group stays whole wherever files, blocks and filters cut it."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import METHODS, labels_for

RANKING = {"objective": "rank:ndcg", "max_depth": 3, "lambdarank_num_pair_per_sample": 4}


def queries(sizes):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    a, b = np.float32(random.integers(0, 30, (2, len(groups))))
    labels = labels_for("rank", a - b + random.normal(0, 9, len(groups)))
    return pa.table({"a": a, "b": b, "q": groups, "y": labels})


def tied_ndcg(gains, scores):
    """At 4. Each row of a tie has the tie's mean gain."""
    _, ties = np.unique(scores, return_inverse=True)
    shared = (np.bincount(ties, gains) / np.bincount(ties))[ties]
    discounts = 1 / np.log2(np.arange(2, 6))[: len(gains)]
    ideal = np.sort(gains)[::-1][:4] @ discounts
    return shared[np.argsort(-scores)][:4] @ discounts / ideal if ideal else 1


def test_queries_across_files_and_blocks_give_xgboosts_model(store_of, folder_of, streamed, saved):
    table = queries([30] * 1000 + [65_536] + [7] * 5000 + [3000, 1, 1, 90])
    matrix, params = np.column_stack([table["a"], table["b"]]), RANKING | {"tree_method": "exact"}
    data, ours = xgb.DMatrix(matrix, table["y"], qid=table["q"]), {}
    expected = xgb.train(params, data, 2).predict(data)
    bounds = np.flatnonzero(np.diff(table["q"])) + 1
    gains = 2.0 ** table["y"].to_numpy() - 1
    ndcg = np.mean([*map(tied_ndcg, np.split(gains, bounds), np.split(expected, bounds))])
    table = table.set_column(2, "q", table["q"].cast(pa.string()))
    folder = folder_of({"0": table[:70_001]})
    store = store_of(folder, group="q")
    folder_of({"1": table[70_001:100_000], "2": table[100_000:]}, folder)
    store = ob.build_store(folder, store.path, label="y", append=True)
    for method in METHODS:
        params = RANKING | {"tree_method": method}
        model = ob.train(params, store, 2, evals=[(store, "t")], evals_result=ours)
        np.testing.assert_allclose(model.predict(table), expected, atol=2e-4)
        assert ours["t"]["ndcg@4"][-1] == pytest.approx(ndcg, abs=1e-5)
        assert saved(streamed(params, store, 2)[0]).read_bytes() == saved(model).read_bytes()
    assert model.evaluate(folder) == pytest.approx({"ndcg@4": ours["t"]["ndcg@4"][-1]})


def test_held_out_rows_and_custom_functions_get_whole_groups(store_of):
    def sizes(name):
        def note(margins, block):
            seen[name].extend(block.get_group())
            return (margins, margins * 0 + 1) if name == "train" else ("zero", 0)

        return note

    store, seen = store_of(queries([70] * 2000), group="q"), {"train": [], "valid": []}
    ob.train({}, store, 1, valid_fraction=0.25, obj=sizes("train"), custom_metric=sizes("valid"))
    assert set(seen["train"]) == set(seen["valid"]) == {70}
    assert 430 < len(seen["valid"]) / 2 < 570  # It is scored for the constant model too.


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 1, 2, 3, 1], "scattered: it is in row 2 and again in row 5"),
        ([0, *range(70_000, 0, -1), 0], "scattered: it is in row 1 and again in row 70,002"),
        ([0] * 9 + [1] * 65_537, "has 65,537 rows from row 10 on|more than 65,536 rows"),
        ([1, None], "group 'q' is null in 1 of 2 rows"),
    ],
)
def test_scattered_and_oversized_groups_are_refused(groups, message, store_of, parquet_of):
    table = pa.table({"a": np.zeros(len(groups)), "q": groups, "y": np.zeros(len(groups))})
    model = ob.train(RANKING, store_of(table[:1], group="q"), 1)
    for source in (table, parquet_of(table)):
        with pytest.raises(ob.OocBoostError, match=message):
            store_of(source, group="q")
        with pytest.raises(ob.OocBoostError, match=message):
            model.evaluate(source)
    with pytest.raises(ob.OocBoostError, match=message.replace("1 of 2 rows", "")):
        ob.build_store(table[-1:], store_of(table[:-1], group="q").path, label="y", append=True)


def test_a_group_has_one_weight(store_of):
    store = store_of(
        queries([3, 3]).append_column("w", [[1, 1, 1, 2, 2, 3]]), group="q", weight="w"
    )
    with pytest.raises(ob.OocBoostError, match="must have one weight"):
        ob.train(RANKING, store)
