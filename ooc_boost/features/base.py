"""A model's features, and a store's tiles as those features see them."""

import logging
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.buffers.residency import Allowance
from ooc_storage.errors import InputError, suggestion
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import Arrays, PartKey, ReadMeter
from ooc_storage.format.text import look_up, text_array
from ooc_storage.format.tiles import SortedTile, decode_tile, tile_dictionary
from ooc_storage.store.block_store import BlockStore

from ..kernels.tiles import recode_column

log = logging.getLogger("ooc_boost")

NO_CATEGORIES = text_array([])


@dataclass(frozen=True)
class Feature:
    name: str
    kind: FeatureKind
    # In the order of their UTF-8 bytes. A category's code is its position.
    categories: pa.Array = field(default_factory=lambda: NO_CATEGORIES)
    is_text: bool = False  # Says how to read it from a folder's name, which has no type.

    @property
    def is_category(self) -> bool:
        return self.kind is FeatureKind.CATEGORY


def place_of(store: BlockStore, column: int) -> tuple[int, int]:
    """A stored column's group, and its position in that group."""
    group = bisect_right(store.manifest.group_starts, column) - 1
    return group, column - store.groups[group].start


def find_columns(store: BlockStore, features: Mapping[str, FeatureKind]) -> list[int]:
    """Where each feature is in `store`, matched by name."""
    stored = store.manifest.features
    columns = {feature.name: column for column, feature in enumerate(stored)}
    where = store.whole.description
    for name, kind in features.items():
        if name not in columns:
            raise InputError(f"The feature {name!r} is not in {where}.{suggestion(name, columns)}")
        found = stored[columns[name]]
        if found.kind is not kind and found.missing < store.rows:
            raise InputError(
                f"The feature {name!r} is a {kind} in training, but a {found.kind} in {where}. "
                "Build both with the same column types and --categorical options."
            )
    return [columns[name] for name in features]


def sorted_tiles(
    store: BlockStore,
    features: Sequence[Feature],
    meter: ReadMeter,
    prefetch_bytes: int,
    allowance: Allowance | None = None,
) -> PrefetchingReader[SortedTile]:
    """The store's tiles, with each block's own category codes replaced by the features'."""
    vocabularies: list[dict[int, pa.Array]] = [{} for _ in store.groups]
    columns = find_columns(store, {feature.name: feature.kind for feature in features})
    for feature, column in zip(features, columns, strict=True):
        if feature.is_category:
            group, position = place_of(store, column)
            vocabularies[group][position] = feature.categories

    def unpack(key: PartKey, arrays: Arrays) -> SortedTile:
        tile = decode_tile(arrays, store.block_rows[key[0]])
        for position, vocabulary in vocabularies[key[1]].items():
            dictionary, _ = tile_dictionary(arrays, position)
            recode_column(tile, position, look_up(dictionary, vocabulary).copy())
        return tile

    return PrefetchingReader(store.tiles(meter), unpack, prefetch_bytes, allowance)


def announce_unknown(unknown_rows: Mapping[str, int], rows: int, where: str) -> None:
    for name, count in unknown_rows.items():
        if count:
            log.warning(
                "Column %r has a rare or unseen category in %s of the %s rows of %s (%.3g%%). "
                "It counts as missing there.",
                *(name, f"{count:,}", f"{rows:,}", where, 100 * count / rows),
            )
