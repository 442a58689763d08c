"""Choosing each text column's most frequent categories from the blocks' dictionaries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage.arrays import BLOCK_ROWS, Array, unwrap_numbers, wrap_numbers
from ooc_storage.errors import ParameterError, suggestion
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import PartReader, PartWriter, ReadMeter
from ooc_storage.format.text import look_up, pack_text, unpack_text
from ooc_storage.format.tiles import DICTIONARY_FIELDS, tile_dictionary
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.runtime.thread_pool import ThreadPool
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.caches import DerivedCaches

from ..params import Params
from .base import NO_CATEGORIES, Feature, place_of

_FIELDS = {"text": "uint8", "text_lengths": "int64", "unknown_rows": "int64"}
# Counts are exact up to this many distinct values. Beyond, each is low by at most rows / this.
SUMMARY_SIZE = 2 * BLOCK_ROWS


class _Summary(NamedTuple):
    """Misra and Gries's, of how often the most frequent values occur."""

    values: pa.Array = NO_CATEGORIES
    counts: Array = np.empty(0, np.int64)
    is_exact: bool = True

    def merged(self, later: "_Summary") -> "_Summary":
        merged = pa.concat_arrays([self.values, later.values]).dictionary_encode()
        values = merged.dictionary
        weights = np.concatenate([self.counts, later.counts])
        counts = np.bincount(unwrap_numbers(merged.indices), weights).astype(np.int64)
        if len(values) <= SUMMARY_SIZE:
            return _Summary(values, counts, self.is_exact and later.is_exact)
        values, counts = _ranked(values, counts, SUMMARY_SIZE + 1)
        return _Summary(values[:-1], counts[:-1] - counts[-1], False)


def check_category_limits(features: Mapping[str, FeatureKind], params: Params) -> None:
    names = [name for name, kind in features.items() if kind is FeatureKind.CATEGORY]
    for name in params.max_categories if isinstance(params.max_categories, dict) else ():
        if name not in names:
            raise ParameterError(
                f"max_categories names {name!r}, which is not a categorical feature."
                + suggestion(name, names)
            )


def thread_bytes(store: BlockStore) -> int:
    """What choosing one column's categories may take: copies of the summary and of a block's."""
    meter = ReadMeter()
    store = store.whole
    text = store.tiles(meter, ["text"]).decoded_bytes
    values = store.tiles(meter, ["text_counts"]).decoded_bytes // 4
    held = min(int(values.sum(axis=0).max()), SUMMARY_SIZE + BLOCK_ROWS)
    return int(held * (160 + 4 * text.sum() / max(values.sum(), 1)) + 2 * text.max())


def training_features(
    store: BlockStore, params: Params, caches: DerivedCaches, pool: ThreadPool, meter: ReadMeter
) -> tuple[list[Feature], dict[str, int]]:
    """The store's features, and how many rows have a category that a feature leaves out."""
    stored = store.manifest.features
    features = [Feature(feature.name, feature.kind, is_text=feature.is_text) for feature in stored]
    columns = [column for column, feature in enumerate(features) if feature.is_category]
    if not columns:
        return features, {}
    limits = [params.category_limit(stored[column].name) for column in columns]
    parts = store.tiles(meter, DICTIONARY_FIELDS)
    communicator = pool.communicator

    def write(writer: PartWriter, index: int, own: _Summary | None = None) -> None:
        own = own or _summarise(store, parts, columns[index])
        categories, unknown = _most_frequent(
            store, parts, columns[index], limits[index], own, communicator
        )
        text, lengths = pack_text(categories)
        arrays = {"text": text, "text_lengths": lengths, "unknown_rows": np.array([unknown])}
        writer.write((index, 0), arrays)

    def fill(writer: PartWriter) -> None:
        if communicator.size == 1:
            pool.map(partial(write, writer), range(len(columns)))
            return
        # The workers must put their columns together in the same order.
        for first in range(0, len(columns), pool.count):
            wave = pool.map(partial(_summarise, store, parts), columns[first:][: pool.count])
            for index, own in enumerate(wave, first):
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
    """How many rows of another store have a category that the feature does not know."""
    places = {
        place_of(store, column): feature
        for feature, column in zip(features, columns, strict=True)
        if feature.is_category
    }
    unknown = dict.fromkeys((feature.name for feature in places.values()), 0)
    parts = store.tiles(meter, DICTIONARY_FIELDS)
    read = lru_cache(1)(parts.read)
    for block in store.blocks if places else ():
        for (group, position), feature in sorted(places.items()):
            dictionary, counts = tile_dictionary(read((block, group)), position)
            is_unknown = np.isnan(look_up(dictionary, feature.categories))
            unknown[feature.name] += int(counts[is_unknown].sum())
    totals = communicator.sum_in_place(np.array([*unknown.values()], np.int64))
    return dict(zip(unknown, totals.tolist(), strict=True))


def _summarise(
    store: BlockStore, parts: PartReader, column: int, earlier: _Summary | None = None
) -> _Summary:
    summary = earlier or _Summary()
    group, position = place_of(store, column)
    for block in store.blocks:
        dictionary, counts = tile_dictionary(parts.read((block, group)), position)
        present = np.flatnonzero(counts)  # A view's rows may lack some.
        summary = summary.merged(_Summary(dictionary.take(wrap_numbers(present)), counts[present]))
    return summary


def _most_frequent(
    store: BlockStore,
    parts: PartReader,
    column: int,
    limit: int,
    own: _Summary,
    communicator: Communicator,
) -> tuple[pa.Array, int]:
    """The categories, and how many rows have others."""
    summary: _Summary = communicator.allreduce(own, _Summary.merged)
    if communicator.size > 1 and not summary.is_exact:
        # What a full summary drops depends on the order of merging, which must be the blocks'.
        summary = communicator.fold_in_rank_order(
            _Summary(), partial(_summarise, store, parts, column)
        )
    values, kept_counts = _ranked(summary.values, summary.counts, limit)
    values = values.take(pc.sort_indices(values))
    if summary.is_exact:
        return values, int(summary.counts.sum() - kept_counts.sum())
    chosen = Feature("", FeatureKind.CATEGORY, values)
    return values, count_unknown(store, [chosen], [column], parts.meter, communicator)[""]


def _ranked(values: pa.Array, counts: Array, limit: int) -> tuple[pa.Array, Array]:
    """The most frequent first, and ties by their UTF-8 bytes."""
    table = pa.RecordBatch.from_arrays([wrap_numbers(counts), values], ["count", "value"])
    order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])[:limit]
    return values.take(order), counts[unwrap_numbers(order)]
