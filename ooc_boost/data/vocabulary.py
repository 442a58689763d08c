"""Choosing each text column's most frequent categories from the blocks' dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage.arrays import BLOCK_ROWS, Array, unwrap_numbers, wrap_numbers
from ooc_storage.caches import DerivedCaches
from ooc_storage.errors import ParameterError, suggestion
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import PartReader, PartWriter, ReadMeter
from ooc_storage.format.text import look_up, pack_text, text_array, unpack_text
from ooc_storage.format.tiles import DICTIONARY_FIELDS, tile_dictionary
from ooc_storage.store import BlockStore
from ooc_storage.workers import Workers

from ..params import Params
from .features import Feature, place_of

_FIELDS = {"text": "uint8", "text_lengths": "int64", "unknown_rows": "int64"}
# Counts are exact up to this many distinct values. Beyond, each is low by at most rows / this.
SUMMARY_SIZE = 2 * BLOCK_ROWS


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
    meter, store = ReadMeter(), store.whole
    text = store.tiles(meter, ["text"]).decoded_bytes
    values = store.tiles(meter, ["text_counts"]).decoded_bytes // 4
    held = min(int(values.sum(axis=0).max()), SUMMARY_SIZE + BLOCK_ROWS)
    return int(held * (160 + 4 * text.sum() / max(values.sum(), 1)) + 2 * text.max())


def training_features(
    store: BlockStore, params: Params, caches: DerivedCaches, workers: Workers, meter: ReadMeter
) -> tuple[list[Feature], dict[str, int]]:
    """The store's features, and how many rows have a category that a feature leaves out."""
    stored = store.manifest.features
    features = [Feature(feature.name, feature.kind, is_text=feature.is_text) for feature in stored]
    columns = [column for column, feature in enumerate(features) if feature.is_category]
    if not columns:
        return features, {}
    limits = [params.category_limit(stored[column].name) for column in columns]
    parts = store.tiles(meter, DICTIONARY_FIELDS)

    def write(writer: PartWriter, index: int) -> None:
        categories, unknown = _most_frequent(store, parts, columns[index], limits[index])
        text, lengths = pack_text(categories)
        arrays = {"text": text, "text_lengths": lengths, "unknown_rows": np.array([unknown])}
        writer.write((index, 0), arrays)

    def fill(writer: PartWriter) -> None:
        workers.map(partial(write, writer), range(len(columns)))

    cache = caches.get("categories", limits, _FIELDS, fill)
    unknown_rows = {}
    for index, column in enumerate(columns):
        arrays, name = cache.read((index, 0)), stored[column].name
        categories = unpack_text(arrays["text"], arrays["text_lengths"])
        features[column] = replace(features[column], categories=categories)
        unknown_rows[name] = int(arrays["unknown_rows"][0])
    return features, unknown_rows


def count_unknown(
    store: BlockStore, features: Sequence[Feature], columns: Sequence[int], meter: ReadMeter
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
    return unknown


def _dictionaries(
    store: BlockStore, parts: PartReader, column: int
) -> Iterator[tuple[pa.Array, Array]]:
    group, position = place_of(store, column)
    for block in store.blocks:
        dictionary, counts = tile_dictionary(parts.read((block, group)), position)
        present = np.flatnonzero(counts)  # A view's rows may lack some.
        yield dictionary.take(wrap_numbers(present)), counts[present]


def _most_frequent(
    store: BlockStore, parts: PartReader, column: int, limit: int
) -> tuple[pa.Array, int]:
    """By the Misra-Gries summary, merged in block order."""
    values, counts = text_array([]), np.empty(0, np.int64)
    is_exact = True
    for dictionary, block_counts in _dictionaries(store, parts, column):
        merged = pa.concat_arrays([values, dictionary]).dictionary_encode()
        weights = np.concatenate([counts, block_counts])
        values = merged.dictionary
        counts = np.bincount(unwrap_numbers(merged.indices), weights).astype(np.int64)
        if len(values) > SUMMARY_SIZE:
            values, counts = _ranked(values, counts, SUMMARY_SIZE + 1)
            values, counts, is_exact = values[:-1], counts[:-1] - counts[-1], False
    values, kept_counts = _ranked(values, counts, limit)
    values = values.take(pc.sort_indices(values))
    if is_exact:
        return values, int(counts.sum() - kept_counts.sum())
    chosen = Feature("", FeatureKind.CATEGORY, values)
    return values, count_unknown(store, [chosen], [column], parts.meter)[""]


def _ranked(values: pa.Array, counts: Array, limit: int) -> tuple[pa.Array, Array]:
    """The most frequent first, and ties by their UTF-8 bytes."""
    table = pa.RecordBatch.from_arrays([wrap_numbers(counts), values], ["count", "value"])
    order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])[:limit]
    return values.take(order), counts[unwrap_numbers(order)]
