"""Choosing how each feature's bins are stored: dense, in a bundle, or as sparse entries.

A bundle is one bin column shared by features that are seldom set in the same row, as in LightGBM's
exclusive feature bundling. A feature is "set" where it does not have its default value.

Bundles are chosen on a sample. Where two members are set in the same row, the second becomes a
sparse entry. So nothing is lost, and these choices affect only speed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import MAX_BLOCK_ROWS, Array, ceil_div, even_ranges, offsets_of
from ooc_storage.runtime.tuning import tuning

from ..features.stored_entries import Origin, origins_of, stored_entries
from ..features.training_set import TrainingSet
from ..kernels.bundling import bundle_greedily
from ..params import Params
from .cuts import BYTE_CODES, Cuts

# In place of a bundle's number: the feature has dense bins, or only sparse entries.
DENSE = -2
LOOSE = -1
# With this share of its rows set, a one-byte bin column is as quick to sum as sparse entries.
DENSE_SHARE = 0.2
# Sparse entries and bundles each cost a visit of their own, which a few features do not repay.
_FEWEST_SPARSE = 8
# Features with up to this many codes go in one-byte bundles, and the others in two-byte ones.
_FEW_CODES = 32
_WIDE_CODES = 1 << 14  # The most codes in a two-byte bundle.
_MOST_BUNDLES = 1024  # Of each width.
# If a bundle has more entries for each row of some block, the sample misled, and it is dissolved.
_MOST_ROW_ENTRIES = 2
_SAMPLED_BLOCKS = 8
_SAMPLED_ENTRIES = 1 << 20
# Multiplying by an odd number, modulo MAX_BLOCK_ROWS, permutes a block's rows.
_SHUFFLE_FACTOR = 40_503
# Memory for each entry of the sample, while that is gathered and sorted.
_SAMPLE_ENTRY_BYTES = 32
# Memory for the bitmaps of the rows that each bundle has taken.
_BITS_BYTES = _MOST_BUNDLES * MAX_BLOCK_ROWS // 8


class Arrangement(NamedTuple):
    """How each feature is stored, with the entry counts that bound the size of a tile."""

    bundle_of: Array  # (features,): a bundle's number, DENSE or LOOSE.
    feature_entries: Array  # (features,): the most entries that a sparse feature has in a block.
    bundle_entries: Array  # (bundles,): the most entries that a bundle has in a block.


def cache_settings(params: Params) -> object:
    """The part of a cache's key that says how features are bundled and laid out."""
    settings = {
        "conflicts": params.max_conflict_rate if params.enable_bundle else None,
        "layout": 2,
    }
    return settings if tuning().skips_zeros else [settings, "dense"]


def sparse_features(stored_counts: Array, rows: int, share: float = DENSE_SHARE) -> Array:
    """Return a mask of the features that are set in less than `share` of the rows.

    `stored_counts` counts each feature's stored entries. If too few qualify, none is marked.
    """
    is_sparse = stored_counts < share * rows
    is_worthwhile = tuning().skips_zeros and np.count_nonzero(is_sparse) >= _FEWEST_SPARSE
    return is_sparse & is_worthwhile


def bundling_bytes(stored_counts: Array, rows: int) -> int:
    """The memory that choosing bundles may take, given each feature's stored entries."""
    is_candidate = sparse_features(stored_counts, rows, 2 * DENSE_SHARE)
    entries = int(stored_counts[is_candidate].sum())
    if not entries:
        return 0
    return min(entries, _SAMPLED_ENTRIES) * _SAMPLE_ENTRY_BYTES + _BITS_BYTES


def code_counts(cuts: Cuts, has_missing: Array) -> Array:
    """Count the bins that each feature has in use, not counting its default bin."""
    other_bins = np.diff(cuts.starts) - 2  # All but the default bin and the bin for missing.
    return other_bins + has_missing


def arrange(data: TrainingSet, cuts: Cuts, params: Params) -> Arrangement:
    """Choose how to store each feature. On a cluster, all workers must call this together."""
    stored_counts = data.store.stored_counts
    rows = data.store.rows
    communicator = data.pool.communicator
    bundle_of = np.where(sparse_features(stored_counts, rows), LOOSE, DENSE)

    # The candidates for bundling include some features that would be dense on their own.
    features = np.flatnonzero(sparse_features(stored_counts, rows, 2 * DENSE_SHARE))
    origins = origins_of(data.store, features)
    bundles = np.full(len(features), LOOSE)
    if params.enable_bundle and len(features):
        codes = code_counts(cuts, data.missing > 0)[features]
        # Rank 0 chooses, and the other workers take its result.
        if communicator.rank == 0:
            bundles = _choose_bundles(data, features, origins, codes, params.max_conflict_rate)
        bundles = communicator.allreduce(bundles, lambda first, _: first)

    feature_entries = np.zeros(len(stored_counts), np.int64)
    # Indexed by bundle + 1, so that LOOSE has the first slot.
    bundle_entries = np.zeros(bundles.max(initial=LOOSE) + 2, np.int64)
    for entries in _entry_counts(data, features, origins, data.store.blocks):
        feature_entries[features] = np.maximum(feature_entries[features], entries)
        by_bundle = np.bincount(bundles + 1, weights=entries, minlength=len(bundle_entries))
        np.maximum(bundle_entries, by_bundle.astype(np.int64), out=bundle_entries)
    feature_entries = communicator.allreduce(feature_entries, np.maximum)
    bundle_entries = communicator.allreduce(bundle_entries, np.maximum)

    most_entries = _MOST_ROW_ENTRIES * data.store.manifest.block_size
    is_bundled = (bundles != LOOSE) & (bundle_entries[bundles + 1] <= most_entries)
    bundle_of[features[is_bundled]] = bundles[is_bundled]
    return Arrangement(bundle_of, feature_entries, bundle_entries[1:])


def _entry_counts(
    data: TrainingSet, features: Array, origins: list[Origin], blocks: list[int]
) -> Iterator[Array]:
    """Yield, for each block, an upper bound on the stored entries of each of `features`.

    Only the tiles' layouts are read.
    """
    store = data.store
    entry_counts = store.entry_counts(data.meter)
    if not origins:
        return
    for block in blocks:
        counts = np.empty(len(features), np.int64)
        for group, positions, members in origins:
            stored, zero_filled = entry_counts((block, group))
            # If a block's default value differs from the table's, any row may be an entry.
            is_as_stored = zero_filled[positions] == store.zero_filled[features[members]]
            counts[members] = np.where(is_as_stored, stored[positions], store.block_rows[block])
        yield counts


def _choose_bundles(
    data: TrainingSet, features: Array, origins: list[Origin], codes: Array, conflict_rate: float
) -> Array:
    """Bundle `features` greedily on a sample, and return each one's bundle number or LOOSE.

    `codes` has each one's number of codes. A bundle is kept only if it has several members, and
    its bin column is full enough to be quicker than sparse entries.
    """
    rows, bounds, sample_rows = _sample(data, features, origins)
    shares = data.store.stored_counts[features] / data.store.rows
    order = np.argsort(-shares, kind="stable")
    can_bundle = (np.diff(bounds) > 0) & (codes > 0)
    order = order[can_bundle[order]]
    bundles = np.full(len(features), LOOSE)
    for width, most_codes in ((1, BYTE_CODES - 1), (2, _WIDE_CODES)):
        is_wide = codes[order] > _FEW_CODES
        members = order[is_wide] if width == 2 else order[~is_wide]
        least_share = width * DENSE_SHARE
        count = min(_MOST_BUNDLES, int(shares[members].sum() / least_share))
        taken = np.zeros((count, MAX_BLOCK_ROWS // 8), np.uint8)
        found = np.full(len(features), LOOSE)
        most_conflicts = int(conflict_rate * sample_rows)
        limits = (most_codes, most_conflicts)
        bundle_greedily(members, rows, bounds, codes, limits, taken, found)
        # Indexed by bundle + 1, so that LOOSE has the first slot.
        bundle_shares = np.bincount(found + 1, weights=shares)
        member_counts = np.bincount(found + 1)
        is_worthwhile = (bundle_shares >= least_share) & (member_counts > 1)
        is_bundled = (found != LOOSE) & is_worthwhile[found + 1]
        bundles[is_bundled] = found[is_bundled] + bundles.max() + 1
    return bundles


def _sample(data: TrainingSet, features: Array, origins: list[Origin]) -> tuple[Array, Array, int]:
    """Sample up to MAX_BLOCK_ROWS rows from a few blocks, and find where each feature is set.

    Returns `(rows, bounds, sample size)`. The i-th of `features` is set in
    `rows[bounds[i]:bounds[i + 1]]`, which are row numbers within the sample.
    """
    store = data.store
    blocks = [store.blocks[run.start] for run in even_ranges(len(store.blocks), _SAMPLED_BLOCKS)]
    entries = sum(int(counts.sum()) for counts in _entry_counts(data, features, origins, blocks))
    thinning = max(len(blocks), ceil_div(entries, _SAMPLED_ENTRIES))
    rows_per_block = max(1, MAX_BLOCK_ROWS // thinning)
    # The rows are shuffled, so that the first `rows_per_block` are spread over the block.
    shuffled = (np.arange(MAX_BLOCK_ROWS) * _SHUFFLE_FACTOR % MAX_BLOCK_ROWS).astype(np.uint16)

    def sample_tile(item: tuple[int, Origin]) -> Array:
        """Return a key for each sampled entry, which sorts by feature and then by row."""
        number, (group, positions, members) = item
        tile = tiles.get((blocks[number], group))
        _, rows, bounds = stored_entries(tile, positions, store.zero_filled[features[members]])
        kept = np.flatnonzero(shuffled[rows] < rows_per_block)
        owners = members[np.searchsorted(bounds, kept, side="right") - 1]
        return owners * MAX_BLOCK_ROWS + shuffled[rows[kept]] + number * rows_per_block

    work = [(number, origin) for number in range(len(blocks)) for origin in origins]
    with data.sorted_tiles() as tiles:
        tiles.schedule((blocks[number], origin.group) for number, origin in work)
        keys = np.concatenate(data.pool.map(sample_tile, work))
    keys.sort()
    bounds = offsets_of(np.bincount(keys // MAX_BLOCK_ROWS, minlength=len(features)))
    sample_size = sum(
        np.count_nonzero(shuffled[: store.block_rows[block]] < rows_per_block) for block in blocks
    )
    return (keys % MAX_BLOCK_ROWS).astype(np.uint16), bounds, int(sample_size)
