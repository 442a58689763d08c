import numpy as np
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import (
    awkward_matrix,
    brute_force_tree,
    compare_trees,
    depth_of,
    labels_for,
    nested,
    trees_in,
)

LOSSGUIDE = {"grow_policy": "lossguide", "max_depth": 0}


@pytest.mark.parametrize(
    "options",
    [
        LOSSGUIDE | {"max_leaves": 2},
        LOSSGUIDE | {"max_leaves": 9},
        LOSSGUIDE | {"max_leaves": 24, "lambda": 0},
        LOSSGUIDE | {"max_leaves": 12, "max_depth": 4},
        LOSSGUIDE | {"max_leaves": 20, "gamma": 15},
        {"max_leaves": 11, "max_depth": 0},
    ],
)
def test_the_tree_is_that_of_one_split_at_a_time(options, store_of, saved):
    matrix, labels = awkward_matrix(np.random.default_rng(options["max_leaves"]), 250)
    params = options | {"tree_method": "exact", "base_score": 0}
    tree = trees_in(saved(ob.train(params, store_of(matrix, label=labels), 1)))[0]
    expected = brute_force_tree(matrix, -np.float32(labels).astype(float), np.ones(250), params)
    agreed, tied = compare_trees(nested(tree), expected, matrix)
    assert tied == 0
    assert (agreed < options["max_leaves"] - 1) == ("gamma" in options)


@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob"])
@pytest.mark.parametrize("policy", ["lossguide", "depthwise"])
@pytest.mark.parametrize(("leaves", "gamma"), [(1, 0), (25, 0), (60, 40)])
def test_hist_grows_xgboosts_trees_round_after_round(leaves, gamma, policy, objective, store_of):
    matrix, signal = awkward_matrix(np.random.default_rng(leaves), 15_000, few_values=True)
    labels = labels_for(objective, signal)
    params = {"objective": objective, "grow_policy": policy, "max_leaves": leaves, "max_depth": 0}
    params |= {"gamma": gamma} | ({"num_class": 3} if objective.startswith("multi") else {})
    expected = xgb.train(params, xgb.DMatrix(matrix, labels), 3).inplace_predict(matrix)
    model = ob.train(params, store_of(matrix, label=labels), 3)
    np.testing.assert_allclose(model.predict(matrix), expected, atol=2e-4)


def test_passes_follow_the_depth_and_not_the_leaves(store_of, streamed, saved):
    matrix, labels = awkward_matrix(np.random.default_rng(0), 20_000)
    model, record = streamed(LOSSGUIDE | {"max_leaves": 255}, store_of(matrix, label=labels), 1)
    (tree,) = trees_in(saved(model))
    assert len(tree["left_children"]) == 2 * 255 - 1
    assert record.passes == depth_of(nested(tree)) + 1 < 25


@pytest.mark.parametrize("limit", [LOSSGUIDE | {"max_leaves": 50}, {"max_depth": 0}])
def test_a_tree_may_be_deeper_than_max_depth_allows(limit, store_of, saved):
    matrix, labels = np.eye(50).repeat(2, axis=0), np.repeat(1.3 ** np.arange(50), 2)
    params = limit | {"eta": 1, "lambda": 0, "base_score": 0}
    model = ob.train(params, store_of(matrix, label=labels), 1)
    assert depth_of(nested(trees_in(saved(model))[0])) == 49
    for scores in (
        model.predict(matrix),
        xgb.Booster(model_file=saved(model)).inplace_predict(matrix),
    ):
        np.testing.assert_allclose(scores, labels, rtol=1e-5)
