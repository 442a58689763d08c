"""Writing a build's jobs as parts, and then the manifest that describes them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, offsets_of
from ..format.chunks import Codec
from ..format.classes import Labels
from ..format.filter_columns import filter_fields, pack_filter_column, taken
from ..format.grids import Arrays, Fields, pack_paths
from ..format.grouping import GroupCheck
from ..format.manifest import LABEL_RESTS, TARGET_FIELDS, LabelKind, Manifest, SourceRecord
from ..format.part_writer import PartWriter, StoredPart
from ..format.parts import ReadMeter
from ..format.rests import REST_FIELDS
from ..format.several_labels import shaped_labels
from ..format.tile_coding import TILE_CODECS, pack_tile
from ..format.tiles import STORED_TILE_FIELDS, TILE_FIELDS
from ..fs.paths import AnyPath
from ..sources.base import Source
from ..sources.convert import ColumnType
from ..sources.rows import Rows
from ..sources.stored_rows import JoinedRows, RowReader
from ..sources.targets import RowTargets
from ..store.fingerprints import content_checksum
from ..text import pack_text, unpack_text
from .counts import BuildCounts
from .encoding import encode_rows
from .jobs import Job, PartId
from .layout import Layout

# A part's record, while the index is being gathered.
PART_RECORD_BYTES = 1200
# A filter column's value or a group's id, while it is converted and compressed.
FILTER_VALUE_BYTES = 64
# Pairs of a fragment's number and how many of its rows the block left out. Only a build that
# resumes reads them.
_UNLABELLED = "unlabelled"


class Leftover(NamedTuple):
    """A part that an unfinished build wrote: a tile, or a block's targets if `group` is None."""

    block: int
    group: int | None
    part: StoredPart


class Receipt(NamedTuple):
    """What a worker's writer has written and counted, for the writer that finishes the store."""

    tiles: list[StoredPart]
    targets: list[StoredPart]
    counts: BuildCounts


class BlockWriter:
    """Writes a store's tiles and targets, and counts what its manifest needs.

    `write` and `recover` may be called from any thread. Use it as a context manager, which seals
    the open packs.

    Args:
        source: The table that is being stored.
        layout: The shape of the store.
        folder: This build's data folder.
        shards: The folders to spread the tiles over, if any.
        group_check: Is given every block's group ids.
        is_flushed: Whether large parts start on their way to the disk as they are written.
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
        self.counts = BuildCounts(layout, source.description)
        self.group_check = group_check
        self._source = source
        self._fragment_starts = offsets_of([fragment.rows or 0 for fragment in source.fragments])
        self._layout = layout
        self._folder = folder
        self._shards = shards
        self.tiles = PartWriter(
            homes=[folder.parent, *map(AnyPath.from_local, shards)],
            fields=STORED_TILE_FIELDS,
            folder=f"{folder.base_name}/tiles",
            codecs=TILE_CODECS,
            is_flushed=is_flushed,
        )
        filters = filter_fields(layout.targets.filter_columns)
        self._target_fields: Fields = {**TARGET_FIELDS, LABEL_RESTS: "float64", **filters}
        fields = {**self._target_fields, _UNLABELLED: "int64"}
        self.targets = PartWriter(
            homes=[folder.parent],
            fields=fields,
            folder=f"{folder.base_name}/targets",
            codecs=dict.fromkeys(fields, Codec.FAST_TO_READ),  # Every round reads them.
            is_flushed=is_flushed,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with ExitStack() as stack:
            stack.callback(self.tiles.__exit__, *error)
            stack.callback(self.targets.__exit__, *error)

    def begin(self) -> None:
        """Create the folders."""
        self.tiles.begin()
        self.targets.begin()

    def receipt(self) -> Receipt:
        """Return what has been written and counted, for another writer to `absorb`."""
        return Receipt(tiles=self.tiles.parts, targets=self.targets.parts, counts=self.counts)

    def absorb(self, receipt: Receipt) -> None:
        """Add another writer's parts and counts to this one's."""
        self.tiles.parts += receipt.tiles
        self.targets.parts += receipt.targets
        self.counts.absorb(receipt.counts)

    def leftovers(self) -> list[Leftover]:
        """Return the parts that an unfinished build left. Pass each to `recover`."""
        targets = [Leftover(part.key[0], None, part) for part in self.targets.found()]
        return targets + [Leftover(*part.key, part) for part in self.tiles.found()]

    def recover(self, leftover: Leftover) -> None:
        """Take over a leftover part, unless it is damaged and must be written again."""
        block, group, part = leftover
        arrays = (self.targets if group is None else self.tiles).recover(part)
        if arrays is None:
            return
        self.finished.add((block, group))
        carryover = self._layout.carryover
        if carryover is not None and carryover.inherits(block, group):
            return  # It is in the earlier store's counts.
        if group is None:
            targets = unpack_targets(arrays, self._layout.targets.label)
            self._count_targets(block, targets, arrays[_UNLABELLED])
        else:
            self.counts.add_columns(self._layout.groups[group], arrays["column_counts"])

    def write(self, job: Job) -> None:
        """Write a job's targets, its tile, or both. Any rows that the block keeps go first."""
        layout = self._layout
        rows = job.rows
        carryover = layout.carryover
        if carryover is not None and job.block in carryover.remade:
            pieces = [piece for piece in carryover.remade[job.block] if piece.count]
            if pieces:
                reader = RowReader(carryover.store, ReadMeter())
                kept = [reader.rows(piece.block, piece.rows) for piece in pieces]
                rows = JoinedRows([*kept, job.rows])
        labelled = None
        if job.with_targets:
            labelled = self._write_targets(job.block, rows, kept_rows=rows.count - job.rows.count)
        elif layout.targets.drop_missing_labels:
            labelled = layout.targets.labelled(rows)
        # After a bad target the build will be refused, so its tiles would be wasted.
        if job.group is None or self.counts.targets.failed:
            return
        tile = encode_rows(rows, layout.features_of(job.group), labelled)
        self.write_tile(job.block, job.group, tile)
        self.counts.add_columns(layout.groups[job.group], tile["column_counts"])

    def write_tile(self, block: int, group: int, tile: Arrays) -> None:
        """Write a sorted tile, without counting it."""
        content = content_checksum(tile, TILE_FIELDS | REST_FIELDS)
        self.tiles.write((block, group), pack_tile(tile), content)

    def write_packed_targets(self, block: int, arrays: Arrays) -> None:
        """Write a block's targets in the form in which they are stored, without counting them."""
        self.targets.write((block, 0), arrays, content_checksum(arrays, self._target_fields))

    def check_targets(self, check_labels: Callable[[Labels], object]) -> None:
        """Refuse bad labels, weights or groups. Call it once every block's targets are written."""
        accumulator = self.counts.targets
        accumulator.summary()  # Called for the errors that it raises.
        self.group_check.finish()
        # A row of weight 0 may have any label.
        if not accumulator.has_weightless_rows:
            check_labels(accumulator.labels_so_far())

    def finish(self, records: Sequence[SourceRecord]) -> Manifest:
        """Write the indexes, and return the manifest. `records` are of the source's files."""
        layout = self._layout
        carryover = layout.carryover
        counts = self.counts
        counts.targets.announce_dropped()
        tiles = self.tiles.finish()
        targets = self.targets.finish()
        used = {pack.path.split("/")[0] for pack in pack_paths(tiles) | pack_paths(targets)}
        earlier_folders = [] if carryover is None else carryover.store.manifest.data_folders
        blocks = len(counts.block_rows)
        listed = self._source.listing
        return Manifest(
            data_folders=[*filter(used.__contains__, earlier_folders), self._folder.base_name],
            shard_dirs=[str(shard) for shard in self._shards],
            input_rows=layout.first_row + counts.targets.rows + counts.targets.unlabelled,
            block_rows=[counts.block_rows[block] for block in range(blocks)],
            block_ids=list(range(blocks)) if carryover is None else carryover.block_ids(blocks),
            features=counts.features(layout),
            group_starts=[group.start for group in layout.groups],
            label=counts.targets.summary(),
            weight=layout.targets.weight,
            base_margin=layout.targets.base_margin,
            group=layout.targets.group,
            filter_columns=layout.targets.filter_columns,
            kept_classes=self._kept_classes(),
            ignored=layout.ignored,
            categorical=layout.categorical,
            takes_new_columns=layout.takes_new_columns,
            is_sparse=layout.stored_entries is not None,
            sources=([] if carryover is None else carryover.sources) + self._with_rows(records),
            table=None if listed is None else listed.table,
            tiles=tiles,
            targets=targets,
            block_size=layout.block_size,
        )

    def _kept_classes(self) -> dict[str, LabelKind]:
        """Return the kinds of the kept columns whose numbers would be classes as a label."""
        carryover = self._layout.carryover
        if carryover is not None:
            return carryover.store.manifest.kept_classes
        columns = {name: self._source.columns[name] for name in self._layout.targets.filter_columns}
        return {
            name: LabelKind(column.type.value)
            for name, column in columns.items()
            if column.type is ColumnType.BOOLEAN or (column.is_numeric and column.is_categorical)
        }

    def _with_rows(self, records: Sequence[SourceRecord]) -> list[SourceRecord]:
        """Return the `records` with how many rows each has in the store."""
        if not records:
            rows = self.counts.targets.rows
            return [SourceRecord(rows=rows)] if rows else []
        rows_by_file = {
            fragment.file.identity: (fragment.rows or 0) - self.counts.unlabelled[number]
            for number, fragment in enumerate(self._source.fragments)
            if fragment.file is not None
        }
        return [record._replace(rows=rows_by_file.get(record.name, 0)) for record in records]

    def _write_targets(self, block: int, rows: Rows, kept_rows: int) -> Array | None:
        """Write a block's targets and filter columns. Its first `kept_rows` come from the store.

        Returns the indices of the rows that have a label, or None if all have one.
        """
        columns = self._layout.targets
        targets = columns.read(rows)
        arrays = _pack_targets(targets)
        arrays[_UNLABELLED] = self._unlabelled(block, targets.chosen, rows.count, kept_rows)
        self._count_targets(block, targets, arrays[_UNLABELLED])
        if targets.classes is None and columns.label_columns == [columns.label]:
            rests = rows.rests(columns.label, rows.numbers(columns.label, clip=False))
            if rests is not None:
                arrays[LABEL_RESTS] = rests if targets.chosen is None else rests[targets.chosen]
        for name, kind in columns.filter_columns.items():
            values = taken(rows.filter_values(name, kind), targets.chosen)
            arrays |= pack_filter_column(columns.filter_columns, name, values)
        self.write_packed_targets(block, arrays)
        return targets.chosen

    def _unlabelled(self, block: int, labelled: Array | None, rows: int, kept_rows: int) -> Array:
        """Count a block's rows without a label, as pairs of a fragment's number and a count."""
        if labelled is None:
            return np.empty(0, np.int64)
        first_row = max(0, block * self._layout.block_size - self._layout.first_row)
        source_rows = first_row + np.delete(np.arange(rows), labelled) - kept_rows
        fragments = self._fragment_starts[:-1].searchsorted(source_rows, "right") - 1
        return np.column_stack(np.unique(fragments, return_counts=True))

    def _count_targets(self, block: int, targets: RowTargets, unlabelled: Array) -> None:
        self.counts.add_targets(block, targets, unlabelled)
        self.group_check.add(block, targets.groups)


def _pack_targets(targets: RowTargets) -> Arrays:
    """Return the arrays that store a block's targets, by their stored names."""
    arrays = {"label": targets.labels.ravel()}
    if targets.weights is not None:
        arrays["weight"] = targets.weights
    if targets.base_margins is not None:
        arrays["base_margin"] = targets.base_margins
    if targets.groups is not None:
        arrays["group"] = targets.groups
    if targets.classes is not None:
        arrays["text"], arrays["text_lengths"] = pack_text(targets.classes)
    return arrays


def unpack_targets(arrays: Arrays, label: str) -> RowTargets:
    """Return a block's targets from its stored arrays, in which an absent column is empty."""

    def optional(name: str) -> Array | None:
        return arrays[name] if arrays[name].size else None

    return RowTargets(
        labels=shaped_labels(arrays["label"], label),
        classes=unpack_text(arrays["text"], arrays["text_lengths"]),
        weights=optional("weight"),
        base_margins=optional("base_margin"),
        groups=optional("group"),
        chosen=None,
    )
