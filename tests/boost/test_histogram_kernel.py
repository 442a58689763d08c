import numpy as np
import pytest

from ooc_boost.kernels import histogram
from ooc_boost.kernels.rows import Selection

ROWS, SHIFTS = 3000, (7, 3)


@pytest.mark.parametrize("lines", [1, 3, 9])
@pytest.mark.parametrize(("slots", "share"), [(1, 1), (3, 0.4), (32, 0.4)])
def test_packed_sums_are_numpys(lines, slots, share):
    """With many slots, the kernel interleaves the columns first."""
    random = np.random.default_rng(lines)
    sizes = random.choice([2, 77, 256], lines).astype(np.uint64)
    bins = random.integers(0, sizes[:, None], (lines, ROWS)).astype(np.uint8)
    columns = histogram.Columns(np.arange(lines, dtype=np.uint64), sizes.cumsum() - sizes, sizes)
    rows = np.flatnonzero(random.random(ROWS) < share).astype(np.uint16)
    slot_of_row = np.sort(random.integers(0, slots, len(rows)))
    gradients, hessians = random.integers([[-(2**19)], [0]], 2**19, (2, len(rows)))
    ends = np.bincount(slot_of_row, minlength=slots).cumsum().astype(np.uint32)

    sums = random.integers(0, 9, (slots, int(sizes.sum()), 2))
    expected = sums.copy()
    for start, codes in zip(columns.starts, bins, strict=True):
        pairs = np.column_stack([gradients << SHIFTS[0], hessians << SHIFTS[1]])
        np.add.at(expected, (slot_of_row, start + codes[rows]), pairs)
    packed = Selection(rows, (gradients << 32) + hessians, ends)
    histogram.add_packed(bins, columns, packed, SHIFTS, np.empty(ROWS, np.uint32), sums)
    np.testing.assert_array_equal(sums, expected)
