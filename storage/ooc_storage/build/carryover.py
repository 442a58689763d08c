"""Which rows of a store an append or a sync keeps, and the blocks that they go into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, offsets_of
from ..format.manifest import SourceRecord
from ..store.block_store import BlockStore

# Short neighbours are joined into one block. Their tiles are then all in memory at once.
_MOST_JOINED_BLOCKS = 4


class Piece(NamedTuple):
    """Some rows of one of a store's blocks."""

    block: int
    spans: list[range]  # In rising order.

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many rows it has."""
        return sum(map(len, self.spans))

    @property
    def rows(self) -> Array:
        """Their offsets in the block."""
        return np.concatenate([np.arange(span.start, span.stop) for span in self.spans])


def pieces_of(store: BlockStore, spans: Sequence[range]) -> list[Piece]:
    """Cut some rising spans of a store's rows into a piece for each block that they touch."""
    starts = store.block_starts
    pieces: dict[int, Piece] = {}
    for span in filter(None, spans):
        first = int(starts.searchsorted(span.start, "right")) - 1
        for block in range(first, int(starts.searchsorted(span.stop))):
            start = starts.item(block)
            own = range(max(span.start - start, 0), min(span.stop - start, store.block_rows[block]))
            if own:
                pieces.setdefault(block, Piece(block, [])).spans.append(own)
    return list(pieces.values())


def source_rows(sources: Sequence[SourceRecord]) -> list[range]:
    """Return the rows that each of a store's sources has in it."""
    starts = offsets_of([record.rows for record in sources]).tolist()
    return [
        range(start, start + record.rows) for start, record in zip(starts, sources, strict=False)
    ]


@dataclass(frozen=True)
class Carryover:
    """The first blocks of a refreshed store, whose rows come from the `store` as it was.

    Attributes:
        sources: The records of those rows.
        origins: For each block, the earlier block that it starts with.
        remade: The rows of the blocks that must be sorted again. The others are taken over whole.
        settled: How many blocks get no new rows. That is all, or all but the last.
        input_rows: Where the new rows go, as in `Manifest.input_rows`.
    """

    store: BlockStore
    sources: list[SourceRecord]
    origins: list[int]
    remade: dict[int, list[Piece]]
    settled: int
    input_rows: int

    @classmethod
    def of(
        cls,
        store: BlockStore,
        sources: Sequence[SourceRecord],
        is_kept: Sequence[bool],
        has_new_rows: bool,
    ) -> Self:
        """Plan to keep some of the store's `sources`, which are given under their present names."""
        kept = [record for record, stays in zip(sources, is_kept, strict=True) if stays]
        block_rows = store.block_rows
        if sum(record.rows for record in kept) == store.rows:
            # Even blocks without rows stay, as they would in one build of all the rows.
            blocks = [[Piece(block, [range(rows)])] for block, rows in enumerate(block_rows)]
        else:
            spans = [
                span for span, stays in zip(source_rows(sources), is_kept, strict=True) if stays
            ]
            blocks = _joined(store, pieces_of(store, spans))
        remade = {
            block: pieces for block, pieces in enumerate(blocks) if not _is_whole(store, pieces)
        }

        size = store.manifest.block_size
        last = len(blocks) - 1
        last_input_rows = sum(piece.count for piece in blocks[last])
        if last not in remade:  # The rows that were left out for having no label count too.
            last_input_rows = min(size, store.manifest.input_rows - blocks[last][0].block * size)
        is_filled_up = has_new_rows and last_input_rows < size
        if is_filled_up:
            remade[last] = blocks[last]
        return cls(
            store=store,
            sources=kept,
            origins=[pieces[0].block for pieces in blocks],
            remade=remade,
            settled=last if is_filled_up else len(blocks),
            input_rows=last * size + last_input_rows,
        )

    @property
    def rows(self) -> int:
        """How many rows are kept."""
        return sum(record.rows for record in self.sources)

    @property
    def inherited(self) -> dict[int, int]:
        """The earlier number of each block that is taken over whole."""
        return {block: old for block, old in enumerate(self.origins) if block not in self.remade}

    def inherits(self, block: int, group: int | None) -> bool:
        """Whether a tile, or a block's targets if `group` is None, is taken over as it is."""
        is_old_group = group is None or group < len(self.store.groups)
        return block < len(self.origins) and block not in self.remade and is_old_group

    def block_ids(self, blocks: int) -> list[int]:
        """Return the ids of a refreshed store of that many blocks."""
        ids = [self.store.manifest.block_ids[old] for old in self.origins]
        return [*ids, *range(ids[-1] + 1, ids[-1] + 1 + blocks - len(ids))]


def _is_whole(store: BlockStore, pieces: list[Piece]) -> bool:
    return len(pieces) == 1 and pieces[0].count == store.block_rows[pieces[0].block]


def _joined(store: BlockStore, pieces: list[Piece]) -> list[list[Piece]]:
    """Put each cut piece in one block with its neighbours, as far as they fit."""
    blocks = [pieces[:1]]
    for piece in pieces[1:]:
        last = blocks[-1]
        fits = sum(each.count for each in [*last, piece]) <= store.manifest.block_size
        is_cut = not (_is_whole(store, last) and _is_whole(store, [piece]))
        if fits and is_cut and len(last) < _MOST_JOINED_BLOCKS:
            last.append(piece)
        else:
            blocks.append([piece])
    return blocks
