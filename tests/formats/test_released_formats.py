"""Files of each format version, which every later release must open. Never write them again.

The store was appended to once and has the caches of `hist`. `rows.parquet` holds its rows.
Each checkpoint has two rounds.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob

IDS = np.arange(60)
MATRIX = np.column_stack([IDS % 7, IDS % 5]).astype(float)
WEIGHTLESS_RUNS = {
    "weightless_category": {"scale_pos_weight": 3},
    "weightless_class": {"max_depth": 1, "min_child_weight": 0},
}


@pytest.fixture(params=["version_1"])
def kept(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "kept"))


@pytest.fixture
def expected(kept):
    files = kept.glob("expected*.json")
    return {key: value for file in files for key, value in json.loads(file.read_text()).items()}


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


def test_the_store_takes_an_append_and_then_a_sync(kept, expected):
    model, rows = ob.load_model(kept / "model.json"), pq.read_table(kept / "rows.parquet")
    before = ob.open_store(kept / "store").info()
    with pytest.raises(ob.OocBoostError, match="Cannot append"):
        ob.build_store(kept / "rows.parquet", kept / "store", label="grade", append=True)
    longer = ob.build_store(
        pa.concat_tables([rows] * 2), kept / "store", label="grade", append=True
    )
    longer.verify()
    assert len([*longer.path.glob("data-*")]) == 1
    missing = [[feature["missing"] for feature in f["features"]] for f in (before, longer.info())]
    assert missing[1] == [3 * count for count in missing[0]]
    np.testing.assert_allclose(model.predict(longer), expected["2 rounds"] * 3, atol=1e-5)
    synced = ob.build_store(kept / "rows.parquet", kept / "store", label="grade", sync=True)
    np.testing.assert_allclose(model.predict(synced), expected["2 rounds"], atol=1e-5)


def test_the_store_knows_a_retry_of_its_last_append(kept, caplog):
    rows = pq.read_table(kept / "rows.parquet")
    store = ob.build_store(rows[-20:], kept / "store", label="grade", append=True)
    assert store.rows == len(rows)
    assert "added these very rows" in caplog.text


def test_a_checkpoint_knows_rows_that_are_now_stored_exactly(kept, expected, store_of):
    times = (1_700_000_000 + IDS * 37 % 60 * 9).astype("datetime64[s]")
    table = {"time": times, "serial": 10**9 + IDS * 7 % 60 * 5, "y": IDS * 37 % 60 // 9 + IDS % 2}
    checkpoint = kept / "checkpoints" / "merged_values"
    with pytest.raises(ob.OocBoostError, match="differs in its training set"):
        ob.train({}, store_of(table | {"time": times[::-1]}), 4, checkpoint=checkpoint)
    store = store_of(table)
    model = ob.train({}, store, 4, checkpoint=checkpoint)
    np.testing.assert_allclose(model.predict(store), expected["merged_values"], atol=1e-5)


def test_the_checkpoint_resumes(kept, expected, caplog):
    store = ob.open_store(kept / "store")
    options = {"evals": [(store, "valid")], "checkpoint": kept / "checkpoint"}
    model = ob.train(expected["params"], store, 4, **options)
    assert "which has 2 rounds" in caplog.text
    np.testing.assert_allclose(model.predict(store), expected["4 rounds"], atol=1e-5)


@pytest.fixture
def resumes(kept, expected, caplog):
    """Checks that a checkpoint goes on to the model that its own release would have made."""

    def check(name, params, store, **options):
        model = ob.train(params, store, 4, checkpoint=kept / "checkpoints" / name, **options)
        assert "which has 2 rounds" in caplog.text
        np.testing.assert_allclose(model.predict(store), expected["resumed"][name], atol=1e-5)

    return check


def test_a_checkpoint_of_a_filtered_store_resumes(kept, expected, resumes):
    store = ob.open_store(kept / "store").filter(["id<50", "seen>2000-01-01", "colour!=none"])
    resumes("filtered", expected["params"], store, valid_where="id<5", valid_fraction=0.2)


def test_a_checkpoint_with_an_initial_model_resumes(kept, resumes):
    store = ob.open_store(kept / "store")
    resumes("continued", {"max_depth": 2}, store, init_model=kept / "model.json")


def test_a_checkpoint_keeps_its_numbering_of_the_classes(store_of, resumes):
    store = store_of(MATRIX, label=3 + IDS % 7 // 3)
    resumes("classes_from_3", {"objective": "multi:softprob"}, store)


def test_a_checkpoint_with_a_base_margin_resumes(store_of, resumes):
    store = store_of(MATRIX, label=IDS % 7, base_margin=IDS % 3 / 2)
    resumes("offset", {"objective": "count:poisson"}, store)


def test_a_checkpoint_of_a_custom_objective_resumes(store_of, resumes):
    def squared(margins, block):
        return margins - block.get_label(), np.ones_like(margins)

    resumes("custom", {}, store_of(MATRIX, label=IDS % 7), obj=squared)


def unpickled(kept, name):
    return pickle.loads((kept / "pickles" / f"{name}.pickle").read_bytes())


def test_the_pickled_model_predicts_as_it_did(kept, expected):
    model = unpickled(kept, "model")
    assert [model.best_iteration, model.best_score] == expected["best"]
    np.testing.assert_allclose(model.predict(kept / "store"), expected["model"], atol=1e-6)


def test_the_pickled_estimators_predict_as_they_did(kept, expected):
    regressor = unpickled(kept, "regressor")
    np.testing.assert_allclose(regressor.predict(MATRIX), expected["regressor"], atol=1e-6)
    classifier = unpickled(kept, "classifier")
    np.testing.assert_allclose(classifier.predict_proba(MATRIX), expected["classifier"], atol=1e-6)
    labels = np.array([-1, 4, 9])[IDS % 7 // 3]
    assert classifier.score(MATRIX, labels) == 1
    classifier.fit(MATRIX, labels, init_model=classifier.model_)
    assert classifier.model_.num_boosted_rounds() == 4


@pytest.mark.parametrize("name", WEIGHTLESS_RUNS)
def test_a_checkpoint_keeps_the_categories_and_classes_of_weightless_rows(name, store_of, resumes):
    table = {"c": np.array([*"amnz"])[IDS % 4], "y": IDS % 4, "w": (IDS % 4 > 0) * 1}
    if name == "weightless_class":
        table["y"] = table["c"]
    resumes(name, WEIGHTLESS_RUNS[name], store_of(table, weight="w"))


def test_a_checkpoint_of_training_from_parquet_with_long_text_resumes(kept, cli):
    """Its temporary store had one column group, where long text now gets narrower ones."""
    rows = np.arange(3000)
    text = [f"{row % 1500:04}".ljust(6000, ".") for row in rows]
    pq.write_table(pa.table({"a": text, "b": text, "x": rows % 7, "y": rows % 5 * 1.5}), kept / "t")
    options = [
        "--label",
        "y",
        "-p",
        "max_categories=1",
        "--checkpoint",
        kept / "checkpoints/long_text",
    ]
    for done, rounds in ((2, 3), (3, 4)):  # The second time, it has been saved in the new format.
        outcome = cli("train", kept / "t", "-o", kept / "m.json", "--rounds", rounds, *options)
        assert outcome.status == 0
        assert f"which has {done} rounds" in outcome.err
