"""Optuna, shap, XGBoost, Treelite and scikit-learn's searches, each with the real library."""

import matplotlib.pyplot as plt
import numpy as np
import optuna
import pandas as pd
import pytest
import shap
import treelite
import xgboost as xgb
from optuna_integration import XGBoostPruningCallback
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import ooc_boost as ob
from ooc_boost.sklearn import OOCBoostRanker, OOCBoostRegressor
from tests.outputs import FEATURES, TASKS, as_matrix, labelled_rows


@pytest.fixture(scope="module")
def table():
    return labelled_rows(1600, seed=0)


@pytest.mark.parametrize("key", ["valid-rmse", "test-rmse"])
def test_optuna_sees_every_score_and_prunes(key, table, store_of):
    store = store_of(table, features=FEATURES)

    def scores(rate, callbacks=()):
        params = {"learning_rate": rate, "max_depth": 2}
        if key == "test-rmse":
            return ob.cv(params, store, 6, nfold=2, callbacks=callbacks)["test-rmse-mean"]
        history = {}
        ob.train(params, store, 6, valid_fraction=0.3, evals_result=history, callbacks=callbacks)
        return history["valid"]["rmse"]

    def objective(trial):
        return scores(trial.suggest_float("rate", 0, 1), [XGBoostPruningCallback(trial, key)])[-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=2))
    for rate in (0.5, 0.01):
        study.enqueue_trial({"rate": rate})
    study.optimize(objective, n_trials=2)
    good, poor = study.trials
    assert list(good.intermediate_values.values()) == scores(0.5)
    assert poor.state == optuna.trial.TrialState.PRUNED
    assert list(poor.intermediate_values.values()) == scores(0.01)[:3]


def test_shaps_plots_take_the_explanation(raw_model, new_rows, store_of):
    rows = new_rows[2:150]
    explanation = raw_model.explain(rows)
    margins = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(margins, raw_model.predict(rows, output_margin=True), atol=1e-5)
    shown = pd.DataFrame(explanation.display_data, columns=explanation.feature_names)
    assert shown["city"].tolist() == rows["city"].fillna("missing").tolist()
    np.testing.assert_array_equal(explanation[:, "serial"].data, rows["serial"])
    times = rows["at"].dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("missing")
    assert shown["at"].tolist() == times.tolist()

    store = store_of(rows.assign(y=1), categorical=["shop", "plan"], keep_features=["items"])
    stored = raw_model.explain(store, where="items>2")
    np.testing.assert_array_equal(stored.values, explanation.values[rows["items"] > 2])
    assert (
        stored[:, "city"].display_data.tolist() == shown["city"][rows["items"].values > 2].tolist()
    )

    shap.plots.waterfall(explanation[0], show=False)
    labels = " ".join(label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    assert f"{shown['city'][0]} = city" in labels
    plots = shap.plots
    for plot in (plots.bar, plots.beeswarm, plots.heatmap):
        plt.close("all")
        plot(explanation, show=False)
    for column in ("price", "plan"):
        plt.close("all")
        assert plots.scatter(explanation[:, column], show=False).collections
    plt.close("all")


@pytest.mark.parametrize("label", ["y", ["y", "z"]])
def test_the_explanation_is_that_of_shaps_own_explainer(label, table):
    model = ob.train({"max_depth": 3}, table, 4, label=label, features=FEATURES)
    frame = table.select(FEATURES).to_pandas()[:50]
    expected = shap.TreeExplainer(model.to_xgboost())(frame)
    found = model.explain(frame)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-4)
    np.testing.assert_allclose(found.base_values, expected.base_values, atol=1e-4)
    assert label == "y" or found[:, :, "z"].shape == frame.shape


def test_walking_the_table_of_nodes_gives_the_margins(raw_model, new_rows):
    nodes = {(row["tree"], row["node"]): row for row in raw_model.trees_to_table().to_pylist()}

    def leaf_value(tree, row):
        node = nodes[tree, 0]
        while node["feature"] is not None:
            value = row[node["feature"]]
            if value is None or value != value:
                way = "missing"
            elif node["categories"] is not None:
                way = "right" if value in node["categories"] else "left"
            else:
                way = "left" if value < node["threshold"] else "right"
            assert nodes[tree, node[way]]["depth"] == node["depth"] + 1
            node = nodes[tree, node[way]]
        return node["value"]

    rows = new_rows[:80]
    trees = range(raw_model.num_boosted_rounds())
    sums = [
        sum(leaf_value(tree, row) for tree in trees)
        for row in raw_model.transform(rows).to_pylist()
    ]
    np.testing.assert_allclose(
        sums, raw_model.predict(rows, output_margin=True, base_margin=0), atol=1e-5
    )
    theirs = raw_model.to_xgboost().trees_to_dataframe()
    np.testing.assert_allclose(
        [node["cover"] for node in nodes.values()], theirs["Cover"], rtol=1e-6
    )


def test_xgboost_and_treelite_score_the_transformed_rows(raw_model, new_rows):
    expected = raw_model.predict(new_rows)
    found = raw_model.to_xgboost().inplace_predict(raw_model.transform(new_rows))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    found = treelite.gtil.predict(
        raw_model.to_treelite(), raw_model.transform(new_rows, as_array=True)
    )
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("convert", [ob.Model.to_xgboost, ob.Model.to_treelite])
def test_a_conversion_says_where_its_predictions_differ(convert, table, caplog):
    cases = {
        "quantiles cross": (TASKS["quantiles"][0], {"label": "y"}),
        "base margin 'a'": ({}, {"label": "y", "base_margin": "a"}),
    }
    for message, (params, columns) in cases.items():
        convert(ob.train(params, table, 1, features=FEATURES, **columns))
        assert message in caplog.text


@pytest.mark.parametrize("task", TASKS)
def test_treelite_takes_every_objective(task, table):
    params, columns = TASKS[task]
    model = ob.train(params | {"max_depth": 2}, table, 2, features=FEATURES, **columns)
    found = treelite.gtil.predict(model.to_treelite(), model.transform(table, as_array=True))
    np.testing.assert_allclose(found.squeeze(), model.predict(table), rtol=1e-5, atol=1e-6)


def test_the_ranker_is_xgboosts_however_the_queries_are_given(table, parquet_of):
    X, y, qid = as_matrix(table, FEATURES), table["yes"].to_numpy(), table["query"].to_numpy()
    frame = table.select(FEATURES).to_pandas()
    sizes = np.bincount(qid)
    options = {"n_estimators": 3, "max_depth": 2, "tree_method": "exact"}
    theirs = xgb.XGBRanker(**options).fit(X, y, qid=qid).predict(X)
    named = OOCBoostRanker(features=FEATURES, **options)
    source = parquet_of(table)
    fits = [
        (OOCBoostRanker(**options).fit(X, y, qid=qid, eval_set=[(X, y)], eval_qid=[qid]), X),
        (
            OOCBoostRanker(**options).fit(X, y, group=sizes, eval_set=[(X, y)], eval_group=[sizes]),
            X,
        ),
        (
            OOCBoostRanker(**options).fit(
                frame.assign(qid=qid), y, eval_set=[(frame.assign(qid=qid), y)]
            ),
            frame,
        ),
        (named.fit(source, "yes", qid="query", eval_set=[(source, "yes")]), frame),
    ]
    for ranker, rows in fits:
        np.testing.assert_allclose(ranker.predict(rows), theirs, atol=1e-4)
        score = ranker.score(rows, y, qid=qid)
        assert score == pytest.approx(ranker.evals_result_["validation_0"]["ndcg@32"][-1])
    by_query = y.reshape(-1, 16)
    without_relevant = (~by_query.any(axis=1)).mean()  # scikit-learn scores those 0, and not 1.
    assert score == pytest.approx(ndcg_score(by_query, theirs.reshape(-1, 16)) + without_relevant)

    twice = OOCBoostRanker(**options).fit(frame.assign(qid=qid), y, qid=qid)
    assert twice.model_.feature_names == FEATURES

    weights = 1 + np.arange(len(sizes)) % 3
    by_row, by_group = (
        OOCBoostRanker(**options).fit(X, y, own, qid=qid) for own in (weights[qid], weights)
    )
    np.testing.assert_array_equal(by_row.predict(X), by_group.predict(X))
    search = GridSearchCV(OOCBoostRanker(**options), {"learning_rate": [0, 0.3]}, cv=GroupKFold(2))
    assert search.fit(frame.assign(qid=qid), y, groups=qid).best_params_ == {"learning_rate": 0.3}
    with pytest.raises(ob.OocBoostError, match="needs qid or group"):
        OOCBoostRanker().fit(X, y)


def test_evaluation_weights_and_margins_are_xgboosts(table):
    X, y = as_matrix(table, FEATURES), table["y"].to_numpy()
    weights, margins = table["lower"].to_numpy(), table["a"].to_numpy()
    options = {"n_estimators": 2, "max_depth": 2, "tree_method": "exact", "base_score": 0}
    fit = {"base_margin": margins, "eval_set": [(X, y)], "verbose": False}
    fit |= {"sample_weight_eval_set": [weights], "base_margin_eval_set": [margins]}
    ours, theirs = (
        kind(**options).fit(X, y, **fit) for kind in (OOCBoostRegressor, xgb.XGBRegressor)
    )
    expected = theirs.evals_result_["validation_0"]["rmse"]
    assert ours.evals_result_["validation_0"]["rmse"] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ob.OocBoostError, match="an item for each"):
        OOCBoostRegressor().fit(X, y, eval_set=[(X, y)], sample_weight_eval_set=weights)
