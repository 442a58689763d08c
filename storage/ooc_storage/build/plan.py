"""How a build divides its memory budget among readers and threads."""

from dataclasses import dataclass
from typing import Self

from ..format.grouping import GroupCheck
from ..format.parts import ReadMeter
from ..runtime.budget import MemoryBudget, Need, total_bytes
from ..runtime.resources import Resources
from ..sizes import MIB
from ..sources.base import ReadLimits, Source
from . import encoding, sorting
from .carryover import Carryover
from .layout import Layout
from .writing import FILTER_VALUE_BYTES, PART_RECORD_BYTES

# Arrow's own arenas, and the compressors'. Much of it stays when the build has ended.
LIBRARIES = Need("the libraries' buffers", 40 * MIB)
# Up to this much text is measured before a refusal, which takes a few seconds. A table with more
# is refused on its estimate.
_MOST_MEASURED_BYTES = 2 << 30
# Measuring may open a column of this size even if the process is over its limit already.
_LEAST_MEASURING_ROOM = 16 * MIB


@dataclass(frozen=True)
class BuildNeeds:
    """What a build cannot do without.

    Attributes:
        shared: What it holds once.
        reader: A reader that has one column open at a time.
        widest_reader_bytes: A reader that has a whole column group open.
        rows: One block of one column group, as Arrow batches.
        encoding: What a thread takes to make a tile of those.
    """

    shared: list[Need]
    reader: Need
    widest_reader_bytes: int
    rows: list[Need]
    encoding: list[Need]

    @classmethod
    def of(cls, source: Source, layout: Layout) -> Self:
        """Work the needs out from the column group that takes most of each kind."""
        sizes = source.sizes
        targets = layout.targets
        block_rows = min(layout.block_size, source.rows or layout.block_size)
        groups = [names + targets.names for names in layout.group_names]

        def text_bytes(names: list[str]) -> int:
            return sum(sizes.text_bytes(name, block_rows) for name in names)

        def dictionary_bytes(names: list[str]) -> int:
            varying = source.schema.varying(names)
            return text_bytes(varying) + block_rows * sizes.row_bytes(varying)

        if layout.stored_entries is None:
            value_bytes = block_rows * max(map(sizes.row_bytes, groups))
            sorting_bytes = sorting.tile_bytes(max(map(len, groups)), block_rows)
        else:
            value_bytes = block_rows * sizes.row_bytes(targets.names)
            entries = max(int(layout.most_entries[group].sum()) for group in layout.groups)
            sorting_bytes = entries * encoding.SPARSE_ENTRY_BYTES
        lossless_columns = len(targets.filter_columns) + (0 if targets.group is None else 1)
        sorting_bytes += lossless_columns * block_rows * FILTER_VALUE_BYTES
        blocks = len(layout.blocks(source.rows or 0))
        kept_text_bytes = 0
        if layout.carryover is not None:
            tile_bytes, kept_text_bytes = _carrying_bytes(layout.carryover)
            sorting_bytes += tile_bytes
            blocks += layout.carryover.settled

        advice = sizes.advice_on_text(layout.names, block_rows)
        text = Need("a block's text", max(map(text_bytes, groups)), advice=advice)
        coding_bytes = sorting.coding_bytes(
            tile_text_bytes=max(map(dictionary_bytes, groups)),
            column_text_bytes=max(dictionary_bytes([name]) for name in layout.names),
        )
        coding_bytes = max(
            coding_bytes, sorting.coding_bytes(kept_text_bytes, kept_text_bytes // 4)
        )
        parts = blocks * (len(groups) + 1)
        shared = [LIBRARIES, Need("the index of the blocks", parts * PART_RECORD_BYTES)]
        if targets.group is not None:
            shared.append(GroupCheck.NEED)
        return cls(
            shared=shared,
            reader=sizes.least_reader(layout.names),
            widest_reader_bytes=max(map(sizes.reader_bytes, groups)),
            rows=[Need("a block's values", value_bytes), text],
            encoding=[Need("sorting a block", sorting_bytes), text._replace(size=coding_bytes)],
        )

    @property
    def thread(self) -> list[Need]:
        """What each thread holds."""
        return [*self.rows, *self.encoding]

    @property
    def least(self) -> list[Need]:
        """What a build on one thread holds, while its reader is at work on the next block."""
        return [*self.shared, self.reader, *self.rows, *self.thread]


def _carrying_bytes(carryover: Carryover) -> tuple[int, int]:
    """Return the most that a thread holds of the earlier store's tiles, and how much is text.

    It either copies a tile, or decodes those whose rows it sorts again.
    """
    tiles = carryover.store.tiles(ReadMeter())
    text = carryover.store.tiles(ReadMeter(), ["text"]).decoded_bytes
    both_forms = tiles.stored_bytes + tiles.decoded_bytes
    tile_bytes = int(both_forms.max())
    text_bytes = 0
    for pieces in carryover.remade.values():
        blocks = [piece.block for piece in pieces]
        tile_bytes = max(tile_bytes, int(both_forms[blocks].sum(axis=0).max()))
        text_bytes = max(text_bytes, int(text[blocks].sum(axis=0).max()))
    return tile_bytes, text_bytes


@dataclass(frozen=True)
class BuildPlan:
    """How a build runs.

    Attributes:
        threads: How many threads sort and write.
        lanes: How many of those may be reading at once, each with a reader of its own.
        read_limits: What each reader may take.
        spills: Whether a stream's blocks go through scratch, one column group at a time.
        working_bytes: What the threads allocate anew for each tile.
        memory_bytes: How much of the limit all this takes.
        least_memory_bytes: How much one thread would take.
    """

    threads: int
    lanes: int
    read_limits: ReadLimits
    spills: bool
    working_bytes: int
    memory_bytes: int
    least_memory_bytes: int


def open_budget(resources: Resources) -> MemoryBudget:
    """Open a build's budget, with its kernels loaded so that their memory is counted."""
    sorting.load_kernels()
    return resources.budget("Building this store")


def build_needs(source: Source, layout: Layout, budget: MemoryBudget) -> BuildNeeds:
    """Return a build's needs. If the estimate would be refused, a small table's text is measured.

    It may then fit after all, or else the refusal can quote a limit that is sure to work.
    """
    needs = BuildNeeds.of(source, layout)
    if budget.fits(needs.least) or source.sizes.is_surveyed or source.rows is None:
        return needs
    if source.rows * sum(map(source.sizes.value_bytes, layout.names)) > _MOST_MEASURED_BYTES:
        return needs
    measure_text(source, layout, budget)
    return BuildNeeds.of(source, layout)


def measure_text(source: Source, layout: Layout, budget: MemoryBudget) -> None:
    """Measure the text in each of the source's blocks, as far as `budget` lets it be read."""
    source.measure(layout.names, layout.block_size, layout.first_row, measuring_room(budget))


def measuring_room(budget: MemoryBudget) -> int:
    """Return the most that a column's reader may take, if it is opened only to measure it."""
    return max(budget.spare // 2, _LEAST_MEASURING_ROOM)  # The rest is for what is read.


def plan_build(source: Source, layout: Layout, resources: Resources) -> BuildPlan:
    """Plan a build. Spare memory goes to opening a whole column group, to threads, then to lanes.

    Raises:
        MemoryLimitError: The build does not fit even on one thread.
    """
    budget = open_budget(resources)
    needs = build_needs(source, layout, budget)
    budget.require(needs.least)
    least_memory_bytes = budget.committed

    reader_bytes = needs.reader.size
    reader_bytes += budget.take("open columns", needs.widest_reader_bytes - reader_bytes)
    threads = 1 + budget.take_copies(needs.thread, resources.threads - 1)
    lanes = 1
    spills = False
    if source.seekable:
        lane = [needs.reader._replace(size=reader_bytes), *needs.rows]
        lanes += budget.take_copies(lane, threads - 1)
    else:
        # A stream yields all its columns at once, and each thread's block keeps them alive.
        whole_block = layout.block_size * source.sizes.written_row_bytes([*layout.features])
        others = Need("whole blocks", (threads + 1) * max(0, whole_block - total_bytes(needs.rows)))
        spills = not budget.take_copies([others], most=1)
    # Text that is longer than its estimate is held by each lane, and copied by each thread.
    spare = budget.spare // 2
    text_copies = lanes + threads * (1 + sorting.coding_bytes(1, 1))
    read_limits = ReadLimits(reader_bytes, spare // lanes, MIB + spare // text_copies)
    return BuildPlan(
        threads=threads,
        lanes=lanes,
        read_limits=read_limits,
        spills=spills,
        working_bytes=threads * total_bytes(needs.thread),
        memory_bytes=budget.committed,
        least_memory_bytes=least_memory_bytes,
    )
