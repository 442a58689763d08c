"""Writing a build's jobs as parts, and gathering what the manifest says of them."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import StorageError, listing
from ..format.classes import Labels
from ..format.filter_columns import filter_fields, pack_filter_column, taken
from ..format.grouping import GroupCheck
from ..format.manifest import TARGET_FIELDS, FeatureKind, Manifest, SourceRecord, StoredFeature
from ..format.parts import Arrays, PartKey, PartReader, PartWriter, ReadMeter
from ..format.tiles import LAYOUT_WIDTH, TILE_FIELDS
from ..fs.paths import AnyPath
from ..sources.base import Source
from ..sources.convert import merges_values
from ..sources.rows import Rows
from ..sources.targets import RowTargets, TargetAccumulator
from ..store.block_store import BlockStore
from ..text import pack_text, unpack_text
from .encoding import encode_rows
from .jobs import Job, PartId
from .last_block import LastBlock
from .layout import Layout

log = logging.getLogger("ooc_boost")

# A part's record, while the index is being gathered.
PART_RECORD_BYTES = 600
# A filter column's value or a group's id, while it is converted and compressed.
FILTER_VALUE_BYTES = 64
_BESIDE_LABEL = ("weight", "base_margin", "group")


class _TileNotes(NamedTuple):
    missing: list[int]
    zeros: list[int]
    merged: list[str]  # Features in which float32 made distinct values equal.


class Receipt(NamedTuple):
    """What a writer has written and counted, for the one that will finish the store."""

    tiles: bytes
    targets: bytes
    accumulator: TargetAccumulator
    block_rows: dict[int, int]
    counts: Array
    merged: set[str]


class BlockWriter:
    """Any thread may write or recover."""

    def __init__(
        self,
        source: Source,
        layout: Layout,
        folder: AnyPath,
        shards: Sequence[Path],
        group_check: GroupCheck,
        is_flushed: bool,
    ) -> None:
        self._folder = folder
        self.accumulator = TargetAccumulator(layout.targets, source.description)
        self._groups = group_check
        self.finished: set[PartId] = set()  # What was recovered.
        self._layout = layout
        self._shards = shards
        self._tiles = PartWriter(
            folder / "tiles",
            TILE_FIELDS,
            [s / folder.base_name / "tiles" for s in shards],
            is_flushed,
        )
        self._targets = PartWriter(
            folder / "targets",
            TARGET_FIELDS | filter_fields(layout.targets.filter_columns),
            (),
            is_flushed,
        )
        self._folders = [folder.base_name]
        self._block_rows: dict[int, int] = {}
        self._counts = np.zeros((2, len(layout.features)), np.int64)  # Missing values, and zeros.
        self._may_merge = {
            name
            for name, kind in layout.features.items()
            if kind is not FeatureKind.CATEGORY
            and source.columns[name].element is None
            and layout.stored_entries is None
        }
        self._merged: set[str] = set()
        self._lock = threading.Lock()

    def begin(self) -> None:
        self._tiles.begin()
        self._targets.begin()
        if self._layout.earlier is not None:
            self._take_over(self._layout.earlier)

    def receipt(self) -> Receipt:
        grids = bytes(self._tiles.written), bytes(self._targets.written)
        return Receipt(*grids, self.accumulator, self._block_rows, self._counts, self._merged)

    def absorb(self, receipt: Receipt) -> None:
        self._tiles.written += receipt.tiles
        self._targets.written += receipt.targets
        self.accumulator.absorb(receipt.accumulator)
        self._block_rows |= receipt.block_rows
        self._counts += receipt.counts
        self._merged |= receipt.merged

    def group_adder(self) -> Callable[[int], None]:
        """For the check of groups, which no receipt has room for: reads a block's ids back."""
        grid = self._folder / "targets"
        homes = [self._folder / "targets"] * len(self._folders)
        parts = PartReader(
            grid, self._targets.finish(), ReadMeter(), StorageError, [homes], ["group"]
        )
        return lambda block: self._groups.add(block, parts.read((block, 0))["group"])

    def leftovers(self) -> list[PartId]:
        """The parts that an unfinished build began."""
        return [*((block, None) for block, _ in self._targets.found()), *self._tiles.found()]

    def recover(self, block: int, group: int | None) -> int:
        """Take over a leftover if it is whole, and return its bytes."""
        found = (self._targets if group is None else self._tiles).recover((block, group or 0))
        if found is None:
            return 0
        arrays, notes, size = found
        if group is None:
            classes = unpack_text(arrays["text"], arrays["text_lengths"])
            others = [arrays[name] if arrays[name].size else None for name in _BESIDE_LABEL]
            targets = RowTargets(arrays["label"], classes, others[0], others[1], others[2], None)
            self._count_targets(block, targets, notes)
        else:
            self._count_tile(group, _TileNotes(*notes))
        self.finished.add((block, group))
        return size

    def _take_over(self, store: BlockStore) -> None:
        """Start from the store's full blocks. Its last, if short, is written again."""
        layout = self._layout
        full = layout.first_block
        grids = store.tiles(ReadMeter()), store.targets(ReadMeter())
        used = np.union1d(*(parts.origins[:full] for parts in grids))
        self._folders[:0] = [store.manifest.data_folders[origin] for origin in used]
        for writer, parts in zip((self._tiles, self._targets), grids, strict=True):
            writer.inherit(parts, full, used)
        self._block_rows |= dict(enumerate(store.block_rows[:full]))
        self.accumulator.continue_from(store.manifest.label, sum(store.block_rows[full:]))
        for block in range(0 if store.manifest.group is None else full):
            self._groups.add(block, grids[1].read((block, 0))["group"])
        features = store.manifest.features
        self._counts[:, : len(features)] += np.transpose([(f.missing, f.zeros) for f in features])
        for group in range(len(store.groups) if full < len(store.block_rows) else 0):
            tile = encode_rows(LastBlock(store, group, Rows([])), layout.features_of(group))
            self._counts[:, layout.groups[group]] -= tile.missing, tile.zeros

    def write_new_columns(self, store: BlockStore) -> None:
        """They are missing in every row of the blocks that were taken over."""
        for group in range(len(store.groups), len(self._layout.groups)):
            width = len(self._layout.groups[group])
            for block in range(self._layout.first_block):
                if (block, group) not in self.finished:
                    notes = _TileNotes([store.block_rows[block]] * width, [0] * width, [])
                    self._put((block, group), {"layout": np.zeros((width, LAYOUT_WIDTH))}, notes)

    def write(self, job: Job) -> None:
        layout = self._layout
        rows = job.rows
        chosen = None
        if layout.earlier is not None and job.block < len(layout.earlier.block_rows):
            rows = LastBlock(layout.earlier, job.group, rows)
        if job.with_targets:
            chosen = self._write_targets(job.block, rows)
        elif layout.targets.drop_missing_labels:
            chosen = layout.targets.labelled(rows)
        if job.group is not None and not self.accumulator.failed:
            features = layout.features_of(job.group)
            tile = encode_rows(rows, features, chosen)
            unsure = (name for name in features if name in self._may_merge)
            merged = [n for n in unsure if n in self._merged or merges_values(job.rows.column(n))]
            notes = _TileNotes(tile.missing.tolist(), tile.zeros.tolist(), merged)
            self._put((job.block, job.group), tile.arrays, notes)

    def check_targets(self, check_labels: Callable[[Labels], object]) -> None:
        """Once every block's targets are in."""
        self.accumulator.summary()
        self._groups.finish()
        if not self.accumulator.has_weightless_rows:  # Those may have any label.
            check_labels(self.accumulator.labels_so_far())

    def finish(self, sources: Sequence[SourceRecord]) -> Manifest:
        layout = self._layout
        label = self.accumulator.summary()
        self.accumulator.announce_dropped()
        if self._merged:
            log.warning(
                "float32 makes distinct values of %s equal: it keeps 7 digits, or 128 s of a "
                "current timestamp. Exclude an id or make it categorical; shift others to zero.",
                listing(name for name in layout.features if name in self._merged),
            )
        counts = zip(layout.features.items(), *self._counts.tolist(), strict=True)
        return Manifest(
            data_folders=self._folders,
            shard_dirs=[str(shard) for shard in self._shards],
            input_rows=layout.first_row + self.accumulator.rows + self.accumulator.unlabelled,
            block_rows=[self._block_rows[block] for block in range(len(self._block_rows))],
            features=[
                StoredFeature(name, kind, name in layout.texts, missing, zeros)
                for (name, kind), missing, zeros in counts
            ],
            group_starts=[group.start for group in layout.groups],
            label=label,
            weight=layout.targets.weight,
            base_margin=layout.targets.base_margin,
            group=layout.targets.group,
            filter_columns=layout.targets.filter_columns,
            ignored=layout.ignored,
            takes_new_columns=layout.takes_new_columns,
            is_sparse=layout.stored_entries is not None,
            sources=[*layout.earlier_sources, *sources],
            tiles=self._tiles.finish(),
            targets=self._targets.finish(),
            block_size=layout.block_size,
        )

    def _write_targets(self, block: int, rows: Rows) -> Array | None:
        """The result is the rows that have a label."""
        targets = self._layout.targets.read(rows)
        filter_columns = self._layout.targets.filter_columns
        self._count_targets(block, targets, rows.count)
        others = zip(_BESIDE_LABEL, targets[2:], strict=False)
        arrays: Arrays = {"label": targets.labels} | {n: a for n, a in others if a is not None}
        for name, kind in filter_columns.items():
            arrays |= pack_filter_column(
                filter_columns, name, taken(rows.filter_values(name, kind), targets.chosen)
            )
        if targets.classes is not None:
            arrays["text"], arrays["text_lengths"] = pack_text(targets.classes)
        self._targets.write((block, 0), arrays, rows.count)
        return targets.chosen

    def _count_targets(self, block: int, targets: RowTargets, rows: int) -> None:
        self.accumulator.add(targets, rows)
        self._groups.add(block, targets.groups)
        self._block_rows[block] = len(targets.labels)

    def _put(self, key: PartKey, arrays: Arrays, notes: _TileNotes) -> None:
        self._tiles.write(key, arrays, notes)
        self._count_tile(key[1], notes)

    def _count_tile(self, group: int, notes: _TileNotes) -> None:
        with self._lock:
            self._counts[:, self._layout.groups[group]] += notes.missing, notes.zeros
            self._merged.update(notes.merged)
