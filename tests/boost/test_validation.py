"""Scores that mean what they say: ties, baselines, held-out rows, and custom metrics."""

import itertools
import json

import numpy as np
import pytest
import xgboost as xgb
from sklearn import metrics

import ooc_boost as ob

QUIET = {"verbose_eval": False}


def noisy(seed, rows=2000, noise=1.0):
    random = np.random.default_rng(seed)
    x, z = random.random((2, rows))
    return {"x": x, "z": z, "y": 5 + np.sin(6 * x) + noise * random.normal(size=rows)}


@pytest.mark.parametrize("hit", [0, 9])
def test_equal_scores_rank_alike_wherever_the_hit_is(hit, store_of):
    rows = np.arange(2000)
    store = store_of({"x": rows * 0, "y": rows % 10 == hit, "q": rows // 10}, group="q")
    scores = ob.train({"objective": "rank:ndcg"}, store, 1).evaluate(store, ["ndcg", "map"])
    ranks = np.arange(1, 11)
    assert scores == pytest.approx(
        {"ndcg": np.mean(1 / np.log2(ranks + 1)), "map": np.mean(1 / ranks)}
    )


@pytest.mark.parametrize("top", [2, 4, 6])
def test_ranking_metrics_are_means_over_the_orders_of_ties(top, store_of):
    random = np.random.default_rng(top)
    scores, labels = random.integers(0, 3, (2, 20, 6))
    labels[:, 0] = 1
    table = {"x": [0] * 120, "y": labels.ravel(), "s": scores.ravel(), "q": np.arange(120) // 6}
    store = store_of(table, group="q", base_margin="s")
    model = ob.train({"objective": "rank:ndcg"}, store, 0)

    def mean_precision(scores, labels):
        orders = np.array([*itertools.permutations(range(6))])
        hits = labels[orders[(np.diff(scores[orders]) <= 0).all(axis=1)]] > 0
        precisions = (hits * hits.cumsum(axis=1) / np.arange(1, 7))[:, :top]
        return precisions.sum(axis=1).mean() / min(top, hits[0].sum())

    assert model.evaluate(store, [f"ndcg@{top}", f"map@{top}"]) == pytest.approx(
        {
            f"ndcg@{top}": metrics.ndcg_score(2**labels - 1, scores, k=top),
            f"map@{top}": np.mean([*map(mean_precision, scores, labels)]),
        }
    )


def test_the_constant_models_score_stands_beside_the_final_one(parquet_of, cli, tmp_path):
    train, valid = noisy(0), noisy(1)
    constant = np.sqrt(np.mean((valid["y"] - train["y"].mean()) ** 2))
    command = "train", parquet_of(train), "--label", "y", "--valid", parquet_of(valid), "--quiet"
    command += "-o", tmp_path / "m.json", "--report", tmp_path / "r.json"
    good = cli(*command, "--rounds", 5, "-p", "base_score=4")
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["constant_scores"] == {"valid": {"rmse": pytest.approx(constant)}}
    final = report["final_scores"]["valid"]["rmse"]
    assert final == report["history"]["valid"]["rmse"][-1]
    assert f"valid-rmse: {final:.6g} (constant model: {constant:.6g})" in good.out
    assert "worse" not in good.err
    overfitted = cli(*command, "--rounds", 20, "--learning-rate", 1, "--max-depth", 12)
    assert "worse than a constant prediction: valid-rmse" in overfitted.err


def test_python_says_when_a_model_is_worse_than_a_constant(store_of, caplog, capsys):
    table = noisy(0, rows=200)
    store = store_of(table | {"y": table["x"] > 0.5})
    flipped = store_of(table | {"y": table["x"] < 0.5})
    ob.train({"eval_metric": "auc"}, store, 2, evals=[(store, "same"), (flipped, "flipped")])
    assert "same-auc: 1 (constant model: 0.5)" in capsys.readouterr().err
    assert "constant prediction: flipped-auc is 0 against 0.5." in caplog.text
    caplog.clear()
    noise = store_of(noisy(0, noise=100))
    ob.cv({"max_depth": 2}, store_of(noisy(0)), 5)
    assert "worse" not in caplog.text
    ob.cv({"eta": 1}, noise, 5)
    assert "worse than a constant prediction: test-rmse" in caplog.text


def test_the_constant_model_has_the_base_margins_and_a_custom_objective(store_of, capsys):
    def squared(margins, block):
        return margins - block.get_label(), np.ones_like(margins)

    table = noisy(0)
    store = store_of(table, base_margin="z")
    for options in ({}, {"obj": squared}):
        ob.train({}, store, 1, evals=[(store, "t")], **options)
        expected = np.std(table["y"] - table["z"])
        assert f"(constant model: {expected:.6g})" in capsys.readouterr().err


def test_a_refresh_keeps_the_parameters_and_no_round_that_does_not_help(
    store_of, saved, cli, tmp_path
):
    store, valid = store_of(noisy(0)), store_of(noisy(1))
    params = {"learning_rate": 0.1, "max_depth": 4}
    first = saved(ob.train(params, store, 40))
    command = "train", store.path, "-o", tmp_path / "next.json", "--init-model", first
    cli(*command, "--rounds", 5)
    assert (tmp_path / "next.json").read_bytes() == saved(ob.train(params, store, 45)).read_bytes()

    command += "--valid", valid.path, "--learning-rate", 1, "--max-depth", 8
    for _ in ("fresh", "resumed"):
        outcome = cli(*command, "--early-stopping-rounds", 3, "--checkpoint", tmp_path / "c")
        assert "40 rounds, the best of 43" in outcome.out
        assert "none is kept" in outcome.err
        assert (tmp_path / "next.json").read_bytes() == first.read_bytes()
    assert "worse than the initial one" in cli(*command, "--rounds", 3).err


def test_the_initial_model_can_be_the_best_iteration(store_of):
    store, valid = store_of(noisy(0)), store_of(noisy(1))
    first = ob.train({"max_depth": 2}, store, 12)
    options = {"evals": [(valid, "v")], "early_stopping_rounds": 2, "init_model": first}
    model = ob.train({"eta": 1, "max_depth": 9}, store, 9, **options)
    assert (model.best_iteration, model.best_score) == (11, first.evaluate(valid)["rmse"])


def test_the_seed_carries_on_so_that_held_out_rows_stay_held_out(store_of):
    store, histories = store_of(noisy(0)), ({}, {})
    options = {"valid_fraction": 0.3, **QUIET}
    ob.train({"seed": 7}, store, 4, evals_result=histories[0], **options)
    first = ob.train({"seed": 7}, store, 2, **options)
    ob.train({}, store, 2, init_model=first, evals_result=histories[1], **options)
    assert histories[1]["valid"]["rmse"] == histories[0]["valid"]["rmse"][2:]


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ({"eta": 0.1, "max_depth": 2}, {"max_depth": 6}, {"eta": 0.1}),
        ({"sampling_method": "goss"}, {"top_rate": 0.4}, {"sampling_method": "goss"}),
        ({"subsample": 0.5}, {"sampling_method": "goss"}, {}),
        ({"tree_method": "approx", "proposal": "local"}, {"tree_method": "hist"}, {}),
        ({"sketch_eps": 0.3}, {"max_bin": 9}, {}),
        ({"monotone_constraints": {"x": 1}}, {}, {"monotone_constraints": {"x": 1}}),
    ],
)
def test_given_parameters_replace_the_models(old, new, kept, store_of, saved):
    store = store_of(noisy(0))
    continued = ob.train(new, store, 5, init_model=saved(ob.train(old, store, 0)))
    assert saved(continued).read_bytes() == saved(ob.train(kept | new, store, 5)).read_bytes()


def test_an_early_stopped_estimator_of_xgboosts_goes_on_from_its_best_round(store_of):
    matrix, held_out = (noisy(seed)["x"][:, None] for seed in (0, 1))
    estimator = xgb.XGBRegressor(early_stopping_rounds=5)
    estimator.fit(matrix, noisy(0)["y"], eval_set=[(held_out, noisy(1)["y"])], verbose=False)
    model = ob.train({}, store_of(matrix, label=noisy(0)["y"]), 0, init_model=estimator)
    np.testing.assert_allclose(model.predict(held_out), estimator.predict(held_out), rtol=1e-5)


def test_early_stopping_follows_held_out_rows_only(store_of):
    store, copy, valid = (store_of(noisy(seed)) for seed in (0, 0, 1))
    options = {"early_stopping_rounds": 2, **QUIET}
    expected = ob.train({}, store, 30, evals=[(valid, "valid")], **options).best_iteration
    for trained_on in (store, copy):
        sets = [(valid, "valid"), (trained_on, "train")]
        assert ob.train({}, store, 30, evals=sets, **options).best_iteration == expected < 20
        with pytest.raises(ob.OocBoostError, match="'train' has rows that are trained on"):
            ob.train({}, store, 30, evals=sets[1:], **options)


def test_a_store_that_took_another_column_for_its_label_is_refused(store_of):
    table = noisy(0)
    store, other = (store_of(table, label=label, features=["x"]) for label in "yz")
    model = ob.train({}, store, 1)
    for call in (
        lambda: model.evaluate(other),
        lambda: ob.train({}, store, 1, evals=[(other, "v")]),
        lambda: ob.train({}, other, 1, init_model=model),
    ):
        with pytest.raises(
            ob.OocBoostError, match="label 'z', but the model learns its column 'y'"
        ):
            call()
    renamed = store_of({"x": table["x"], "target": table["y"]}, label="target")
    assert model.evaluate(renamed) == model.evaluate(store)


@pytest.mark.parametrize(
    ("score", "is_mean"),
    [
        (metrics.roc_auc_score, False),
        (metrics.root_mean_squared_error, False),
        (lambda labels, chances: metrics.f1_score(labels, chances > 0.5), False),
        (metrics.mean_squared_error, True),
    ],
)
def test_a_custom_metric_scores_the_whole_set(score, is_mean, store_of, tune):
    def metric(chances, block):
        sizes.append(block.num_row())
        return "own", score(block.get_label(), chances)

    tune(block_size=2048)
    table = noisy(0, 2200)
    order = np.argsort(table["x"])
    labels, sizes, history = table["y"][order] > 5, [], {}
    store = store_of({"x": table["x"][order], "y": labels})
    options = {"evals": [(store, "t")], "evals_result": history, "custom_metric": metric}
    model = ob.train({"max_depth": 2}, store, 1, **options)
    assert history["t"]["own"] == [pytest.approx(score(labels, model.predict(store)), rel=1e-5)]
    assert max(sizes) == (2048 if is_mean else 2200)


def test_a_checkpoint_knows_custom_functions_by_their_results(store_of, saved, tmp_path):
    def scaled(factor):
        def objective(margins, block):
            return factor * (margins - block.get_label()), np.ones_like(margins)

        return objective

    def power(exponent):
        return lambda margins, block: ("own", np.mean(abs(margins - block.get_label()) ** exponent))

    def renamed(margins, block):
        return scaled(1)(margins, block)

    store = store_of(noisy(0))
    options = {"obj": scaled(1), "custom_metric": power(1), "valid_fraction": 0.2, **QUIET}
    whole = ob.train({}, store, 4, **options)
    options["checkpoint"] = tmp_path / "c"
    ob.train({}, store, 2, **options)
    for name, other in (("obj", scaled(0.1)), ("custom_metric", power(2)), ("obj", None)):
        with pytest.raises(ob.OocBoostError, match=f"whose {name} gave other results"):
            ob.train({}, store, 4, **options | {name: other})
    resumed = ob.train({}, store, 4, **options | {"obj": renamed})
    assert saved(resumed).read_bytes() == saved(whole).read_bytes()
