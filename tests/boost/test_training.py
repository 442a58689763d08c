from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import METHODS, awkward_matrix, nested, trees_in


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(metric, best, store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(3), 1200)
    train, valid = (store_of(matrix[at::2], label=signal[at::2] > 1) for at in (0, 1))
    params, history = {"eval_metric": ["error", metric], "eta": 0.6}, {}
    evals = [(train, "train"), (valid, "valid")]
    model = ob.train(params, train, 500, evals=evals, early_stopping_rounds=4, evals_result=history)
    scores = history["valid"][metric]
    assert model.best_iteration == best(scores) == len(scores) - 5
    assert model.best_score == scores[model.best_iteration]
    assert (
        saved(model).read_bytes() == saved(ob.train(params, train, best(scores) + 1)).read_bytes()
    )


def test_callbacks_see_every_round_even_the_one_that_stops(store_of):
    events = []

    class Recorder(ob.TrainingCallback):
        def before_training(self, model):
            events.append("start")

        def after_iteration(self, model, epoch, evals_log):
            events.append((epoch, model.num_boosted_rounds(), len(evals_log["t"]["rmse"])))

        def after_training(self, model):
            events.append("end")

    class Stopper(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 1

    store = store_of({"x": [1, 2, 3], "y": [1, 5, 9]})
    ob.train({}, store, 9, evals=[(store, "t")], callbacks=[Stopper(), Recorder()])
    assert events == ["start", (0, 1, 1), (1, 2, 2), "end"]


def test_train_returns_the_model_from_after_training_as_xgboost_does(store_of):
    class Replace(xgb.callback.TrainingCallback):
        def __init__(self, replacement):
            self.replacement = replacement

        def after_training(self, model):
            self.given = model
            return self.replacement

    matrix = np.arange(8.0)[:, None]
    labels = np.arange(8.0)
    store = store_of(matrix, label=labels)
    for train, data in ((xgb.train, xgb.DMatrix(matrix, labels)), (ob.train, store)):
        first = Replace(train({}, data, 1))
        second = Replace(train({}, data, 2))
        model = train({}, data, 3, callbacks=[first, second])
        rounds = [m.num_boosted_rounds() for m in (first.given, second.given, model)]
        assert rounds == [3, 1, 2]
    assert ob.train({}, store, 3, callbacks=[first, Replace(None)]) is first.replacement


def test_before_training_cannot_replace_the_model(store_of):
    class Replace(ob.TrainingCallback):
        def before_training(self, model):
            return other

    store = store_of({"x": [1, 2, 3], "y": [1, 5, 9]})
    other = ob.train({}, store, 1)
    with pytest.raises(ob.OocBoostError, match="give it as init_model"):
        ob.train({}, store, 1, callbacks=[Replace()])


@pytest.mark.parametrize("method", METHODS)
def test_row_sampling_draws_its_share_anew_for_each_tree(method, store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(4), 70_000)
    model = ob.train(
        {"tree_method": method, "subsample": 0.3, "max_depth": 1}, store_of(matrix, label=signal), 4
    )
    covers = [tree["sum_hessian"][0] for tree in trees_in(saved(model))]
    assert len(set(covers)) == 4
    assert covers == pytest.approx([21_000] * 4, abs=500)


@pytest.mark.parametrize("method", METHODS)
def test_column_sampling_limits_trees_levels_and_nodes(method, store_of, saved):
    matrix = np.random.default_rng(5).normal(size=(3000, 40))
    store = store_of(matrix, label=matrix @ 2.0 ** -np.arange(40))

    def levels_of(tree):
        nodes = [nested(tree)]
        while splits := [node for node in nodes if isinstance(node, tuple)]:
            yield {split[0] for split in splits}
            nodes = [child for split in splits for child in split[4:]]

    def features_by_level(**params):
        model = ob.train(params | {"tree_method": method, "max_depth": 4}, store, 6)
        return [list(levels_of(tree)) for tree in trees_in(saved(model))]

    by_tree = [set().union(*levels) for levels in features_by_level(colsample_bytree=0.05)]
    assert max(map(len, by_tree)) == 2 < len(set().union(*by_tree))
    for levels in features_by_level(colsample_bylevel=0.01):
        assert max(map(len, levels)) == 1 < len(set().union(*levels))
    assert all(len(levels[3]) > 3 for levels in features_by_level(colsample_bynode=0.01))


def test_only_the_most_frequent_categories_are_used(store_of, caplog):
    words = ["c"] * 5 + ["b"] * 2 + ["a"] * 2 + ["d"]
    store = store_of({"t": words, "y": [ord(word) for word in words]})
    model = ob.train({"max_categories": {"t": 2}, "eta": 1, "lambda": 0}, store, 1)
    assert model.transform(pa.table({"t": list("abcd")}))["t"].to_pylist() == ["a", None, "c", None]
    assert model.predict(pa.table({"t": list("abcd")})) == pytest.approx(
        [97, 98 + 2 / 3, 99, 98 + 2 / 3]
    )
    assert "3 of the 10 rows of the training set (30%)" in caplog.text


def test_frequent_categories_are_found_among_unique_ones(store_of, tune, caplog):
    tune(block_size=500)  # The summary holds 1,000 values.
    words = np.arange(10_000).astype(str)
    words[7500::50], words[::100] = "late", "even"
    model = ob.train({"max_categories": 2}, store_of({"t": words, "y": words == "late"}), 1)
    assert model.transform(pa.table({"t": ["late", "even", "1"]}))["t"].to_pylist() == [
        "late",
        "even",
        None,
    ]
    assert "9,875 of the 10,000 rows" in caplog.text


def test_validation_stores_are_matched_by_name_and_value(store_of):
    train = store_of({"x": [0, 0, 0] * 9, "t": ["a", "b", "c"] * 9, "y": ["A", "B", "C"] * 9})
    valid, history = store_of({"extra": [1, 2], "t": ["c", "b"], "x": [0, 0], "y": ["C", "B"]}), {}
    ob.train({"eval_metric": "merror"}, train, 2, evals=[(valid, "v")], evals_result=history)
    assert history["v"]["merror"] == [0, 0]
    for table, message in [
        ({"t": ["a"], "y": ["A"]}, "feature 'x' is not in the store"),
        ({"x": [0], "t": [1], "y": ["A"]}, "'t' is a category in training, but a number"),
        ({"x": [0], "t": ["a"], "y": ["Z"]}, "did not see: 'Z'"),
        ({"x": [0], "t": ["a"], "y": [1]}, "integer here, but text in training"),
    ]:
        with pytest.raises(ob.OocBoostError, match=message):
            ob.train({}, train, 2, evals=[(store_of(table), "v")])


@pytest.mark.parametrize(
    ("labels", "objective", "classes"),
    [
        ([0.5, 1, 0], "reg:squarederror", None),
        ([0, 1, 2], "reg:squarederror", None),
        ([0, 1, 1], "binary:logistic", [0, 1]),
        ([True, False, True], "binary:logistic", [False, True]),
        (["yes", "no", "yes"], "binary:logistic", ["no", "yes"]),
        (["é", "z", "A"], "multi:softprob", ["A", "z", "é"]),
    ],
)
def test_the_label_decides_the_objective(labels, objective, classes, store_of, caplog):
    model = ob.train({}, store_of({"x": [1, 2, 3], "y": labels}), 1)
    assert (model.info()["objective"], model.classes) == (objective, classes)
    assert objective in caplog.text


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"max_dept": 3}, {}, "Unknown parameter 'max_dept'. Did you mean 'max_depth'"),
        ({"rate_drop": 0.1}, {}, "not supported"),
        ({"booster": "dart"}, {}, "only gbtree"),
        ({"n_estimators": 5}, {}, "num_boost_round"),
        ({"eta": 0.1, "learning_rate": 0.2}, {}, "same parameter"),
        ({"max_depth": 31}, {}, "from 0 to 30"),
        ({"proposal": "local"}, {}, "needs the tree method approx"),
        ({"top_rate": 0.3}, {}, "needs sampling_method=goss"),
        ({"sampling_method": "goss", "subsample": 0.5}, {}, "Leave subsample out"),
        ({"sampling_method": "goss", "top_rate": 0.95}, {}, "add up to at most 1"),
        ({"enable_bundle": "maybe"}, {}, "true or false"),
        ({"subsample": 0}, {}, "above 0 and at most 1"),
        ({"lambda": float("nan")}, {}, "finite number"),
        ({"max_depth": 2.5}, {}, "whole number"),
        ({"objective": "binary:logistc"}, {}, "Did you mean 'binary:logistic'"),
        ({"objective": "binary:logistic"}, {}, "needs two classes.* has 3"),
        ({"objective": "multi:softprob", "num_class": 2}, {}, "num_class=2, but the label"),
        ({"objective": "multi:softprob", "scale_pos_weight": 2}, {}, "scale_pos_weight weighs"),
        ({"eval_metric": "mlogloss"}, {}, "does not go with reg:squarederror"),
        ({"max_categories": {"x": 3}}, {}, "not a categorical feature"),
        ({}, {"early_stopping_rounds": 3}, "needs a validation set"),
        ({}, {"memory_limit": "1MiB"}, "needs a memory limit of.*the limit is 1 MiB"),
        ({}, {"callbacks": [print]}, "must be a TrainingCallback"),
        ({}, {"callbacks": ob.TrainingCallback()}, "callbacks must be a list"),
        ({}, {"evals_result": []}, "evals_result must be a dict"),
        ({}, {"verbose_eval": "x"}, "verbose_eval"),
        ({}, {"checkpoint": 3}, "A path must be"),
        ({"nthread": 1}, {"threads": 2}, "disagree"),
        ({"eta": 1e30}, {}, "overflowed"),
    ],
)
def test_bad_requests_are_explained(params, options, message, store_of):
    with pytest.raises(ob.OocBoostError, match=message) as raised:
        ob.train(params, store_of({"x": [1, 2, 3], "y": [0, 1, 2]}), 5, **options)
    assert isinstance(raised.value, ValueError)


def test_exact_names_approx_when_its_rows_do_not_fit(store_of):
    zeros = np.zeros(4_000_000, np.float32)
    store = store_of({"x": zeros, "y": zeros})
    with pytest.raises(ob.OocBoostError, match=r"limit is 1 MiB.*approx"):
        ob.train({"tree_method": "exact"}, store, 1, memory_limit="1MiB")


def test_what_only_looks_right_is_refused(store_of, tmp_path):
    store = store_of({"x": [1, 2], "y": [3, 4]})
    for callback in (
        xgb.callback.EarlyStopping(rounds=2),
        xgb.callback.TrainingCheckPoint(tmp_path),
    ):
        with pytest.raises(ob.OocBoostError, match=f"{type(callback).__name__} is not supported"):
            ob.train({}, store, 1, callbacks=[callback])
    with pytest.raises(ob.OocBoostError, match="Predictions are Parquet"):
        ob.train({}, store, 1).predict_to_parquet(store, tmp_path / "scores.csv")
    build = partial(ob.build_store, np.ones((2, 2)), label=[1, 2])
    for takes_path in (ob.load_model, ob.train({}, store, 1).save_model, build):
        with pytest.raises(ob.OocBoostError, match="A path must be"):
            takes_path(None)
    for public in (ob.Model, ob.Store):
        with pytest.raises(ob.OocBoostError, match="comes from"):
            public(store.path)


def test_descriptions_keep_their_keys(parquet_of, store_of):
    path = parquet_of({"x": [1, None], "day": [1, 2], "y": [3, 4]})
    plain, kept = store_of(path), store_of(path, keep=["day"])
    assert (plain.info()["kept"], plain.info()["shard_dirs"]) == ([], [])
    missing = [s.info()["features"][0]["missing"] for s in (kept, kept.filter("day>1"))]
    assert missing == [1, None]
    first, again = (
        ob.build_store(path, plain.path, label="y", dry_run=True, **{how: True})
        for how in ("overwrite", "append")
    )
    assert first.keys() == again.keys()
    assert (first["rows"], again["rows"]) == (2, 0)


def test_evaluate_takes_the_label_that_a_store_has(store_of):
    model = ob.train({}, store := store_of({"x": [1, 2], "y": [3, 4]}), 1)
    assert model.evaluate(store, label="y") == model.evaluate(store)
    for other in ("x", np.array([3, 4])):
        with pytest.raises(ob.OocBoostError, match="kept column"):
            model.evaluate(store, label=other)
