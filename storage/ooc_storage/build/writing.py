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
from ..format.parts import Arrays, PartReader, PartWriter, ReadMeter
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


class _TileNotes(NamedTuple):
    """A tile's counts. They are saved with it, in this order, so that a build can resume."""

    missing: list[int]  # By column.
    zeros: list[int]
    merged: list[str]  # Features in which float32 made distinct values equal.


class Receipt(NamedTuple):
    """What a worker's writer has written and counted, for the writer that finishes the store."""

    tiles: bytes  # The parts' records, as in `PartWriter.written`.
    targets: bytes
    accumulator: TargetAccumulator
    block_rows: dict[int, int]
    missing: Array  # By feature.
    zeros: Array
    merged: set[str]


class BlockWriter:
    """Writes a store's tiles and targets, and counts what its manifest needs.

    `write` and `recover` may be called from any thread.

    Args:
        source: The table that is being stored.
        layout: The shape of the store.
        folder: This build's data folder.
        shards: The folders to spread the tiles over, if any.
        group_check: Is given every block's group ids.
        is_flushed: Whether large chunks start on their way to the disk as they are written.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout,
        folder: AnyPath,
        shards: Sequence[Path],
        group_check: GroupCheck,
        is_flushed: bool,
    ) -> None:
        self.finished: set[PartId] = set()  # The parts recovered from an earlier attempt.
        self._layout = layout
        self._folder = folder
        self._shards = shards
        self._group_check = group_check
        self._tiles = PartWriter(
            folder=folder / "tiles",
            fields=TILE_FIELDS,
            shards=[shard / folder.base_name / "tiles" for shard in shards],
            is_flushed=is_flushed,
        )
        self._targets = PartWriter(
            folder=folder / "targets",
            fields=TARGET_FIELDS | filter_fields(layout.targets.filter_columns),
            is_flushed=is_flushed,
        )
        self._data_folders = [folder.base_name]
        self._accumulator = TargetAccumulator(layout.targets, source.description)
        self._block_rows: dict[int, int] = {}
        self._may_merge = _features_to_check_for_merging(source, layout)
        self._lock = threading.Lock()  # Guards the three below.
        self._missing = np.zeros(len(layout.features), np.int64)
        self._zeros = np.zeros(len(layout.features), np.int64)
        self._merged: set[str] = set()

    def begin(self) -> None:
        """Create the folders, and in an append take over the earlier store's blocks."""
        self._tiles.begin()
        self._targets.begin()
        if self._layout.earlier is not None:
            self._take_over(self._layout.earlier)

    def receipt(self) -> Receipt:
        """Return what has been written and counted, for another writer to `absorb`."""
        return Receipt(
            tiles=bytes(self._tiles.written),
            targets=bytes(self._targets.written),
            accumulator=self._accumulator,
            block_rows=self._block_rows,
            missing=self._missing,
            zeros=self._zeros,
            merged=self._merged,
        )

    def absorb(self, receipt: Receipt) -> None:
        """Add another writer's parts and counts to this one's."""
        self._tiles.written += receipt.tiles
        self._targets.written += receipt.targets
        self._accumulator.absorb(receipt.accumulator)
        self._block_rows |= receipt.block_rows
        self._missing += receipt.missing
        self._zeros += receipt.zeros
        self._merged |= receipt.merged

    def group_adder(self) -> Callable[[int], None]:
        """Return a function that reads a block's group ids back, and adds them to the check.

        It is for blocks that workers wrote, since their ids are too many to go in a receipt.
        """
        folder = self._folder / "targets"
        # Only this build's blocks are read, so its folder can stand for the earlier ones too.
        homes = [folder] * len(self._data_folders)
        description = self._targets.finish()
        parts = PartReader(folder, description, ReadMeter(), StorageError, [homes], ["group"])

        def add_groups(block: int) -> None:
            self._group_check.add(block, parts.read((block, 0))["group"])

        return add_groups

    def leftovers(self) -> list[PartId]:
        """Return the parts that an unfinished build began. Pass each to `recover`."""
        targets = [(block, None) for block, _ in self._targets.found()]
        return [*targets, *self._tiles.found()]

    def recover(self, block: int, group: int | None) -> int:
        """Take over a leftover tile, or the block's targets if `group` is None.

        Returns the part's stored bytes, or 0 if it is not whole and must be written again.
        """
        if group is None:
            found = self._targets.recover((block, 0))
        else:
            found = self._tiles.recover((block, group))
        if found is None:
            return 0
        arrays, notes, stored_bytes = found
        if group is None:
            self._count_targets(block, _unpack_targets(arrays), input_rows=notes)
        else:
            self._count_tile(group, _TileNotes(*notes))
        self.finished.add((block, group))
        return stored_bytes

    def write(self, job: Job) -> None:
        """Write a job's targets, its tile, or both."""
        layout = self._layout
        rows = job.rows
        if layout.earlier is not None and job.block < len(layout.earlier.block_rows):
            rows = LastBlock(layout.earlier, job.group, later=rows)
        labelled = None
        if job.with_targets:
            labelled = self._write_targets(job.block, rows)
        elif layout.targets.drop_missing_labels:
            labelled = layout.targets.labelled(rows)
        # After a bad target the build will be refused, so its tiles would be wasted.
        if job.group is None or self._accumulator.failed:
            return
        features = layout.features_of(job.group)
        tile = encode_rows(rows, features, labelled)
        notes = _TileNotes(
            missing=tile.missing.tolist(),
            zeros=tile.zeros.tolist(),
            merged=[name for name in features if self._is_merged(name, job.rows)],
        )
        self._write_tile(job.block, job.group, tile.arrays, notes)

    def write_new_columns(self, earlier: BlockStore) -> None:
        """Write the columns that an append adds, as all missing, for the blocks it took over."""
        layout = self._layout
        for group in range(len(earlier.groups), len(layout.groups)):
            width = len(layout.groups[group])
            for block in range(layout.first_block):
                if (block, group) in self.finished:
                    continue
                rows = earlier.block_rows[block]
                notes = _TileNotes(missing=[rows] * width, zeros=[0] * width, merged=[])
                self._write_tile(block, group, {"layout": np.zeros((width, LAYOUT_WIDTH))}, notes)

    def check_targets(self, check_labels: Callable[[Labels], object]) -> None:
        """Refuse bad labels, weights or groups. Call it once every block's targets are written."""
        self._accumulator.summary()  # Called for the errors that it raises.
        self._group_check.finish()
        # A row of weight 0 may have any label.
        if not self._accumulator.has_weightless_rows:
            check_labels(self._accumulator.labels_so_far())

    def finish(self, sources: Sequence[SourceRecord]) -> Manifest:
        """Write the indexes, and return the manifest. `sources` are the files this build read."""
        layout = self._layout
        accumulator = self._accumulator
        label = accumulator.summary()
        accumulator.announce_dropped()
        if self._merged:
            log.warning(
                "float32 makes distinct values of %s equal: it keeps 7 digits, or 128 s of a "
                "current timestamp. Exclude an id or make it categorical; shift others to zero.",
                listing(name for name in layout.features if name in self._merged),
            )
        return Manifest(
            data_folders=self._data_folders,
            shard_dirs=[str(shard) for shard in self._shards],
            input_rows=layout.first_row + accumulator.rows + accumulator.unlabelled,
            block_rows=[self._block_rows[block] for block in range(len(self._block_rows))],
            features=self._stored_features(),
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

    def _stored_features(self) -> list[StoredFeature]:
        return [
            StoredFeature(
                name=name,
                kind=kind,
                is_text=name in self._layout.texts,
                missing=self._missing.item(index),
                zeros=self._zeros.item(index),
            )
            for index, (name, kind) in enumerate(self._layout.features.items())
        ]

    def _take_over(self, earlier: BlockStore) -> None:
        """Start from the earlier store's full blocks. Its last, if short, is written again."""
        full_blocks = self._layout.first_block
        tiles = earlier.tiles(ReadMeter())
        targets = earlier.targets(ReadMeter())
        origins = np.union1d(tiles.origins[:full_blocks], targets.origins[:full_blocks])
        folders = [earlier.manifest.data_folders[origin] for origin in origins]
        self._data_folders = folders + self._data_folders
        self._tiles.inherit(tiles, full_blocks, origins)
        self._targets.inherit(targets, full_blocks, origins)
        self._block_rows |= dict(enumerate(earlier.block_rows[:full_blocks]))
        rewritten_rows = sum(earlier.block_rows[full_blocks:])
        self._accumulator.continue_from(earlier.manifest.label, rewritten_rows)
        if earlier.manifest.group is not None:
            for block in range(full_blocks):
                self._group_check.add(block, targets.read((block, 0))["group"])
        self._take_over_counts(earlier)

    def _take_over_counts(self, earlier: BlockStore) -> None:
        """Start from the missing values and zeros of the earlier store's full blocks."""
        layout = self._layout
        for index, feature in enumerate(earlier.manifest.features):
            self._missing[index] += feature.missing
            self._zeros[index] += feature.zeros
        if layout.first_block >= len(earlier.block_rows):
            return
        # The manifest's counts include the last block, which is counted again when it is written.
        for group in range(len(earlier.groups)):
            last_block = LastBlock(earlier, group, later=Rows([]))
            tile = encode_rows(last_block, layout.features_of(group))
            self._missing[layout.groups[group]] -= tile.missing
            self._zeros[layout.groups[group]] -= tile.zeros

    def _is_merged(self, name: str, rows: Rows) -> bool:
        """Whether float32 makes distinct values of a feature equal, in `rows` or any before."""
        if name not in self._may_merge:
            return False
        return name in self._merged or merges_values(rows.column(name))

    def _write_targets(self, block: int, rows: Rows) -> Array | None:
        """Write a block's targets and filter columns.

        Returns the indices of the rows that have a label, or None if all have one.
        """
        targets = self._layout.targets.read(rows)
        self._count_targets(block, targets, input_rows=rows.count)
        arrays = _pack_targets(targets)
        filter_columns = self._layout.targets.filter_columns
        for name, kind in filter_columns.items():
            values = taken(rows.filter_values(name, kind), targets.chosen)
            arrays |= pack_filter_column(filter_columns, name, values)
        self._targets.write((block, 0), arrays, notes=rows.count)
        return targets.chosen

    def _count_targets(self, block: int, targets: RowTargets, input_rows: int) -> None:
        self._accumulator.add(targets, input_rows)
        self._group_check.add(block, targets.groups)
        self._block_rows[block] = len(targets.labels)

    def _write_tile(self, block: int, group: int, arrays: Arrays, notes: _TileNotes) -> None:
        self._tiles.write((block, group), arrays, notes)
        self._count_tile(group, notes)

    def _count_tile(self, group: int, notes: _TileNotes) -> None:
        features = self._layout.groups[group]
        with self._lock:
            self._missing[features] += notes.missing
            self._zeros[features] += notes.zeros
            self._merged.update(notes.merged)


def _features_to_check_for_merging(source: Source, layout: Layout) -> set[str]:
    """Return the features that get a warning if float32 makes distinct values of theirs equal.

    Those are the numbers and timestamps, except in a list or a sparse matrix.
    """
    if layout.stored_entries is not None:
        return set()
    return {
        name
        for name, kind in layout.features.items()
        if kind is not FeatureKind.CATEGORY and source.columns[name].element is None
    }


def _pack_targets(targets: RowTargets) -> Arrays:
    """Return the arrays that store a block's targets, by their stored names."""
    arrays = {"label": targets.labels}
    if targets.weights is not None:
        arrays["weight"] = targets.weights
    if targets.base_margins is not None:
        arrays["base_margin"] = targets.base_margins
    if targets.groups is not None:
        arrays["group"] = targets.groups
    if targets.classes is not None:
        arrays["text"], arrays["text_lengths"] = pack_text(targets.classes)
    return arrays


def _unpack_targets(arrays: Arrays) -> RowTargets:
    """Return a block's targets from its stored arrays, in which an absent column is empty."""

    def optional(name: str) -> Array | None:
        return arrays[name] if arrays[name].size else None

    return RowTargets(
        labels=arrays["label"],
        classes=unpack_text(arrays["text"], arrays["text_lengths"]),
        weights=optional("weight"),
        base_margins=optional("base_margin"),
        groups=optional("group"),
        chosen=None,
    )
