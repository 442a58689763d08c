"""Exported graphs, run by onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import ooc_boost as ob

SERVE = """
import json, sys
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = {name: np.array(values, object if values.dtype.kind == "U" else None)
          for name, values in np.load(sys.argv[2]).items()}
np.save(sys.argv[3], session.run(["prediction"], inputs)[0])
assert not any(name.startswith("ooc_") for name in sys.modules)
"""


def inputs_for(session, frame, missing_text=""):
    def convert(column, kind):
        if kind == "tensor(string)":
            return column.fillna(missing_text).to_numpy(str)
        if kind == "tensor(int64)":
            return column.fillna(-(2**63)).to_numpy("int64")
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds()
        return column.to_numpy("float64", na_value=np.nan)

    return {own.name: convert(frame[own.name], own.type) for own in session.get_inputs()}


@pytest.fixture
def exported(new_path):
    def export(model, **options):
        path = new_path(".onnx")
        model.export_onnx(path, **options)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    return export


def assert_alike(session, model, frame, **options):
    (found,) = session.run(None, inputs_for(session, frame, **options))
    expected = model.predict(frame)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_another_process_scores_raw_columns_without_our_code(
    raw_model, new_rows, saved, cli, tmp_path
):
    graph, rows, scores = (tmp_path / name for name in ("m.onnx", "rows.npz", "scores.npy"))
    assert cli("export", saved(raw_model), "-o", graph).status == 0
    inputs = inputs_for(onnxruntime.InferenceSession(graph), new_rows)
    assert list(inputs) == raw_model.feature_names
    np.savez(rows, **inputs)
    subprocess.run([sys.executable, "-c", SERVE, graph, rows, scores], check=True)
    difference = np.abs(np.load(scores) - raw_model.predict(new_rows)).max()
    print(f"largest difference: {difference:.2g}")
    assert difference < 1e-5


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({"objective": "multi:softprob"}, {"label": "kind"}),
        ({"objective": "multi:softmax"}, {"label": "kind"}),
        ({"objective": "count:poisson"}, {"label": "count", "exposure": "items"}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5]}, {}),
        ({"time_encoding": "latest", "max_depth": 10}, {"label": ["y", "count"]}),
        ({"time_encoding": "native"}, {"base_margin": "count"}),
        ({"max_leaves": 1}, {}),
        ({"objective": "multi:softprob"}, {"label": "kind", "rounds": 0}),
    ],
)
def test_every_kind_of_model_predicts_alike(params, options, train_raw, new_rows, exported):
    model = train_raw(params, **{"rounds": 5} | options)
    assert_alike(exported(model), model, new_rows.assign(count=new_rows["items"] / 3))


@pytest.mark.parametrize("zone", [None, "UTC", "America/St_Johns", "Australia/Lord_Howe", "+05:45"])
def test_the_time_of_day_is_right_around_every_change_of_the_clocks(zone, exported):
    at = pd.Series(pd.date_range("2025-01-01", "2026-01-01", freq="899s", tz="UTC"))
    at = at.dt.tz_convert(zone)
    frame = pd.DataFrame({"at": at, "y": at.dt.hour + at.dt.minute / 60 + 30 * at.dt.weekday})
    model = ob.train({"max_depth": 10, "eta": 1}, frame[::5], 2, label="y")
    assert_alike(exported(model), model, frame)


def test_nulls_as_python_spells_them_are_missing(raw_model, new_rows, exported):
    session = exported(raw_model)
    inputs = inputs_for(session, new_rows)
    for null in (None, np.nan, pd.NA):
        inputs["site"] = new_rows["site"].to_numpy(object, na_value=null)
        np.testing.assert_allclose(
            session.run(None, inputs)[0], raw_model.predict(new_rows), atol=1e-5
        )


def test_empty_text_as_a_category_needs_another_missing_text(exported):
    names = pd.Series(["", "None", None, "a"] * 50)
    frame = pd.DataFrame({"prediction": names, "Cast_1": 1.0, "y": [1, 2, 3, 4] * 50})
    model = ob.train({}, frame, 5, label="y")
    with pytest.raises(ob.OocBoostError, match="'prediction' has the category ''"):
        exported(model)
    assert_alike(exported(model, missing_text="?"), model, frame, missing_text="?")


def test_an_encoder_that_onnx_cannot_express_is_refused_by_name(saved, cli, tmp_path):
    y = np.arange(300) % 3
    for name, values in ("items", [["a"] * count for count in y]), ("offset", 2**60 + y):
        model = saved(ob.train({}, pa.table({"odd": values, "y": y}), 1, label="y"))
        done = cli("export", model, "-o", tmp_path / "m.onnx")
        assert done.status == 1
        assert f"the encoder {name!r} of the column 'odd'" in " ".join(done.err.split())
        assert not list(tmp_path.glob("*.onnx*"))
    before = model.read_bytes()
    assert cli("export", model, "-o", model).status == 1
    assert model.read_bytes() == before
