"""What a build needs of memory and disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..arrays import BLOCK_ROWS, ceil_div
from ..format.chunks import encode_chunk
from ..format.grouping import CHECK_BYTES
from ..format.parts import ReadMeter
from ..runtime.resources import Resources
from ..sizes import MIB
from ..sources.base import Source
from ..sources.convert import ColumnType
from ..sources.lengths import Headroom
from ..sources.spilling import cut_within, narrowest_reader
from ..store.block_store import BlockStore
from .encoding import ENTRY_BYTES, encode_rows
from .layout import Layout
from .sorting import load_kernels

# Sorted values and rows, their compressed copies, and what the allocator keeps between tiles.
_SORT_BYTES_PER_ENTRY = 14
# A tile's dictionaries are sorted, joined and compressed. The column in hand is also joined, and
# copied twice into a table that doubles.
_TILE_TEXT_COPIES = 3
_COLUMN_TEXT_COPIES = 5
# Importing zarr, and Arrow's own arenas.
_FIXED_BYTES = 40 * MIB
# A part's record while the index is being gathered, and its folders and small files on disk.
_PART_RECORD_BYTES = 600
_PART_DISK_BYTES = 48 << 10
# A kept value or a group id, while it is converted and compressed.
_KEPT_BYTES = 64
_SAMPLED_TILES = 4
_LAST_TILE_COPIES = 6


@dataclass(frozen=True)
class BuildPlan:
    threads: int
    lanes: int
    reader_bytes: int  # For each lane.
    spills: bool  # Whether a stream's blocks go through scratch, one column group at a time.
    working_bytes: int  # What the threads take anew for each tile.
    memory_bytes: int
    least_memory_bytes: int


@dataclass(frozen=True)
class BuildNeeds:
    block_rows: int
    decoded: int  # One column group of one block.
    thread: int
    narrowest_reader: int
    widest_reader: int
    fixed: int
    advice: str

    @classmethod
    def of(cls, source: Source, layout: Layout) -> Self:
        rows = min(BLOCK_ROWS, source.rows or BLOCK_ROWS)
        groups = [names + layout.targets.names for names in layout.group_names]
        texts = [[n for n in g if source.columns[n].type is ColumnType.TEXT] for g in groups]
        decoded = rows * max(map(source.row_bytes, groups))
        sorting = max(map(len, groups)) * _SORT_BYTES_PER_ENTRY
        if layout.stored_entries is not None:
            entries = max(layout.most_listed[group].sum() for group in layout.groups)
            decoded = rows * source.row_bytes(layout.targets.names)
            sorting = ceil_div(int(entries) * ENTRY_BYTES, rows)
        text = _TILE_TEXT_COPIES * max(map(source.row_bytes, texts))
        text += _COLUMN_TEXT_COPIES * max(
            (source.row_bytes([name]) for names in texts for name in names), default=0
        )
        decoded += rows * _KEPT_BYTES * (len(layout.targets.kept) + bool(layout.targets.group))
        parts = layout.blocks(source.rows or 0).stop * (len(groups) + 1)
        # An append decodes the last block's tile, and sorts it again with the new rows.
        last = 0 if layout.earlier is None else _last_tile_bytes(layout.earlier)
        return cls(
            block_rows=rows,
            decoded=decoded,
            thread=decoded + rows * (sorting + text) + _LAST_TILE_COPIES * last,
            narrowest_reader=max(narrowest_reader(source, names) for names in groups),
            widest_reader=max(map(source.reader_bytes, groups)),
            fixed=_FIXED_BYTES
            + CHECK_BYTES * bool(layout.targets.group)
            + parts * _PART_RECORD_BYTES,
            advice=source.advice_on_length([*layout.features]),
        )

    @property
    def least(self) -> int:
        return self.fixed + self.narrowest_reader + self.decoded + self.thread

    def require(self, resources: Resources, also: int = 0) -> int:
        load_kernels()
        return resources.require(self.least + also, "Building this store", self.advice)


def plan_build(source: Source, layout: Layout, resources: Resources) -> BuildPlan:
    """Memory goes first to opening a whole column group, then to threads, then to more lanes."""
    needs = BuildNeeds.of(source, layout)
    decoded = needs.decoded
    thread = needs.thread
    narrowest = needs.narrowest_reader
    spare = offered = needs.require(resources)
    reader = narrowest + min(needs.widest_reader - narrowest, spare)
    spare -= reader - narrowest
    threads = 1 + min(resources.threads - 1, spare // thread)
    spare -= (threads - 1) * thread
    lanes = 1
    spills = False
    if source.seekable:
        lanes += min(threads - 1, spare // (reader + decoded))
        spare -= (lanes - 1) * (reader + decoded)
    else:
        block = needs.block_rows * source.row_bytes([*layout.features])
        others = (threads + 1) * max(0, block - decoded)
        spills = others > spare
        spare -= 0 if spills else others
    copies = lanes + threads * (1 + _TILE_TEXT_COPIES + _COLUMN_TEXT_COPIES)
    source.headroom = Headroom(spare / lanes, spare / copies)
    limit = resources.memory_limit
    return BuildPlan(
        threads, lanes, reader, spills, threads * thread, limit - spare, limit - offered
    )


def most_store_bytes(source: Source, layout: Layout) -> int:
    """If nothing compressed."""
    names = [*layout.features, *layout.targets.names]
    row = source.row_bytes(names) + 6 * len(names)
    return (source.rows or 0) * row + _part_count(source, layout) * _PART_DISK_BYTES


def estimate_store_bytes(source: Source, layout: Layout, plan: BuildPlan, scratch: Path) -> int:
    """From a few tiles, spread over the rows and the column groups, and encoded in memory."""
    rows = source.rows or 0
    stored = 0
    sampled_rows = 0
    for sample in range(min(_SAMPLED_TILES, len(layout.groups) * ceil_div(rows, BLOCK_ROWS))):
        names = layout.group_names[sample * len(layout.groups) // _SAMPLED_TILES]
        start = sample * rows // _SAMPLED_TILES
        start -= source.rows_skipped_to_reach(start)
        run = range(start, min(start + BLOCK_ROWS, rows))
        for block in cut_within(source, names, BLOCK_ROWS, run, plan.reader_bytes, scratch):
            arrays = encode_rows(block, {name: layout.features[name] for name in names}).arrays
            stored += sum(len(encode_chunk(array)[0]) for array in arrays.values() if array.size)
            sampled_rows += block.count
    row = len(layout.groups) * stored / max(sampled_rows, 1) + 4 * len(layout.targets.names)
    return int(rows * row) + _part_count(source, layout) * _PART_DISK_BYTES


def _part_count(source: Source, layout: Layout) -> int:
    return len(layout.blocks(source.rows or 0)) * (len(layout.groups) + 1)


def _last_tile_bytes(store: BlockStore) -> int:
    return int(store.tiles(ReadMeter()).decoded_bytes[-1].max())
