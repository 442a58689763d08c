"""Putting the rows that an append or a sync keeps in the new version of the store."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..format.grids import CONTENT, PACK, Arrays, PackedGrid
from ..format.manifest import LabelSummary
from ..format.narrowing import count_missing_and_zeros
from ..format.parts import ReadMeter
from ..format.tiles import COUNTS_WIDTH, LAYOUT_WIDTH, MISSING, ZEROS
from ..runtime.thread_pool import ThreadPool
from ..sources.rows import Rows
from ..sources.targets import TargetAccumulator
from ..store.block_store import GRIDS
from ..store.views import column_counts
from .carryover import Carryover
from .jobs import Job, PartId
from .local import LocalBuilder
from .writing import unpack_targets

_TITLE = "Keeping rows"


class Carrier:
    """Writes the blocks of a `Carryover` that get no new rows.

    A whole block stays where it is, unless its pack loses other parts. It is then copied, so that
    the pack can be deleted, and nothing is left on the disk of the rows that are dropped.
    """

    def __init__(self, carryover: Carryover, builder: LocalBuilder) -> None:
        self._carryover = carryover
        self._store = carryover.store
        self._inherited = carryover.inherited
        self._builder = builder
        self._writer = builder.writer
        self._layout = builder.layout
        self._stored = {name: self._store.stored_parts(name) for name in GRIDS}

    @property
    def copied_bytes(self) -> int:
        """The size of the parts that will be copied."""
        sizes = (self._stored[name].stored_bytes[self._is_copied[name]] for name in GRIDS)
        return sum(int(size.sum()) for size in sizes)

    def write_targets(self) -> None:
        """Write the targets, and start the build's summary of the labels from theirs."""
        counts = self._writer.counts
        remade = self._carryover.remade.values()
        remade_rows = sum(piece.count for pieces in remade for piece in pieces)
        counts.targets.continue_from(self._inherited_labels(), repeated_rows=remade_rows)
        group_ids = self._store.targets(ReadMeter(), ["group"])
        for block, old in self._inherited.items():
            counts.block_rows[block] = self._store.block_rows[old]
            if self._layout.targets.group is not None:
                self._writer.group_check.add(block, group_ids.read((old, 0))["group"])
        self._write([None])

    def write_tiles(self) -> None:
        """Write the tiles, and add the counts of those that are taken over."""
        store = self._store
        counts = np.zeros((len(store.manifest.features), COUNTS_WIDTH), np.int64)
        counts[:, MISSING] = [feature.missing for feature in store.manifest.features]
        counts[:, ZEROS] = [feature.zeros for feature in store.manifest.features]
        counts_of = column_counts(store, ReadMeter())
        for old in np.flatnonzero(~self._is_inherited).tolist():
            for group, features in enumerate(store.groups):
                counts[np.ix_(features, [MISSING, ZEROS])] -= counts_of((old, group)).T
        self._writer.counts.add_columns(range(len(counts)), counts)
        self._write(range(len(self._layout.groups)))

    @cached_property
    def _is_inherited(self) -> Array:
        """For each earlier block, whether it is taken over whole."""
        return np.isin(np.arange(len(self._store.block_rows)), [*self._inherited.values()])

    @cached_property
    def _is_copied(self) -> dict[str, Array]:
        """For each earlier part of each grid, whether it is taken over into another pack."""
        is_copied = {}
        for name, parts in self._stored.items():
            must_move = np.ones(parts.stored_bytes.shape, bool)
            if isinstance(parts.grid, PackedGrid):
                packs = parts.grid.entries[..., PACK]
                must_move = np.isin(packs, packs[~self._is_inherited])
            is_copied[name] = must_move & self._is_inherited[:, None]
        return is_copied

    def _inherited_labels(self) -> LabelSummary:
        """Summarise the labels of the blocks that are taken over, and perhaps other kept rows."""
        known = self._store.manifest.label
        if self._carryover.rows == self._store.rows:
            return known
        parts = self._store.targets(ReadMeter())
        accumulator = TargetAccumulator(self._layout.targets, self._store.description)
        for old in self._inherited.values():
            targets = unpack_targets(parts.read((old, 0)), known.name)
            accumulator.add(targets, self._store.block_rows[old])
            if replace(accumulator.summary_so_far(), kind=known.kind) == known:
                break  # The other blocks can add nothing to that.
        return accumulator.summary_so_far()

    def _write(self, groups: Sequence[int | None]) -> None:
        """Write the parts of some column groups, in which None stands for the targets."""
        work = []
        for block in range(self._carryover.settled):
            for group in groups:
                if (block, group) not in self._writer.finished and not self._stays(block, group):
                    work.append((block, group))

        def write(part: PartId) -> None:
            self._write_part(*part)
            task.advance()

        if not work:
            return
        with (
            ThreadPool(self._builder.plan.threads) as pool,
            self._builder.resources.progress.task(_TITLE, len(work), "parts") as task,
        ):
            pool.map(write, work)

    def _stays(self, block: int, group: int | None) -> bool:
        """Put a part in the new index if it can stay where it is, and return whether it does."""
        if not self._carryover.inherits(block, group):
            return False
        name = "targets" if group is None else "tiles"
        old_key = (self._inherited[block], group or 0)
        if self._is_copied[name][old_key]:
            return False
        grid = self._stored[name].grid
        assert isinstance(grid, PackedGrid)
        writer = self._writer.targets if group is None else self._writer.tiles
        writer.inherit((block, group or 0), grid, old_key)
        return True

    def _write_part(self, block: int, group: int | None) -> None:
        if block in self._carryover.remade:
            self._writer.write(Job(block, Rows([]), group, with_targets=group is None))
        elif group is None or self._carryover.inherits(block, group):
            self._copy(block, group)
        else:
            self._write_new_columns(block, group)

    def _copy(self, block: int, group: int | None) -> None:
        """Copy a part's chunks. Those of an earlier format are decoded, and encoded anew."""
        old_key = (self._inherited[block], group or 0)
        parts = self._stored["targets" if group is None else "tiles"]
        if isinstance(parts.grid, PackedGrid):
            writer = self._writer.targets if group is None else self._writer.tiles
            content = parts.grid.entries.item(*old_key, CONTENT)
            writer.write_chunks((block, group or 0), parts.chunks(old_key), content)
        elif group is None:
            self._writer.write_packed_targets(block, parts.read(old_key))
        else:
            tile = parts.read(old_key)
            counts = np.zeros((len(self._store.groups[group]), COUNTS_WIDTH), np.int32)
            rows = self._store.block_rows[old_key[0]]
            counts[:, [MISSING, ZEROS]] = count_missing_and_zeros(tile, rows).T
            self._writer.write_tile(block, group, tile | {"column_counts": counts})

    def _write_new_columns(self, block: int, group: int) -> None:
        """Write a tile of columns that the store did not have, in which all values are missing."""
        features = self._layout.groups[group]
        counts = np.zeros((len(features), COUNTS_WIDTH), np.int32)
        counts[:, MISSING] = self._store.block_rows[self._inherited[block]]
        tile: Arrays = {
            "layout": np.zeros((len(features), LAYOUT_WIDTH), np.int32),
            "values": np.empty(0, np.float32),
            "rows": np.empty(0, np.uint16),
            "column_counts": counts,
        }
        self._writer.write_tile(block, group, tile)
        self._writer.counts.add_columns(features, counts)
