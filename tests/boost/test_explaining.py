"""Contributions and importances equal XGBoost's, and the pictures show text as it is."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import awkward_matrix, labels_for


def table_for(objective, rows=2000):
    random = np.random.default_rng(0)
    matrix, signal = awkward_matrix(random, rows)
    shop = random.integers(0, 70, rows)
    columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    columns |= {"bias": np.zeros(rows), "shop": pa.array(shop.astype(str), mask=shop == 9)}
    return pa.table(columns | {"y": labels_for(objective, signal + shop % 4)})


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic", "subsample": 0.5},
        {"objective": "multi:softprob", "max_depth": 3},
        {"objective": "count:poisson", "tree_method": "exact", "gamma": 30},
        {"objective": "reg:absoluteerror", "max_depth": 1},
        {
            "objective": "reg:squarederror",
            "max_depth": 0,
            "max_leaves": 300,
            "grow_policy": "lossguide",
        },
    ],
)
def test_contributions_and_importances_are_xgboosts(params, store_of, saved, tune):
    table = table_for(params["objective"])
    model = ob.train(params, store_of(table), 12)
    tune(block_size=200)
    store = store_of(table := table[:500])
    booster = xgb.Booster(model_file=saved(model))
    data = xgb.DMatrix(model.transform(table), enable_categorical=True)
    scale = np.abs(booster.predict(data, output_margin=True)).max()
    for given, options in ((table, {}), (store, {"strict_shape": True, "iteration_range": (0, 5)})):
        ours, theirs = (
            m.predict(d, pred_contribs=True, **options)
            for m, d in ((model, given), (booster, data))
        )
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * scale, strict=True)
    for kind in ("weight", "gain", "cover", "total_gain", "total_cover"):
        assert model.get_score(kind) == pytest.approx(
            booster.get_score(importance_type=kind), rel=1e-5
        )


def test_contributions_too_large_for_one_batch_are_xgboosts(store_of, saved):
    matrix = np.random.default_rng(0).integers(1, 11, (4000, 200)).astype(np.float32)
    store = store_of(matrix, label=matrix[:, 0] - 1)
    model = ob.train({"num_class": 10, "max_depth": 2}, store, 1)
    data = xgb.DMatrix(matrix, feature_names=model.feature_names)
    expected = xgb.Booster(model_file=saved(model)).predict(data, pred_contribs=True)
    for given in (matrix, store):
        assert np.abs(model.predict(given, pred_contribs=True) - expected).max() < 1e-5


@pytest.mark.parametrize("objective", ["count:poisson", "multi:softprob"])
def test_contributions_stream_to_parquet(objective, store_of, parquet_of, saved, cli, tmp_path):
    table, out = table_for(objective), tmp_path / "out.parquet"
    offsets = {"base_margin": "x0"} if objective == "count:poisson" else {}
    model = ob.train({"objective": objective}, store_of(table, **offsets), 3)
    done = cli(
        "predict", saved(model), parquet_of(table), "-o", out, "--contributions", "--keep", "y"
    )
    assert done.status == 0
    expected, found = (
        model.predict(table, pred_contribs=True, strict_shape=True),
        pq.read_table(out),
    )
    margins = model.predict(table, output_margin=True, strict_shape=True)
    np.testing.assert_allclose(expected.sum(axis=2), margins, atol=1e-5)
    for output, own in enumerate([""] if offsets else ["_0", "_1", "_2"]):
        names = [*(f"contribution{own}_{name}" for name in model.feature_names), f"bias{own}"]
        np.testing.assert_array_equal(np.column_stack(found.select(names)), expected[:, output])


def test_pictures_keep_names_as_text(store_of, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(plt.rcParams, "svg.fonttype", "none")
    names = [
        "$x^{2$ \\frac",
        "größe_" + "very_long_" * 20 + "end",
        "a\x1b[31m\nb",
        "年齢\U000e0100\U00016fe1",
    ]
    matrix = np.random.default_rng(0).random((4, 400))
    store = store_of(dict(zip(names, matrix, strict=True)) | {"y": matrix.sum(axis=0)})
    model, report, out = (tmp_path / name for name in ("m.json", "r.json", "out.svg"))
    cli(
        "train", store.path, "-o", model, "--rounds", 3, "--valid-fraction", 0.2, "--report", report
    )
    for kind, source, texts in (
        ("importance", model, [names[0], "größe_very", "long_end", "a\\x1b[31m\\nb"]),
        ("tree", model, [names[0], "größe_very", "Tree 0 of 3"]),
        ("curves", report, ["rmse", "valid: 0."]),
    ):
        assert cli("plot", kind, source, "-o", out).status == 0
        shown = "".join(re.findall(r">([^<]*)</text>", out.read_text()))
        assert all(text in shown for text in texts)
    assert cli("plot", "tree", model, "-o", tmp_path / "t.png", "--tree", 2).status == 0
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    for arguments, message in (
        (("tree", model, "-o", out, "--tree", 3), "from 0 to 2"),
        (("curves", model, "-o", out), "neither train's --report"),
        (("importance", model, "-o", report), "must end in .png"),
    ):
        assert message in cli("plot", *arguments).err


def test_the_bars_are_the_importances(store_of):
    model = ob.train({}, store_of(table_for("reg:squarederror")), 5)
    axes = ob.plot_importance(model, importance_type="count", max_num_features=3)
    names, widths = (
        [t.get_text() for t in axes.get_yticklabels()],
        [b.get_width() for b in axes.patches],
    )
    plt.close("all")
    top = sorted(model.get_score().items(), key=lambda pair: -pair[1])[:3]
    assert [*zip(names, widths, strict=True)] == top


def test_the_curves_give_the_score_of_the_round_that_was_kept(store_of, cli, tmp_path):
    noise, report = np.random.default_rng(0).normal(size=(2, 500)), tmp_path / "run.json"
    options = ["--valid-fraction", 0.3, "--early-stopping-rounds", 4, "--report", report]
    store = store_of({"x": noise[0], "y": noise[1]})
    assert cli("train", store.path, "-o", tmp_path / "m.json", *options).status == 0
    (axes,) = ob.plot_curves(report)
    plt.close("all")
    scores = axes.lines[0].get_ydata()
    assert axes.get_legend().get_texts()[0].get_text() == f"valid: {scores.min():.5g}"
    assert axes.lines[1].get_xdata()[0] == scores.argmin() + 1 == len(scores) - 4
