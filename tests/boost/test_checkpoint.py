"""A resumed run gives the model of an unbroken one."""

import json

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from bench_data.tables import batches
from tests.support import build_in_blocks, snapshot

SAMPLING = {"subsample": 0.5, "colsample_bytree": 0.5, "colsample_bynode": 0.8}
VARIANTS = {
    "hist": {},
    "sampled": SAMPLING,
    "goss": {"sampling_method": "goss"},
    "gradient_based": {"sampling_method": "gradient_based", "subsample": 0.3},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    "softmax": {"objective": "multi:softprob", "num_class": 3, "max_categories": 7},
    "approx": {"tree_method": "approx", "sampling_method": "goss"},
    "local": {"tree_method": "approx", "proposal": "local", "sketch_eps": 0.2, "max_depth": 2},
    "exact": {"tree_method": "exact", "max_depth": 2} | SAMPLING,
}


class Interrupt(ob.TrainingCallback):
    def __init__(self, *after):
        self.after, self.seen = after, []

    def after_iteration(self, model, epoch, evals_log):
        self.seen.append(epoch)
        if epoch + 1 in self.after:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The first has a block, and a sample of half its rows, long enough to be rounded."""
    tables = (
        pa.Table.from_batches(batches("mixed", rows, 10, seed=rows)) for rows in (36_000, 2000)
    )
    return [
        build_in_blocks(20_000, table, tmp_path_factory.mktemp("s"), label="label")
        for table in tables
    ]


def train_through(interrupts, *arguments, **options):
    hook = Interrupt(*interrupts)
    for _ in interrupts:
        with pytest.raises(KeyboardInterrupt):
            ob.train(*arguments, callbacks=[hook], **options)
    return ob.train(*arguments, callbacks=[hook], **options), hook.seen


@pytest.mark.parametrize("variant", VARIANTS)
def test_resuming_changes_neither_model_nor_scores(variant, stores, saved, tmp_path):
    params, histories = {"eta": 0.5, "max_depth": 4} | VARIANTS[variant], ({}, {})
    options = {"evals": [(stores[1], "valid")], "verbose_eval": False}
    whole = ob.train(params, stores[0], 7, evals_result=histories[0], **options)
    options |= {"evals_result": histories[1], "checkpoint": tmp_path / "c"}
    resumed, seen = train_through([1, 2, 4], params, stores[0], 7, **options)
    assert seen == list(range(7))
    assert saved(resumed).read_bytes() == saved(whole).read_bytes()
    assert histories[0] == histories[1]


def test_the_scale_of_the_sums_is_carried_on(store_of, saved, tmp_path):
    # The gradients shrink 40-fold, so a fresh scale would differ, and with it these tiny sums.
    labels = np.concatenate([np.full(50, 1e9), np.random.default_rng(0).normal(size=50) * 1e-4])
    store, params = store_of({"x": range(100), "y": labels}), {"lambda": 0, "base_score": 0}
    resumed, _ = train_through([5, 10], params, store, 14, checkpoint=tmp_path / "c")
    assert saved(resumed).read_bytes() == saved(ob.train(params, store, 14)).read_bytes()


def test_early_stopping_goes_on_counting(stores, saved, tmp_path):
    data = {"eta": 1, "lambda": 0}, stores[1], 50
    options = {"evals": [(stores[0], "valid")], "early_stopping_rounds": 4, "verbose_eval": False}
    whole, rounds = train_through([], *data, **options)
    assert len(rounds) == whole.best_iteration + 5
    stops = [len(rounds) - 2, len(rounds)]
    for interrupts, expected in [(stops, rounds), ([], [])]:
        resumed, seen = train_through(interrupts, *data, checkpoint=tmp_path / "c", **options)
        assert (seen, resumed.best_score) == (expected, whole.best_score)
        assert saved(resumed).read_bytes() == saved(whole).read_bytes()


def test_a_checkpoint_is_a_model_and_serves_more_or_fewer_rounds(stores, saved, tmp_path):
    for rounds, new in [(4, 4), (2, 0), (0, 0), (6, 2)]:
        params = SAMPLING | {"nthread": rounds}
        model, seen = train_through([], params, stores[1], rounds, checkpoint=tmp_path / "c")
        assert len(seen) == new
        assert saved(model).read_bytes() == saved(ob.train(params, stores[1], rounds)).read_bytes()
    kept = ob.load_model(tmp_path / "c" / "checkpoint.json")
    assert saved(kept).read_bytes() == saved(model).read_bytes()


def test_another_runs_checkpoint_is_refused_and_left_alone(store_of, tmp_path):
    table, folder = {"x": [1, 2], "y": [3, 4]}, tmp_path / "c"
    ob.train({}, store := store_of(table), 2, checkpoint=folder)
    ob.train({"eta": 0.3}, store_of(table), 2, checkpoint=folder)
    before = snapshot(folder)
    cases = [
        ({"seed": 1}, store, {}, "seed=0, and this one has 1"),
        ({}, store_of(table | {"x": [1, 3]}), {}, "training set"),
        ({}, store_of(table | {"y": [4, 3]}), {}, "training set"),
        ({}, store_of({"z": [1, 2], "y": [3, 4]}), {}, "training set"),
        ({}, store, {"evals": [(store, "valid")]}, "validation sets"),
    ]
    for params, other, options, message in cases:
        with pytest.raises(ob.OocBoostError, match=f"checkpoint.json' is from a run.*{message}"):
            ob.train(params, other, 3, checkpoint=folder, **options)
    assert snapshot(folder) == before


def test_a_file_that_cannot_be_resumed_is_named_and_kept(store_of, tmp_path):
    store, path = store_of({"x": [1, 2], "y": [3, 4]}), tmp_path / "checkpoint.json"
    ob.train({}, store, 1, checkpoint=tmp_path).save_model(tmp_path / "model")
    document = json.loads(path.read_text())
    document["learner"]["attributes"]["ooc_boost_checkpoint"] = '{"format_version": 99}'
    cases = {
        json.dumps(document): "checkpoint.* has format version 99",
        (tmp_path / "model").read_text(): "not a checkpoint",
        "my notes": "Cannot resume",
    }
    for text, message in cases.items():
        path.write_text(text)
        with pytest.raises(ob.OocBoostError, match=message):
            ob.train({}, store, 2, checkpoint=tmp_path)
        assert path.read_text() == text


def test_two_trainings_cannot_share_a_checkpoint(store_of, tmp_path):
    class Rival(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            ob.train({}, store, 1, checkpoint=tmp_path / "c")

    store = store_of({"x": [1, 2], "y": [3, 4]})
    with pytest.raises(ob.OocBoostError, match="Another training is writing"):
        ob.train({}, store, 1, checkpoint=tmp_path / "c", callbacks=[Rival()])


def test_a_run_from_parquet_resumes_through_a_new_temporary_store(cli, parquet_of, tmp_path):
    source = parquet_of(pa.Table.from_batches(batches("mixed", 3000, 5)))
    command = ["train", source, "--label", "label", "--checkpoint", tmp_path / "c", "-o"]
    cli(*command, tmp_path / "short", "--rounds", 2)
    assert "which has 2 rounds" in cli(*command, tmp_path / "resumed", "--rounds", 4).err
    cli(*command[:4], "-o", tmp_path / "whole", "--rounds", 4)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert "Building" not in cli(*command, tmp_path / "m", "--seed", 1).err
    assert "also an input" in cli(*command, tmp_path / "c" / "checkpoint.json").err
