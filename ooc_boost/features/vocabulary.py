"""Choosing the categories that a model keeps: the most frequent of each categorical feature.

Each block stores a dictionary of its own values with their counts, so no rows are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage import (
    BlockStore,
    DerivedCaches,
    FeatureKind,
    PartReader,
    PartWriter,
    ReadMeter,
    tile_dictionary,
)
from ooc_storage.arrays import Array, unwrap_numbers, wrap_numbers
from ooc_storage.errors import ParameterError, suggestion
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.runtime.thread_pool import ThreadPool
from ooc_storage.text import look_up, pack_text, unpack_text

from ..params import Params
from .base import NO_CATEGORIES, Feature, group_and_position

# The arrays that the cache holds for each categorical feature.
_FIELDS = {"text": "uint8", "text_lengths": "int64", "unknown_rows": "int64"}
# A summary holds as many values as this many blocks have rows. Counts are exact up to that many
# distinct values. Beyond, each is low by at most the table's rows over that number.
_SUMMARY_BLOCKS = 2
# An estimate of the memory for each value while summaries are merged: a fixed part, and copies
# of its text.
_VALUE_OVERHEAD_BYTES = 200
_TEXT_COPIES = 6
_COUNT_BYTES = 4  # A dictionary's counts are int32.


class _Summary(NamedTuple):
    """A Misra-Gries summary: the most frequent values, and lower bounds on their counts."""

    values: pa.Array = NO_CATEGORIES
    counts: Array = np.empty(0, np.int64)
    is_exact: bool = True

    def merged(self, later: "_Summary", size: int) -> "_Summary":
        """Add two summaries, and prune the result to `size` values."""
        merged = pa.concat_arrays([self.values, later.values]).dictionary_encode()
        values = merged.dictionary
        weights = np.concatenate([self.counts, later.counts])
        counts = np.bincount(unwrap_numbers(merged.indices), weights).astype(np.int64)
        if len(values) <= size:
            return _Summary(values, counts, is_exact=self.is_exact and later.is_exact)
        # Misra and Gries's step: subtract the largest dropped count from those that stay.
        values, counts = _ranked(values, counts, size + 1)
        return _Summary(values[:-1], counts[:-1] - counts[-1], is_exact=False)


def check_category_params(features: Mapping[str, FeatureKind], params: Params) -> None:
    """Raise `ParameterError` if a parameter for categorical features names anything else."""
    names = [name for name, kind in features.items() if kind is FeatureKind.CATEGORY]
    for parameter in ("max_categories", "category_encoding"):
        value = getattr(params, parameter)
        for name in value if isinstance(value, dict) else ():
            if name not in names:
                raise ParameterError(
                    f"{parameter} names {name!r}, which is not a categorical feature."
                    + suggestion(name, names)
                )


def thread_bytes(store: BlockStore) -> int:
    """Estimate the memory that a thread needs to choose one of the store's features' categories."""
    meter = ReadMeter()
    store = store.whole
    # Both have shape (blocks, column groups).
    text_bytes = store.tiles(meter, ["text"]).decoded_bytes
    value_counts = store.tiles(meter, ["text_counts"]).decoded_bytes // _COUNT_BYTES
    most_values = _summary_size(store) + store.manifest.block_size
    values = np.minimum(value_counts.sum(axis=0), most_values)
    value_bytes = text_bytes.sum(axis=0) / np.maximum(value_counts.sum(axis=0), 1)
    by_group = _merging_bytes(values, values * value_bytes, text_bytes.max(axis=0))
    return int(by_group.max())


def mean_category_bytes(store: BlockStore) -> float:
    """Return the mean size of the values in the blocks' dictionaries, with their offsets."""
    text_bytes = store.whole.tiles(ReadMeter(), ["text", "text_lengths"]).decoded_bytes.sum()
    count_bytes = store.whole.tiles(ReadMeter(), ["text_counts"]).decoded_bytes.sum()
    return float(text_bytes / max(1, count_bytes // _COUNT_BYTES))


def expected_thread_bytes(
    block_rows: int, blocks: int, column_text_bytes: int, tile_text_bytes: int
) -> int:
    """Do as `thread_bytes` for a store that is not built, from the text that its blocks hold."""
    held_blocks = min(blocks, _SUMMARY_BLOCKS + 1)
    values = held_blocks * min(block_rows, column_text_bytes)
    return int(_merging_bytes(values, held_blocks * column_text_bytes, tile_text_bytes))


def _merging_bytes(values: Any, text_bytes: Any, tile_text_bytes: Any) -> Any:
    """A thread holds copies of a summary's values, and one tile's text as stored and decoded."""
    return values * _VALUE_OVERHEAD_BYTES + _TEXT_COPIES * text_bytes + 2 * tile_text_bytes


def training_features(
    store: BlockStore, params: Params, caches: DerivedCaches, pool: ThreadPool, meter: ReadMeter
) -> tuple[list[Feature], dict[str, int]]:
    """Return the store's features, with their categories chosen or read from the cache.

    Also returns, by name of categorical feature, how many rows have a category that was left out.
    On a cluster, all workers must call this together.
    """
    stored = store.manifest.features
    features = [Feature(feature.name, feature.kind, is_text=feature.is_text) for feature in stored]
    columns = [column for column, feature in enumerate(features) if feature.is_category]
    if not columns:
        return features, {}
    limits = [params.category_limit(stored[column].name) for column in columns]
    parts = store.dictionaries(meter)
    communicator = pool.communicator

    def write(writer: PartWriter, index: int, own: _Summary | None = None) -> None:
        if own is None:
            own = _summarise(store, parts, columns[index])
        categories, unknown = _most_frequent(
            store,
            parts,
            column=columns[index],
            limit=limits[index],
            own=own,
            communicator=communicator,
        )
        text, lengths = pack_text(categories)
        arrays = {"text": text, "text_lengths": lengths, "unknown_rows": np.array([unknown])}
        writer.write((index, 0), arrays)

    def fill(writer: PartWriter) -> None:
        if communicator.size == 1:
            pool.map(partial(write, writer), range(len(columns)))
            return
        # All workers must merge their columns in the same order, so the threads only summarise.
        for first in range(0, len(columns), pool.count):
            batch = columns[first : first + pool.count]
            summaries = pool.map(partial(_summarise, store, parts), batch)
            for index, own in enumerate(summaries, first):
                write(writer, index, own)

    cache = caches.get("categories", limits, _FIELDS, fill)
    unknown_rows = {}
    for index, column in enumerate(columns):
        arrays = cache.read((index, 0))
        name = stored[column].name
        categories = unpack_text(arrays["text"], arrays["text_lengths"])
        features[column] = replace(features[column], categories=categories)
        unknown_rows[name] = int(arrays["unknown_rows"][0])
    return features, unknown_rows


def count_unknown(
    store: BlockStore,
    features: Sequence[Feature],
    columns: Sequence[int],
    meter: ReadMeter,
    communicator: Communicator = SINGLE_PROCESS,
) -> dict[str, int]:
    """Count, by name of categorical feature, the rows whose category the feature does not know.

    `columns` has each feature's column in `store`. The counts are summed over all workers.
    """
    categorical = {
        group_and_position(store, column): feature
        for feature, column in zip(features, columns, strict=True)
        if feature.has_codes
    }
    unknown = dict.fromkeys((feature.name for feature in categorical.values()), 0)
    parts = store.dictionaries(meter)
    read = lru_cache(1)(parts.read)
    blocks = store.blocks if categorical else []
    for block in blocks:
        # In order of column group, so that each tile is read once.
        for (group, position), feature in sorted(categorical.items()):
            dictionary, counts = tile_dictionary(read((block, group)), position)
            is_unknown = np.isnan(look_up(dictionary, feature.categories))
            unknown[feature.name] += int(counts[is_unknown].sum())
    totals = communicator.sum_in_place(np.array(list(unknown.values()), np.int64))
    return dict(zip(unknown, totals.tolist(), strict=True))


def _summarise(
    store: BlockStore, parts: PartReader, column: int, earlier: _Summary | None = None
) -> _Summary:
    """Summarise a column over this worker's blocks, continuing from `earlier` if it is given."""
    summary = earlier or _Summary()
    group, position = group_and_position(store, column)
    for block in store.blocks:
        dictionary, counts = tile_dictionary(parts.read((block, group)), position)
        present = np.flatnonzero(counts)  # In a filtered view, some values have no rows.
        of_block = _Summary(dictionary.take(wrap_numbers(present)), counts[present])
        summary = summary.merged(of_block, _summary_size(store))
    return summary


def _summary_size(store: BlockStore) -> int:
    return _SUMMARY_BLOCKS * store.manifest.block_size


def _most_frequent(
    store: BlockStore,
    parts: PartReader,
    column: int,
    limit: int,
    own: _Summary,
    communicator: Communicator,
) -> tuple[pa.Array, int]:
    """Return a column's `limit` most frequent categories, and how many rows have another one.

    `own` is this worker's summary of the column. The categories are sorted by their UTF-8 bytes.
    """
    merge = partial(_Summary.merged, size=_summary_size(store))
    summary: _Summary = communicator.allreduce(own, merge)
    if communicator.size > 1 and not summary.is_exact:
        # What a full summary drops depends on the order of merging, which must be the blocks'.
        summary = communicator.fold_in_rank_order(
            _Summary(), partial(_summarise, store, parts, column)
        )
    values, kept_counts = _ranked(summary.values, summary.counts, limit)
    values = values.take(pc.sort_indices(values))
    if summary.is_exact:
        return values, int(summary.counts.sum() - kept_counts.sum())
    # The summary's counts are too low, so the rows are counted in another pass.
    chosen = Feature("", FeatureKind.CATEGORY, values)
    unknown = count_unknown(store, [chosen], [column], parts.meter, communicator)
    return values, unknown[chosen.name]


def _ranked(values: pa.Array, counts: Array, limit: int) -> tuple[pa.Array, Array]:
    """Return the `limit` most frequent values and their counts. Ties go by UTF-8 bytes."""
    table = pa.RecordBatch.from_arrays([wrap_numbers(counts), values], ["count", "value"])
    order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])[:limit]
    return values.take(order), counts[unwrap_numbers(order)]
