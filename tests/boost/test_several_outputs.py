"""Several labels, several quantiles, survival times and MAP, against XGBoost and SciPy."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from scipy import stats

import ooc_boost as ob
from ooc_boost.objectives.base import Settings
from ooc_boost.objectives.survival import AcceleratedFailureTime
from ooc_storage import Targets
from ooc_storage.arrays import FLOAT32_MAX
from tests.outputs import FEATURES, TASKS, as_matrix, labelled_rows
from tests.support import METHODS

ROUNDS = 60
TREES = {"max_depth": 3, "learning_rate": 0.15}
NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


@pytest.fixture(scope="module")
def table():
    return labelled_rows(8000, seed=0)


@pytest.fixture(scope="module")
def held_out():
    return labelled_rows(8000, seed=1)


def trained(task, data, rounds=4, more=None, **options):
    params, columns = TASKS[task]
    return ob.train(
        params | TREES | (more or {}), data, rounds, features=FEATURES, **columns, **options
    )


def dmatrix(table, task):
    _, columns = TASKS[task]
    labels = as_matrix(table, np.atleast_1d(columns["label"]).tolist())
    matrix = xgb.DMatrix(as_matrix(table, FEATURES), feature_names=FEATURES)
    if task.startswith("survival"):
        matrix.set_info(label_lower_bound=labels[:, 0], label_upper_bound=labels[:, 1])
    else:
        matrix.set_info(label=labels, qid=table["query"] if "group" in columns else None)
    return matrix


def score_by_xgboost(booster, matrix):
    return float(booster.eval(matrix).rpartition(":")[2])


@pytest.mark.parametrize("task", TASKS)
def test_the_held_out_loss_is_xgboosts_and_xgboost_loads_the_model(task, table, held_out, saved):
    params, _ = TASKS[task]
    model = trained(task, table, ROUNDS)
    booster = xgb.train(params | TREES, dmatrix(table, task), ROUNDS)
    matrix = dmatrix(held_out, task)
    loaded = xgb.Booster(model_file=saved(model))
    for each in booster, loaded:  # Otherwise a metric does not see the objective's settings.
        each.set_param({name: own for name, own in params.items() if name != "objective"})

    ours = score_by_xgboost(loaded, matrix)
    theirs = score_by_xgboost(booster, matrix)
    print(f"{task}: {ours:.5f} against {theirs:.5f}")
    assert ours == pytest.approx(theirs, rel=0.01)
    metric = params["eval_metric"]
    assert model.evaluate(held_out, [metric])[metric] == pytest.approx(ours, rel=2e-3)

    served = loaded.predict(matrix)
    predictions = ob.load_model(saved(model)).predict(held_out)
    served = np.sort(served) if task == "quantiles" else served
    np.testing.assert_allclose(predictions, served, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_streaming_resuming_and_continuing_give_the_same_model(task, table, saved, tune, new_path):
    tune(block_size=1024)
    more = {"sample_rows": 2500, "resample_every": 2}
    whole = trained(task, table, 5, more, threads=1)
    continued = trained(task, table, 2, init_model=saved(trained(task, table, 3, more)))
    np.testing.assert_array_equal(continued.predict(table), whole.predict(table))

    tune(resident_shares=[0])
    checkpoint = new_path()
    trained(task, table, 3, more, checkpoint=checkpoint)
    resumed = trained(task, table, 5, more, checkpoint=checkpoint, threads=2)
    assert saved(resumed).read_bytes() == saved(whole).read_bytes()


@pytest.mark.parametrize("task", TASKS)
def test_samples_learn_nearly_as_well_as_all_rows(task, table, held_out):
    metric = TASKS[task][0]["eval_metric"]
    models = (trained(task, table, 30, more) for more in ({}, {"sample_rows": 4000}))
    whole, sampled = (model.evaluate(held_out, [metric])[metric] for model in models)
    assert sampled == pytest.approx(whole, rel=0.04)


@pytest.mark.parametrize("method", METHODS[::2])
@pytest.mark.parametrize(
    ("objective", "labels"),
    [
        ("reg:squarederror", ["y", "tiny"]),
        ("reg:absoluteerror", ["y", "z"]),
        ("reg:pseudohubererror", ["y", "z"]),
        ("count:poisson", ["yes", "lower"]),
        ("binary:logistic", ["y>0", "yes"]),
    ],
)
def test_each_label_gets_the_model_that_it_would_alone(objective, labels, method, table):
    params = {"objective": objective, "tree_method": method, "max_depth": 2, "lambda": 1}
    params["min_child_weight"] = 1
    together = ob.train(params, table, 3, label=labels, features=FEATURES).predict(table)
    for label, predictions in zip(labels, together.T, strict=True):
        alone = ob.train(params, table, 3, label=label, features=FEATURES).predict(table)
        np.testing.assert_allclose(predictions, alone, atol=1e-4 * alone.std())


@pytest.mark.parametrize("objective", ["count:poisson", "reg:tweedie", "reg:squarederror"])
def test_at_the_defaults_a_small_label_is_learned_beside_a_large_one(objective, table):
    X = as_matrix(table, FEATURES)
    small = 1e-5 * np.exp(X[:, 0])
    labels = np.column_stack([small, table["lower"]])
    together = ob.train({"objective": objective}, X, 20, label=labels).predict(X)[:, 0]
    alone = ob.train({"objective": objective}, X, 20, label=small).predict(X)
    assert np.std(together - small) < 1.2 * np.std(alone - small)


def test_a_null_bound_is_not_mistaken_for_an_open_one():
    table = pa.table({"x": [1, 2], "lower": [1, 2], "upper": [1, None]})
    with pytest.raises(ob.OocBoostError, match="write an open one as infinity"):
        ob.train({"objective": "survival:aft"}, table, 1, label=["lower", "upper"])


def test_quantiles_are_the_separate_models_sorted_and_never_cross(table, held_out):
    alphas = [0.4, 0.5, 0.6]
    model = trained("quantiles", table, 12, {"quantile_alpha": alphas})
    alone = [trained("quantiles", table, 12, {"quantile_alpha": alpha}) for alpha in alphas]
    separate = np.column_stack([own.predict(held_out) for own in alone])
    assert (np.diff(separate) < 0).any()
    np.testing.assert_allclose(model.predict(held_out, output_margin=True), separate, atol=1e-5)
    np.testing.assert_allclose(model.predict(held_out), np.sort(separate), atol=1e-5)
    assert (np.diff(model.predict(held_out.slice(0, 500))) >= 0).all()


@pytest.mark.parametrize("noise", NOISES)
def test_survival_derivatives_are_those_of_scipys_likelihood(noise):
    bounds = [(2, 2), (2, 5), (0, 3), (4, np.inf), (0, np.inf), (1, 1.001)]
    cases = list(itertools.product(bounds, [-0.4, 0.5, 1, 2.5, 4]))
    labels = np.array([own for own, _ in cases], np.float32)
    margins = np.array([[margin for _, margin in cases]], np.float32)
    scale = 0.8

    def loss(margins):
        with np.errstate(divide="ignore"):
            low, high = (np.log(labels.T, dtype=float) - margins) / scale
        known = NOISES[noise]
        mass = np.where(low > 0, known.sf(low) - known.sf(high), known.cdf(high) - known.cdf(low))
        with np.errstate(all="ignore"):
            return -np.log(np.where(low == high, known.pdf(low), mass))

    settings = Settings(aft_loss_distribution=noise, aft_loss_distribution_scale=scale)
    objective = AcceleratedFailureTime(1, settings)
    targets = Targets(labels.clip(max=FLOAT32_MAX))
    found = np.empty((2, *margins.shape), np.float32)
    objective.weighted_derivatives(margins, targets, found)
    step = 1e-3
    below, at, above = (loss(margins[0].astype(float) + move) for move in (-step, 0, step))
    np.testing.assert_allclose(found[0, 0], (above - below) / (2 * step), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(
        found[1, 0], (above - 2 * at + below) / step**2, rtol=1e-3, atol=1e-5
    )

    for far in (-80, 80):
        objective.weighted_derivatives(np.full_like(margins, far), targets, found)
        assert np.isfinite(found).all()
        assert (found[0] * far > -1e-9).all()


def test_several_labels_come_alike_from_files_stores_kept_columns_and_matrices(
    table, store_of, folder_of, new_path, tune
):
    tune(block_size=1024)
    params = {"objective": "reg:squarederror", "tree_method": "exact", "max_depth": 2}
    expected = ob.train(params, table, 2, label=["y", "z"], features=FEATURES).predict(table)

    # The store loses a file, and so carries some rows over to new blocks.
    extra = labelled_rows(700, seed=5)
    unlabelled = extra.set_column(extra.column_names.index("z"), "z", pa.nulls(700, pa.float64()))
    folder = folder_of({"0.parquet": extra, "1.parquet": table[:3000], "2.parquet": unlabelled})
    options = {"label": ["y", "z"], "features": FEATURES, "drop_missing_labels": True}
    synced = ob.build_store(folder, new_path(), **options)
    (folder / "0.parquet").unlink()
    ob.build_store(folder, synced.path, sync=True, **options)
    folder_of({"3.parquet": table[3000:]}, folder)
    synced = ob.build_store(folder, synced.path, append=True, **options)
    assert synced.rows == len(table)

    kept = store_of(table, label="z", keep=["y"], features=FEATURES)
    reversed_labels = store_of(table, label=["z", "y"], features=FEATURES)
    for store, label in (synced, None), (kept, ["y", "z"]), (reversed_labels, ["y", "z"]):
        model = ob.train(params, store, 2, label=label, evals=[(reversed_labels, "other")])
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-5)
        assert model.evaluate(reversed_labels) == pytest.approx(model.evaluate(table))
    X = as_matrix(table, FEATURES)
    model = ob.train(params, X, 2, label=as_matrix(table, ["y", "z"]))
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("task", ["targets", "survival normal"])
def test_each_label_has_a_rate_of_its_own(task):
    random = np.random.default_rng(0)
    sites = random.integers(0, 300, 6000)
    effects = random.uniform(1, 9, (2, 300))
    lower, width = effects[:, sites] + random.random((2, len(sites)))
    table = pa.table({"site": sites.astype(str), "a": lower, "b": lower + 10 * width})
    params = TASKS[task][0] | {"category_encoding": "rates"}
    rows = ob.train(params, table, 1, label=["a", "b"]).transform(table)
    for position, label in enumerate("ab"):
        assert np.corrcoef(rows[f"site:rate:{position}"], table[label])[0, 1] > 0.95


def test_the_commands_write_a_column_for_each_output(table, parquet_of, cli, new_path):
    source = parquet_of(table.select([*FEATURES, "y", "z"]))
    cases = {
        ("y", "z"): ["--label", "y", "--label", "z"],
        ("0.1", "0.9"): [
            "--label",
            "y",
            "--objective",
            "reg:quantileerror",
            "-p",
            "quantile_alpha=[0.1,0.9]",
        ],
    }
    for names, options in cases.items():
        model, scores = new_path(".json"), new_path(".parquet")
        assert cli("train", source, "-o", model, "--rounds", 2, *options).status == 0
        assert cli("predict", model, source, "-o", scores, "--contributions").status == 0
        written = pq.read_table(scores)
        found = as_matrix(written, [f"prediction_{name}" for name in names])
        np.testing.assert_array_equal(found, ob.load_model(model).predict(source))
        assert {f"bias_{name}" for name in names} <= set(written.column_names)


@pytest.mark.parametrize("task", ["targets", "quantiles", "survival extreme"])
def test_xgboosts_model_is_taken_over(task, table):
    params, columns = TASKS[task]
    booster = xgb.train(params, dmatrix(table, task), 2)
    model = ob.train({}, table, 0, init_model=booster, features=FEATURES, **columns)
    expected = booster.predict(dmatrix(table, task), output_margin=True)
    np.testing.assert_allclose(model.predict(table, output_margin=True), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"objective": "survival:aft"}, {"label": "lower"}, "needs two labels"),
        ({"objective": "survival:aft"}, {"label": ["upper", "lower"]}, "has the bounds"),
        ({"objective": "survival:aft"}, {"label": ["y", "upper"]}, "at least 0"),
        (
            {"objective": "survival:aft", "eval_metric": "rmse"},
            {"label": ["lower", "upper"]},
            "aft-nloglik",
        ),
        ({}, {"label": ["lower", "upper"]}, "only survival:aft"),
        ({}, {"label": ["y", "y"]}, "each once"),
        ({}, {"label": ["y", "z"], "base_margin": "tiny"}, "one column"),
        ({}, {"label": ["yes", "query"], "weight": "yes"}, "both the label"),
        ({"eval_metric": "auc"}, {"label": ["yes", "y>0"]}, "scores one output"),
        ({"objective": "multi:softprob"}, {"label": ["yes", "y>0"]}, "takes one label"),
        (TASKS["quantiles"][0], {"label": ["y", "z"]}, "takes one label"),
        ({"quantile_alpha": [0.9, 0.1]}, {"label": "y"}, "rising order"),
        ({"objective": "rank:map"}, {"label": "lower", "group": "query"}, "rank:ndcg"),
    ],
)
def test_what_cannot_be_learned_is_refused(params, options, message, table):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train(params, table[:500], 1, features=FEATURES, **options)


def test_other_numbers_of_labels_are_refused_by_a_trained_model(table):
    model = trained("targets", table, 1)
    for label in ("y", ["y", "z", "tiny"]):
        with pytest.raises(ob.OocBoostError, match="takes 2 labels"):
            model.evaluate(table, label=label)
        with pytest.raises(ob.OocBoostError, match="takes 2 labels"):
            ob.train({}, table, 1, label=label, init_model=model)
