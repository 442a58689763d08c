import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from bench_data.tables import batches
from ooc_boost.params import parse_params
from ooc_boost.rows import sampling
from tests.support import awkward_matrix, labels_for, sparse_matrix, trees_in

SAMPLERS = {
    "goss": {"sampling_method": "goss"},
    "gradient_based": {"sampling_method": "gradient_based", "subsample": 0.3},
    "uniform": {"subsample": 0.3},
}
BLOCK = 10_000


def factors_by_round(name, gradients, rounds):
    """Every row's factor, for the same gradients in each of the rounds after the first."""
    derivatives = np.float32([gradients, np.full_like(gradients, 0.01)])[:, None]
    blocks = np.split(derivatives, len(gradients) // BLOCK, axis=-1)
    sampler = sampling.RowSampler(parse_params(SAMPLERS[name] | {"eta": 2}), [BLOCK] * len(blocks))
    factors = []
    for number in range(rounds + 1):
        sampler.begin_round(number)
        factors.append(
            np.concatenate([sampler.factors(at, b.copy()) for at, b in enumerate(blocks)])
        )
    return np.array(factors[1:])


GRADIENTS = {
    "shuffled": lambda random: random.normal(size=5 * BLOCK),
    "sorted": lambda random: np.sort(random.exponential(size=5 * BLOCK)),
    "rare class last": lambda random: np.where(np.arange(5 * BLOCK) < 45_000, 0.1, -0.9),
    "alternating": lambda random: np.resize([0.25, 0.25, 0.25, -0.75], 5 * BLOCK),
    "all tied": lambda random: np.ones(5 * BLOCK),
}


@pytest.mark.parametrize("kind", GRADIENTS)
@pytest.mark.parametrize("name", ["goss", "gradient_based"])
def test_the_sample_has_its_share_and_its_weights_are_unbiased(name, kind):
    gradients = GRADIENTS[kind](np.random.default_rng(0))
    factors = factors_by_round(name, gradients, 100)
    assert np.mean(factors > 0) == pytest.approx(0.3, abs=0.015)
    # Each tenth of the rows, by place and by size of gradient, keeps its sum.
    for order in (np.arange(len(gradients)), np.argsort(np.abs(gradients), kind="stable")):
        sums = (factors * gradients)[:, order].reshape(100, 10, -1).sum(axis=-1)
        truth, error = gradients[order].reshape(10, -1).sum(axis=-1), sums.std(axis=0) / 10
        assert (np.abs(sums.mean(axis=0) - truth) <= 4.5 * error + 1e-5 * np.abs(truth)).all()


def test_goss_keeps_the_largest_gradients_of_the_whole_table_however_it_is_sorted():
    gradients = GRADIENTS["sorted"](np.random.default_rng(0))
    factors = factors_by_round("goss", gradients, 3)
    assert (factors[:, -9500:] == 1).all()
    assert set(np.unique(factors[:, :9000])) == {0, 8}


def test_gradient_based_chances_follow_the_gradients():
    gradients = np.resize([1.0, 2, 3, 100], 5 * BLOCK)
    chances = (factors_by_round("gradient_based", gradients, 20) > 0).reshape(-1, 4).mean(axis=0)
    # A quarter of the rows is sure to be drawn, and the others share the remaining twentieth.
    np.testing.assert_allclose(chances, [0.2 / 6, 0.4 / 6, 0.6 / 6, 1], rtol=0.1)


@pytest.mark.parametrize("name", ["goss", "gradient_based"])
def test_trees_on_a_table_sorted_by_label_have_the_whole_tables_weight(name, store_of, saved):
    labels = np.arange(200_000) >= 190_000
    store = store_of({"x": np.zeros(len(labels)), "y": labels})
    model = ob.train(SAMPLERS[name] | {"eta": 0.6}, store, 12)
    covers = [tree["sum_hessian"][0] for tree in trees_in(saved(model))]
    assert covers == pytest.approx([200_000 * 0.05 * 0.95] * 12, rel=0.05)
    assert model.predict(store)[0] == pytest.approx(0.05, rel=0.03)


@pytest.mark.parametrize("method", ["hist", "approx"])
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_the_copy_gives_the_trees_of_zeroed_gradients(name, objective, method, store_of, tune):
    """Small blocks have no rounding, whose dither goes by the row's place."""
    tune(block_size=2048)
    random = np.random.default_rng(1)
    (sparse, signal), (dense, more) = sparse_matrix(random, 2500), awkward_matrix(random, 2500)
    store = store_of(np.hstack([sparse, dense]), label=labels_for(objective, signal + more))
    params = SAMPLERS[name] | {"objective": objective, "tree_method": method, "eta": 0.6}
    params |= {"max_leaves": 9, "grow_policy": "lossguide"}
    copied = ob.train(params, store, 4)
    tune(copies_samples=False)
    np.testing.assert_allclose(
        copied.predict(store), ob.train(params, store, 4).predict(store), atol=1e-6
    )


def test_a_run_that_draws_more_than_a_block_holds_is_cut(store_of, tune):
    tune(block_size=64)  # Two blocks are expected to draw 61 rows, and often draw over 64.
    matrix, labels = sparse_matrix(np.random.default_rng(2), 16 * 64)
    store, params = store_of(matrix, label=labels), {"subsample": 0.48, "max_depth": 3}
    expected = ob.train(params, store, 2).predict(store)
    tune(copies_samples=False)
    np.testing.assert_array_equal(ob.train(params, store, 2).predict(store), expected)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampled_tree_reads_the_bins_once(name, store_of, streamed, tune):
    tune(block_size=2048)
    store = store_of(pa.Table.from_batches(batches("higgs", 14 * 2048, 12)), label="label")
    streamed({"max_depth": 1}, store, 1)
    _, record = streamed(SAMPLERS[name] | {"eta": 0.5, "max_depth": 4}, store, 8)
    warm_up = 2 * (name == "goss")
    assert record.passes == 4 * warm_up + 8 - warm_up
    # The labels are read once a round, and the reader runs on into a pass that never comes.
    assert record.bytes_read <= (record.passes + 1) * store.rows * 12 + 10 * store.rows * 4


def test_goss_that_would_see_every_row_samples_nothing(store_of, saved, caplog):
    matrix, labels = awkward_matrix(np.random.default_rng(3), 500)
    store, goss = store_of(matrix, label=labels), {"sampling_method": "goss"}
    expected = trees_in(saved(ob.train({}, store, 3)))
    assert trees_in(saved(ob.train(goss, store, 3))) == expected
    assert "these all see every row" in caplog.text
    everything = ob.train(goss | {"top_rate": 0.7, "other_rate": 0.1 + 0.2}, store, 5)
    assert trees_in(saved(everything)) == trees_in(saved(ob.train({}, store, 5)))


def test_a_sample_without_rows_gives_an_empty_tree(store_of):
    store = store_of({"x": [1, 2, 3], "y": [0, 3, 6]})
    assert ob.train({"subsample": 1e-9}, store, 2).predict(store) == pytest.approx([3, 3, 3])
