"""How each feature's bins are kept: in a line of its own, in a bundle's line, or as a list.

Bundles are chosen on a sample. Where two members of one are set in the same row, the second is
listed beside the line. So nothing is lost, and these choices affect only speed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div, even_ranges, offsets_of
from ooc_storage.format.tiles import LAYOUT_WIDTH, LISTED_MISSING, PRESENT, ZERO_FILLED

from ..features.stored_entries import Origin, listed_entries, origins_of
from ..features.training_set import TrainingSet
from ..kernels.bundling import bundle_greedily
from ..params import Params
from .cuts import BYTE_CODES, Cuts

DENSE = -2
LOOSE = -1
# With this share of its rows set, a line of bytes is as quick to sum as a list.
LINE_SHARE = 0.2
# A list and a bundle each cost a visit of their own, which a few columns do not repay.
_FEWEST_SPARSE = 8
# Features of up to so many codes share lines of one byte, and the others lines of two.
_FEW_CODES = 32
_WIDE_CODES = 1 << 14
_MOST_BUNDLES = 1024
# A bundle with more entries in some block is one whose sample misled.
_MOST_BUNDLE_ENTRIES = 2 * BLOCK_ROWS
_SAMPLED_BLOCKS = 8
_SAMPLED_ENTRIES = 1 << 20
# The sample as it is gathered and sorted, and the bundles' rows.
SAMPLE_ENTRY_BYTES = 32
BITS_BYTES = _MOST_BUNDLES * BLOCK_ROWS // 8


class Arrangement(NamedTuple):
    bundle_of: Array  # Or DENSE, or LOOSE.
    # The most entries that a sparse feature, and a bundle, has in a block.
    feature_entries: Array
    bundle_entries: Array


def cache_settings(params: Params) -> object:
    return {"conflicts": params.max_conflict_rate if params.enable_bundle else None, "layout": 2}


def sparse_features(listed: Array, rows: int, share: float = LINE_SHARE) -> Array:
    is_sparse = listed < share * rows
    return is_sparse & (np.count_nonzero(is_sparse) >= _FEWEST_SPARSE)


def bundling_bytes(listed: Array, rows: int) -> int:
    entries = int(listed[sparse_features(listed, rows, 2 * LINE_SHARE)].sum())
    return min(entries, _SAMPLED_ENTRIES) * SAMPLE_ENTRY_BYTES + bool(entries) * BITS_BYTES


def code_counts(cuts: Cuts, has_missing: Array) -> Array:
    """How many bins each feature has in use, beside its usual one."""
    return np.diff(cuts.starts) - 2 + has_missing


def arrange(data: TrainingSet, cuts: Cuts, params: Params) -> Arrangement:
    listed = data.store.listed_counts
    rows = data.store.rows
    communicator = data.pool.communicator
    alone = np.where(sparse_features(listed, rows), LOOSE, DENSE)
    features = np.flatnonzero(sparse_features(listed, rows, 2 * LINE_SHARE))
    origins = origins_of(data.store, features)
    bundles = np.full(len(features), LOOSE)
    if params.enable_bundle and len(features):
        codes = code_counts(cuts, data.missing > 0)[features]
        if not communicator.rank:
            bundles = _bundles(data, features, origins, codes, params.max_conflict_rate)
        bundles = communicator.allreduce(bundles, lambda first, _: first)
    feature_entries = np.zeros(len(listed), np.int64)
    bundle_entries = np.zeros(bundles.max(initial=LOOSE) + 2, np.int64)  # The first is LOOSE's.
    for entries in _entry_counts(data, features, origins, data.store.blocks):
        feature_entries[features] = np.maximum(feature_entries[features], entries)
        together = np.bincount(bundles + 1, entries, len(bundle_entries)).astype(np.int64)
        np.maximum(bundle_entries, together, out=bundle_entries)
    feature_entries, bundle_entries = (
        communicator.allreduce(most, np.maximum) for most in (feature_entries, bundle_entries)
    )
    is_bundled = (bundles != LOOSE) & (bundle_entries[bundles + 1] <= _MOST_BUNDLE_ENTRIES)
    alone[features[is_bundled]] = bundles[is_bundled]
    return Arrangement(alone, feature_entries, bundle_entries[1:])


def _entry_counts(
    data: TrainingSet, features: Array, origins: list[Origin], blocks: list[int]
) -> Iterator[Array]:
    """For each block, at most how many entries each of `features` has. Only layouts are read."""
    store = data.store
    layouts = store.tiles(data.meter, ["layout"])
    for block in blocks if origins else ():
        counts = np.empty(len(features), np.int64)
        for group, positions, members in origins:
            layout = layouts.read((block, group))["layout"].reshape(-1, LAYOUT_WIDTH)[positions]
            is_as_stored = (layout[:, ZERO_FILLED] != 0) == store.zero_filled[features[members]]
            stored = layout[:, PRESENT] + layout[:, LISTED_MISSING]
            counts[members] = np.where(is_as_stored, stored, store.block_rows[block])
        yield counts


def _bundles(
    data: TrainingSet, features: Array, origins: list[Origin], codes: Array, conflict_rate: float
) -> Array:
    """Each feature's bundle, where it is in one whose line is full enough to pay."""
    rows, bounds, sample_rows = _sample(data, features, origins)
    shares = data.store.listed_counts[features] / data.store.rows
    order = np.argsort(-shares, kind="stable")
    order = order[((np.diff(bounds) > 0) & (codes > 0))[order]]
    bundles = np.full(len(features), LOOSE)
    for width, most_codes in ((1, BYTE_CODES - 1), (2, _WIDE_CODES)):
        members = order[(codes[order] > _FEW_CODES) == (width > 1)]
        least_share = width * LINE_SHARE
        count = min(_MOST_BUNDLES, int(shares[members].sum() / least_share))
        taken = np.zeros((count, BLOCK_ROWS // 8), np.uint8)
        found = np.full(len(features), LOOSE)
        limits = most_codes, int(conflict_rate * sample_rows)
        bundle_greedily(members, rows, bounds, codes, limits, taken, found)
        pays = (np.bincount(found + 1, shares) >= least_share) & (np.bincount(found + 1) > 1)
        is_bundled = (found != LOOSE) & pays[found + 1]
        bundles[is_bundled] = found[is_bundled] + bundles.max() + 1
    return bundles


def _sample(data: TrainingSet, features: Array, origins: list[Origin]) -> tuple[Array, Array, int]:
    """The rows in which each feature is set, their bounds, and how many rows were looked at."""
    store = data.store
    blocks = [store.blocks[run.start] for run in even_ranges(len(store.blocks), _SAMPLED_BLOCKS)]
    entries = sum(int(counts.sum()) for counts in _entry_counts(data, features, origins, blocks))
    each = max(1, BLOCK_ROWS // max(len(blocks), ceil_div(entries, _SAMPLED_ENTRIES)))
    # An odd factor shuffles the rows, so that the first `each` are spread over the block.
    places = (np.arange(BLOCK_ROWS) * 40_503 % BLOCK_ROWS).astype(np.uint16)

    def sampled(item: tuple[int, Origin]) -> Array:
        number, (group, positions, members) = item
        tile = tiles.get((blocks[number], group))
        _, rows, bounds = listed_entries(tile, positions, store.zero_filled[features[members]])
        kept = np.flatnonzero(places[rows] < each)
        owners = members[np.searchsorted(bounds, kept, side="right") - 1]
        return owners * BLOCK_ROWS + places[rows[kept]] + number * each

    work = [(number, origin) for number in range(len(blocks)) for origin in origins]
    with data.sorted_tiles() as tiles:
        tiles.schedule((blocks[number], origin.group) for number, origin in work)
        keys = np.concatenate(data.pool.map(sampled, work))
    keys.sort()
    bounds = offsets_of(np.bincount(keys // BLOCK_ROWS, minlength=len(features)))
    looked_at = sum(np.count_nonzero(places[: store.block_rows[block]] < each) for block in blocks)
    return (keys % BLOCK_ROWS).astype(np.uint16), bounds, int(looked_at)
