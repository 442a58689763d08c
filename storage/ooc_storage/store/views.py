"""Views: some of a store's rows, read as if they were a store. Nothing is copied."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..format.classes import MAX_CLASSES, Labels, with_values_of
from ..format.grids import Arrays, Grid, PartKey
from ..format.manifest import TARGET_FIELDS, LabelKind, LabelSummary, Manifest
from ..format.narrowing import count_missing_and_zeros, narrow_targets, narrow_tile
from ..format.part_writer import PartWriter
from ..format.parts import PartReader, ReadMeter
from ..format.several_labels import shaped_labels
from ..format.tiles import COUNTS_WIDTH
from ..runtime.progress import Progress
from ..runtime.thread_pool import ThreadPool
from .block_store import BlockStore
from .caches import DerivedCaches, view_prefix
from .fingerprints import fingerprint_of_view
from .selection import HasLabel, HasWeight, Mask, RowChooser, Selection, Split, selection_key

_REMEMBERED_MASKS = 32
_COUNT_FIELDS = {"layout": "int32", "text_counts": "int32", "totals": "int64"}


class StoreView(BlockStore):
    """The rows of `whole` that a selection chooses, or one worker's share of their blocks.

    Each part is filtered as it is read. The features' counts of missing values and zeros are
    estimates, except in the view that `counted` returns.
    """

    def __init__(
        self,
        whole: BlockStore,
        selection: Selection,
        manifest: Manifest,
        counts: PartReader | None = None,
        share: range | None = None,
    ) -> None:
        """`manifest` describes the selected rows, and `counts` is the cache that `counted` makes.

        `share` has the positions, in `all_blocks`, of the blocks that this process works on.
        """
        self._whole = whole
        self.selection = selection
        self.manifest = manifest
        self._counts = counts
        self.path = whole.path
        self.shards = whole.shards
        self.data_folder = whole.data_folder
        self.data_folders = whole.data_folders
        self.is_chosen = selection != Selection()
        self.description = whole.description
        self.cache_prefix = ""
        if self.is_chosen:
            self.description = f"the chosen part of {whole.description}"
            self.cache_prefix = view_prefix(self.rows, _cache_key(whole, selection))
        self._mask = lru_cache(_REMEMBERED_MASKS)(RowChooser(whole, selection).mask)
        self.share = range(len(self.all_blocks)) if share is None else share
        self.first_number = self.share.start

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return StoreView, (self._whole, self.selection, self.manifest, None, self.share)

    @cached_property
    def block_rows(self) -> list[int]:
        own = set(self.all_blocks[self.share.start : self.share.stop])
        return [rows if block in own else 0 for block, rows in enumerate(self.manifest.block_rows)]

    def read_from(self, folder: Path) -> "StoreView":
        whole = self._whole.read_from(folder)
        return StoreView(whole, self.selection, self.manifest, self._counts, self.share)

    @property
    def whole(self) -> BlockStore:
        return self._whole

    def chosen_rows(self, block: int) -> Array:
        if not self._is_cut(block):
            return super().chosen_rows(block)
        return np.flatnonzero(self._mask(block))

    def _qualified(self, content_fingerprint: str) -> str:
        whole_fingerprint = self._whole._qualified(content_fingerprint)
        return fingerprint_of_view(whole_fingerprint, selection_key(self.selection))

    def grid(self, name: str) -> Grid:
        return self._whole.grid(name)

    @property
    def summarised_blocks(self) -> set[int]:
        return {block for block in super().summarised_blocks if not self._is_cut(block)}

    def tiles(self, meter: ReadMeter, only: Iterable[str] | None = None) -> PartReader:
        """A reader of the tiles, with only the selected rows.

        `only` is for reading the layout and dictionaries, without values and rows. If their counts
        for the selected rows are not known yet, whole tiles are read all the same.
        """
        counts = self._counts
        is_cut = self._is_cut
        if only is not None and (counts is not None or not any(map(is_cut, self.blocks))):

            def recount(block: int, group: int, arrays: Arrays) -> Arrays:
                if counts and is_cut(block):
                    return arrays | counts.read((block, group))
                return arrays

            return self._whole.tiles(meter, only).narrowed(self.blocks, recount)
        return self._narrowed(self._whole.tiles(meter), narrow_tile)

    def targets(self, meter: ReadMeter, only: Iterable[str] = TARGET_FIELDS) -> PartReader:
        return self._narrowed(self._whole.targets(meter, only), narrow_targets)

    @property
    def is_uncounted(self) -> bool:
        """Whether this is a filtered view that does not have the cache of `counted`."""
        return self.is_chosen and self._counts is None

    def counted(self, caches: DerivedCaches, pool: ThreadPool, progress: Progress) -> "StoreView":
        """Return this view with exact counts of missing values, zeros and categories.

        Training needs them. They take a pass over the tiles, and are then cached.
        """
        # The totals are stored as one more part, after the last block.
        totals_key = (len(self.block_rows), 0)
        tiles = self.tiles(caches.meter)
        counts_of = column_counts(self._whole, caches.meter)

        def fill(writer: PartWriter) -> None:
            totals = np.zeros((2, len(self.manifest.features)), np.int64)
            lock = threading.Lock()

            def count(key: PartKey) -> None:
                block, group = key
                rows = self.block_rows[block]
                if self._is_cut(block):
                    arrays = tiles.read(key)
                    writer.write(key, arrays)
                    found = count_missing_and_zeros(arrays, rows)
                else:
                    found = counts_of(key)
                with lock:
                    totals[:, self.groups[group]] += found
                task.advance(rows / len(self.groups))

            with progress.task("Choosing rows", self.rows, "rows") as task:
                pool.map(count, [(b, g) for b in self.blocks for g in range(len(self.groups))])
            writer.write(totals_key, {"totals": pool.communicator.sum_in_place(totals)})

        counts = caches.get("counts", None, _COUNT_FIELDS, fill)
        totals = counts.read(totals_key)["totals"].reshape(2, -1).tolist()
        features = [
            replace(feature, missing=missing, zeros=zeros)
            for feature, missing, zeros in zip(self.manifest.features, *totals, strict=True)
        ]
        manifest = replace(self.manifest, features=features)
        return StoreView(self._whole, self.selection, manifest, counts, self.share)

    def _is_cut(self, block: int) -> bool:
        """Whether the view leaves out any of the block's rows."""
        return self.block_rows[block] < self._whole.block_rows[block]

    def _narrowed(self, parts: PartReader, narrow: Callable[[Arrays, Array], Arrays]) -> PartReader:
        def if_cut(block: int, group: int, arrays: Arrays) -> Arrays:
            if not self._is_cut(block):
                return arrays
            return narrow(arrays, np.asarray(self._mask(block)))

        return parts.narrowed(self.blocks, if_cut)


def column_counts(store: BlockStore, meter: ReadMeter) -> Callable[[PartKey], Array]:
    """Return a function that gives a whole tile's missing values and zeros, as (2, columns)."""
    tiles = store.tiles(meter)
    counts = store.tiles(meter, ["column_counts"])

    def of_tile(key: PartKey) -> Array:
        if "column_counts" not in counts.grid.fields:
            return count_missing_and_zeros(tiles.read(key), store.block_rows[key[0]])
        return counts.read(key)["column_counts"].reshape(-1, COUNTS_WIDTH).T

    return of_tile


def select(store: BlockStore, more: Selection, purpose: str = "the conditions") -> BlockStore:
    """A view of the rows of `store` that `more` also selects, or `store` if `more` is empty.

    Blocks that the conditions rule out are not read. The label's range and classes ignore any
    split, so that both its sides agree on them. If no row with any weight is left, this raises an
    `InputError` that names `purpose` as the cause.
    """
    if more == Selection():
        return store
    earlier = selection_of(store)
    whole = store.whole
    selection = Selection(earlier.conditions + more.conditions, earlier.splits + more.splits)
    chooser = RowChooser(whole, selection)
    parts = whole.targets(ReadMeter())
    block_rows = [0] * len(whole.block_rows)
    labels = _Labels()
    weight = 0.0
    # A block that an earlier split emptied still counts for the label's range and classes.
    blocks = whole.blocks if earlier.splits else store.blocks
    for block in blocks:
        met = chooser.meets_conditions(block)
        if not np.any(met):
            continue
        targets = whole.unpack_targets(parts.read((block, 0)))
        mask = chooser.mask(block, met)
        labels = labels.with_more(targets.labels[_for_each(met, targets.labels)], whole)
        chosen = targets.part(_for_each(mask, targets.labels))
        block_rows[block] = len(chosen.labels)
        weight += len(chosen.labels) if chosen.weights is None else float(chosen.weights.sum())
    if not weight:
        what = "row with any weight" if any(block_rows) else "row"
        raise InputError(f"No {what} of {store.description} is left by {purpose}.")
    label = labels.summary(whole.manifest.label)
    rows = sum(block_rows)
    # These are estimates, in proportion to the rows. Exact counts would take a pass over the tiles.
    features = [
        replace(f, missing=f.missing * rows // whole.rows, zeros=f.zeros * rows // whole.rows)
        for f in whole.manifest.features
    ]
    manifest = replace(whole.manifest, block_rows=block_rows, label=label, features=features)
    return StoreView(whole, selection, manifest)


def weighted_rows(store: BlockStore) -> BlockStore:
    """A view without the rows of weight 0, or `store` itself if it has none.

    Their values would otherwise contribute thresholds, categories and classes.
    """
    if store.manifest.weight is None:
        return store
    weights = store.whole.targets(ReadMeter(), ["weight"])
    blocks = store.whole.blocks if selection_of(store).splits else store.blocks
    is_done = HasWeight() in selection_of(store).conditions
    if is_done or all(weights.read((block, 0))["weight"].all() for block in blocks):
        return store
    return select(store, Selection((HasWeight(),)))


def labels_of(store: BlockStore) -> Labels:
    """The store's `Labels`. Like the label's range, the distinct values ignore any split."""

    @cache
    def find_values() -> Array:
        chooser = RowChooser(store.whole, selection_of(store))
        parts = store.whole.targets(ReadMeter(), ["label"])
        values = np.empty(0, np.float32)
        for block in store.whole.blocks:
            if len(values) > MAX_CLASSES:
                break
            met = chooser.meets_conditions(block)
            if np.any(met):
                labels = shaped_labels(parts.read((block, 0))["label"], store.manifest.label.name)
                values = with_values_of(values, labels[_for_each(met, labels)])
        return values

    return Labels(store.manifest.label, find_values)


def share_of(store: BlockStore, numbers: range) -> StoreView:
    """A view of the blocks at the positions `numbers` in `all_blocks`, such as a worker's share.

    Its manifest, and so its counts, stay those of all the rows.
    """
    return StoreView(store.whole, selection_of(store), store.manifest, share=numbers)


def have_a_row_in_common(first: BlockStore, second: BlockStore) -> bool:
    """Whether two stores or views share a row.

    This can be seen only in views of one store, or of two that were built from the same rows. For
    any others, the answer is False.
    """
    ours = selection_of(first)
    theirs = selection_of(second)
    opposites = {Split(split.by, not split.is_held_out) for split in ours.splits}
    is_same_table = (
        first.content_fingerprint == second.content_fingerprint
        and first.manifest.filter_columns == second.manifest.filter_columns
    )
    if not is_same_table or opposites.intersection(theirs.splits):
        return False
    both = Selection(ours.conditions + theirs.conditions, ours.splits + theirs.splits)
    chooser = RowChooser(first.whole, both)
    return any(np.any(chooser.mask(block)) for block in {*first.blocks} & {*second.blocks})


def _cache_key(whole: BlockStore, selection: Selection) -> str:
    """The text that stands for a view's rows in the names of its caches."""
    label = whole.manifest.label.name if HasLabel() in selection.conditions else ""
    return selection_key(selection) + label


def selection_of(store: BlockStore) -> Selection:
    """What chooses a view's rows. It is empty for a whole store."""
    return store.selection if isinstance(store, StoreView) else Selection()


def _for_each(mask: Mask, rows: Array) -> Array:
    """Expand `mask` to one bool for each of `rows`."""
    return np.broadcast_to(mask, len(rows))


class _Labels(NamedTuple):
    """A running summary of the selected labels. `classes` has a text label's class positions."""

    minimum: float = np.inf
    maximum: float = -np.inf
    whole: bool = True
    classes: frozenset[float] = frozenset()

    def with_more(self, labels: Array, store: BlockStore) -> "_Labels":
        is_text = store.manifest.label.kind is LabelKind.TEXT
        return _Labels(
            min(self.minimum, float(labels.min())),
            max(self.maximum, float(labels.max())),
            self.whole and bool((labels == np.trunc(labels)).all()),
            self.classes.union(np.unique(labels).tolist() if is_text else ()),
        )

    def summary(self, known: LabelSummary) -> LabelSummary:
        classes = tuple(known.classes[int(number)] for number in sorted(self.classes))
        if classes:
            return replace(known, maximum=len(classes) - 1.0, classes=classes)
        return replace(known, minimum=self.minimum, maximum=self.maximum, whole=self.whole)
