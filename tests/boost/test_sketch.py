import numpy as np
import pytest

from ooc_boost.binning.cuts import Cuts
from ooc_boost.binning.sketch import Sketch, summary_size
from ooc_storage.build.sorting import encode_tile
from ooc_storage.format.tiles import decode_tile

VALUES = {
    "normal": lambda random, n: random.normal(size=n),
    "sorted": lambda random, n: np.arange(n),
    "reversed": lambda random, n: -np.arange(n),
    "heavy ties": lambda random, n: random.zipf(1.3, n),
    "mostly zero": lambda random, n: random.normal(size=n) * (random.random(n) < 0.3),
    "gappy": lambda random, n: np.where(
        random.random(n) < 0.2, np.nan, random.integers(-2, 2, n) * random.random(n)
    ),
}
WEIGHTS = {
    "equal": lambda random, n: np.ones(n),
    "skewed": lambda random, n: random.lognormal(0, 4, n),
    "rising": lambda random, n: np.geomspace(1e-6, 1e6, n),
    "mostly zero": lambda random, n: 1.0 * (random.random(n) < 0.05),
}


def sketch_of(values, weights, blocks, error, order):
    sketch = Sketch(summary_size(blocks, error))
    pieces = list(zip(np.array_split(values, blocks), np.array_split(weights, blocks), strict=True))
    for block in order:
        column, row_weights = pieces[block]
        tile = decode_tile(encode_tile([column], 1, len(column)), len(column))
        sketch.add_tile(block, tile, np.array([0]), row_weights)
    summary = sketch.result()
    assert summary.bounds[1] <= sketch.size
    return summary


def candidates(summary, bins):
    """With the lowest value in the place of the first edge."""
    edges = Cuts.of(summary, np.array([0]), np.array([bins])).edges
    return np.append(summary.values[0], edges[1:-1])


def weight_below(points, values, weights):
    order = np.argsort(values)
    return np.append(0, np.cumsum(weights[order], dtype=float))[
        np.searchsorted(values[order], points)
    ]


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(3))
def test_the_sketch_keeps_its_rank_error(seed, kind, weighting):
    random = np.random.default_rng(seed)
    blocks, bins = [(1, 64), (13, 16), (64, 50)][seed]
    values = np.float32(VALUES[kind](random, 60_000))
    weights = np.float32(WEIGHTS[weighting](random, 60_000))
    summary = sketch_of(values, weights, blocks, 0.5 / bins, range(blocks))
    shuffled = sketch_of(values, weights, blocks, 0.5 / bins, random.permutation(blocks).tolist())
    kept, kept_weights = summary.values[: summary.bounds[1]], summary.weights[: summary.bounds[1]]
    np.testing.assert_array_equal(kept, shuffled.values[: len(kept)])
    np.testing.assert_array_equal(kept_weights, shuffled.weights[: len(kept)])

    values, weights = values[~np.isnan(values)], weights[~np.isnan(values)]
    total, points = weights.sum(dtype=float), np.append(np.unique(values), np.inf)
    errors = (
        weight_below(points, kept, kept_weights) - weight_below(points, values, weights)
    ) / total
    assert -1e-9 <= errors.min() <= errors.max() <= 0.5 / bins

    # No bin holds more than its share and the rank error, apart from its own lowest value.
    cuts = candidates(summary, bins)
    assert len(cuts) <= bins
    assert cuts[0] == values.min()
    starts = weight_below(np.nextafter(cuts, np.inf), values, weights)
    ends = weight_below(np.append(cuts[1:], np.inf), values, weights)
    assert ((ends - starts) / total).max() <= 1.5001 / bins


def test_few_distinct_values_are_kept_with_their_exact_weights():
    values = np.float32(np.random.default_rng(0).integers(-5, 6, 9000))
    summary = sketch_of(values, np.ones(9000, np.float32), 7, 0.1, range(7))
    distinct, counts = np.unique(values, return_counts=True)
    np.testing.assert_array_equal(summary.values[:11], distinct)
    np.testing.assert_array_equal(summary.weights[:11], counts)


def test_the_cuts_of_a_continuous_column_are_its_quantiles():
    values = np.float32(np.random.default_rng(0).permutation(60_000))
    summary = sketch_of(values, np.ones(60_000, np.float32), 4, 0.5 / 100, range(4))
    quantiles = np.quantile(values, np.arange(100) / 100)
    np.testing.assert_allclose(candidates(summary, 100), quantiles, atol=0.5 * 600)


@pytest.mark.parametrize("weight", [0, np.inf, np.nan])
def test_useless_weights_do_not_overrun_the_summary(weight):
    values = np.arange(9000, dtype=np.float32)
    summary = sketch_of(values, np.full(9000, weight, np.float32), 3, 0.1, range(3))
    assert set(summary.values[: summary.bounds[1]]) <= {0, 3000, 6000}
