"""Finding the columns that may owe their place in a store, or their type, to dropped rows."""

from collections.abc import Iterator

import pyarrow as pa

from ..format.manifest import LabelKind
from ..format.parts import ReadMeter
from ..format.tiles import tile_dictionary
from ..sources.delimited.inference import are_text
from ..store.block_store import BlockStore
from ..text import text_array


def empty_features(store: BlockStore) -> set[str]:
    """Return the features that have no value in any row."""
    return {feature.name for feature in store.manifest.features if feature.missing == store.rows}


def doubtful_texts(store: BlockStore) -> set[str]:
    """Return the features and the label that are text, although CSV of their values would not be.

    A column that really is text nearly always shows it in its first block.
    """
    manifest = store.manifest
    dictionaries = store.dictionaries(ReadMeter())

    def values_of(group: int, position: int) -> Iterator[pa.Array]:
        for block in store.blocks:
            yield tile_dictionary(dictionaries.read((block, group)), position)[0]

    doubtful = set()
    for group, columns in enumerate(store.groups):
        for position, feature in enumerate(manifest.features[columns.start : columns.stop]):
            is_inferred = feature.is_text and feature.name not in manifest.categorical
            if is_inferred and not are_text(values_of(group, position)):
                doubtful.add(feature.name)
    label = manifest.label
    if label.kind is LabelKind.TEXT and not are_text([text_array(label.classes)]):
        doubtful.add(label.name)
    return doubtful - empty_features(store)
