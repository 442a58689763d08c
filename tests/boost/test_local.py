import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from tests.support import awkward_matrix, labels_for, same_partitions, sparse_matrix, trees_in

LOCAL = {"tree_method": "approx", "proposal": "local"}


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
@pytest.mark.parametrize("sampling", [{}, {"subsample": 0.4, "colsample_bynode": 0.6}])
def test_a_small_eps_gives_exacts_partitions(objective, sampling, store_of, saved):
    random = np.random.default_rng(1)
    matrix, signal = awkward_matrix(random, 4000)
    shades = random.integers(0, 9, 4000)
    data = {f"x{at}": column for at, column in enumerate(matrix.T)}
    data |= {
        "shade": pa.array(shades.astype(str), mask=shades == 8),
        "w": random.uniform(1, 2, 4000),
    }
    store = store_of(data | {"y": labels_for(objective, signal + np.sin(shades))}, weight="w")
    params = sampling | {"objective": objective, "max_depth": 4, "min_child_weight": 8}
    # Rows that a sample leaves out may lie between two thresholds that score the same.
    rounds = 1 if sampling else 3
    local = ob.train(params | LOCAL | {"sketch_eps": 1 / 4000}, store, rounds)
    exact = ob.train(params | {"tree_method": "exact"}, store, rounds)
    for ours, theirs in zip(trees_in(saved(local)), trees_in(saved(exact)), strict=True):
        for field in ("split_indices", "loss_changes", "sum_hessian", "base_weights"):
            # Sorted, since a split between present and missing values may be mirrored.
            both = (np.sort(tree[field]) for tree in (ours, theirs))
            np.testing.assert_allclose(*both, rtol=1e-5, atol=1e-7)
    assert sampling or same_partitions(local, exact, store)


def test_and_so_it_does_over_several_blocks_of_sparse_columns(store_of, tune):
    tune(block_size=2048)
    matrix, labels = sparse_matrix(np.random.default_rng(2), 4400)
    store, params = store_of(matrix, label=labels), {"max_depth": 4}
    local, exact = (ob.train(params | p, store, 2) for p in (LOCAL, {"tree_method": "exact"}))
    assert same_partitions(local, exact, store)


def test_each_node_gets_candidates_at_its_own_weighted_quantiles(store_of, saved):
    values = np.random.default_rng(3).exponential(size=100_000)
    store = store_of({"x": values, "y": values, "w": values}, weight="w")
    params = LOCAL | {"sketch_eps": 0.5, "max_depth": 4, "lambda": 0}
    (tree,) = trees_in(saved(ob.train(params, store, 1)))
    covers = np.array(tree["sum_hessian"])
    # The one candidate is the node's weighted median, within the rank error.
    shares = covers[tree["left_children"][:15]] / covers[:15]
    assert len(covers) == 31
    assert shares == pytest.approx(0.5, abs=0.25)
    assert len(np.unique(ob.train(params | {"proposal": "global"}, store, 1).predict(store))) == 2
