"""Features of few bins share a byte, which must never show in a model."""

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from ooc_boost.binning import fields
from tests.support import FULL_BLOCK, ROUNDED_BLOCK, build_in_blocks

ROWS = 2 * ROUNDED_BLOCK + 999


def few_valued(random):
    """Counts on both sides of each power of two, as numbers and as text, with and without nulls."""
    columns, signal = {}, random.normal(size=ROWS)
    for at, count in enumerate([1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 64, 128, 256, 300] * 3):
        codes, is_null = random.integers(0, count, ROWS), random.random(ROWS) < 0.1 * (at % 3 == 1)
        values = pa.array(codes - count // 3, mask=is_null)
        columns[f"x{at}"] = values.cast("string") if at % 4 == 3 else values
        signal += np.where(is_null, 0.4, random.normal(size=count)[codes] + codes / count) / 3
    return columns | {"y": signal}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Two with the same rows in each block. Features share only if a store's rows fill a block.

    The second's blocks are thus longer than the table, and filled up with rows that are dropped.
    """
    table, home = pa.table(few_valued(np.random.default_rng(0))), tmp_path_factory.mktemp("lines")
    block, offset = np.divmod(np.arange(2 * (ROWS + 1) + 999), ROWS + 1)
    padded = table.take(pa.array(block * ROUNDED_BLOCK + offset, mask=offset >= ROUNDED_BLOCK))
    return (
        build_in_blocks(ROUNDED_BLOCK, table, home / "shared", label="y"),
        build_in_blocks(ROWS + 1, padded, home / "apart", label="y", drop_missing_labels=True),
    )


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 9},
        {"max_categories": 7, "max_bin": 16},
        {"colsample_bytree": 0.3, "colsample_bylevel": 0.5},
        {"subsample": 0.3},
        {"tree_method": "approx", "max_depth": 4},
    ],
)
def test_sharing_does_not_change_the_model(params, stores, streamed, saved):
    shared = saved(streamed(params, stores[0], 4)[0])
    assert saved(ob.train(params, stores[1], 4)).read_bytes() == shared.read_bytes()


def test_only_the_first_of_those_stores_shares(stores, tune):
    def growth(store):
        before = store.info()["cache_bytes"]
        ob.train({"max_bin": 15, "max_depth": 1}, store, 1)
        return store.info()["cache_bytes"] - before

    tune(compresses=False)
    assert growth(stores[0]) < 0.7 * growth(stores[1])


def test_eight_flags_are_read_as_one_byte(store_of, streamed):
    flags = np.random.default_rng(0).integers(1, 3, (2 * FULL_BLOCK + 999, 8))
    store = store_of(flags, label=flags.sum(axis=1) % 2)
    streamed({}, store, 1)
    assert store.info()["cache_bytes"] < 1.05 * len(flags)


def test_fields_do_not_overlap_and_hold_their_bins():
    for seed in range(20):
        bins = 1 + (256 * np.random.default_rng(seed).random(32) ** 4).astype(int)
        packed, taken = fields.pack_bytes(bins), [0] * 32
        for (line, shift, mask), count in zip(packed.tolist(), bins, strict=True):
            assert count - 1 <= mask <= 255 >> shift
            assert not taken[line] & mask << shift
            taken[line] |= mask << shift
    assert fields.bin_column_count(fields.pack_bytes(np.array([2] * 8 + [16, 3, 4, 256]))) == 3
