import shutil

import numpy as np
import pytest
import xgboost as xgb
from scipy import sparse

import ooc_boost as ob
from ooc_boost.binning.bundles import DENSE, LOOSE
from ooc_boost.store import blocks_of
from tests.store_format import cached_part, read_with_zarr
from tests.support import (
    FULL_BLOCK,
    METHODS,
    labels_for,
    same_partitions,
    sparse_matrix,
)


def take_arrangement(store):
    """Each feature's bundle, DENSE or LOOSE, from the cache that `hist` left. It is removed."""
    (folder,) = store.path.glob("data-*/cache/bundles-*")
    bundle_of = cached_part(folder, (0, 0))["bundle_of"]
    shutil.rmtree(folder)
    return bundle_of


OPTIONS = [
    {"objective": "binary:logistic", "max_depth": 7},
    {"objective": "multi:softprob", "max_depth": 3, "colsample_bytree": 0.4, "max_bin": 16},
    {"objective": "binary:logistic", "sampling_method": "goss", "eta": 0.6, "max_depth": 3},
]


@pytest.mark.parametrize(
    ("method", "options", "block", "rows"),
    [
        *((method, options, 2048, 4700) for method in ("hist", "approx") for options in OPTIONS),
        # With rounded gradients, in the first rounds' blocks and then in the sample's.
        ("hist", OPTIONS[2] | {"max_depth": 7}, FULL_BLOCK, 70_000),
    ],
)
def test_lists_and_bundles_give_the_model_of_dense_scanning(
    method, options, block, rows, store_of, saved, tune
):
    def train(**variant):
        files.add(
            saved(ob.train(options | variant | {"tree_method": method}, store, 3)).read_bytes()
        )
        if method == "approx":  # It chooses as `hist` does, but leaves no cache.
            ob.train(options | variant | {"max_depth": 1}, store, 1)
        return take_arrangement(store)

    tune(block_size=block)
    matrix, signal = sparse_matrix(np.random.default_rng(0), rows)
    store, files = store_of(matrix, label=labels_for(options["objective"], signal)), set()
    strict, loose, unbundled = train(), train(max_conflict_rate=0.2), train(enable_bundle=False)
    tune(skips_zeros=False)
    dense = train()
    assert len(files) == 1
    assert 14 <= np.count_nonzero(strict >= 0) < np.count_nonzero(loose >= 0)
    assert set(unbundled) == {DENSE, LOOSE}
    assert set(dense) == {DENSE}


def test_one_hot_columns_are_bundled_by_their_variable_in_any_order(store_of):
    random = np.random.default_rng(1)
    levels, order = random.integers(0, 30, (70_000, 4)), random.permutation(120)
    matrix = (levels[:, :, None] == np.arange(30)).reshape(len(levels), -1)
    ob.train({}, store := store_of(matrix[:, order], label=levels[:, 0]), 1)
    bundle_of = take_arrangement(store)
    assert len(set(bundle_of)) == len(set(zip(bundle_of, order // 30, strict=True))) == 4


def test_conflicts_that_the_sample_misses_lose_nothing(store_of, saved, tune):
    tune(block_size=256)
    random = np.random.default_rng(2)
    matrix = random.integers(0, 12, (16 * 256, 1)) == np.arange(12)
    matrix[-64:] = random.random((64, 12)) < 0.3  # Every other block is sampled, but not the last.
    store = store_of(matrix, label=matrix @ random.normal(size=12))
    bundled = ob.train({}, store, 3)
    assert set(take_arrangement(store)) == {0}
    plain = ob.train({"enable_bundle": False}, store, 3)
    assert saved(bundled).read_bytes() == saved(plain).read_bytes()


def test_exact_agrees_with_hist_whether_columns_are_packed_or_in_chunks(store_of, saved, tune):
    matrix, labels = sparse_matrix(np.random.default_rng(3), 3000)
    store, params = store_of(matrix, label=labels), {"max_depth": 5, "colsample_bynode": 0.5}
    packed = ob.train(params | {"tree_method": "exact"}, store, 2)
    tune(block_size=64)  # A column that is set in a tenth of the rows takes two chunks.
    chunked = ob.train(params | {"tree_method": "exact"}, store_of(matrix, label=labels), 2)
    assert saved(packed).read_bytes() == saved(chunked).read_bytes()
    assert same_partitions(packed, ob.train(params, store, 2), store)


def with_repeats(matrix):
    """Out of order, with each value in two halves and with some zeros stored."""
    rows, columns = np.nonzero((matrix != 0) | (np.arange(len(matrix))[:, None] % 50 == 0))
    rows, columns = np.repeat(rows, 2), np.repeat(columns, 2)
    order = np.lexsort((-columns, rows))
    bounds = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return sparse.csr_matrix(
        (matrix[rows, columns][order] / 2, columns[order], bounds), matrix.shape
    )


FORMATS = {
    "csr": sparse.csr_array,
    "csc": lambda matrix: sparse.csc_matrix(matrix, dtype=np.float64),
    "coo": sparse.coo_array,
    "repeats": with_repeats,
}


@pytest.mark.parametrize(
    ("name", "block"), [*((name, 1024) for name in FORMATS), ("csr", FULL_BLOCK)]
)
def test_a_scipy_matrix_is_stored_and_scored_as_its_dense_form(name, block, store_of, saved, tune):
    tune(block_size=block)
    dense, labels = sparse_matrix(np.random.default_rng(4), block + block // 15)
    dense[::9, :4], labels[::11] = [np.inf, -np.inf, -np.nan, -0.0], np.nan
    matrix = FORMATS[name](dense)
    before = matrix.data.copy()
    options = {
        "label": labels,
        "drop_missing_labels": True,
        "exclude": ["f5"],
        "categorical": ["f7"],
    }
    ours, theirs = store_of(matrix, **options), store_of(dense, **options)
    assert len(blocks_of(ours).groups) > 1
    np.testing.assert_equal(
        *(
            {name: np.array(values) for name, values in read_with_zarr(store).items()}
            for store in (ours, theirs)
        )
    )
    for method in METHODS:
        model, other = (ob.train({"tree_method": method}, store, 2) for store in (ours, theirs))
        assert saved(model).read_bytes() == saved(other).read_bytes()
    np.testing.assert_array_equal(model.predict(matrix), model.predict(dense))
    scores = [model.evaluate(m, label=labels, drop_missing_labels=True) for m in (matrix, dense)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-12)
    np.testing.assert_array_equal(matrix.data, before)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_xgboost_predicts_the_same_on_the_sparse_matrix(method, dtype, store_of, saved):
    random = np.random.default_rng(5)
    dense = (random.integers(-5, 6, (3000, 40)) * (random.random((3000, 40)) < 0.15)).astype(dtype)
    matrix = sparse.csr_matrix(dense)
    store = store_of(matrix, label=dense @ random.normal(size=40) > 0)
    model = ob.train({"tree_method": method}, store, 5)
    expected = xgb.Booster(model_file=saved(model)).inplace_predict(matrix.astype(np.float32))
    np.testing.assert_allclose(model.predict(matrix), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(store), model.predict(matrix))


def test_the_store_and_its_caches_follow_the_entries_and_not_the_columns(store_of):
    def size(width):
        random = np.random.default_rng(6)
        places = np.arange(70_000).repeat(10), random.integers(0, width, 700_000)
        matrix = sparse.csr_array((np.ones(700_000), places), (70_000, width))
        store = store_of(matrix, label=random.normal(size=70_000))
        for method in ("hist", "exact"):
            ob.train({"tree_method": method, "max_depth": 2}, store, 1)
        return sum(path.stat().st_blocks for path in store.path.glob("data-*/**/*"))

    assert size(10_000) < 2 * size(200)


def test_a_matrix_is_read_as_it_is_now_whatever_its_type(store_of, caplog):
    dense = np.random.default_rng(7).integers(-3, 4, (200, 12)).clip(0)
    matrix = sparse.csr_matrix(dense)
    model = ob.train({}, store_of(matrix, label=dense @ np.arange(12)), 3)
    assert matrix.has_canonical_format
    matrix.indices[:] = 11 - matrix.indices
    np.testing.assert_array_equal(model.predict(matrix), model.predict(dense[:, ::-1]))
    halves = sparse.csr_matrix(dense)
    halves.data = halves.data.astype(np.float16)
    np.testing.assert_array_equal(model.predict(halves), model.predict(dense))
    assert "XGBoost" not in caplog.text
    store_of(halves, label=dense[:, 0], categorical=["f3"])
    assert "NaN or categories in 'f3'" in caplog.text


def test_bad_sparse_matrices_are_explained(store_of):
    matrix, labels = sparse.csr_array(np.eye(3)), [1, 2, 3]
    model = ob.train({}, store_of(matrix, label=labels), 1)
    with pytest.raises(ob.OocBoostError, match="has 2 columns, but the model has 3"):
        model.predict(matrix[:, :2])
    with pytest.raises(ob.OocBoostError, match="would make the sparse matrix dense"):
        model.transform(matrix)
    with pytest.raises(ob.OocBoostError, match="hold numbers"):
        store_of(matrix * 1j, label=labels)
    unordered = sparse.coo_array(np.ones((1000, 1000)))
    with pytest.raises(ob.OocBoostError, match=r"in order needs a memory limit.*as CSR"):
        store_of(unordered, label=np.ones(1000), memory_limit="8MiB")
    pairs = matrix.tocoo(copy=True)
    matrix.indices[0] = pairs.col[0] = 7
    for malformed in (matrix, pairs):
        with pytest.raises(ob.OocBoostError, match="malformed"):
            store_of(malformed, label=labels)
