"""Under `sample_rows`, the model does not depend on threads, memory or interruptions."""

import numpy as np
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import awkward_matrix, labels_for, sparse_matrix, trees_in

SAMPLING = {"sample_rows": 1200, "resample_every": 3, "max_depth": 3}
ROUNDS = 10
VARIANTS = {
    "hist": ({"objective": "binary:logistic", "subsample": 0.7, "colsample_bytree": 0.6}, {}),
    "approx": ({"objective": "binary:logistic", "tree_method": "approx"}, {"weight": "w"}),
    "classes": ({"objective": "multi:softprob", "max_leaves": 5}, {}),
    "offset": ({"objective": "count:poisson"}, {"base_margin": "w"}),
    "ranking": ({"objective": "rank:ndcg"}, {"group": "q"}),
    "quantile": ({"objective": "reg:quantileerror", "quantile_alpha": 0.7}, {"base_margin": "w"}),
}


@pytest.fixture(params=VARIANTS)
def job(request, store_of, tune):
    """Parameters, and a filtered store of which the model uses some features, in another order."""
    tune(block_size=1024)
    params, roles = VARIANTS[request.param]
    random = np.random.default_rng(0)
    (sparse, signal), (dense, more) = sparse_matrix(random, 5000), awkward_matrix(random, 5000)
    rows = np.arange(5000)
    columns = {f"x{at}": column for at, column in enumerate(np.hstack([dense, sparse]).T)}
    columns["text"] = np.digitize(more, [-2, -1, 0, 1, 2]).astype(str)
    features = list(columns)[:0:-1]
    columns |= {"y": labels_for(params["objective"], signal / 3 + more), "row": rows}
    columns |= {"w": 0.5 + random.random(5000), "q": rows // 17}
    store = store_of(columns, keep=["row"], **roles).filter("row >= 300")
    return SAMPLING | params, store, features


@pytest.fixture
def outcome(job, saved):
    params, store, features = job

    def train(rounds=ROUNDS, **options):
        scores = {}
        options |= {"features": features, "valid_where": "row >= 4500", "evals_result": scores}
        model = ob.train(params, store, rounds, verbose_eval=False, **options)
        return saved(model), scores

    return train


def test_threads_and_memory_do_not_matter(outcome, squeeze):
    model, scores = outcome(threads=1)
    squeeze(0.4, 60_000)
    other_model, other_scores = outcome(threads=3)
    assert other_model.read_bytes() == model.read_bytes()
    assert other_scores == scores


def test_a_checkpoint_resumes_anywhere_in_a_sample(outcome, tmp_path):
    model, scores = outcome()
    for rounds in 1, 3, 7, ROUNDS:
        resumed, resumed_scores = outcome(rounds, checkpoint=tmp_path / "checkpoint")
    assert resumed.read_bytes() == model.read_bytes()
    assert resumed_scores == scores


@pytest.mark.parametrize("first", [2, 7])
def test_a_continued_model_is_the_uninterrupted_one(first, job, outcome):
    _, store, _ = job
    whole = ob.load_model(outcome()[0])
    continued = ob.load_model(outcome(ROUNDS - first, init_model=outcome(first)[0])[0])
    np.testing.assert_allclose(continued.predict(store), whole.predict(store), atol=1e-5)


def test_xgboosts_trees_are_followed_by_their_values(store_of, saved, tmp_path, tune):
    """Their thresholds lie inside the bins, which therefore cannot route the rows."""
    tune(block_size=1024)
    matrix, signal = awkward_matrix(np.random.default_rng(1), 3000)
    theirs = xgb.train({"tree_method": "exact"}, xgb.DMatrix(matrix, signal), 4)
    seen = []

    def squared(margins, block):
        rows = block.get_label().astype(int)
        seen.append((rows, margins.copy()))
        return margins - signal[rows], np.ones_like(margins)

    def train(rounds, **options):
        params = SAMPLING | {"max_bin": 4}
        return ob.train(params, store, rounds, init_model=theirs, obj=squared, **options)

    store = store_of(matrix, label=np.arange(3000))
    train(1)
    rows, margins = seen[-1]  # A block of the sample, before the first new tree.
    np.testing.assert_allclose(margins, theirs.inplace_predict(matrix[rows]), atol=1e-5)
    for rounds in 1, 3, 6:
        resumed = train(rounds, checkpoint=tmp_path / "checkpoint")
    assert trees_in(saved(resumed)) == trees_in(saved(train(6)))


def test_a_continued_model_keeps_sampling_unless_it_is_turned_off(store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(2), 3000)
    store = store_of(matrix, label=signal)
    first = ob.train(SAMPLING, store, 2)

    def last_cover(params):
        return trees_in(saved(ob.train(params, store, 1, init_model=first)))[-1]["sum_hessian"][0]

    assert last_cover({}) != 3000 == last_cover({"sample_rows": 0})
