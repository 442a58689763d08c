"""Folds, callbacks in `cv`, schedules, class weights and the names of other boosters."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb
from sklearn.utils.class_weight import compute_sample_weight

import ooc_boost as ob
from ooc_boost import other_boosters
from ooc_boost.metrics.definitions import metric_named
from ooc_boost.objectives.registry import OBJECTIVES
from ooc_boost.params import parse_params
from ooc_boost.sklearn import OOCBoostClassifier
from ooc_boost.store import blocks_of
from ooc_boost.training.folds import Folding
from tests.outputs import FEATURES, as_matrix, labelled_rows

PARAMS = {"objective": "reg:squarederror", "tree_method": "exact", "max_depth": 2}


@pytest.fixture(scope="module")
def table():
    return labelled_rows(1600, seed=0)


@pytest.fixture
def store(table, store_of):
    return store_of(table, features=FEATURES, keep=["query"])


@pytest.mark.parametrize("as_text", [False, True])
def test_stratified_folds_share_out_every_class_to_within_a_row(as_text, store_of, tune):
    tune(block_size=256)
    random = np.random.default_rng(0)
    labels = random.choice(4, 5000, p=[0.9, 0.09, 0.006, 0.004])
    row = np.arange(len(labels))
    columns = {"x": row, "row": row, "y": labels.astype(str) if as_text else labels, "w": row % 7}
    store = store_of(columns, keep=["row"], weight="w").filter("row>=300")
    wanted = row[(row >= 300) & (row % 7 > 0)]

    def rows_of(view):
        return np.concatenate([256 * block + view.chosen_rows(block) for block in view.blocks])

    folds = Folding.of(5, 0, True, None).cut(blocks_of(store))
    tests = [rows_of(fold.test) for fold in folds]
    np.testing.assert_array_equal(np.sort(np.concatenate(tests)), wanted)
    for fold, test in zip(folds, tests, strict=True):
        np.testing.assert_array_equal(rows_of(fold.train), np.setdiff1d(wanted, test))
    counts = np.array([np.bincount(labels[test]) for test in tests])
    assert np.ptp(counts, axis=0).max() == 1
    reseeded = Folding.of(5, 1, True, None).cut(blocks_of(store))[0]
    assert len(np.intersect1d(rows_of(reseeded.test), tests[0])) < 0.3 * len(tests[0])
    scores = ob.cv({"objective": "multi:softprob"}, store, 1, stratified=True)
    assert len(scores["test-mlogloss-mean"]) == 1


def test_folds_by_conditions_score_as_separate_trainings_do(table, store):
    folds = [("query<40", ["query>=40", "query<60"]), ([("query", "<", 60)], "query>=60")]
    expected = []
    for train, test in folds:
        model = ob.train(PARAMS, store, 3, where=train)
        expected.append(model.evaluate(store, where=test)["rmse"])
    for data, options in (store, {}), (table, {"label": "y", "features": FEATURES}):
        scores = ob.cv(PARAMS, data, 3, folds=folds, **options)
        assert scores["test-rmse-mean"][-1] == pytest.approx(np.mean(expected))
        assert scores["test-rmse-std"][-1] == pytest.approx(np.std(expected))


def test_rows_that_cv_holds_out_are_in_no_fold(store):
    scores = ob.cv(PARAMS, store, 2, valid_where="query>=80")
    without = ob.cv(PARAMS, store.filter("query<80"), 2)
    assert scores.keys() - without.keys() == {"valid-rmse-mean", "valid-rmse-std"}
    assert scores["test-rmse-mean"] == without["test-rmse-mean"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": [("query<50", "query>40")]}, "rows that it trains on"),
        ({"folds": ["query<50", "query>=50"]}, "list of pairs"),
        ({"folds": [([0, 1], [2, 3])]}, "A condition is"),
        ({"folds": [("query<0", "query>40")]}, r"train on in folds\[0\]"),
        ({"folds": [("query<5", "query>9")], "stratified": True}, "Leave stratified out"),
        ({"stratified": True}, "need classes"),
    ],
)
def test_bad_folds_are_refused(options, message, store):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.cv(PARAMS, store, 1, **options)


def test_callbacks_of_cv_see_each_rounds_mean_and_deviation_and_can_stop(store):
    calls = []

    class Watch(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            calls.append((epoch, *evals_log["test"]["rmse"][-1]))
            return epoch == 11

        def after_training(self, model):
            calls.append([fold.num_boosted_rounds() for fold in model])

    scores = ob.cv(PARAMS, store, 1000, nfold=2, callbacks=[Watch()])
    assert scores == ob.cv(PARAMS, store, 12, nfold=2)
    expected = zip(range(12), scores["test-rmse-mean"], scores["test-rmse-std"], strict=True)
    assert calls == [*expected, [20, 20]]


def test_a_schedule_gives_xgboosts_model_in_any_form(table, store, saved, new_path):
    def decay(epoch):
        return 0.5 * 0.7**epoch

    matrix = xgb.DMatrix(as_matrix(table, FEATURES), table["y"].to_numpy())
    scheduler = xgb.callback.LearningRateScheduler(decay)
    expected = xgb.train(PARAMS | {"eta": 0.9}, matrix, 5, callbacks=[scheduler]).predict(matrix)
    rates = [0.9, *map(decay, range(4))]
    scheduled = PARAMS | {"learning_rate": rates}
    checkpoint = new_path()
    first = saved(ob.train(scheduled, store, 2, checkpoint=checkpoint))
    models = [
        ob.train(PARAMS | {"eta": 0.9}, store, 5, callbacks=[scheduler]),
        ob.train(scheduled, store, 5),
        ob.train(PARAMS | {"eta": rates.__getitem__}, store, 5),
        ob.train(scheduled, store, 5, checkpoint=checkpoint),
        ob.train({}, store, 3, init_model=first),
        ob.train({"eta": rates[2:]}, store, 3, init_model=first),
    ]
    for model in models:
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-5)
    staged = ob.cv(scheduled, store, 5, early_stopping_rounds=1)
    assert staged == ob.cv(scheduled, store, 5)
    assert staged == ob.cv(PARAMS | {"eta": [*rates, rates[-1]]}, store, 5)


def test_a_schedule_may_outgrow_its_checkpoint_but_not_change_finished_rounds(
    store, saved, new_path
):
    params = PARAMS | {"eta": lambda epoch: 0.5 * 0.7**epoch}
    checkpoint = new_path()
    ob.train(params, store, 2, checkpoint=checkpoint)
    with pytest.raises(ob.OocBoostError, match="learning_rate"):
        ob.train(PARAMS | {"eta": [0.5, 0.1]}, store, 4, checkpoint=checkpoint)
    resumed = ob.train(params, store, 4, checkpoint=checkpoint)
    assert saved(resumed).read_bytes() == saved(ob.train(params, store, 4)).read_bytes()


def test_a_scheduler_starts_from_the_initial_models_rate_and_may_be_short(table, store):
    first = ob.train(PARAMS | {"eta": 0.01}, store, 2)
    scheduler = xgb.callback.LearningRateScheduler([0.2])
    found = ob.train({}, store, 3, init_model=first, callbacks=[scheduler])
    expected = ob.train(PARAMS | {"eta": [0.01, 0.01, 0.01, 0.2]}, store, 5)
    np.testing.assert_array_equal(found.predict(table), expected.predict(table))


@pytest.mark.parametrize(
    ("classes", "class_weight"),
    [
        ([False, True], {True: 4}),
        ([-1, 1], "balanced"),
        (["no", "yes", "perhaps"], {"perhaps": 3, "no": 0.5}),
        ([0, 1, 2], "balanced"),
        ([2**40, 2**40 + 1], {2**40: 3}),
    ],
)
def test_class_weights_act_as_scikit_learns_sample_weights(classes, class_weight, table):
    X = as_matrix(table, FEATURES)
    y = np.array(classes)[np.digitize(table["y"], [1, 2.5][: len(classes) - 1])]
    options = {"n_estimators": 3, "max_depth": 2, "tree_method": "exact"}
    options |= {"reg_lambda": 1, "min_child_weight": 1}
    weights = compute_sample_weight(class_weight, y)
    expected = OOCBoostClassifier(**options).fit(X, y, weights).predict_proba(X)
    found = OOCBoostClassifier(class_weight=class_weight, **options).fit(X, y)
    np.testing.assert_allclose(found.predict_proba(X), expected, atol=1e-5)
    if classes[0] != 2**40:
        rows = pa.table({f"f{at}": own for at, own in enumerate(X.T)} | {"y": y})
        named = OOCBoostClassifier(class_weight=class_weight, **options).fit(rows, "y")
        np.testing.assert_allclose(named.predict_proba(rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("params", "label", "message"),
    [
        ({"class_weight": {2: 3}}, "yes", "the classes are"),
        ({"class_weight": {1: 0}}, "yes", "above 0"),
        ({"class_weight": "balanced"}, "y", "label of classes"),
        ({"class_weight": "balanced", "scale_pos_weight": 2}, "yes", "only one"),
        ({"num_leaves": 31}, "y", "Use max_leaves"),
        ({"l2_leaf_reg": 3}, "y", "Use reg_lambda"),
        ({"objective": "binary"}, "yes", "Use binary:logistic"),
        ({"objective": "Quantile:alpha=0.9"}, "y", "Use reg:quantileerror"),
        ({"eval_metric": "binary_logloss"}, "yes", "Use logloss"),
    ],
)
def test_refusals_name_the_remedy(params, label, message, table):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train(params, table, 1, label=label, features=FEATURES)


def test_every_hint_leads_from_a_name_that_we_lack_to_one_that_we_have():
    for advice, names in other_boosters._PARAMETERS.items():
        for name in names.split():
            with pytest.raises(ob.OocBoostError, match="LightGBM or CatBoost"):
                parse_params({name: 1})
        if not advice.startswith(("the argument", "a metric")):
            parse_params({advice.split(",")[0].split("=")[0]: None})
    assert {advice.split(",")[0] for advice in other_boosters._OBJECTIVES} <= OBJECTIVES.keys()
    assert all(map(metric_named, other_boosters._METRICS))
    with pytest.raises(TypeError, match="n_estimators"):
        OOCBoostClassifier(iterations=5)
