import numpy as np
import pytest
import xgboost as xgb
from scipy import sparse

import ooc_boost as ob
from ooc_boost.binning import bins, bundles
from ooc_storage.build import layout
from tests.support import METHODS, labels_for, read_with_zarr, same_partitions, sparse_matrix


@pytest.fixture
def arrangements(monkeypatch):
    """Those that training goes on to choose."""
    chosen, arrange = [], bins.arrange
    monkeypatch.setattr(
        bins, "arrange", lambda *given: chosen.append(arrange(*given)) or chosen[-1]
    )
    return chosen


@pytest.mark.parametrize("method", ["hist", "approx"])
@pytest.mark.parametrize(
    "options",
    [
        {"objective": "binary:logistic", "max_depth": 7},
        {"objective": "multi:softprob", "max_depth": 3, "colsample_bytree": 0.4, "max_bin": 16},
        {"objective": "binary:logistic", "sampling_method": "goss", "eta": 0.6, "max_depth": 3},
    ],
)
def test_lists_and_bundles_give_the_model_of_dense_scanning(
    method, options, store_of, saved, arrangements, monkeypatch
):
    matrix, signal = sparse_matrix(np.random.default_rng(0), 150_000)
    labels, params = labels_for(options["objective"], signal), options | {"tree_method": method}
    store = store_of(matrix, label=labels)
    variants = [{}, {"max_conflict_rate": 0.2}, {"enable_bundle": False}]
    models = [ob.train(params | variant, store, 3) for variant in variants]
    monkeypatch.setattr(bundles, "_FEWEST_SPARSE", 1000)
    models.append(ob.train(params, store_of(matrix, label=labels), 3))
    assert len({saved(model).read_bytes() for model in models}) == 1
    strict, loose, listed, dense = (each.bundle_of for each in arrangements)
    assert 14 <= np.count_nonzero(strict >= 0) < np.count_nonzero(loose >= 0)
    assert set(listed) == {bundles.DENSE, bundles.LOOSE}
    assert set(dense) == {bundles.DENSE}


def test_one_hot_columns_are_bundled_by_their_variable_in_any_order(store_of, arrangements):
    random = np.random.default_rng(1)
    levels, order = random.integers(0, 30, (70_000, 4)), random.permutation(120)
    matrix = (levels[:, :, None] == np.arange(30)).reshape(len(levels), -1)
    ob.train({}, store_of(matrix[:, order], label=levels[:, 0]), 1)
    bundle_of = arrangements[0].bundle_of
    assert len(set(bundle_of)) == len(set(zip(bundle_of, order // 30, strict=True))) == 4


def test_conflicts_that_the_sample_misses_lose_nothing(store_of, saved, arrangements, monkeypatch):
    monkeypatch.setattr(bundles, "_SAMPLED_BLOCKS", 1)
    random = np.random.default_rng(2)
    matrix = random.integers(0, 12, (90_000, 1)) == np.arange(12)
    matrix[65_536:] = random.random((90_000 - 65_536, 12)) < 0.3
    store = store_of(matrix, label=matrix @ random.normal(size=12))
    bundled, plain = (ob.train({"enable_bundle": on}, store, 3) for on in (True, False))
    assert set(arrangements[0].bundle_of) == {0}
    assert saved(bundled).read_bytes() == saved(plain).read_bytes()


def test_exact_agrees_with_hist_whether_columns_are_packed_or_in_chunks(
    store_of, monkeypatch, saved
):
    matrix, labels = sparse_matrix(np.random.default_rng(3), 70_000)
    store, params = store_of(matrix, label=labels), {"max_depth": 5, "colsample_bynode": 0.5}
    packed = ob.train(params | {"tree_method": "exact"}, store, 2)
    monkeypatch.setattr("ooc_boost.tree.exact.sorted_columns.CHUNK_ENTRIES", 1000)
    chunked = ob.train(params | {"tree_method": "exact"}, store, 2)
    assert saved(packed).read_bytes() == saved(chunked).read_bytes()
    monkeypatch.setattr("ooc_boost.rows.gradient_pairs._MIN_ROUNDED_ROWS", 1 << 20)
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


@pytest.mark.parametrize("name", FORMATS)
def test_a_scipy_matrix_is_stored_and_scored_as_its_dense_form(name, store_of, saved, monkeypatch):
    monkeypatch.setattr(layout, "_SPARSE_GROUP_ENTRIES", 100_000)
    dense, labels = sparse_matrix(np.random.default_rng(4), 70_000)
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
