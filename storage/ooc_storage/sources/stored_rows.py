"""Decoding a store's rows, so that they can be read as a source's are."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.filter_columns import FilterValues, joined, taken, unpack_filter_column
from ..format.grids import Arrays
from ..format.manifest import LABEL_RESTS, FeatureKind, LabelKind
from ..format.parts import ReadMeter
from ..format.rests import REST_FIELDS, tile_rests
from ..format.several_labels import label_names
from ..format.tiles import TILE_FIELDS, SortedTile, decode_tile, tile_dictionary
from ..store.block_store import BlockStore, Targets
from ..store.formulas import Formula
from ..text import CodedText, text_array
from .rows import Rows

_ALL_ROWS = slice(None)


class RowReader:
    """Reads the blocks of a store or a view as `Rows`. Any thread may use it."""

    def __init__(self, store: BlockStore, meter: ReadMeter) -> None:
        self._store = store
        self.whole = store.whole
        self.tiles = self.whole.tiles(meter, [*TILE_FIELDS, *REST_FIELDS])
        self.targets = self.whole.targets(meter, self.whole.grid("targets").fields)

    def rows(self, block: int, some: Array | slice = _ALL_ROWS) -> "StoredRows":
        """Return a block's rows, or `some` of them. Nothing is read until a column is asked for."""
        return StoredRows(self, block, self._store.chosen_rows(block)[some])


class StoredRows(Rows):
    """The rows at some `offsets` of a block. A column that the store does not have is null.

    It holds one tile at a time, so ask for the features in the store's order.
    """

    def __init__(self, reader: RowReader, block: int, offsets: Array) -> None:
        self.count = len(offsets)
        self._reader = reader
        self._store = reader.whole
        self._manifest = reader.whole.manifest
        self._block = block
        self._offsets = offsets
        self._group: int | None = None  # That of the tile in hand.
        self._tile_arrays: Arrays = {}

    def column(self, name: str) -> list[pa.Array]:
        manifest = self._manifest
        place = self._store.feature_places.get(name)
        if place is not None and place.kind.is_coded:
            return [self.coded(name).to_arrow()]
        if place is not None:
            return [wrap_numbers(self._values(name))]
        if name == manifest.label.name and manifest.label.kind is LabelKind.TEXT:
            return [CodedText(self._targets.labels, text_array(manifest.label.classes)).to_arrow()]
        if name in (*label_names(manifest.label.name), manifest.weight, manifest.base_margin):
            return [wrap_numbers(self.target(name, formula=None))]
        return [pa.nulls(self.count)]

    def target(self, name: str, formula: Formula | None) -> Array:
        manifest = self._manifest
        targets = self._targets
        labels = label_names(manifest.label.name)
        if name in labels:
            return targets.of_label(labels.index(name)).labels
        numbers = {manifest.base_margin: targets.base_margins, manifest.weight: targets.weights}[
            name
        ]
        assert numbers is not None
        return numbers

    def coded(self, name: str) -> CodedText:
        place = self._store.feature_places.get(name)
        if place is None or not place.kind.is_coded:
            return super().coded(name)
        codes = self._values(name)
        dictionary, _ = tile_dictionary(self._tile_arrays, place.position)
        return CodedText(codes, dictionary)

    def rests(self, name: str, numbers: Array) -> Array | None:
        place = self._store.feature_places.get(name)
        if place is None:
            is_label = name == self._manifest.label.name
            rests = self._target_arrays.get(LABEL_RESTS, np.empty(0)) if is_label else np.empty(0)
            return rests[self._offsets] if rests.size else None
        tile = self._tile(place.group)
        sorted_rests = tile_rests(self._tile_arrays, place.position)
        if sorted_rests is None:
            return None
        rests = np.zeros(tile.row_count)
        present = slice(tile.starts[place.position], tile.present_ends[place.position])
        rests[tile.rows[present]] = sorted_rests
        return rests[self._offsets]

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        whole = unpack_filter_column(self._manifest.filter_columns, name, self._target_arrays)
        return taken(whole, self._offsets)

    def ids(self, name: str) -> Array:
        assert self._targets.groups is not None
        return self._targets.groups

    @cached_property
    def _target_arrays(self) -> Arrays:
        return self._reader.targets.read((self._block, 0))

    @cached_property
    def _targets(self) -> Targets:
        return self._store.unpack_targets(self._target_arrays).part(self._offsets)

    def _tile(self, group: int) -> SortedTile:
        if group != self._group:
            self._tile_arrays = {}  # Freed before the next is read.
            self._tile_arrays = self._reader.tiles.read((self._block, group))
            self._group = group
        return decode_tile(self._tile_arrays, self._store.block_rows[self._block])

    def _values(self, name: str) -> Array:
        """Return a feature's float32 values or codes, in row order."""
        group, position, _ = self._store.feature_places[name]
        tile = self._tile(group)
        default = 0 if tile.zero_filled[position] else np.nan
        values = np.full(tile.row_count, default, np.float32)
        entries = slice(tile.starts[position], tile.ends[position])
        values[tile.rows[entries]] = tile.values[entries]
        return values[self._offsets]


class JoinedRows(Rows):
    """Several runs of rows, one after another. At least one must have rows."""

    def __init__(self, runs: Sequence[Rows]) -> None:
        self._runs = [run for run in runs if run.count]
        self.count = sum(run.count for run in runs)

    def column(self, name: str) -> list[pa.Array]:
        return [piece for run in self._runs for piece in run.column(name)]

    def target(self, name: str, formula: Formula | None) -> Array:
        return np.concatenate([run.target(name, formula) for run in self._runs])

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
