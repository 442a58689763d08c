"""The kernels of a histogram pass, each beside a slow twin in NumPy."""

import numpy as np
import pytest

from ooc_boost.kernels import histogram, packed_sums, rows
from ooc_boost.kernels.histogram_scans import scan_histograms
from ooc_boost.kernels.intrinsics import SPARE_ROWS
from ooc_boost.kernels.splits import SCAN, SPLIT, Scoring

ROWS, SHIFTS = 3004, (7, 3)  # The rows do not fill the last vector.


def empty_selection(slots):
    size = ROWS + SPARE_ROWS
    return rows.Selection(np.empty(size, "u2"), np.empty(size, "u8"), np.empty(slots, "u4"))


def random_block(random, sizes, slots, share):
    """A bin matrix, and a selection that nearly fills an int32, with some small pairs."""
    bins = random.integers(0, sizes[:, None], (len(sizes), ROWS)).astype(np.uint8)
    chosen = np.flatnonzero(random.random(ROWS) < share)
    slot_of_row = random.integers(0, slots, len(chosen))
    order = np.argsort(slot_of_row, kind="stable")
    largest = 2**31 // len(chosen)
    pairs = random.integers(-largest // 9, largest, (len(chosen), 2)).astype(np.float32)
    pairs[::50] = 0.125
    ends = np.bincount(slot_of_row, minlength=slots).cumsum().astype(np.uint32)
    selection = rows.Selection(chosen[order].astype(np.uint16), pairs.view("u8").ravel(), ends)
    return bins, selection, slot_of_row[order], pairs


def add_wide(bins, columns, selection, histograms):
    wide = np.empty(2 * selection.slot_ends[-1], np.int64)
    histogram.widen_pairs(selection, (2.0 ** SHIFTS[0], 2.0 ** SHIFTS[1]), wide)
    histogram.add_wide(bins, columns, selection, wide, histograms)
    histogram.add_totals(wide, selection.slot_ends, histograms)


def add_packed(way, bins, columns, selection, packed, histograms):
    ends = selection.slot_ends
    pairs, magnitudes = np.empty(ROWS, np.int64), np.empty_like(packed.magnitudes)
    assert packed_sums.pack_pairs(
        selection.pairs.view("f4"),
        ends,
        (1.0, 1.0),
        pairs.view("i4"),
        magnitudes,
    )
    off_grid = empty_selection(len(ends))
    packed_sums.select_off_grid(selection, pairs, off_grid)
    add_wide(bins, columns, off_grid, histograms)
    selection = selection._replace(pairs=pairs)
    packed_sums.unpack_full(packed, magnitudes, SHIFTS, histograms)
    packed_sums.add_totals(selection, packed.sums)
    if way == "every row":
        packed_sums.add_every_row(bins.view(np.uint32), columns, pairs, packed.sums[0])
    elif way == "many rows":
        packed_sums.add_many_rows(bins, columns, selection, np.empty(ROWS, "u4"), packed.sums)
    else:
        packed_sums.add_few_rows(bins, columns, selection, packed.sums)


@pytest.mark.parametrize("width", [1, 4, 11])
@pytest.mark.parametrize(
    ("way", "slots", "share"),
    [("every row", 1, 1), ("many rows", 3, 0.4), ("few rows", 3, 0.02), ("wide", 40, 0.4)],
)
def test_sums_are_numpys(width, way, slots, share):
    """The blocks would overflow the packed sums several times. One column is skipped."""
    random = np.random.default_rng(width)
    sizes = random.choice([1, 77, 256], width + 1)
    indices = np.delete(np.arange(width + 1), width // 2)
    starts = sizes.cumsum() - sizes
    columns = histogram.Columns(indices.astype(np.uint64), starts[indices].astype(np.uint64))
    histograms = random.integers(0, 9, (slots, sizes.sum() + 1, 2))
    expected = histograms.copy()
    packed = packed_sums.PackedSums(
        np.zeros(histograms.shape[:2], "i8"), np.zeros((slots, 2), "i8")
    )
    for _ in range(20):
        bins, selection, slot_of_row, pairs = random_block(random, sizes, slots, share)
        scaled = (pairs * 2.0 ** np.array(SHIFTS)).astype(np.int64)
        np.add.at(expected, (slot_of_row, -1), scaled)
        for index in indices:
            codes = starts[index] + bins[index, selection.rows]
            np.add.at(expected, (slot_of_row, codes), scaled)
        if way == "wide":
            add_wide(bins, columns, selection, histograms)
        else:
            add_packed(way, bins, columns, selection, packed, histograms)
    packed_sums.unpack_all(packed, SHIFTS, histograms)
    np.testing.assert_array_equal(histograms, expected)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_both_ways_select_the_rows_of_a_stable_sort(kind):
    random = np.random.default_rng(0)
    positions = random.integers(240, 256, ROWS).astype(kind)
    pairs, nodes = random.integers(2**63, size=ROWS, dtype=np.uint64), np.array([240, 247, 255])
    slot_of_node = np.full(256, rows.NO_SLOT)
    slot_of_node[nodes] = range(3)
    by_node = [np.flatnonzero(positions == node) for node in nodes]
    few, many = empty_selection(3), empty_selection(3)
    rows.select_few(positions, nodes, pairs, few)
    rows.select_rows(positions, slot_of_node, pairs, np.empty(ROWS, np.uint64), many)
    for selection in few, many:
        assert selection.slot_ends.tolist() == np.cumsum([*map(len, by_node)]).tolist()
        count = selection.slot_ends[-1]
        np.testing.assert_array_equal(selection.rows[:count], np.concatenate(by_node))
        np.testing.assert_array_equal(selection.pairs[:count], pairs[np.concatenate(by_node)])


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_both_ways_route_rows_by_their_rules(kind):
    random = np.random.default_rng(0)
    bins = random.integers(0, 256, (3, ROWS), np.uint8)
    positions = random.integers(5, 12, ROWS).astype(kind)
    nodes = np.array([6, 8, 9])
    rules = np.array(
        [(20, 0, 2, 0xFF, 200, 55), (22, 0, 0, 0x1C, 8, 12), (24, 0, 1, 0xFF, 0, 0)], rows.RULE
    )
    expected = positions.copy()
    expected[positions == 6] = 20 + (bins[2, positions == 6] >= 200)
    expected[positions == 8] = 22 + np.isin(bins[0, positions == 8] >> 2 & 7, [2, 3, 4, 5])
    expected[positions == 9] = 24 + (bins[1, positions == 9] == 0)
    few, many = positions.copy(), positions.copy()
    spare = np.empty(4, rows.RULE), np.empty(ROWS + SPARE_ROWS, np.uint16)
    rows.route_few(bins, nodes, rules, np.zeros(1, np.uint8), spare[1], few)
    rows.route_rows(bins, nodes, rules, np.zeros(1, np.uint8), spare, many)
    np.testing.assert_array_equal(few, expected)
    np.testing.assert_array_equal(many, expected)

    tables = np.append(0, random.integers(0, 2, 256)).astype(np.uint8)
    rules["table"][2] = 1
    expected[positions == 9] |= tables[1:][bins[1, positions == 9]]
    few, many = positions.copy(), positions.copy()
    rows.route_few(bins, nodes, rules, tables, spare[1], few)
    rows.route_rows(bins, nodes, rules, tables, spare, many)
    np.testing.assert_array_equal(few, expected)
    np.testing.assert_array_equal(many, expected)


@pytest.mark.parametrize("missing_share", [0, 0.3])
def test_skipping_runs_of_bins_never_hides_the_best_split(missing_share):
    """A spike puts the best boundary inside a run whose two ends have no gain."""
    random = np.random.default_rng(0)
    nodes, columns, bins = 200, 4, 101
    g = random.integers(-40, 41, (nodes, columns, bins))
    spikes = random.integers(0, bins - 3, (nodes, columns, 1))
    np.put_along_axis(g, spikes, heights := random.integers(-900, 900, spikes.shape), axis=2)
    np.put_along_axis(g, spikes + 1, -heights, axis=2)
    g[..., -1] *= missing_share > 0
    g[..., 0] -= g.sum(axis=2) - 100
    h = np.full_like(g, 10)
    h[..., -1] = 1000 * missing_share
    histograms = np.stack([g, h], axis=-1).reshape(nodes, -1, 2)
    splits = np.zeros(nodes, SPLIT)
    splits["feature"], splits["low"], splits["high"] = -1, -np.inf, np.inf
    scan_histograms(
        histograms=histograms,
        features=np.arange(columns),
        directions=np.zeros(columns, np.int8),
        edges=np.tile(np.arange(bins, dtype=np.float32), columns),
        starts=np.arange(columns + 1) * bins,
        allowed=np.ones((nodes, columns), bool),
        scoring=Scoring(1.0, 0.0, 0.0, 1.0),
        splits=splits,
        totals=np.empty((nodes, 2), np.int64),
        spare=np.empty(1, SCAN),
    )

    total_h = h[0, 0].sum()
    left_g, left_h = ((x.cumsum(axis=2) - x)[..., :-1] for x in (g, h))
    left_g = np.stack([left_g, left_g + g[..., -1:]])
    left_h = np.stack([left_h, left_h + h[..., -1:]])
    scores = left_g**2 / (left_h + 1) + (100 - left_g) ** 2 / (total_h - left_h + 1)
    gains = np.where(left_h > 0, scores - 100**2 / (total_h + 1), 0)
    np.testing.assert_allclose(splits["gain"], gains.max(axis=(0, 2, 3)), rtol=1e-6)
