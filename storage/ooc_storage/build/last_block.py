"""Decoding a store's last block back into rows, so that an append can fill it up."""

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.filter_columns import FilterValues, filter_fields, joined, unpack_filter_column
from ..format.manifest import TARGET_FIELDS, FeatureKind, LabelKind, Manifest
from ..format.parts import ReadMeter
from ..format.tiles import decode_tile, tile_dictionary
from ..sources.rows import Rows
from ..store.block_store import BlockStore, Targets
from ..text import CodedText, text_array

# An append decodes the last block's tile, and sorts it again with the new rows.
LAST_TILE_COPIES = 6


class LastBlock(Rows):
    """The rows of a store's last block, followed by the new rows that go into the same block.

    Of the stored rows, only the targets, the filter columns and one column group are read. Any
    other column is null in them.

    Args:
        store: The store that is being appended to.
        group: The column group to read, or None for no features.
        later: The new rows.
    """

    def __init__(self, store: BlockStore, group: int | None, later: Rows) -> None:
        block = len(store.block_rows) - 1
        manifest = store.manifest
        self._stored_rows = store.block_rows[block]
        self._later = later
        self.count = self._stored_rows + later.count

        self._filter_columns = manifest.filter_columns
        fields = [*TARGET_FIELDS, *filter_fields(manifest.filter_columns)]
        self._target_arrays = store.targets(ReadMeter(), fields).read((block, 0))
        targets = store.unpack_targets(self._target_arrays)
        self._group_ids = targets.groups
        self._target_columns = _target_columns(manifest, targets)

        self._features: dict[str, tuple[int, FeatureKind]] = {}  # With their positions in the tile.
        if group is not None and group < len(store.groups):
            self._tile_arrays = store.tiles(ReadMeter()).read((block, group))
            self._tile = decode_tile(self._tile_arrays, self._stored_rows)
            for position, column in enumerate(store.groups[group]):
                feature = manifest.features[column]
                self._features[feature.name] = (position, feature.kind)

    def column(self, name: str) -> list[pa.Array]:
        if name in self._features:
            stored = self._decode_feature(name)
        elif name in self._target_columns:
            stored = self._target_columns[name]
        else:
            stored = pa.nulls(self._stored_rows)
        return [stored, *self._later.column(name)]

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        stored = unpack_filter_column(self._filter_columns, name, self._target_arrays)
        return joined(stored, self._later.filter_values(name, kind))

    def ids(self, name: str) -> Array:
        assert self._group_ids is not None
        return np.concatenate([self._group_ids, self._later.ids(name)])

    def _decode_feature(self, name: str) -> pa.Array:
        """Return a feature's stored values in row order, with categories as text."""
        position, kind = self._features[name]
        tile = self._tile
        default = 0 if tile.zero_filled[position] else np.nan
        values = np.full(self._stored_rows, default, np.float32)
        entries = slice(tile.starts[position], tile.ends[position])
        values[tile.rows[entries]] = tile.values[entries]
        if kind is not FeatureKind.CATEGORY:
            return wrap_numbers(values)
        dictionary, _ = tile_dictionary(self._tile_arrays, position)
        return CodedText(values, dictionary).to_arrow()


def _target_columns(manifest: Manifest, targets: Targets) -> dict[str, pa.Array]:
    """Return a block's labels, weights and base margins as Arrow columns, by name."""
    if manifest.label.kind is LabelKind.TEXT:
        labels = CodedText(targets.labels, text_array(manifest.label.classes)).to_arrow()
    else:
        labels = wrap_numbers(targets.labels)
    columns = {manifest.label.name: labels}
    if manifest.weight is not None and targets.weights is not None:
        columns[manifest.weight] = wrap_numbers(targets.weights)
    if manifest.base_margin is not None and targets.base_margins is not None:
        columns[manifest.base_margin] = wrap_numbers(targets.base_margins)
    return columns
