"""A store with some of its features replaced by others, which are kept in a cache."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of
from ..format.grids import Arrays, Grid, PartKey
from ..format.manifest import TARGET_FIELDS, StoredFeature
from ..format.narrowing import summary_of_columns, tile_of_columns
from ..format.parts import PartReader, ReadMeter
from ..format.tile_coding import summary_of
from ..format.tiles import SUMMARY_FIELDS, TILE_FIELDS, TileSummary
from .block_store import BlockStore, decoding_tiles


class _KeptGroup(NamedTuple):
    """One of the base store's column groups, of which some columns stay."""

    group: int
    positions: Array


class JoinedStore(BlockStore):
    """The features of `base` but for the `dropped` ones, and then the `added` ones.

    `added` has the features of each further column group. `parts` has those groups' tiles, with
    only the rows of `base`. It lasts for one training in one process.
    """

    def __init__(
        self,
        base: BlockStore,
        dropped: Collection[str],
        added: Sequence[Sequence[StoredFeature]],
        parts: PartReader,
    ) -> None:
        self._base = base
        self._parts = parts
        self._added_groups = len(added)
        self._kept = []
        by_group: list[Sequence[StoredFeature]] = []
        for group, columns in enumerate(base.groups):
            features = base.manifest.features[columns.start : columns.stop]
            positions = [at for at, feature in enumerate(features) if feature.name not in dropped]
            if positions:
                self._kept.append(_KeptGroup(group, np.array(positions)))
                by_group.append([features[at] for at in positions])
        by_group += added
        starts = offsets_of([len(features) for features in by_group]).tolist()
        self.manifest = replace(
            base.manifest,
            features=[feature for features in by_group for feature in features],
            group_starts=starts[:-1],
        )
        self.path = base.path
        self.data_folder = base.data_folder
        self.description = base.description
        self.cache_prefix = base.cache_prefix
        self.first_number = base.first_number

    @property
    def whole(self) -> BlockStore:
        return self._base.whole

    @property
    def block_rows(self) -> list[int]:
        return self._base.block_rows

    @property
    def is_filtered(self) -> bool:
        return self._base.is_filtered

    @property
    def summarised_blocks(self) -> set[int]:
        return self._base.summarised_blocks

    def grid(self, name: str) -> Grid:
        return self._base.grid(name)

    def targets(self, meter: ReadMeter, only: Iterable[str] = TARGET_FIELDS) -> PartReader:
        return self._base.targets(meter, only)

    def tiles(self, meter: ReadMeter, only: Iterable[str] | None = None) -> PartReader:
        names = None if only is None else {"layout", *only}
        kept = self._base.tiles(meter, names)
        added = decoding_tiles(partial(self._parts.of_fields, meter), names or set(TILE_FIELDS))
        positions = {
            group: own for group, own in self._kept if len(own) < len(self._base.groups[group])
        }

        def narrow(block: int, group: int, arrays: Arrays) -> Arrays:
            return tile_of_columns(arrays, positions[group]) if group in positions else arrays

        kept = kept.converted(narrow, kept.decoded_bytes)
        origins = [(kept, group) for group, _ in self._kept]
        origins += [(added, group) for group in range(self._added_groups)]
        return _JoinedParts(origins, len(self.block_rows))

    def largest_tile_bytes(self) -> tuple[int, int]:
        tile_bytes, block_bytes = self._base.largest_tile_bytes()
        added = decoding_tiles(partial(self._parts.of_fields, ReadMeter()), set(TILE_FIELDS))
        tile_bytes = max(tile_bytes, int((added.decoded_bytes + added.stored_bytes).max()))
        return tile_bytes, block_bytes + int(added.decoded_bytes.sum(axis=1).max())

    def summaries(self, meter: ReadMeter) -> Callable[[PartKey], TileSummary]:
        of_base = self._base.summaries(meter)
        added = self._parts.of_fields(meter, SUMMARY_FIELDS)

        def of_tile(key: PartKey) -> TileSummary:
            block, group = key
            if group >= len(self._kept):
                arrays = added.read((block, group - len(self._kept)))
                return summary_of(arrays, self.block_rows[block])
            own_group, positions = self._kept[group]
            return summary_of_columns(of_base((block, own_group)), positions)

        return of_tile


class _JoinedParts(PartReader):
    """Reads each column group from its entry in `origins`: a reader, and a group of that."""

    def __init__(self, origins: Sequence[tuple[PartReader, int]], blocks: int) -> None:
        self._origins = origins
        self.meter = origins[0][0].meter
        self.disks = max(parts.disks for parts, _ in origins)
        self.decoded_bytes = np.column_stack([p.decoded_bytes[:blocks, g] for p, g in origins])
        self.stored_bytes = np.column_stack([p.stored_bytes[:blocks, g] for p, g in origins])

    def fetch(self, key: PartKey, bin_columns: Sequence[int] | None = None) -> Callable[[], Arrays]:
        parts, group = self._origins[key[1]]
        return parts.fetch((key[0], group))

    def is_in_page_cache(self, key: PartKey) -> bool:
        parts, group = self._origins[key[1]]
        return parts.is_in_page_cache((key[0], group))

    def disk_of(self, key: PartKey) -> int:
        parts, group = self._origins[key[1]]
        return parts.disk_of((key[0], group))
