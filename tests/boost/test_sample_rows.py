"""Training under `sample_rows`: what is drawn, and the trees that grow on it."""

import json
import logging
import re

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb
from sklearn.metrics import log_loss, roc_auc_score

import ooc_boost as ob
from bench_data.tables import batches
from ooc_boost.kernels import training_compiler
from ooc_boost.params import parse_params
from ooc_boost.sklearn import OOCBoostRegressor
from tests.support import awkward_matrix, labels_for, sparse_matrix, trees_in


class Watched:
    """A squared error on labels that are row numbers, which notes every call."""

    def __init__(self, truth):
        self.truth = truth
        self.calls = []

    def __call__(self, margins, block):
        rows = block.get_label().astype(int)
        self.calls.append((rows, margins.copy()))
        return margins - self.truth[rows], np.ones_like(margins)

    def drawn_rows(self):
        """The rows of all the samples. A block of the table itself has no gaps."""
        return np.unique(np.concatenate([r for r, _ in self.calls if (np.diff(r) > 1).any()]))


def test_the_trees_are_xgboosts_on_the_drawn_rows(store_of, tune):
    """All first gradients are equally large, so each drawn row stands for exactly eight."""
    tune(block_size=2048)
    random = np.random.default_rng(0)
    matrix = random.integers(0, 12, (16_000, 4)).astype(np.float32)
    truth = np.sign(matrix @ [1, -1, 0.5, 0] + random.normal(size=len(matrix)) * 3 - 2.7)
    watched = Watched(truth)
    params = {"max_depth": 3, "base_score": 0, "lambda": 2, "min_child_weight": 3}
    store = store_of(matrix, label=np.arange(len(matrix)))
    model = ob.train(params | {"sample_rows": 2000}, store, 6, obj=watched)

    drawn = watched.drawn_rows()
    assert len(drawn) == pytest.approx(2000, abs=150)
    sample = xgb.DMatrix(matrix[drawn], truth[drawn], weight=np.full(len(drawn), 8))
    theirs = xgb.train(params | {"lambda": 2 + 5 * 7, "min_child_weight": 3 + 7}, sample, 6)
    np.testing.assert_allclose(model.predict(matrix), theirs.inplace_predict(matrix), atol=1e-5)


def dense_table(random):
    matrix, signal = awkward_matrix(random, 5000)
    return {f"x{at}": column for at, column in enumerate(matrix.T)}, signal


def flags_table(random):
    matrix = random.integers(0, [2, 2, 3, 7, 200], (5000, 5))
    return {f"x{at}": column for at, column in enumerate(matrix.T)}, matrix @ [3, -2, 1, 1, 0.02]


def sparse_table(random):
    matrix, signal = sparse_matrix(random, 5000)
    return {f"x{at}": column for at, column in enumerate(matrix.T)}, signal


def text_table(random):
    columns, signal = flags_table(random)
    for count in 3, 40, 700:
        codes = random.integers(0, count, 5000)
        is_null = random.random(5000) < 0.1
        columns[f"t{count}"] = pa.array(codes.astype(str), mask=is_null)
        signal = signal + np.where(is_null, 2, 3 * random.normal(size=count)[codes])
    return columns, signal


def wide_table(random):
    matrix = random.integers(0, 200, (400, 5000))
    return {f"x{at}": column for at, column in enumerate(matrix)}, random.normal(size=5000)


TREES = {
    "missing values": (dense_table, {}),
    "new bins": (dense_table, {"tree_method": "approx", "max_bin": 16}),
    "packed flags": (flags_table, {"colsample_bytree": 0.5}),
    "bundles": (sparse_table, {"max_leaves": 20, "grow_policy": "lossguide", "max_depth": 0}),
    "categories": (text_table, {"max_categories": 600}),
    "hundreds of nodes": (flags_table, {"max_depth": 12, "sample_rows": 4900}),
    "no splits": (flags_table, {"gamma": 40_000}),
    "hundreds of features": (wide_table, {"max_depth": 16, "sample_rows": 4900}),
}


@pytest.mark.parametrize("name", TREES)
def test_all_rows_and_each_sample_have_the_margins_that_the_model_predicts(name, store_of, tune):
    tune(block_size=4096)
    make_table, params = TREES[name]
    columns, signal = make_table(np.random.default_rng(1))
    store = store_of(columns | {"y": np.arange(len(signal))})
    watched = Watched(signal)
    params = {"sample_rows": 1500, "resample_every": 2, "base_score": 0} | params
    model = ob.train(params, store, 5, obj=watched)

    after = [model.predict(store, iteration_range=(0, end)) for end in range(1, 5)]
    for rows, margins in watched.calls:
        is_constant = (margins == margins[0]).all()  # As before the first tree.
        assert is_constant or any(np.array_equal(margins, each[rows]) for each in after)
    last_block = [
        margins for rows, margins in watched.calls if len(rows) == 904 == np.ptp(rows) + 1
    ]
    np.testing.assert_array_equal(last_block[-1], after[3][4096:])


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_rare_positives_are_all_drawn_and_the_sample_stands_for_the_table(order, store_of, saved):
    labels = np.arange(300_000) >= 297_000
    if order == "shuffled":
        labels = np.random.default_rng(0).permutation(labels)
    store = store_of({"x": labels, "y": labels})
    model = ob.train({"sample_rows": "15K", "max_depth": 1}, store, 1)
    root, negatives, positives = np.array(trees_in(saved(model))[0]["sum_hessian"]) / 0.0099
    assert positives == pytest.approx(3000, rel=1e-4)
    assert negatives == pytest.approx(297_000, rel=0.04)
    assert root == pytest.approx(negatives + positives)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_penalties_leave_a_very_rare_class_to_be_learned(classes, store_of):
    rows = np.arange(200_000)
    is_exposed = rows % 10 == 0
    labels = np.where(rows % 2000 == 0, classes - 1, rows // 10 % (classes - 1))
    store = store_of({"x": is_exposed, "y": labels})
    params = {"sample_rows": 1000, "objective": "multi:softprob", "num_class": classes}
    chances = ob.train(params, store, 50).predict(store)[:, -1]
    assert chances[is_exposed].mean() == pytest.approx(1 / 200, rel=0.3)
    assert chances[~is_exposed].mean() < 1 / 5000


def test_a_sample_has_about_the_rows_that_were_asked_for(store_of, tune):
    tune(block_size=8192)
    truth = np.sort(np.random.default_rng(0).lognormal(0, 2, 200_000))
    store = store_of({"x": truth, "y": np.arange(len(truth))})
    watched = Watched(truth)
    ob.train({"sample_rows": 10_000}, store, 1, obj=watched)
    assert len(watched.drawn_rows()) == pytest.approx(10_000, rel=0.1)


def test_groups_are_drawn_whole_and_without_bias(store_of, saved, tune):
    tune(block_size=256)
    random = np.random.default_rng(0)
    sizes = np.append(random.integers(1, 90, 600), 700)
    query = np.repeat(random.permutation(len(sizes)), sizes)
    truth = random.normal(size=len(query)) * (1 + query % 5)
    store = store_of({"q": query, "x": np.ones(len(query)), "y": np.arange(len(query))}, group="q")
    watched = Watched(truth)
    model = ob.train({"sample_rows": 6000, "resample_every": 1}, store, 12, obj=watched)
    for rows, _ in watched.calls:
        groups, counts = np.unique(query[rows], return_counts=True)
        np.testing.assert_array_equal(counts, np.bincount(query)[groups])
    covers = [tree["sum_hessian"][0] for tree in trees_in(saved(model))]
    assert len(set(covers)) == 12
    assert np.mean(covers) == pytest.approx(len(query), rel=0.1)


OBJECTIVES = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": 0.8},
    "reg:gamma": {},
    "reg:tweedie": {},
    "count:poisson": {},
    "binary:logistic": {"scale_pos_weight": 2},
    "multi:softprob": {},
    "rank:ndcg": {},
    "rank:pairwise": {},
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_nearly_as_from_all_rows(objective, store_of, tune):
    tune(block_size=8192)
    random = np.random.default_rng(2)
    matrix, signal = awkward_matrix(random, 24_000, few_values=True)
    query = np.arange(len(signal)) // 12
    columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    columns |= {"y": labels_for(objective, signal), "q": query, "w": 1.0 + query % 3, "k": query}
    store = store_of(columns, weight="w", group="q", keep=["k"])

    def improvement(**sampling):
        scores = {}
        params = {"objective": objective, "max_depth": 3} | OBJECTIVES[objective] | sampling
        ob.train(params, store, 16, valid_where="k<500", evals_result=scores)
        (history,) = scores["valid"].values()
        return history[0], history[-1]

    first, last = improvement()
    _, sampled = improvement(sample_rows=4000, resample_every=4)
    assert (sampled - first) / (last - first) > 0.85


def test_the_model_follows_the_units_of_the_label(store_of):
    matrix, signal = awkward_matrix(np.random.default_rng(3), 4000)
    params = {"sample_rows": 800, "resample_every": 2}
    plain, scaled = (
        ob.train(params, store_of(matrix, label=signal * unit), 4).predict(matrix) / unit
        for unit in (1, 1024)
    )
    np.testing.assert_allclose(plain, scaled, atol=1e-5)


def test_constraints_hold(store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(4), 4000)
    params = {"sample_rows": 900, "resample_every": 3, "monotone_constraints": {"f4": -1}}
    params["interaction_constraints"] = [["f0", "f4"], ["f1", "f2", "f3", "f5"]]
    model = ob.train(params, store_of(matrix, label=signal - 2 * matrix[:, 4] ** 3), 8)
    raised = matrix + np.float32([0, 0, 0, 0, 1, 0])
    change = model.predict(raised) - model.predict(matrix)
    assert change.min() < 0 == change.max()
    for tree in trees_in(saved(model)):
        splits = np.array(tree["split_indices"])[np.array(tree["left_children"]) > 0]
        assert len({feature in (0, 4) for feature in splits}) == 1


def test_a_table_with_no_more_rows_trains_as_without(store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(5), 600)
    store = store_of(matrix, label=signal)
    expected = trees_in(saved(ob.train({}, store, 3)))
    assert trees_in(saved(ob.train({"sample_rows": 600}, store, 3))) == expected
    assert trees_in(saved(ob.train({"sample_rows": 599}, store, 3))) != expected


@pytest.mark.parametrize("objective", ["rank:ndcg", "reg:absoluteerror"])
def test_a_sample_without_rows_gives_empty_trees(objective, store_of):
    rows = np.arange(60_000)
    store = store_of({"x": rows % 3, "y": rows % 3, "q": rows // 30_000}, group="q")
    params = {"objective": objective, "sample_rows": 100}
    zero = lambda margins, block: (0 * margins, 0 * margins)  # noqa: E731
    model = ob.train(params, store, 2, obj=None if objective == "rank:ndcg" else zero)
    assert np.ptp(model.predict(store)) == 0


@pytest.fixture
def higgs(store_of, tune):
    tune(block_size=2048)
    return lambda rows, seed=0: store_of(
        pa.Table.from_batches(batches("higgs", rows, 12, seed)), label="label"
    )


def test_the_table_is_read_once_for_each_sample(higgs, streamed):
    store = higgs(14 * 2048)
    streamed({"max_depth": 1}, store, 1)
    _, record = streamed({"sample_rows": 3000, "resample_every": 4, "max_depth": 4}, store, 10)
    assert record.passes == 3
    assert len(record.round_seconds) == 10
    # The reader runs on into a pass that never comes, and the start reads the labels three times.
    assert record.bytes_read <= 4 * store.rows * 12 + 7 * store.rows * 4


def test_every_round_is_scored_in_one_read_of_the_validation_set(higgs, cli, tune, tmp_path):
    store, valid = higgs(4000), higgs(9000, seed=1)
    tune(resident_shares=[0], prefetches=False)
    options = ["--sample-rows", "1K", "--max-depth", 3, "--report", tmp_path / "r.json"]
    options += ["--valid", valid.path, "--metric", "auc", "--metric", "logloss"]

    def report(rounds):
        model = tmp_path / "m.json"
        assert cli("train", store.path, "-o", model, "--rounds", rounds, *options).status == 0
        return json.loads((tmp_path / "r.json").read_text())

    report(1)  # Makes the bins.
    short, long = report(25), report(50)
    assert long["bytes_read"] - short["bytes_read"] < 3 * valid.info()["bytes"]
    assert sum(long["round_seconds"]) <= long["seconds"]["boost"]
    model = ob.load_model(tmp_path / "m.json")
    labels = next(batches("higgs", 9000, 12, 1))["label"].to_numpy()
    for end in 1, 2, 25, 26, 50:
        scores = model.predict(valid, iteration_range=(0, end))
        history = {name: each[end - 1] for name, each in long["history"]["valid"].items()}
        expected = {"auc": roc_auc_score(labels, scores), "logloss": log_loss(labels, scores)}
        assert history == pytest.approx(expected, rel=1e-6)


def test_early_stopping_ends_at_the_round_that_the_scores_give(higgs):
    store, valid = higgs(4000), higgs(2000, seed=1)
    params = {"sample_rows": 1000, "eta": 1}
    full, stopped = {}, {}
    ob.train(params, store, 25, evals=[(valid, "v")], evals_result=full)
    model = ob.train(
        params, store, 99, evals=[(valid, "v")], evals_result=stopped, early_stopping_rounds=3
    )
    losses = stopped["v"]["logloss"]
    assert losses == full["v"]["logloss"][: len(losses)]
    assert model.num_boosted_rounds() == np.argmin(losses) + 1 == len(losses) - 3


def test_cross_validation_does_not_depend_on_its_stages(higgs):
    store = higgs(5000)
    params = {"sample_rows": 1500, "resample_every": 3, "max_depth": 2, "eta": 0.1}
    assert ob.cv(params, store, 10, 2, early_stopping_rounds=2) == ob.cv(params, store, 10, 2)


def test_an_estimator_takes_it(store_of):
    matrix, signal = awkward_matrix(np.random.default_rng(6), 2000)
    params = {"sample_rows": 500, "resample_every": 2}
    estimator = OOCBoostRegressor(n_estimators=4, **params).fit(matrix, signal)
    expected = ob.train(params, store_of(matrix, label=signal), 4).predict(matrix)
    np.testing.assert_array_equal(estimator.predict(matrix), expected)


@pytest.mark.parametrize(
    ("given", "rows"),
    [("20M", 2e7), ("1.1m", 1_100_000), ("500k", 5e5), ("2B", 2e9), (2e7, 2e7), ("1,000", 1000)],
)
def test_the_ways_to_write_a_number_of_rows(given, rows):
    assert parse_params({"sample_rows": given}).sample_rows == rows


@pytest.mark.parametrize(
    ("params", "message"),
    [
        *(
            ({"sample_rows": bad}, "must be a number of rows of at least 100, such as")
            for bad in (0.1, 20, -500, "5%", "2GB", "1,5M", "1e999", float("nan"), True, 200.5)
        ),
        ({"resample_every": 5}, "needs sample_rows"),
        ({"sample_rows": 100, "tree_method": "exact"}, "needs the tree method hist"),
        ({"sample_rows": 100, "tree_method": "approx", "proposal": "local"}, "global proposals"),
        ({"sample_rows": 100, "sampling_method": "goss"}, "already draws rows"),
    ],
)
def test_refusals(params, message, store_of):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train(params, store_of({"x": [1, 2], "y": [3, 4]}), 1)


class StopAtOnce(ob.TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        return True


def test_a_long_run_is_told_what_it_will_read_and_of_a_sample(higgs, tune, caplog):
    store = higgs(20_480)
    caplog.set_level(logging.INFO, "ooc_boost")

    def notices(params, rounds):
        caplog.clear()
        ob.train(params, store, rounds, callbacks=[StopAtOnce()])
        return caplog.text

    assert "will read" not in notices({}, 10**9)  # It is all resident.
    tune(resident_shares=[0])
    # Six levels read 12 bytes of bins and 9 of state a row, and a round 8 of margins and labels.
    assert re.search("will read about 26[123] MiB", notices({}, 100))
    assert "--sample-rows" not in caplog.text
    assert " TB, which takes 3 days at 1 GB/s. With --sample-rows 2000 " in notices({}, 10**8)
    assert "and the tree method hist" in notices({"tree_method": "exact"}, 10**8)
    assert "--sample-rows" not in notices({"sample_rows": 2000}, 10**8)
    assert "With --sample-rows 2000 " in notices({"sample_rows": 18_000}, 10**8)


def test_a_validation_set_stays_in_memory_before_the_table_does(store_of, caplog):
    values = np.arange(12_000_000, dtype=np.float32)[:, None] % 5
    store, valid = store_of(values, label=values[:, 0]), store_of(values[:9], label=values[:9, 0])
    caplog.set_level(logging.INFO, "ooc_boost")
    options = {"memory_limit": training_compiler().size + (60 << 20), "threads": 1}
    ob.train(
        {"sample_rows": 999}, store, 25, evals=[(valid, "v")], callbacks=[StopAtOnce()], **options
    )
    assert "labels, bins; the rounds" in caplog.text
    assert "of 'v'" not in caplog.text
