"""Seeded damage gives a clear error or the right result: never a crash or another model."""

import gc
import random
import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob
from bench_data.tables import batches
from tests.store_format import chunks_in
from tests.support import METHODS, read_only

HARMS = ["delete", "cut", "flip", "digit", "zero", "swap"]
SUMMARY = ("encoders", "totals")
PARAMS = {"max_depth": 3, "objective": "binary:logistic", "verbosity": 0}


def harmed(data, harm, draws):
    at = draws.randrange(len(data))
    if harm == "digit":  # Leaves JSON valid.
        at = draws.choice(
            [at for at, byte in enumerate(data[:99_999]) if byte in b"0123456789"] or [0]
        )
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    return {
        "cut": data[:at],
        "flip": data[:at] + bytes([data[at] ^ 1 << draws.randrange(8)]) + data[at + 1 :],
        "zero": data[:at] + bytes(len(data) - at),
    }[harm]


@contextmanager
def damage(chunk, others, draws):
    """Harms a file, from within one chunk on. Yields whether that chunk is any different."""
    file, offset, size = chunk
    intact, harm = file.read_bytes(), draws.choice(HARMS)
    own, rest = intact[offset : offset + size], intact[offset + size :]
    if harm == "delete":
        file.unlink()
    elif harm == "swap":
        file.write_bytes(draws.choice(others).read_bytes())
    else:
        file.write_bytes(intact[:offset] + harmed(own, harm, draws) + rest * (harm != "cut"))
    yield harm == "delete" or file.read_bytes()[offset : offset + size] != own
    if file.parent.exists():
        file.write_bytes(intact)


def whole(file):
    return file, 0, file.stat().st_size


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Training collects garbage after each damaged cache. This hides the libraries from that."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def store(store_of, tune):
    tune(block_size=2048, pack_bytes=1)
    table = pa.Table.from_batches(batches("mixed", 2100, 5))
    return store_of(table.append_column("w", [np.arange(2100) % 3 + 1]), label="label", weight="w")


@pytest.mark.parametrize("method", METHODS)
def test_a_damaged_store_is_named_by_verify_and_by_any_read(method, store, saved):
    def train():
        return saved(ob.train(PARAMS | {"tree_method": method}, store.path, 2)).read_bytes()

    files, draws = sorted(store.path.rglob("c.0")), random.Random(method)
    chunks = [item for grid in ("tiles", "targets") for item in chunks_in(store.path, grid).items()]
    metadata, expected = sorted(store.path.rglob("zarr.json")), train()
    for key, chunk in chunks:
        shutil.rmtree(next(store.path.glob("*/cache"), "absent"), ignore_errors=True)
        with damage(chunk, files, draws) as is_changed:
            is_needed = key[-1] not in ("column_counts", "rest_layout", "rests", "rest_lengths")
            for read in [store.verify, train][: is_changed * (1 + is_needed)]:
                with pytest.raises(ob.OocBoostError, match=str(chunk[0])):
                    read()
    for file in [*[store.path / "zarr.json"] * 20, *draws.sample(metadata, 3)]:
        with damage(whole(file), files, draws):
            try:
                assert train() == expected
            except ob.OocBoostError:
                assert file.parent == store.path


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_a_damaged_cache_is_built_again(method, store, saved, cli):
    def train():
        return saved(ob.train(PARAMS | {"tree_method": method}, store, 2)).read_bytes()

    expected, draws = train(), random.Random(method)
    for cache in sorted(store.path.glob("*/cache/*-*")):
        for key in [key for key in chunks_in(cache) if key[-1] != "bin_columns"] + [None]:
            chunk = whole(cache / "zarr.json") if key is None else chunks_in(cache)[key]
            with damage(chunk, sorted(store.path.rglob("c.0")), draws) as is_changed:
                outcome = cli("verify", store.path, "--quiet")
                assert outcome.status == 0
                assert not is_changed or key is None or str(chunk[0]) in outcome.err
                assert train() == expected
                # Once there are bins, nothing reads the encoders' features.
                is_read = not cache.name.startswith("encoded") or key is None or key[-1] in SUMMARY
                assert not is_read or "again" not in cli("verify", store.path, "--quiet").err
            shutil.rmtree(cache)
            train()


def test_a_cache_may_go_in_the_middle_of_a_run(store, saved, streamed):
    class Delete(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append(epoch)
            if epoch == 2:
                shutil.rmtree(next(store.path.glob("*/cache")))

    seen, options = [], {"evals": [(store, "valid")]}
    params, histories = PARAMS | {"sampling_method": "goss", "eta": 0.5}, ({}, {})
    intact = ob.train(params, store, 6, evals_result=histories[0], **options)
    mended = ob.train(params, store, 6, evals_result=histories[1], callbacks=[Delete()], **options)
    assert saved(mended).read_bytes() == saved(intact).read_bytes()
    assert (seen, histories[1]) == (list(range(6)), histories[0])
    assert list(store.path.glob("*/cache/bins-*"))


def test_a_damaged_cache_in_a_read_only_store_is_passed_over(store, saved):
    expected = saved(ob.train(PARAMS, store, 2)).read_bytes()
    chunk, *_ = chunks_in(*store.path.glob("*/cache/bins-*"))[1, 0, "bins"]
    chunk.write_bytes(b"damaged")
    with read_only(store.path):
        assert saved(ob.train(PARAMS, store, 2)).read_bytes() == expected
    assert chunk.read_bytes() == b"damaged"


def test_another_stores_cache_is_not_used(store_of, saved):
    stores = [store_of({"x": x, "y": [0, 5, 9]}) for x in ([1, 2, 3], [3, 1, 2])]
    expected = [saved(ob.train({}, store, 1)).read_bytes() for store in stores][1]
    shutil.copytree(*(next(store.path.glob("*/cache")) for store in stores), dirs_exist_ok=True)
    assert saved(ob.train({}, stores[1], 1)).read_bytes() == expected


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
def test_a_damaged_model_or_checkpoint_is_refused_or_unchanged(kind, store_of, saved, tmp_path):
    table = pa.Table.from_batches(batches("mixed", 500, 5))
    store, draws = store_of(table, label="label"), random.Random(kind)
    params = PARAMS | {"sampling_method": "gradient_based", "subsample": 0.5}
    file = saved(ob.train(params, store, 3, checkpoint=tmp_path))
    file = file if kind == "model" else tmp_path / "checkpoint.json"

    def use():
        if kind == "model":
            return saved(ob.load_model(file)).read_bytes()
        return saved(ob.train(params, store, 4, checkpoint=tmp_path)).read_bytes()

    intact, expected, refusals = file.read_bytes(), use(), []
    for _ in range(1000 if kind == "model" else 150):
        file.write_bytes(harmed(intact, draws.choice(["flip", "digit", "digit", "cut"]), draws))
        try:
            assert use() == expected
        except ob.OocBoostError as error:
            refusals.append(str(error))
    assert any("has changed since" in refusal for refusal in refusals)
    assert [refusal for refusal in refusals if file.name not in refusal] == []


@pytest.mark.parametrize("params", [{"scale_pos_weight": 1.1}, {"objective": "multi:softmax"}])
def test_a_model_that_xgboost_saves_again_is_not_damaged(params, store_of, saved, tmp_path):
    store = store_of(pa.Table.from_batches(batches("mixed", 500, 5)), label="label")
    file = saved(ob.train(params, store, 3))
    xgb.Booster(model_file=file).save_model(tmp_path / "again.json")
    again = ob.load_model(tmp_path / "again.json")
    np.testing.assert_array_equal(again.predict(store), ob.load_model(file).predict(store))


def test_verify_names_every_damaged_chunk(store, cli):
    assert cli("verify", store.path).out == f"{store.path} is whole: 2,100 rows.\n"
    tiles = chunks_in(store.path)
    chunks = [tiles[block, 0, "layout"][0] for block in (0, 1)]
    chunks.append(chunks_in(store.path, "targets")["index"][0])
    for chunk in chunks:
        chunk.unlink()
    outcome = cli("verify", store.path)
    assert outcome.status == 1
    assert [str(chunk) in outcome.err for chunk in chunks] == [True] * 3
