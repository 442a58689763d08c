"""Hashes of a store's rows, which do not depend on the block that a row is in."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..format.manifest import LabelKind
from ..format.parts import ReadMeter
from ..format.several_labels import label_names
from ..runtime.hashing import add_numbers, add_text, add_words
from ..sources.stored_rows import RowReader
from ..store.block_store import BlockStore
from ..text import CodedText


class RowHashes(NamedTuple):
    """Three uint64 for each row. Each covers what the one before does, and more."""

    of_features: Array  # With the filter columns.
    with_targets: Array
    with_rests: Array


def hash_block(store: BlockStore, block: int, features: Collection[str]) -> RowHashes:
    """Hash the rows of a block that has some. Of the features, only the named ones count."""
    manifest = store.manifest
    rows = RowReader(store, ReadMeter()).rows(block)
    hashes = np.zeros(rows.count, np.uint64)
    rests = np.zeros(rows.count, np.uint64)

    def add_column(name: str, is_text: bool) -> None:
        if is_text:
            add_text(hashes, rows.coded(name))
            return
        numbers = rows.numbers(name)
        add_numbers(hashes, numbers)
        own_rests = rows.rests(name, numbers)
        if own_rests is not None:
            # A rest of 0 adds nothing, since a block in which all are 0 stores none.
            mixed = hashes.copy()
            add_numbers(mixed, own_rests)
            np.add(rests, mixed, out=rests, where=own_rests != 0)

    for feature in manifest.features:
        if feature.name in features:
            add_column(feature.name, is_text=feature.kind.is_coded)
    for name, kind in manifest.filter_columns.items():
        values = rows.filter_values(name, kind)
        if isinstance(values, CodedText):
            add_text(hashes, values)
        else:
            for part in values.T:
                add_numbers(hashes, part)
    of_features = hashes.copy()

    for name in label_names(manifest.label.name):
        add_column(name, is_text=manifest.label.kind is LabelKind.TEXT)
    for name in filter(None, (manifest.weight, manifest.base_margin)):
        add_numbers(hashes, rows.target(name, formula=None))
    if manifest.group is not None:
        add_words(hashes, rows.ids(manifest.group))
    return RowHashes(of_features, hashes, hashes ^ rests)
