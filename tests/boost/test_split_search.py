import itertools

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import (
    METHODS,
    ROUNDED_BLOCK,
    XGBOOST_VERSION,
    as_xgboost_table,
    awkward_matrix,
    brute_force_tree,
    compare_trees,
    labels_for,
    nested,
    same_partitions,
    trees_in,
)

REGULARISERS = [
    {},
    {"lambda": 0, "min_child_weight": 0},
    {"lambda": 7.5, "alpha": 2},
    {"gamma": 8, "min_child_weight": 6},
    {"max_delta_step": 0.75},
    {"lambda": 3, "alpha": 1, "gamma": 2, "min_child_weight": 3, "max_delta_step": 1.25},
]
OBJECTIVES = ["reg:squarederror", "binary:logistic", "multi:softprob"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", range(len(REGULARISERS)))
def test_exact_grows_the_brute_force_tree(case, weighted, store_of, saved, tune):
    tune(block_size=17)  # So that scans cross many chunks.
    random = np.random.default_rng(case)
    matrix, labels = awkward_matrix(random, 250)
    weights = random.integers(0, 9, 250) / 4 if weighted else np.ones(250)
    params = REGULARISERS[case] | {"max_depth": 4, "tree_method": "exact", "base_score": 0}
    model = ob.train(params, store_of(matrix, label=labels, weight=weights), 1)
    gradients = (-np.float32(labels) * np.float32(weights)).astype(float)
    matrix, gradients, weights = (values[weights > 0] for values in (matrix, gradients, weights))
    expected = brute_force_tree(matrix, gradients, weights, params)
    agreed, tied = compare_trees(nested(trees_in(saved(model))[0]), expected, matrix)
    assert agreed >= 5
    assert tied == 0


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("case", range(len(REGULARISERS)))
def test_exact_grows_xgboosts_trees(case, objective, store_of, saved):
    params = REGULARISERS[case] | {"objective": objective, "max_depth": 4, "tree_method": "exact"}
    if XGBOOST_VERSION < (3, 4) and {"alpha", "max_delta_step"} <= set(params):
        pytest.skip("XGBoost before 3.4 leaves alpha out of a clipped leaf's gain")
    random = np.random.default_rng(case)
    matrix, signal = awkward_matrix(random, 4000)
    labels, weights = labels_for(objective, signal), random.uniform(0.2, 3, 4000)
    # One intercept for all classes stays out of the leaves.
    params |= {"num_class": 3, "base_score": 0.5} if objective.startswith("multi") else {}
    ours = trees_in(saved(ob.train(params, store_of(matrix, label=labels, weight=weights), 3)))
    theirs = trees_in(xgb.train(params, xgb.DMatrix(matrix, labels, weight=weights), 3))
    agreed = 0
    for our_tree, their_tree in zip(ours, theirs, strict=True):
        same, tied = compare_trees(nested(our_tree), nested(their_tree), matrix)
        agreed += same
        if tied:  # The margins may differ from here on.
            break
    assert agreed >= 10


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("rows", [3000, 2 * ROUNDED_BLOCK + 999])
def test_the_methods_partition_few_valued_rows_alike(objective, rows, store_of, tune):
    tune(block_size=ROUNDED_BLOCK)
    random = np.random.default_rng(rows)
    matrix, signal = awkward_matrix(random, rows, few_values=True)
    data = {f"x{at}": column for at, column in enumerate(matrix.T)}
    shades = random.integers(0, 9, rows)
    data["shade"] = pa.array(shades.astype(str), mask=shades == 8)
    labels = labels_for(objective, signal + np.sin(shades))
    store = store_of(data | {"y": labels, "w": random.uniform(0.5, 2, rows)}, weight="w")
    params = {"objective": objective, "max_depth": 4, "min_child_weight": 5}
    models = [ob.train(params | {"tree_method": method}, store, 3) for method in METHODS]
    assert all(same_partitions(models[0], other, store) for other in models[1:])
    np.testing.assert_allclose(models[0].predict(store), models[2].predict(store), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("count", "options"),
    [(3, {}), (12, {}), (12, {"max_cat_to_onehot": 20}), (300, {}), (40, {"max_cat_threshold": 5})],
)
def test_categorical_splits_match_xgboost(method, count, options, store_of):
    random = np.random.default_rng(count)
    codes = random.integers(0, count + 1, (2, 6000))
    table = pa.table(
        {f"c{at}": pa.array(c.astype(str), mask=c == count) for at, c in enumerate(codes)}
    )
    labels = random.normal(size=count + 1)[codes].sum(axis=0) + random.normal(size=6000)
    params = options | {"max_depth": 3}
    store = store_of(table.append_column("y", [labels]))
    model = ob.train(params | {"tree_method": method, "category_encoding": "native"}, store, 3)
    data = xgb.DMatrix(as_xgboost_table(table), labels, enable_categorical=True)
    np.testing.assert_allclose(
        model.predict(table), xgb.train(params, data, 3).predict(data), atol=1e-5
    )


@pytest.mark.parametrize(
    ("objective", "extra"),
    [
        *itertools.product(OBJECTIVES[:2], [{"gamma": 40}, {"base_score": 0.2}]),
        ("binary:logistic", {"scale_pos_weight": 4, "base_score": 0.8}),
    ],
)
def test_hist_predicts_as_xgboost_where_the_bins_coincide(objective, extra, store_of):
    matrix, signal = awkward_matrix(np.random.default_rng(1), 70_000, few_values=True)
    labels, params = labels_for("binary", signal), extra | {"objective": objective, "max_depth": 4}
    expected = xgb.train(params, xgb.DMatrix(matrix, labels), 4).inplace_predict(matrix)
    model = ob.train(params, store_of(matrix, label=labels), 4)
    np.testing.assert_allclose(model.predict(matrix), expected, atol=2e-4)


@pytest.mark.parametrize("method", METHODS)
def test_weights_equal_repeated_rows(method, store_of):
    random = np.random.default_rng(2)
    matrix, signal = awkward_matrix(random, 2000, few_values=True)
    labels, counts = labels_for("binary", signal), random.integers(1, 4, 2000)
    params = {"tree_method": method, "max_depth": 3}
    weighted = ob.train(params, store_of(matrix, label=labels, weight=counts), 4)
    repeated = ob.train(params, store_of(matrix.repeat(counts, 0), label=labels.repeat(counts)), 4)
    np.testing.assert_allclose(weighted.predict(matrix), repeated.predict(matrix), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, 0, 1, np.inf, np.nan],
        [np.inf, np.nan],
        [-np.inf, np.nan],
        [0, np.nan],
        [1, np.nextafter(np.float32(1), np.float32(2)), np.nan],
        [-1e-45, 0, 0, 0, 0, 1e-45],
    ],
)
def test_extreme_and_neighbouring_values_are_told_apart(method, values, store_of, saved):
    column = np.repeat(np.float32(values), 20)[:, None]
    labels = np.unique(column[:, 0], return_inverse=True)[1] * 10.0
    params = {"tree_method": method, "eta": 1, "lambda": 0}
    model = ob.load_model(saved(ob.train(params, store_of(column, label=labels), 1)))
    np.testing.assert_allclose(model.predict(column), labels, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_missing_goes_the_way_of_zero_or_the_heavier_child_if_training_saw_none(method, store_of):
    params = {"tree_method": method, "eta": 1, "lambda": 0}
    for values in ([-3, -2, 0], [0, 2, 3]):
        model = ob.train(params, store_of({"x": values, "y": np.multiply(values, 2) + 5}), 1)
        assert model.predict(pa.table({"x": [0, None]})) == pytest.approx([5, 5])
    for common in "ab":
        words = ["a", "b", common, common]
        model = ob.train(params, store_of({"t": words, "y": [3 + (w == common) for w in words]}), 1)
        assert model.predict(pa.table({"t": [None, "new"]})) == pytest.approx([4, 4])


@pytest.mark.parametrize("method", ["hist", "approx"])
@pytest.mark.parametrize(("distinct", "max_bin"), [(256, 256), (1000, 1000)])
def test_every_value_gets_a_bin_if_max_bin_allows(method, distinct, max_bin, store_of):
    column = np.append(np.arange(distinct), np.nan).repeat(3)[:, None]
    labels = np.append(np.arange(distinct), -50).repeat(3)
    params = {"tree_method": method, "max_bin": max_bin, "max_depth": 14, "eta": 1, "lambda": 0}
    model = ob.train(params, store_of(column, label=labels), 1)
    np.testing.assert_allclose(model.predict(column), labels, atol=1e-3)


@pytest.mark.parametrize(("options", "bins"), [({"max_bin": 16}, 16), ({"sketch_eps": 0.1}, 10)])
def test_bins_hold_equal_weight(options, bins, store_of):
    values = np.random.default_rng(3).exponential(size=100_000)
    store = store_of({"x": values, "y": values, "w": values}, weight="w")
    leaves = ob.train(options | {"max_depth": 12, "lambda": 0}, store, 1).predict(store)
    shares = np.bincount(np.unique(leaves, return_inverse=True)[1], values) / values.sum()
    assert len(shares) == bins
    assert shares.max() < 1.5 / bins


def test_approx_puts_its_candidates_where_the_hessians_are(store_of):
    random = np.random.default_rng(4)
    values = random.random(20_000)
    store = store_of({"x": values, "y": values > 0.537})
    params = {"max_bin": 4, "max_depth": 2, "eta": 1}
    hist, approx = (
        ob.train(params | {"tree_method": method}, store, 30).evaluate(store, ["error"])["error"]
        for method in ("hist", "approx")
    )
    assert approx < 0.005 < 0.02 < hist
