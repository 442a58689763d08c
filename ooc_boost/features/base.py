"""A model's features, and how they are matched to the columns of a store."""

import logging
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ooc_storage import (
    Allowance,
    Arrays,
    BlockStore,
    FeatureKind,
    PartKey,
    PrefetchingReader,
    ReadMeter,
    SortedTile,
    decode_tile,
    tile_dictionary,
)
from ooc_storage.errors import InputError, suggestion
from ooc_storage.text import look_up, text_array

from ..encoders.base import Encoder
from ..kernels.tiles import recode_column

log = logging.getLogger("ooc_boost")

NO_CATEGORIES = text_array([])
# A `Feature`, with its entries in the feature groups and in the masks of column sampling.
FEATURE_BYTES = 400


@dataclass(frozen=True)
class Feature:
    """One of a model's columns, or one of the features that its trees split on.

    A column without an `encoder` is both. Only one that is split natively has `categories`.
    """

    name: str
    kind: FeatureKind
    # In the order of their UTF-8 bytes. A category's code is its position.
    categories: pa.Array = field(default_factory=lambda: NO_CATEGORIES)
    # Says how to parse a value from a partition folder's name, which carries no type.
    is_text: bool = False
    encoder: Encoder | None = None

    @property
    def is_category(self) -> bool:
        """Whether the feature is categorical."""
        return self.kind is FeatureKind.CATEGORY

    @property
    def has_codes(self) -> bool:
        """Whether the trees split on sets of its categories."""
        return self.is_category and self.encoder is None


def are_numbered(features: Sequence[Feature]) -> bool:
    """Whether the features have the names of a matrix's columns: f0, f1, and so on."""
    return all(feature.name == f"f{at}" for at, feature in enumerate(features))


def group_and_position(store: BlockStore, column: int) -> tuple[int, int]:
    """Return the column group that holds a store's `column`, and its position in that group."""
    group = bisect_right(store.manifest.group_starts, column) - 1
    return group, column - store.groups[group].start


def find_columns(store: BlockStore, features: Mapping[str, FeatureKind]) -> list[int]:
    """Return the column of `store` that holds each feature, matched by name.

    Raises `InputError` if a feature is absent or of another kind. A column whose values are all
    missing matches any kind.
    """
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
    """Open a reader of the store's sorted tiles, keyed by (block, column group).

    Each block is stored with category codes of its own. The reader replaces them by the codes of
    `features`, and treats any other category as missing. `allowance` is the memory for resident
    tiles.
    """
    # For each column group, the categories of its categorical features, by position.
    vocabularies: list[dict[int, pa.Array]] = [{} for _ in store.groups]
    columns = find_columns(store, {feature.name: feature.kind for feature in features})
    for feature, column in zip(features, columns, strict=True):
        if feature.has_codes:
            group, position = group_and_position(store, column)
            vocabularies[group][position] = feature.categories

    def unpack(key: PartKey, arrays: Arrays) -> SortedTile:
        block, group = key
        tile = decode_tile(arrays, store.block_rows[block])
        for position, vocabulary in vocabularies[group].items():
            dictionary, _ = tile_dictionary(arrays, position)
            recode_column(tile, position, look_up(dictionary, vocabulary).copy())
        return tile

    return PrefetchingReader(store.tiles(meter), unpack, prefetch_bytes, allowance)


def announce_unknown(unknown_rows: Mapping[str, int], rows: int, where: str) -> None:
    """Log a warning for each feature that has rows with a category unknown to the model.

    `unknown_rows` counts such rows by feature name. `where` names the table, of `rows` rows.
    """
    for name, count in unknown_rows.items():
        if count:
            log.warning(
                "Column %r has a rare or unseen category in %s of the %s rows of %s (%.3g%%). "
                "It counts as missing there.",
                name,
                f"{count:,}",
                f"{rows:,}",
                where,
                100 * count / rows,
            )
