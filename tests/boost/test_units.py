"""Every objective learns at its defaults, whatever the units of the labels and weights."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.metrics import log_loss, ndcg_score, r2_score

import ooc_boost as ob
from tests.support import METHODS, trees_in, xgboost_predictions

ROWS = 2000
RANDOM = np.random.default_rng(0)
MATRIX, HELD_OUT = RANDOM.random((2, ROWS, 2))
NOISE = RANDOM.gamma(100, 0.01, ROWS)
WEIGHTS = {
    "tiny": np.full(ROWS, 1e-6),
    "huge": np.full(ROWS, 1e6),
    "skewed": RANDOM.lognormal(0, 2, ROWS),
}
REGRESSIONS = [
    {"objective": "reg:squarederror"},
    {"objective": "reg:absoluteerror"},
    {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
    {"objective": "reg:pseudohubererror"},
    {"objective": "reg:squaredlogerror"},
    {"objective": "count:poisson"},
    {"objective": "reg:gamma"},
    {"objective": "reg:tweedie"},
    {"objective": "reg:tweedie", "tweedie_variance_power": 1.02},
    {"objective": "reg:tweedie", "tweedie_variance_power": 1.98},
]


@pytest.fixture(autouse=True)
def no_reading_ahead(tune):
    """On one small block, waking the reader for every pass is a third of the time."""
    tune(prefetches=False)


def smooth(matrix):
    return 2 + np.sin(6 * matrix[:, 0]) + matrix[:, 1]


def skewed(matrix):
    return np.exp(8 * matrix[:, 0])


@pytest.fixture(scope="module")
def regression_stores(tmp_path_factory):
    """By name, with the function that each should learn."""
    cases = {
        f"{mean.__name__} times {scale:g}": (mean, scale, None)
        for mean in (smooth, skewed)
        for scale in (1e-6, 1, 1e6)
    }
    cases |= {f"{name} weights": (smooth, 1, weights) for name, weights in WEIGHTS.items()}
    stores = {}
    for name, (mean, scale, weights) in cases.items():
        labels = scale * mean(MATRIX) * NOISE
        store = ob.build_store(MATRIX, tmp_path_factory.mktemp("s"), label=labels, weight=weights)
        stores[name] = store, scale * mean(HELD_OUT)
    return stores


@pytest.mark.parametrize("params", REGRESSIONS, ids=lambda params: str([*params.values()]))
def test_regressions_learn_labels_and_weights_of_any_size(params, regression_stores):
    for name, (store, truth) in regression_stores.items():
        assert r2_score(truth, ob.train(params, store, 20).predict(HELD_OUT)) > 0.85, name


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("objective", "power"), [("reg:absoluteerror", 1), ("reg:squarederror", 2), ("reg:tweedie", 1)]
)
def test_light_rows_are_learned_beside_heavy_ones(objective, power, method, store_of):
    params = {"objective": objective, "tree_method": method}
    relative = store_of(MATRIX, label=skewed(MATRIX), weight=skewed(MATRIX) ** -power)
    errors = ob.train(params, relative, 50).predict(HELD_OUT) / skewed(HELD_OUT) - 1
    assert np.abs(errors).mean() < 0.05
    one_heavy = store_of(MATRIX, label=smooth(MATRIX), weight=np.append(1e6, np.ones(ROWS - 1)))
    assert r2_score(smooth(HELD_OUT), ob.train(params, one_heavy, 20).predict(HELD_OUT)) > 0.98


def test_a_checkpoint_tells_a_given_parameter_from_a_default_that_follows_the_data(
    store_of, tmp_path
):
    store = store_of(MATRIX, label=smooth(MATRIX), weight=np.full(ROWS, 2e-3))
    ob.train({}, store, 1, checkpoint=tmp_path / "c")
    with pytest.raises(ob.OocBoostError, match="reg_lambda=None, and this one has 1"):
        ob.train({"lambda": 1}, store, 2, checkpoint=tmp_path / "c")


@pytest.mark.parametrize("method", METHODS)
def test_a_target_is_fitted_as_well_in_any_unit(method, store_of):
    scores = []
    for scale in (1, 1e-4, 1e-5, 1e-15, 1e15):
        store = store_of(MATRIX, label=scale * smooth(MATRIX))
        predictions = ob.train({"tree_method": method}, store, 10).predict(HELD_OUT)
        scores.append(r2_score(smooth(HELD_OUT), predictions / scale))
    assert scores[0] > 0.99
    assert scores == pytest.approx([scores[0]] * 5, abs=1e-4)


def test_equal_labels_are_not_split_on_rounding(store_of, saved):
    store = store_of(MATRIX, label=np.where(MATRIX[:, 0] < 0.5, 0.1, 1e6 / 7))
    params = {"lambda": 0, "tree_method": "exact"}
    for tree in trees_in(saved(ob.train(params, store, 3))):
        assert len(tree["left_children"]) == 3


@pytest.mark.parametrize("rows", [4000, 20_000])
def test_gamma_converges_on_a_mean_that_spans_decades(rows, store_of):
    random = np.random.default_rng(1)
    matrix = random.random((rows, 1))
    store = store_of(matrix, label=skewed(matrix) * random.gamma(2, 0.5, rows))
    model = ob.train({"objective": "reg:gamma"}, store, 100)
    for rounds in (10, 100):
        errors = np.log(model.predict(matrix, iteration_range=(0, rounds)) / skewed(matrix))
        assert np.sqrt(np.mean(errors**2)) < 0.3


def test_a_gamma_leaf_is_the_logarithm_of_its_mean_ratio(store_of):
    store = store_of({"x": [0, 0, 1, 1], "y": [1.0, 3.0, 500.0, 1500.0]})
    model = ob.train({"objective": "reg:gamma", "eta": 1, "lambda": 0}, store, 1)
    np.testing.assert_allclose(model.predict(store), [2, 2, 1000, 1000], rtol=1e-4)


@pytest.mark.parametrize("weight", [1, 1e-6, 1e6])
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_a_rare_class_does_not_make_training_diverge(objective, weight, store_of):
    random = np.random.default_rng(2)
    matrix, held_out = random.random((2, 30_000, 2))
    labels, truth = (
        random.random(30_000) < np.where(rows[:, 0] > 0.99, 0.3, 0.0005)
        for rows in (matrix, held_out)
    )
    store = store_of(matrix, label=labels, weight=np.full(30_000, weight))
    model = ob.train({"objective": objective}, store, 10)
    constant = log_loss(truth, np.full(30_000, labels.mean()))
    for rounds in (3, 10):
        chances = model.predict(held_out, iteration_range=(0, rounds))
        assert log_loss(truth, chances) < 0.7 * constant


@pytest.mark.parametrize("objective", ["reg:logistic", "binary:logistic"])
def test_tiny_rates_are_learned_and_huge_ones_refused(objective, store_of):
    for scale in (1e-6, 1e-9):
        model = ob.train({"objective": objective}, store_of(MATRIX, label=MATRIX[:, 0] * scale), 50)
        assert r2_score(HELD_OUT[:, 0], model.predict(HELD_OUT) / scale) > 0.95
    with pytest.raises(ob.OocBoostError, match=r"objective"):
        ob.train({"objective": objective}, store_of(MATRIX, label=MATRIX[:, 0] * 1e6))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_classes_of_any_size_are_learned(scale, store_of):
    store = store_of(MATRIX, label=np.floor(MATRIX[:, 0] * 3) * scale)
    predicted = ob.train({"objective": "multi:softmax"}, store, 3).predict(HELD_OUT)
    assert np.mean(predicted == np.float32(np.floor(HELD_OUT[:, 0] * 3) * scale)) > 0.98


@pytest.mark.parametrize(("scale", "weight"), [(1e-6, 1), (1e6, 1), (1, 1e-6), (1, 1e6)])
@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg"])
def test_rankings_learn_labels_and_weights_of_any_size(objective, scale, weight, store_of):
    grades, truth = (np.floor(smooth(rows)) for rows in (MATRIX, HELD_OUT))
    columns = {"weight": np.full(ROWS, weight), "group": np.arange(ROWS) // 20}
    store = store_of(MATRIX, label=grades * scale, **columns)
    params = {"objective": objective}
    if objective == "rank:ndcg" and scale != 1:
        with pytest.raises(ob.OocBoostError, match="set ndcg_exp_gain=false"):
            ob.train(params, store)
        params["ndcg_exp_gain"] = False
    scores = ob.train(params, store, 10).predict(HELD_OUT)
    assert ndcg_score(truth.reshape(-1, 20), scores.reshape(-1, 20)) > 0.99


@pytest.mark.parametrize(
    ("params", "scale", "weight"),
    [
        ({"gamma": 0.1}, 1e-5, 1),
        ({"reg_alpha": 0.1}, 1e-5, 1),
        ({"max_delta_step": 1}, 1e6, 1),
        ({"min_child_weight": 1}, 1, 1e-6),
        ({"reg_lambda": 1}, 1, 1e-6),
    ],
)
def test_a_parameter_in_other_units_than_the_data_is_refused(params, scale, weight, store_of):
    store = store_of(MATRIX, label=scale * smooth(MATRIX), weight=np.full(ROWS, weight))
    with pytest.raises(ob.OocBoostError, match=f"With {[*params][-1]}=.* cannot learn"):
        ob.train(params, store)
    ordinary = ob.train(params, store_of(MATRIX, label=smooth(MATRIX)))
    assert r2_score(smooth(HELD_OUT), ordinary.predict(HELD_OUT)) > 0.98


def test_metrics_keep_their_digits_on_tiny_labels(store_of):
    scores = []
    for scale in (1, 1e-9):
        store = store_of(MATRIX, label=scale * skewed(MATRIX))
        model = ob.train({"objective": "reg:gamma"}, store, 0)
        scores.append(model.evaluate(store, ["gamma-deviance", "gamma-nloglik", "mphe", "rmse"]))
    plain, tiny = scores
    assert tiny["gamma-deviance"] == pytest.approx(plain["gamma-deviance"], rel=1e-5)
    assert tiny["gamma-nloglik"] == pytest.approx(plain["gamma-nloglik"] + np.log(1e-9), rel=1e-5)
    assert tiny["mphe"] / tiny["rmse"] ** 2 == pytest.approx(0.5)


def test_poisson_with_an_exposure_predicts_the_actual_total(store_of, saved):
    random = np.random.default_rng(3)
    matrix, exposure = random.random((20_000, 2)), random.uniform(0.1, 1, 20_000)
    claims = random.poisson(0.07 * exposure)
    store = store_of(matrix, label=claims, base_margin=np.log(exposure))
    model = ob.train({"objective": "count:poisson"}, store, 10)
    assert model.predict(store).sum() == pytest.approx(claims.sum(), rel=0.03)
    served = xgboost_predictions(saved(model), model, matrix, base_margin=np.log(exposure))
    np.testing.assert_allclose(served, model.predict(store), rtol=1e-5)
    given = ob.train({"objective": "count:poisson", "base_score": 2, "eta": 0}, store, 1)
    np.testing.assert_allclose(given.predict(store), 2 * exposure, rtol=1e-5)


LOSSES = {
    "reg:squarederror": lambda m, y: (m - y) ** 2,
    "reg:absoluteerror": lambda m, y: abs(m - y),
    "reg:pseudohubererror": lambda m, y: np.sqrt(1 + (m - y) ** 2),
    "reg:squaredlogerror": lambda m, y: (np.log1p(m) - np.log1p(y)) ** 2,
    "count:poisson": lambda m, y: np.exp(m) - y * m,
    "reg:gamma": lambda m, y: y * np.exp(-m) + m,
    "reg:tweedie": lambda m, y: y * np.exp(-m / 2) + np.exp(m / 2),
    "reg:logistic": lambda m, y: np.logaddexp(0, m) - y * m,
}


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("objective", LOSSES)
def test_the_intercept_is_the_constant_with_the_lowest_loss(objective, has_offsets, store_of):
    labels = skewed(MATRIX) / (3000 if objective == "reg:logistic" else 100)
    offsets = 3 * MATRIX[:, 1] if has_offsets else np.zeros(ROWS)
    weights = WEIGHTS["skewed"]
    columns = {"weight": weights, "base_margin": offsets if has_offsets else None}
    store = store_of(MATRIX, label=labels, **columns)
    model = ob.train({"objective": objective, "eta": 0}, store, 2)
    lowest = -0.99 if objective == "reg:squaredlogerror" else -20
    best = minimize_scalar(
        lambda shift: weights @ LOSSES[objective](offsets + shift, labels), bounds=(lowest, 20)
    )
    np.testing.assert_allclose(
        model.predict(store, output_margin=True) - offsets, best.x, atol=1e-3
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", ["count:poisson", "reg:absoluteerror"])
def test_an_intercept_over_base_margins_is_added_once(objective, method, store_of, saved, tmp_path):
    store = store_of(MATRIX, label=smooth(MATRIX), base_margin=MATRIX[:, 1] - 4)
    params = {"objective": objective, "tree_method": method, "subsample": 0.5}
    whole = saved(ob.train(params, store, 3)).read_bytes()
    for rounds in (1, 3):
        resumed = ob.train(params, store, rounds, checkpoint=tmp_path / "c")
    assert saved(resumed).read_bytes() == whole
    for rounds in (0, 1):
        continued = ob.train({}, store, 3 - rounds, init_model=ob.train(params, store, rounds))
        assert saved(continued).read_bytes() == whole
