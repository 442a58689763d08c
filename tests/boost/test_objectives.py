"""Every objective against numerical derivatives and XGBoost, and every metric against an oracle."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb
from sklearn import metrics
from sklearn.metrics import average_precision_score

import ooc_boost as ob
from ooc_boost.metrics.accumulators import AUC_SUMMARY_SIZE
from ooc_boost.metrics.definitions import metric_named
from ooc_boost.objectives.base import Settings
from ooc_boost.objectives.registry import OBJECTIVES
from ooc_storage.runtime.communicator import SINGLE_PROCESS
from ooc_storage.store.block_store import Targets
from tests.support import FULL_BLOCK, METHODS, awkward_matrix, labels_for, xgboost_predictions

SETTINGS = {
    "reg:quantileerror": {"quantile_alpha": 0.8},
    "reg:pseudohubererror": {"huber_slope": 2.0},
    "reg:tweedie": {"tweedie_variance_power": 1.3},
}
SCALE, ROWS, STEP = 1.7, 200, 1e-4
REFITTED = {"reg:absoluteerror": 0.5, "reg:quantileerror": 0.8}
OWN_STEPS = {*REFITTED, "reg:gamma", "reg:pseudohubererror", "reg:squaredlogerror"}


def logistic(m, y):
    return np.logaddexp(0, m[0]) - y * m[0]


def softmax(m, y):
    return np.logaddexp.reduce(m) - m[y.astype(int), np.arange(len(y))]


def pseudo_huber(slope):
    return lambda m, y: slope**2 * np.sqrt(1 + ((m[0] - y) / slope) ** 2)


def rounded_pinball(m, y):
    width = 0.04 * SCALE
    x = (m[0] - y) / width
    return SCALE / 2 * width * (np.logaddexp(x, -x) + (1 - 2 * 0.8) * x)


# Each row's loss, and the hessian where that is not the loss's own curvature.
LOSSES = {
    "reg:squarederror": (lambda m, y: (m[0] - y) ** 2 / 2, None),
    "reg:squaredlogerror": (
        lambda m, y: (np.log1p(m[0]) - np.log1p(y)) ** 2 / 2,
        lambda g, h, r: g / r,
    ),
    "reg:pseudohubererror": (pseudo_huber(2.0), lambda g, h, r: g / r),
    "reg:absoluteerror": (pseudo_huber(SCALE), lambda g, h, r: g / r),
    "reg:quantileerror": (rounded_pinball, lambda g, h, r: (g - SCALE / 2 * (1 - 2 * 0.8)) / r),
    "count:poisson": (lambda m, y: np.exp(m[0]) - y * m[0], lambda g, h, r: h * np.exp(0.7)),
    # With a power p, the mean of the gradient's two terms is h + (p - 1.5) g.
    "reg:gamma": (lambda m, y: y * np.exp(-m[0]) + m[0], lambda g, h, r: h + 0.5 * g),
    "reg:tweedie": (
        lambda m, y: y * np.exp(-0.3 * m[0]) / 0.3 + np.exp(0.7 * m[0]) / 0.7,
        lambda g, h, r: h - 0.2 * g,
    ),
    "reg:logistic": (logistic, None),
    "binary:logistic": (logistic, None),
    "multi:softprob": (softmax, lambda g, h, r: 2 * h),
    "multi:softmax": (softmax, lambda g, h, r: 2 * h),
}


# test_several_outputs.py has the checks of survival:aft, which takes two.
OF_ONE_LABEL = [name for name, kind in OBJECTIVES.items() if not kind.takes_bounds]


def pair_loss(name, margins, labels):
    """One query's loss, as a function of the margins, with the pairs' weights held fixed."""
    ranks = np.argsort(np.argsort(-margins[0], kind="stable"))
    weights = (labels[:, None] > labels) * (np.minimum.outer(ranks, ranks) < 32)
    weights = weights / (np.abs(margins[0][:, None] - margins[0]) + 0.01)
    if name == "rank:ndcg":
        gains, discounts = 2.0**labels - 1, 1 / np.log2(ranks + 2)
        ideal = (np.sort(gains)[::-1][:32] / np.log2(np.arange(32) + 2)).sum()
        weights *= np.abs((gains[:, None] - gains) * (discounts[:, None] - discounts)) / ideal
    if name == "rank:map":
        for pair in zip(*np.nonzero(weights), strict=True):
            swapped = margins[0].copy()
            swapped[[*pair]] = swapped[[*pair[::-1]]]
            before, after = (average_precision_score(labels, own) for own in (margins[0], swapped))
            weights[pair] *= abs(after - before)
    pull = 2 * (weights / (1 + np.exp(margins[0][:, None] - margins[0]))).sum()
    weights *= np.log2(1 + pull) / pull
    return lambda m: (weights * np.logaddexp(0, m[0] - m[0][:, None])).sum()


@pytest.mark.parametrize("name", OF_ONE_LABEL)
def test_derivatives_match_numerical_ones(name):
    random, outputs = np.random.default_rng(0), 4 if name.startswith("multi") else 1
    objective = OBJECTIVES[name](outputs, Settings(**SETTINGS.get(name, {})), (SCALE,))
    margins = np.float32(random.uniform(-0.9, 3, (outputs, ROWS)))
    labels = np.float32(labels_for(name, random.normal(size=ROWS)))
    gradients, hessians = np.empty((2, outputs, ROWS), np.float32)
    objective.derivatives(margins, Targets(labels, groups=np.ones(ROWS)), gradients, hessians)
    margins, labels = np.float64(margins), np.float64(labels)
    if objective.by_group:
        loss, steps = pair_loss(name, margins, labels), np.eye(ROWS)[:, None] * 1e-3
        above, here, below = (np.array([loss(margins + k * s) for s in steps]) for k in (1, 0, -1))
        np.testing.assert_allclose(gradients[0], (above - below) / 2e-3, rtol=1e-4, atol=1e-7)
        # XGBoost doubles this hessian, as it does that of softmax.
        np.testing.assert_allclose(hessians[0], (above - 2 * here + below) * 2e6, 1e-3, 1e-7)
        return
    loss, surrogate = LOSSES[name]
    for output, step in enumerate(np.eye(outputs)[:, :, None] * STEP):
        above, here, below = (loss(margins + sign * step, labels) for sign in (1, 0, -1))
        slope, curvature = (above - below) / (2 * STEP), (above - 2 * here + below) / STEP**2
        expected = surrogate(slope, curvature, margins[0] - labels) if surrogate else curvature
        np.testing.assert_allclose(gradients[output], slope, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(hessians[output], expected, rtol=1e-4, atol=1e-5)


def problem(name, rows=3000, seed=0):
    random = np.random.default_rng(seed)
    matrix, signal = awkward_matrix(random, rows)
    groups = np.sort(random.integers(0, rows // 25, rows)) if name.startswith("rank") else None
    params = {"objective": name, "max_depth": 3, **SETTINGS.get(name, {})}
    params |= {"num_class": 3} if name.startswith("multi") else {}
    return matrix, np.float32(labels_for(name, signal)), groups, params


@pytest.mark.parametrize("name", OF_ONE_LABEL)
def test_xgboost_trains_the_same_and_scores_the_saved_model_the_same(name, store_of, saved):
    matrix, labels, groups, params = problem(name)
    store, params = store_of(matrix, label=labels, group=groups), params | {"tree_method": "exact"}
    params.pop("tweedie_variance_power", None)  # The steps are XGBoost's at its default power.
    ours, theirs, data = {}, {}, xgb.DMatrix(matrix, labels, qid=groups)
    model = ob.train(params, store, 4, evals=[(store, "t")], evals_result=ours)
    loaded = ob.load_model(path := saved(model))
    np.testing.assert_array_equal(loaded.predict(matrix), model.predict(matrix))
    np.testing.assert_allclose(
        xgboost_predictions(path, model, matrix), model.predict(matrix), rtol=1e-5, atol=1e-6
    )
    booster = xgb.train(params, data, 4, evals=[(data, "t")], evals_result=theirs)
    assert list(ours["t"]) == list(theirs["t"])
    if name not in OWN_STEPS:
        assert np.isclose(model.predict(matrix), booster.predict(data), atol=1e-3).mean() > 0.98
    xgb.Booster(model_file=path).save_model(path)
    np.testing.assert_array_equal(ob.load_model(path).predict(matrix), model.predict(matrix))


@pytest.mark.parametrize("name", REFITTED)
@pytest.mark.parametrize(
    "more",
    [
        {"subsample": 0.3},
        {"max_leaves": 5, "grow_policy": "lossguide"},
        {"tree_method": "exact", "gamma": 150},
        {"tree_method": "approx"},
    ],
)
def test_leaves_are_refitted_to_the_residuals_quantile(name, more, store_of, tune):
    tune(block_size=2048)
    matrix, labels, _, params = problem(name, 3500)
    weights = np.random.default_rng(1).integers(0, 4, len(labels))
    store = store_of(matrix, label=labels, weight=weights)
    model = ob.train(params | more | {"eta": 0.5}, store, 2)

    def quantile(values, rows):
        alpha = REFITTED[name]
        return np.quantile(values[rows], alpha, weights=weights[rows], method="inverted_cdf")

    before = ob.train(params, store, 0).predict(matrix)
    assert before[0] == quantile(labels, slice(None))
    for number, leaves in enumerate(model.predict(matrix, pred_leaf=True).T):
        after = model.predict(matrix, iteration_range=(0, number + 1))
        for rows in (leaves == leaf for leaf in np.unique(leaves)):
            expected = quantile(labels - before, rows) / 2
            np.testing.assert_allclose((after - before)[rows], expected, atol=2e-6)
        before = after


def pinball(y, p, **w):
    return metrics.mean_pinball_loss(y, p, alpha=0.8, **w)


ORACLES = {
    "reg:quantileerror": {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "mape": metrics.mean_absolute_percentage_error,
        "quantile": pinball,
        "mphe": None,
    },
    "reg:gamma": {
        "rmsle": metrics.root_mean_squared_log_error,
        "gamma-deviance": metrics.mean_gamma_deviance,
        **dict.fromkeys(["poisson-nloglik", "gamma-nloglik", "tweedie-nloglik@1.2"]),
    },
    "binary:logistic": {
        "logloss": metrics.log_loss,
        "auc": metrics.roc_auc_score,
        "aucpr": None,
        "error": lambda y, p, **w: 1 - metrics.accuracy_score(y, p > 0.5, **w),
        "error@0.7": lambda y, p, **w: 1 - metrics.accuracy_score(y, p > 0.7, **w),
    },
    "multi:softprob": {
        "mlogloss": metrics.log_loss,
        "merror": lambda y, p, **w: 1 - metrics.accuracy_score(y, p.argmax(axis=1), **w),
    },
    "rank:ndcg": dict.fromkeys(["ndcg@99", "ndcg@10", "ndcg@3-", "map@99", "map@5", "map@2-"]),
}


@pytest.mark.parametrize(
    ("name", "weighted", "block"),
    [
        *((name, weighted, 2048) for name in ORACLES for weighted in (False, True)),
        ("binary:logistic", True, FULL_BLOCK),  # A matrix is scored in batches of this size.
    ],
)
def test_metrics_match_scikit_learn_or_else_xgboost(name, weighted, block, store_of, saved, tune):
    tune(block_size=block)
    matrix, labels, groups, params = problem(name, 5000)
    offsets = None if groups is None else np.zeros(len(labels))
    train = store_of(matrix, label=labels, group=groups, base_margin=offsets)
    names, history = [*ORACLES[name]], {}
    matrix, labels, groups, _ = problem(name, 2 * block + 999, seed=1)
    weights = theirs = (
        np.float32(np.random.default_rng(2).random(len(labels))) if weighted else None
    )
    if groups is not None:
        labels = np.float32(labels > 3)  # XGBoost's map takes only 0 and 1.
        weights, theirs = (weights[g] if weighted else None for g in (groups, np.unique(groups)))
        if weighted:  # XGBoost forgets the weight of a group that has no relevant row.
            labels[np.unique(groups, return_index=True)[1]] = 1
    columns = {"label": labels, "weight": weights, "group": groups}
    if groups is not None:  # XGBoost does not average over ties, so offsets break them.
        offsets = np.random.default_rng(3).normal(size=len(labels))
        columns["base_margin"] = offsets
    valid = store_of(matrix, **columns)
    model = ob.train(
        params | {"eval_metric": names}, train, 3, evals=[(valid, "v")], evals_result=history
    )
    booster = xgb.Booster(params | {"eval_metric": names}, model_file=saved(model))
    data = xgb.DMatrix(matrix, labels, weight=theirs, qid=groups, feature_names=model.feature_names)
    data.set_info(base_margin=offsets)
    booster.set_param([("eval_metric", metric) for metric in names])
    expected = {k[5:]: float(v) for k, v in (p.split(":") for p in booster.eval(data).split()[1:])}
    scores = model.predict(valid)
    expected |= {n: f(labels, scores, sample_weight=weights) for n, f in ORACLES[name].items() if f}
    for found in (
        {metric: history["v"][metric][-1] for metric in names},
        model.evaluate(valid, names),
        model.evaluate(matrix, names, **columns),
    ):
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_auc_of_many_distinct_scores_is_within_its_stated_error(is_sorted):
    random = np.random.default_rng(2)
    scores = np.float32(random.random(1 << 20))
    scores = np.sort(scores) if is_sorted else scores
    labels, accumulator = np.float32(random.random(1 << 20) < scores), metric_named("auc").start()
    for block, rows in enumerate(np.arange(1 << 20).reshape(16, -1)):
        accumulator.add(block, scores[None, rows], Targets(labels[rows]))
    expected = metrics.roc_auc_score(labels, scores)
    assert accumulator.results(SINGLE_PROCESS)["auc"] == pytest.approx(
        expected, abs=4 / AUC_SUMMARY_SIZE
    )


def test_a_base_margin_is_xgboosts_in_training_validation_and_prediction(store_of, saved):
    matrix, labels, _, params = problem("count:poisson")
    offsets, params = np.log(np.linspace(0.1, 2, len(labels))), params | {"tree_method": "exact"}
    params["base_score"] = 1  # A margin of 0, in place of the intercept that XGBoost lacks.
    table = pa.table({f"f{at}": c for at, c in enumerate(matrix.T)} | {"y": labels, "e": offsets})
    store, data = store_of(table, base_margin="e"), xgb.DMatrix(matrix, labels, base_margin=offsets)
    ours, theirs = {}, {}
    model = ob.train(params, store, 4, evals=[(store, "t")], evals_result=ours)
    expected = xgb.train(params, data, 4, evals=[(data, "t")], evals_result=theirs).predict(data)
    assert ours["t"]["poisson-nloglik"] == pytest.approx(theirs["t"]["poisson-nloglik"], rel=1e-5)
    model = ob.load_model(path := saved(model))
    for found in (
        model.predict(table),
        model.predict(store),
        model.predict(matrix, base_margin=offsets),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    for given in (table, store):
        assert [*model.evaluate(given).values()] == pytest.approx(ours["t"]["poisson-nloglik"][-1:])
    rates = model.predict(matrix, base_margin=0)
    np.testing.assert_allclose(rates * np.exp(offsets), expected, rtol=1e-4)
    np.testing.assert_allclose(xgboost_predictions(path, model, matrix), rates, rtol=1e-5)
    for call, message in (
        (lambda: model.predict(table.drop(["e"])), "starts from the base margin 'e'"),
        (lambda: model.predict(matrix, base_margin=offsets * np.nan), "null or not finite"),
        (lambda: store_of(matrix, label=labels, base_margin=offsets * np.nan), "in 3,000 of"),
        (lambda: ob.train(params, store, evals=[(store_of(table), "v")]), "has none"),
        (lambda: ob.train({"num_class": 99}, store), "several margins"),
    ):
        with pytest.raises(ob.OocBoostError, match=message):
            call()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["binary:logistic", "multi:softprob"])
def test_custom_functions_see_blocks_and_match_the_built_in_ones(name, method, store_of, tune):
    def objective(margins, block):
        sizes.add(block.num_row())
        labels, weights = block.get_label(), block.get_weight()
        if margins.ndim == 1:
            p = 1 / (1 + np.exp(-margins))
            return (p - labels) * weights, p * (1 - p) * weights
        p = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        return (p - np.eye(3)[labels.astype(int)]) * weights[:, None], 2 * p * (1 - p) * weights[
            :, None
        ]

    def accuracy(margins, block):
        chosen = margins > 0 if margins.ndim == 1 else margins.argmax(axis=1)
        return "accuracy", np.average(chosen == block.get_label(), weights=block.get_weight())

    tune(block_size=2048)
    matrix, labels, _, params = problem(name)
    store = store_of(matrix, label=labels, weight=np.linspace(1, 3, len(labels)))
    error = "merror" if name.startswith("multi") else "error"
    params, sizes, history = params | {"tree_method": method, "eval_metric": error}, set(), {}
    options = {"evals": [(store, "t")], "evals_result": history}
    model = ob.train(
        params, store, 3, obj=objective, custom_metric=accuracy, maximize=True, **options
    )
    expected = ob.train(params | {"base_score": 0.5, "max_delta_step": 0}, store, 3).predict(matrix)
    assert np.isclose(model.predict(matrix), expected, atol=1e-3).mean() > 0.99
    assert sizes == {2048, 3000 - 2048}
    np.testing.assert_allclose(history["t"]["accuracy"], 1 - np.array(history["t"][error]), 1e-5)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"objective": "reg:gamma"}, {}, "needs labels above 0"),
        ({"objective": "reg:logistic"}, {}, "needs labels from 0 to 1"),
        ({"objective": "reg:quantileerror"}, {}, "needs quantile_alpha"),
        ({"quantile_alpha": [0.1, 0.9], "eval_metric": "quantile"}, {}, "need reg:quantileerror"),
        ({"huber_slope": 2}, {}, "huber_slope has no effect"),
        ({"objective": "count:poisson", "scale_pos_weight": 2}, {}, "scale_pos_weight weighs"),
        ({"objective": "rank:ndcg"}, {}, "needs groups.*--group"),
        ({"eval_metric": "map@3"}, {"valid_fraction": 0.5}, "map@3 needs groups"),
        ({}, {"obj": lambda m, b: m}, "must return the gradients and the hessians"),
        ({}, {"obj": lambda m, b: (m * np.nan, m)}, "not a finite"),
        ({}, {"custom_metric": lambda p, b: 1.0, "valid_fraction": 0.5}, "a name and a number"),
    ],
)
def test_what_does_not_fit_is_refused(params, options, message, store_of):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train(params, store_of({"x": range(20), "y": range(20)}), **options)


@pytest.mark.parametrize("name", ["reg:absoluteerror", "count:poisson", "reg:tweedie"])
def test_labels_that_are_all_zero_predict_zero(name, store_of):
    store = store_of({"x": range(9), "y": [0] * 9})
    np.testing.assert_allclose(ob.train({"objective": name}, store).predict(store), 0, atol=2e-6)
