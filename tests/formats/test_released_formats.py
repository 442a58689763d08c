"""Files of each format version, which every later release must open. Never write them again.

The store was appended to once and has the caches of `hist`. `rows.parquet` holds its rows.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob


@pytest.fixture(params=["version_1"])
def kept(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "kept"))


@pytest.fixture
def expected(kept):
    return json.loads((kept / "expected.json").read_text())


def test_the_model_predicts_as_it_did(kept, expected):
    model = ob.load_model(kept / "model.json")
    assert model.classes == ["high", "low", "middle"]
    for data in ("rows.parquet", "store"):
        np.testing.assert_allclose(model.predict(kept / data), expected["2 rounds"], atol=1e-6)


def test_the_store_is_whole_and_takes_more_rows(kept, expected, caplog):
    store = ob.open_store(kept / "store")
    store.verify()
    assert not caplog.text
    model = ob.train(expected["params"], store, 2)
    np.testing.assert_allclose(model.predict(store), expected["2 rounds"], atol=1e-5)
    ids = pq.read_table(kept / "rows.parquet")["id"].to_numpy()
    assert store.filter(["id<10", "seen>2000-01-01", "colour!=none"]).rows == sum(ids < 10)
    longer = ob.build_store(kept / "rows.parquet", store.path, label="grade", append=True)
    np.testing.assert_allclose(model.predict(longer), expected["2 rounds"] * 2, atol=1e-5)


def test_the_checkpoint_resumes(kept, expected, caplog):
    store = ob.open_store(kept / "store")
    options = {"evals": [(store, "valid")], "checkpoint": kept / "checkpoint"}
    model = ob.train(expected["params"], store, 4, **options)
    assert "which has 2 rounds" in caplog.text
    np.testing.assert_allclose(model.predict(store), expected["4 rounds"], atol=1e-5)
