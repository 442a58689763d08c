"""Hashes of a store's rows, which do not depend on the block that a row is in."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array, offsets_of
from ..format.manifest import FeatureKind, LabelKind
from ..runtime.jit import kernel
from ..sources.convert import to_coded_text
from ..store.block_store import BlockStore
from ..text import CodedText, by_code, pack_text
from .carryover import Piece
from .stored_rows import StoredRows

_u = np.uint64
_NAN_BITS = 0x7FF8000000000000


class RowHashes(NamedTuple):
    """Three uint64 for each row. Each covers what the one before does, and more."""

    of_features: Array  # With the filter columns.
    with_targets: Array
    with_rests: Array


def hash_block(store: BlockStore, block: int, features: Collection[str]) -> RowHashes:
    """Hash the rows of a block that has some. Of the features, only the named ones count."""
    manifest = store.manifest
    whole = Piece(block, [range(store.block_rows[block])])
    hashes = np.zeros(whole.count, np.uint64)
    rests = np.zeros(whole.count, np.uint64)

    def add_column(rows: StoredRows, name: str, is_text: bool) -> None:
        if is_text:
            _add_text(hashes, to_coded_text(rows.column(name), name))
            return
        numbers = rows.numbers(name)
        _add_numbers(hashes, numbers.astype(np.float64))
        own_rests = rows.rests(name, numbers)
        if own_rests is not None:
            # A rest of 0 adds nothing, since a block in which all are 0 stores none.
            mixed = hashes.copy()
            _add_numbers(mixed, own_rests.copy())
            np.add(rests, mixed, out=rests, where=own_rests != 0)

    for group, columns in enumerate(store.groups):
        rows = StoredRows(store, whole, group)
        for feature in manifest.features[columns.start : columns.stop]:
            if feature.name in features:
                add_column(rows, feature.name, is_text=feature.kind is FeatureKind.CATEGORY)
    for name, kind in manifest.filter_columns.items():
        values = rows.filter_values(name, kind)
        if isinstance(values, CodedText):
            _add_text(hashes, values)
        else:
            for part in values.T:
                _add_numbers(hashes, part.copy())
    of_features = hashes.copy()

    add_column(rows, manifest.label.name, is_text=manifest.label.kind is LabelKind.TEXT)
    for name in filter(None, (manifest.weight, manifest.base_margin)):
        _add_numbers(hashes, rows.numbers(name).astype(np.float64))
    if manifest.group is not None:
        _add_words(hashes, rows.ids(manifest.group))
    return RowHashes(of_features, hashes, hashes ^ rests)


def _add_text(hashes: Array, text: CodedText) -> None:
    _add_words(hashes, by_code(text.codes, _hashes_of(text.dictionary), null=_NAN_BITS))


def _hashes_of(dictionary: pa.Array) -> Array:
    data, lengths = pack_text(dictionary)
    hashes = np.empty(len(dictionary), np.uint64)
    _hash_strings(data.copy(), offsets_of(lengths), hashes)  # A read-only one would compile anew.
    return hashes


def _add_numbers(hashes: Array, numbers: Array) -> None:
    """Add float64 `numbers`, which are overwritten. All NaN are alike, and so are both zeros."""
    numbers += 0.0
    numbers[np.isnan(numbers)] = np.nan
    _add_words(hashes, numbers.view(np.uint64))


@kernel
def _mixed(word: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    word = (word + _u(1)) * _u(0x9E3779B97F4A7C15)
    word = (word ^ word >> _u(30)) * _u(0xBF58476D1CE4E5B9)
    word = (word ^ word >> _u(27)) * _u(0x94D049BB133111EB)
    return word ^ word >> _u(31)


@kernel
def _add_words(hashes: Array, words: Array) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mixed(hashes[row] ^ words[row])


@kernel
def _hash_strings(data: Array, bounds: Array, out: Array) -> None:
    for string in range(len(out)):
        word = _u(0)
        for at in range(bounds[string], bounds[string + 1]):
            word = (word ^ _u(data[at])) * _u(0x100000001B3) + _u(1)
        out[string] = _mixed(word)
