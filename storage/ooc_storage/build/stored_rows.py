"""Decoding some of a store's rows, so that they can be sorted into a block again."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.filter_columns import FilterValues, joined, taken, unpack_filter_column
from ..format.manifest import LABEL_RESTS, FeatureKind, LabelKind
from ..format.parts import ReadMeter
from ..format.rests import REST_FIELDS, tile_rests
from ..format.tiles import TILE_FIELDS, decode_tile, tile_dictionary
from ..sources.rows import Rows
from ..store.block_store import BlockStore
from ..text import CodedText, text_array
from .carryover import Piece


class StoredRows(Rows):
    """A piece of a store's block, with its targets, its filter columns and one column group.

    Any other column is null. `group` is None for no features.
    """

    def __init__(self, store: BlockStore, piece: Piece, group: int | None) -> None:
        self.count = piece.count
        self._manifest = store.manifest
        self._rows = piece.rows
        self._block_rows = store.block_rows[piece.block]
        self._target_arrays = store.stored_parts("targets").read((piece.block, 0))
        self._targets = store.unpack_targets(self._target_arrays).part(self._rows)
        self._features: dict[str, tuple[int, FeatureKind]] = {}  # With their positions in the tile.
        if group is not None and group < len(store.groups):
            tiles = store.tiles(ReadMeter(), [*TILE_FIELDS, *REST_FIELDS])
            self._tile_arrays = tiles.read((piece.block, group))
            self._tile = decode_tile(self._tile_arrays, self._block_rows)
            for position, column in enumerate(store.groups[group]):
                feature = store.manifest.features[column]
                self._features[feature.name] = (position, feature.kind)

    def column(self, name: str) -> list[pa.Array]:
        manifest = self._manifest
        targets = self._targets
        if name in self._features:
            return [self._feature(name)]
        if name == manifest.label.name and manifest.label.kind is LabelKind.TEXT:
            return [CodedText(targets.labels, text_array(manifest.label.classes)).to_arrow()]
        numbers = {
            manifest.base_margin: targets.base_margins,
            manifest.weight: targets.weights,
            manifest.label.name: targets.labels,
        }.get(name)
        return [pa.nulls(self.count) if numbers is None else wrap_numbers(numbers)]

    def rests(self, name: str, numbers: Array) -> Array | None:
        if name not in self._features:
            rests = self._target_arrays.get(LABEL_RESTS, np.empty(0))
            return rests[self._rows] if name == self._manifest.label.name and rests.size else None
        position, _ = self._features[name]
        sorted_rests = tile_rests(self._tile_arrays, position)
        if sorted_rests is None:
            return None
        tile = self._tile
        rests = np.zeros(self._block_rows)
        rests[tile.rows[tile.starts[position] : tile.present_ends[position]]] = sorted_rests
        return rests[self._rows]

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        whole = unpack_filter_column(self._manifest.filter_columns, name, self._target_arrays)
        return taken(whole, self._rows)

    def ids(self, name: str) -> Array:
        assert self._targets.groups is not None
        return self._targets.groups

    def _feature(self, name: str) -> pa.Array:
        """Return a feature's values in row order, with categories as text."""
        position, kind = self._features[name]
        tile = self._tile
        default = 0 if tile.zero_filled[position] else np.nan
        values = np.full(self._block_rows, default, np.float32)
        entries = slice(tile.starts[position], tile.ends[position])
        values[tile.rows[entries]] = tile.values[entries]
        if kind is not FeatureKind.CATEGORY:
            return wrap_numbers(values[self._rows])
        dictionary, _ = tile_dictionary(self._tile_arrays, position)
        return CodedText(values[self._rows], dictionary).to_arrow()


class JoinedRows(Rows):
    """Several runs of rows, one after another. At least one must have rows."""

    def __init__(self, runs: Sequence[Rows]) -> None:
        self._runs = [run for run in runs if run.count]
        self.count = sum(run.count for run in runs)

    def column(self, name: str) -> list[pa.Array]:
        return [piece for run in self._runs for piece in run.column(name)]

    def rests(self, name: str, numbers: Array) -> Array | None:
        rests = np.zeros(self.count)
        start = 0
        for run in self._runs:
            own = slice(start, start + run.count)
            own_rests = run.rests(name, numbers[own])
            if own_rests is not None:
                rests[own] = own_rests
            start = own.stop
        return rests if rests.any() else None

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        return joined([run.filter_values(name, kind) for run in self._runs])

    def ids(self, name: str) -> Array:
        return np.concatenate([run.ids(name) for run in self._runs])
