"""A store's last block as rows again, for an append to complete."""

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.filter_columns import FilterValues, filter_fields, joined, unpack_filter_column
from ..format.manifest import TARGET_FIELDS, FeatureKind, LabelKind
from ..format.parts import ReadMeter
from ..format.tiles import decode_tile, tile_dictionary
from ..sources.rows import Rows
from ..store.block_store import BlockStore
from ..text import CodedText, text_array

# An append decodes the last block's tile, and sorts it again with the new rows.
LAST_TILE_COPIES = 6


class LastBlock(Rows):
    """Its targets and one column group's features, followed by the `later` rows."""

    def __init__(self, store: BlockStore, group: int | None, later: Rows) -> None:
        block = len(store.block_rows) - 1
        manifest = store.manifest
        self._rows = store.block_rows[block]
        self._later = later
        self.count = self._rows + later.count
        self._kinds = manifest.filter_columns
        fields = [*TARGET_FIELDS, *filter_fields(manifest.filter_columns)]
        self._target_arrays = store.targets(ReadMeter(), fields).read((block, 0))
        targets = store.unpack_targets(self._target_arrays)
        self._groups = targets.groups
        is_text = manifest.label.kind is LabelKind.TEXT
        classes = text_array(manifest.label.classes) if is_text else None
        self._targets = {manifest.label.name: _column(targets.labels, classes)}
        for name, values in (
            (manifest.weight, targets.weights),
            (manifest.base_margin, targets.base_margins),
        ):
            if name is not None and values is not None:
                self._targets[name] = wrap_numbers(values)
        self._features: dict[str, tuple[int, FeatureKind]] = {}
        if group is not None and group < len(store.groups):
            self._arrays = store.tiles(ReadMeter()).read((block, group))
            self._tile = decode_tile(self._arrays, self._rows)
            stored = map(manifest.features.__getitem__, store.groups[group])
            self._features = {f.name: (position, f.kind) for position, f in enumerate(stored)}

    def column(self, name: str) -> list[pa.Array]:
        return [self._stored(name), *self._later.column(name)]

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        return joined(
            unpack_filter_column(self._kinds, name, self._target_arrays),
            self._later.filter_values(name, kind),
        )

    def ids(self, name: str) -> Array:
        assert self._groups is not None
        return np.concatenate([self._groups, self._later.ids(name)])

    def _stored(self, name: str) -> pa.Array:
        if name not in self._features:
            return self._targets[name] if name in self._targets else pa.nulls(self._rows)
        position, kind = self._features[name]
        tile = self._tile
        values = np.full(self._rows, 0 if tile.zero_filled[position] else np.nan, np.float32)
        entries = slice(tile.starts[position], tile.ends[position])
        values[tile.rows[entries]] = tile.values[entries]
        is_coded = kind is FeatureKind.CATEGORY
        return _column(values, tile_dictionary(self._arrays, position)[0] if is_coded else None)


def _column(values: Array, dictionary: pa.Array | None) -> pa.Array:
    return wrap_numbers(values) if dictionary is None else CodedText(values, dictionary).to_arrow()
