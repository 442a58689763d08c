"""A cluster gives the store, the model, the scores and the predictions of one machine."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.tables import batches
from ooc_boost.store import blocks_of
from ooc_storage.runtime.tuning import TUNING_VARIABLE
from tests.buckets import SECRET, Bucket
from tests.clusters import BLOCK, REAL_BLOCK, running, store_in_small_blocks
from tests.outputs import FEATURES, TASKS, labelled_rows
from tests.support import sparse_matrix

ENCODERS = ["calendar", "items", "offset", "rates"]
VARIANTS = {
    "hist": {"subsample": 0.7, "colsample_bynode": 0.7, "eval_metric": ["auc", "logloss"]},
    "approx": {"tree_method": "approx", "colsample_bytree": 0.6},
    "local": {"tree_method": "approx", "proposal": "local", "sketch_eps": 0.1, "max_depth": 3},
    "classes": {"num_class": 2, "max_leaves": 6, "grow_policy": "lossguide", "max_categories": 9},
    "refitted": {"objective": "reg:quantileerror", "quantile_alpha": 0.7, "max_depth": 3},
    "uncopied sample": {"tree_method": "approx", "proposal": "local", "max_depth": 2}
    | {"sampling_method": "gradient_based", "subsample": 0.3},
}


def sorted_table(rows):
    """Sorted by label, so that some workers see only one class."""
    table = pa.Table.from_batches(batches("mixed", rows, 10))
    random = np.random.default_rng(0)
    for at, column in enumerate(sparse_matrix(random, len(table))[0].T):
        table = table.append_column(f"s{at}", [column])
    table = table.append_column("w", [random.random(len(table))]).sort_by("label")
    return table.append_column("row", [np.arange(len(table))])


@pytest.fixture(scope="module")
def table():
    return sorted_table(4 * BLOCK + 99)


@pytest.fixture(scope="module")
def store(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("sorted") / "store"
    return store_in_small_blocks(table, path, label="label", weight="w", keep=["row"])


@pytest.fixture
def outcome(saved):
    def train(params, store, rounds=3, **options):
        scores = {}
        model = ob.train(params, store, rounds, evals_result=scores, **options)
        return saved(model).read_bytes(), scores

    return train


@pytest.mark.parametrize("count", [1, 2, 3])
def test_training(count, workers, store, outcome):
    client = workers(count)
    short = store.filter(f"row > {2 * BLOCK - 140}").filter(f"row < {2 * BLOCK + 300}")
    for name, params in list(VARIANTS.items())[: 3 if count < 3 else None]:
        evals = [(short, "two blocks"), (store, "all")]
        alone = outcome(params, store, 2, evals=evals)
        assert outcome(params, store, 2, evals=evals, client=client, threads=count) == alone, name


@pytest.mark.parametrize("task", ["targets", "quantiles", "survival logistic", "map"])
def test_several_outputs_and_labels(task, workers, store_of, outcome):
    params, columns = TASKS[task]
    store = store_of(labelled_rows(9 * BLOCK, seed=0), features=FEATURES, **columns)
    for more in {"max_depth": 2}, {"max_depth": 2, "sample_rows": 2 * BLOCK}:
        alone = outcome(params | more, store, 2, valid_fraction=0.2)
        assert outcome(params | more, store, 2, valid_fraction=0.2, client=workers(2)) == alone


def test_a_source_with_stratified_folds_a_schedule_and_class_weights(workers, table, parquet_of):
    source = parquet_of(table)
    params = {"max_depth": 2, "eta": lambda epoch: 1 / (1 + epoch), "class_weight": "balanced"}
    options = {"label": "label", "features": ["s0", "s1"], "stratified": True, "nfold": 2}
    assert ob.cv(params, source, 2, client=workers(2), **options) == ob.cv(
        params, source, 2, **options
    )


def test_predictions_of_chosen_rows(workers, table, store, parquet_of, new_path):
    model = ob.train({"max_depth": 2}, store, 1)
    where = [f"row >= {BLOCK - 5}", f"row < {BLOCK + 70}"]
    for data in parquet_of(table), store:
        output = new_path()
        assert model.predict_to_parquet(data, output, where=where, client=workers(2)) == 75
        expected = model.predict(table[BLOCK - 5 : BLOCK + 70])
        np.testing.assert_array_equal(pq.read_table(output)["prediction"], expected)


def test_rounded_gradients(workers, store_of, outcome, tune):
    """Only large blocks round them. Here bundles also meet rows that their sample has missed."""
    tune(block_size=REAL_BLOCK)
    store = store_of(sorted_table(2 * REAL_BLOCK + 20_000), label="label", weight="w")
    for name in "hist", "approx", "classes":
        alone = outcome(VARIANTS[name], store, 2)
        assert outcome(VARIANTS[name], store, 2, client=workers(3)) == alone, name


def test_more_workers_than_blocks(workers, store_of, outcome):
    for rows in 50, BLOCK + 1:
        store = store_of({"x": np.arange(rows) % 11, "y": np.arange(rows) % 3})
        assert outcome({}, store, client=workers(3)) == outcome({}, store)


@pytest.mark.parametrize(("block_size", "blocks"), [(BLOCK, 17), (REAL_BLOCK // 2, 9)])
def test_samples_that_are_copied(block_size, blocks, workers, store_of, outcome, tune):
    """In the larger blocks, a sample's gradients are rounded."""
    tune(block_size=block_size)
    x, noise = np.random.default_rng(0).random((2, blocks * block_size), np.float32)
    store = store_of({"x": np.sort(x), "y": np.sort(x) ** 2 > noise})
    for params in {"sampling_method": "goss", "eta": 0.9}, {"subsample": 0.3}:
        assert outcome(params, store, 4, client=workers(3)) == outcome(params, store, 4)


SAMPLED = {  # The rows of a group, and the parameters.
    "hist": (70, {"subsample": 0.7, "eval_metric": ["auc", "logloss"]}),
    "approx": (70, {"tree_method": "approx"}),
    "refitted": (70, {"objective": "reg:quantileerror", "quantile_alpha": 0.7}),
    "ranking": (70, {"objective": "rank:ndcg"}),
    "workers that draw nothing": (5000, {"objective": "rank:pairwise"}),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_samples_that_serve_many_rounds(name, workers, store_of, outcome, tmp_path):
    group_rows, params = SAMPLED[name]
    params = params | {"sample_rows": 7000, "resample_every": 2, "max_depth": 3}
    x, noise = np.random.default_rng(0).random((2, 15 * BLOCK))
    query = np.arange(len(x)) // group_rows
    store = store_of({"x": np.sort(x), "y": np.sort(x) > noise, "q": query}, group="q")
    options = {"evals": [(store, "all")]}
    alone = outcome(params, store, 6, **options)
    options |= {"client": workers(3), "checkpoint": tmp_path / "checkpoint"}
    outcome(params, store, 3, **options)
    assert outcome(params, store, 6, **options) == alone


def test_groups_that_span_workers(workers, store_of, outcome):
    random = np.random.default_rng(0)
    sizes = [*[50] * 20, 40, *[7] * 141, BLOCK, 3, *[100] * 15]
    query = np.repeat(np.arange(len(sizes)), sizes)
    x, y = random.random(len(query)), random.integers(0, 3, len(query)).astype(float)
    y[2 * BLOCK : 3 * BLOCK - 50] = np.nan  # The third block is then within one group.
    y[3 * BLOCK - 40 : 3 * BLOCK] = np.nan
    store = store_of({"q": query, "x": x + y / 9, "y": y}, group="q", drop_missing_labels=True)
    params = {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "map"], "max_depth": 2}
    alone = outcome(params, store, evals=[(store, "all")])
    for count in 2, 3:
        assert outcome(params, store, evals=[(store, "all")], client=workers(count)) == alone


def test_more_categories_than_are_counted_exactly(workers, store_of, outcome):
    codes = np.random.default_rng(0).integers(0, 6 * BLOCK, 5 * BLOCK)
    store = store_of({"k": codes.astype(str), "y": codes % 2})
    assert outcome({}, store, 1, client=workers(3)) == outcome({}, store, 1)


def test_custom_functions_views_early_stopping_and_checkpoints(workers, store, outcome, tmp_path):
    options = {
        "obj": lambda scores, rows: (scores - rows.get_label(), np.ones_like(scores)),
        # The scores rise from 0 towards 0.5, and pass 0.25 in the second round.
        "custom_metric": lambda scores, rows: ("gap", ((scores - 0.25) ** 2).mean()),
        "init_model": ob.train({"objective": "reg:squarederror"}, store.filter("row < 99"), 1),
        "valid_fraction": 0.2,
        "early_stopping_rounds": 2,
    }
    alone = outcome({}, store, 9, **options)
    assert len(alone[1]["valid"]["gap"]) == 4
    outcome({}, store, 1, checkpoint=tmp_path / "run", client=workers(2), **options)
    assert outcome({}, store, 9, checkpoint=tmp_path / "run", client=workers(3), **options) == alone
    assert ob.cv({}, store, 1, 2, client=workers(3)) == ob.cv({}, store, 1, 2)


def test_workers_with_different_memory_and_threads(workers, store, outcome):
    def starve(dask_worker, is_starved):
        dask_worker.state.nthreads = 3 if is_starved else 1
        settings = {"resident_shares": [0], "working_bytes": 50_000} if is_starved else {}
        os.environ[TUNING_VARIABLE] = json.dumps(settings)

    client = workers(3)
    client.run(starve, is_starved=True, workers=running(client)[1:2])
    try:
        for params in {"max_depth": 4}, VARIANTS["local"]:
            assert outcome(params, store, 1, client=client) == outcome(params, store, 1)
    finally:
        client.run(starve, is_starved=False)


def test_building_and_appending(workers, table, parquet_of, store_of, tmp_path):
    table = table.append_column("q", [np.arange(len(table)) // 9])
    files = [
        parquet_of(table[:1500].drop_columns("x0")),
        parquet_of(table[1500:], row_group_size=800),
    ]
    options = {"label": "label", "group": "q", "keep": ["row"], "shard_dirs": [tmp_path / "shard"]}
    alone, path = store_of(files, **options), tmp_path / "store"
    ob.build_store(files[0], path, client=workers(3), **options)
    appended = ob.build_store(files, path, append=True, client=workers(3), **options)
    built = store_of(files, client=workers(3), **options)
    assert blocks_of(built).fingerprint == blocks_of(alone).fingerprint
    assert appended.info()["features"] == built.info()["features"] == alone.info()["features"]
    appended.verify()
    model = ob.train({}, alone, 2)
    np.testing.assert_array_equal(model.predict(appended), model.predict(alone))


def test_the_commands(workers, loopback, table, parquet_of, cli, tmp_path, monkeypatch):
    source, _ = parquet_of(table, row_group_size=625).name, workers(3)
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere.
    results = []
    for name, more in ("alone", ()), ("cluster", ("--scheduler", loopback.address)):
        model, scores = f"{name}.json", f"{name}.out"
        training = "--rounds", 2, "--valid", source, "-p", "max_categories=5", "--report", "r.json"
        outcomes = [
            cli("build", source, "-o", name, "--label", "label", "--exclude", "row", *more),
            cli("train", name, "-o", model, *training, *more),
            cli("predict", model, name, "-o", scores, *more),
            cli("predict", model, source, "-o", scores, "--keep", "row", "--contributions", *more),
        ]
        assert [outcome.status for outcome in outcomes] == [0] * 4, outcomes
        lines = [line.replace(name, "") for o in outcomes for line in o.err.splitlines()]
        notices = [line for line in lines if line.startswith(("Column", "float32", "Chose"))]
        results.append([(tmp_path / model).read_bytes(), pq.read_table(scores), notices])
    assert results[0] == results[1]
    assert len(list(tmp_path.glob("cluster.out/part-*"))) > 2
    assert "Plan for training on each of 3 workers: 1 thread" in outcomes[1].err
    assert f"Building: {len(table):,} rows" in outcomes[0].err


def test_nothing_is_shared_but_a_bucket(workers, gateway, store_of, outcome, tmp_path):
    bucket, client = Bucket(gateway.port, "cluster"), workers(3)
    columns = {"x": np.arange(2 * BLOCK + 5) % 1000, "y": np.arange(2 * BLOCK + 5) % 7}
    bucket.put("rows/0.parquet", columns)
    store = ob.build_store(bucket.url("rows"), bucket.url("store"), label="y", client=client)
    assert outcome({}, store, client=client) == outcome({}, store_of(columns))
    model = ob.train({}, store, 2)
    for data in store, bucket.url("rows"):
        assert model.predict_to_parquet(data, bucket.url("scores"), client=client) == store.rows
    scores = pq.read_table(bucket.download(tmp_path) / "scores")["prediction"]
    np.testing.assert_array_equal(scores, model.predict(pa.table(columns)))
    assert [key for key in bucket.files() if "/_" in key] == ["scores/_SUCCESS"]
    with pytest.raises(ob.OocBoostError, match=r"'s3://cluster/rows' holds '0.parquet'") as raised:
        model.predict_to_parquet(store, bucket.url("rows"), client=client)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("count", [2, 3])
def test_encoders(count, workers, store_of, outcome):
    """The ids are more than the summary holds, and each worker has other times and items."""
    table = pa.Table.from_batches(batches("dated-clicks", 4 * BLOCK + 99, 7)).sort_by("time")
    rows = np.arange(len(table))
    more = {
        "tags": [[str(row // 50)] * (row % 3) for row in rows],
        "serial": 10**9 + rows // 100,
        "y": np.array([len(site) for site in table["site"].to_pylist()]) + rows % 2,
    }
    store = store_of(table.drop_columns("label").to_pydict() | more)
    params = {"max_rates": 400, "max_depth": 3, "category_encoding": {"site": "rates"}}
    alone = outcome(params, store, valid_fraction=0.2)
    assert outcome(params, store, valid_fraction=0.2, client=workers(count)) == alone
    first = ob.train(params, store, 1)
    assert {f.get("encoder") for f in first.info()["features"]} == {None, *ENCODERS}
    continued = outcome({}, store, 1, init_model=first, client=workers(count))
    assert continued == outcome(params, store, 2)
