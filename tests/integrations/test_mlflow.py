"""The MLflow flavour, on a local folder."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server

import ooc_boost as ob
import ooc_boost.mlflow
from ooc_boost.sklearn import OOCBoostRegressor

pytestmark = pytest.mark.usefixtures("mlflow_folder")
SERVE = """
import sys
import mlflow, numpy as np, pandas as pd
np.save(sys.argv[3], mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.read_parquet(sys.argv[2])))
"""


@pytest.fixture
def pyfunc(new_path):
    def save_and_load(model, **options):
        path = new_path()
        ob.mlflow.save_model(model, path, **options)
        return mlflow.pyfunc.load_model(str(path))

    return save_and_load


def test_another_process_scores_raw_columns_with_a_registered_model(
    raw_model, new_rows, saved, tmp_path
):
    with mlflow.start_run():
        logged = ob.mlflow.log_model(raw_model, "clicks", registered_model_name="clicks")
    assert logged.signature.inputs.input_names() == raw_model.feature_names
    assert logged.flavors.keys() == {"ooc_boost", "python_function"}
    assert (
        saved(ob.mlflow.load_model(logged.model_uri)).read_bytes() == saved(raw_model).read_bytes()
    )
    assert not list(tmp_path.rglob("*.pkl"))

    rows, scores = tmp_path / "rows.parquet", tmp_path / "scores.npy"
    new_rows.to_parquet(rows)
    subprocess.run([sys.executable, "-c", SERVE, "models:/clicks/1", rows, scores], check=True)
    np.testing.assert_array_equal(np.load(scores), raw_model.predict(new_rows))


def test_a_request_in_json_is_scored_alike(raw_model, new_rows, pyfunc):
    served = pyfunc(raw_model)
    for rows in (
        new_rows[2:200],
        new_rows[new_rows["at"].isna()][:1],
        new_rows[new_rows["site"].isna()][:1],
    ):
        records = json.loads(rows.to_json(orient="records", date_format="iso"))
        request = json.dumps({"dataframe_records": records})
        schema = served.metadata.get_input_schema()
        answer = scoring_server.invocations(request, "application/json", served, schema)
        found = json.loads(answer.response)["predictions"]
        np.testing.assert_allclose(found, raw_model.predict(rows), atol=1e-6)


def test_columns_may_have_any_type_that_predict_takes(raw_model, new_rows, pyfunc):
    served = pyfunc(raw_model, input_example=new_rows[2:5])
    rows = new_rows.astype(
        {"city": "category", "plan": "float64", "items": "float32", "site": object}
    )
    np.testing.assert_array_equal(served.predict(rows), raw_model.predict(new_rows))
    blank = new_rows[:1].assign(site=np.nan)
    np.testing.assert_array_equal(served.predict(blank), raw_model.predict(blank))
    with pytest.raises(ob.OocBoostError, match="leading zeros"):
        served.predict(new_rows.assign(site=7))
    with pytest.raises(mlflow.MlflowException, match="price"):
        served.predict(new_rows.drop(columns="price"))


def test_structs_lists_matrices_and_estimators_are_served(pyfunc):
    y = np.arange(200.0) % 4
    frame = pd.DataFrame(
        {"user": [{"age": own} for own in y], "tags": [["a"] * int(own) for own in y]}
    )
    for X in (frame, np.column_stack([y, -y]), pd.DataFrame({0: y, 1: -y})):
        estimator = OOCBoostRegressor(n_estimators=2).fit(X, np.column_stack([y, y * y]))
        np.testing.assert_array_equal(pyfunc(estimator).predict(X), estimator.predict(X))


def test_what_is_not_ours_is_refused_and_nothing_is_replaced(raw_model, tmp_path):
    with pytest.raises(ob.OocBoostError, match="not a dict"):
        ob.mlflow.save_model({}, tmp_path / "new")
    mlflow.models.Model().save(str(tmp_path / "MLmodel"))
    with pytest.raises(ob.OocBoostError, match="not saved by ooc-boost"):
        ob.mlflow.load_model(tmp_path)
    with pytest.raises(mlflow.MlflowException, match="already exists"):
        ob.mlflow.save_model(raw_model, tmp_path)
