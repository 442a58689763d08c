"""The model file depends on the rows, the parameters and the seed, and on nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.tables import batches
from tests.support import FULL_BLOCK, METHODS, read_only, sparse_matrix

SAMPLING = {
    "subsample": 0.7,
    "colsample_bytree": 0.8,
    "colsample_bylevel": 0.8,
    "colsample_bynode": 0.8,
}


def mixed_table(rows, width, classes=2):
    table = pa.Table.from_batches(batches("mixed", rows, width))
    random = np.random.default_rng(0)
    labels = table["label"].to_numpy() * random.integers(1, classes, rows)
    return (
        table.drop_columns("label")
        .append_column("y", [labels])
        .append_column("w", [random.random(rows)])
    )


def with_sparse_columns(table):
    for at, column in enumerate(sparse_matrix(np.random.default_rng(0), len(table))[0].T):
        table = table.append_column(f"s{at}", [column])
    return table


@pytest.mark.parametrize(
    ("method", "block"), [*((method, 1024) for method in METHODS), ("hist", FULL_BLOCK)]
)
def test_threads_and_files_do_not_matter(method, block, store_of, parquet_of, saved, tune):
    tune(block_size=block)
    table, cut = mixed_table(3 * block + 55, 15 if block < FULL_BLOCK else 5), block + 79
    pieces = [table[:9], table[9:cut], table[cut:]]
    sources = [parquet_of(table), [parquet_of(p, row_group_size=block // 6) for p in pieces], table]
    files = set()
    for threads, source in enumerate(sources, 1):
        store = store_of(source, weight="w", threads=threads)
        model = ob.train(SAMPLING | {"tree_method": method}, store, 4, threads=threads)
        files.add(saved(model).read_bytes())
    assert len(files) == 1
    other_seed = ob.train(SAMPLING | {"tree_method": method, "seed": 1}, store, 4)
    assert saved(other_seed).read_bytes() not in files


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(4400, 15, 3), (2200, 70, 2), (1000, 300, 3)]
)
def test_memory_does_not_matter(method, rows, width, classes, store_of, saved, squeeze, tune):
    tune(block_size=2048)
    store = store_of(mixed_table(rows, width, classes), weight="w")
    params = {"tree_method": method, "max_depth": 5, "colsample_bytree": 0.5}
    params |= {"num_class": classes} if classes > 2 else {}
    outcomes = []
    for share, histogram_bytes, threads in [(0, 0, 2), (0.5, 20 << 20, 3), (1, 1 << 30, 1)]:
        squeeze(share, histogram_bytes)
        history = {}
        model = ob.train(
            params, store, 3, evals=[(store, "all")], evals_result=history, threads=threads
        )
        outcomes.append((saved(model).read_bytes(), history))
    assert outcomes[0] == outcomes[1] == outcomes[2]


VARIANTS = {
    "goss": {"sampling_method": "goss", "eta": 0.6},
    "gradient_based": {"sampling_method": "gradient_based", "subsample": 0.2, "num_class": 3},
    "sampled approx": {"tree_method": "approx", "subsample": 0.25, "colsample_bytree": 0.5},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0, "num_class": 3},
    "local": {"tree_method": "approx", "proposal": "local", "sketch_eps": 0.2, "num_class": 3},
    "exact": {"tree_method": "exact", "sampling_method": "goss", "eta": 0.6},
    "refitted": {"objective": "reg:absoluteerror", "monotone_constraints": (1,), "subsample": 0.4},
}


def files_under_pressure(params, store, saved, squeeze):
    params = {"max_depth": 3} | params
    params |= {"objective": "multi:softprob"} if "num_class" in params else {}
    files = set()
    for share, histogram_bytes, threads in [(0, 200_000, 2), (0.5, 4 << 20, 3), (1, 1 << 30, 1)]:
        squeeze(share, histogram_bytes)
        files.add(saved(ob.train(params, store, 3, threads=threads)).read_bytes())
    return files


@pytest.mark.parametrize("name", VARIANTS)
def test_nor_does_it_for_sampling_sparse_columns_or_leaf_limits(
    name, store_of, saved, squeeze, tune
):
    tune(block_size=2048)
    table = mixed_table(4400, 5, VARIANTS[name].get("num_class", 2))
    store = store_of(with_sparse_columns(table), weight="w")
    assert len(files_under_pressure(VARIANTS[name], store, saved, squeeze)) == 1


@pytest.fixture(scope="module")
def full_blocks(tmp_path_factory):
    table = with_sparse_columns(mixed_table(140_000, 5))
    return ob.build_store(table, tmp_path_factory.mktemp("full"), label="y", weight="w")


@pytest.mark.parametrize(
    "params",
    [
        {"num_class": 3, "max_depth": 5, "colsample_bytree": 0.5},
        VARIANTS["goss"],
        VARIANTS["sampled approx"],
    ],
)
def test_nor_does_it_for_rounded_gradients(params, full_blocks, saved, squeeze):
    assert len(files_under_pressure(params, full_blocks, saved, squeeze)) == 1


def test_a_change_of_the_common_scale_between_rounds_does_not_matter(store_of):
    values = np.arange(70_000) % 5
    store = store_of({"x": values, "y": values * 1e6})
    params = {"eta": 0.9, "lambda": 0}  # The gradients shrink tenfold each round.
    model = ob.train(params, store, 5)
    np.testing.assert_allclose(
        model.predict(store), 2e6 + (values - 2) * 1e6 * (1 - 0.1**5), atol=0.5
    )
    diverging = ob.train({"eta": 11, "lambda": 0}, store, 5).predict(store)
    np.testing.assert_allclose(diverging, 2e6 + (values - 2) * 1e6 * (1 + 1e5), rtol=1e-4, atol=1e5)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_caches_are_reused_shared_and_optional(method, store_of, saved, tmp_path):
    table, params = mixed_table(5000, 15), {"tree_method": method}
    store = store_of(table)
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: ob.train(params, store, 2), range(3)))
    cached = {path: path.stat().st_mtime_ns for path in store.path.glob("data-*/cache/*/*/c.0")}
    models.append(ob.train(params, store, 2))
    assert cached
    assert all(path.stat().st_mtime_ns == time for path, time in cached.items())

    locked = store_of(table)
    (tmp_path / "scratch").mkdir()
    with read_only(locked.path):
        models.append(ob.train(params, locked, 2, scratch=tmp_path / "scratch"))
    assert len({saved(model).read_bytes() for model in models}) == 1
    assert not [*locked.path.glob("data-*/cache"), *(tmp_path / "scratch").iterdir()]


def test_integers_and_booleans_give_the_model_of_their_floats(store_of, parquet_of, saved):
    typed = {"a": [0, None, 7] * 9, "b": [True, None, False] * 9, "y": [1.5, 7, 3] * 9}
    floats = typed | {"a": [0, np.nan, 7] * 9, "b": [1, np.nan, 0] * 9}
    first, second = (
        ob.train({}, store_of(pq.read_table(parquet_of(t))), 2) for t in (typed, floats)
    )
    assert saved(first).read_bytes() == saved(second).read_bytes()
