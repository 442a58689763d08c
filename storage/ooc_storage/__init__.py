"""The block store behind ooc-boost. It is internal: the public names are in `ooc_boost`.

`ooc_boost` reaches stores, sources and builds only through the names that are listed here. The
layers below those know nothing of stores, and both packages import them directly: `errors`,
`arrays`, `sizes`, `text`, `fs` and `runtime`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .buffers.reader import PART_INDEX_BYTES, PrefetchingReader, interleave
    from .buffers.residency import Allowance, Resident, lasting_empty
    from .buffers.spill import BlockArrays, SpillArrays, SpillHeap
    from .build.building import write_store
    from .build.choosing import ColumnOptions, names_in
    from .build.destination import Destination, Mode
    from .build.layout import Layout
    from .build.preview import BuildPreview
    from .build.requests import build_store_at
    from .build.sorting import stored_tile, tile_bytes
    from .distributed.connecting import connected, keeps_cluster_alive, resources_with
    from .format.chunks import bin_column_table
    from .format.classes import (
        MAX_CLASS_VALUE,
        MAX_CLASSES,
        Labels,
        class_positions,
        spelled,
        unseen_classes,
        values_of,
    )
    from .format.grids import Arrays, PartKey
    from .format.grouping import MAX_GROUP_ROWS, GroupCheck, group_bounds
    from .format.manifest import FeatureKind, LabelKind, LabelSummary, StoredFeature
    from .format.metadata import sealed, unsealed
    from .format.part_writer import PartWriter
    from .format.parts import BIN_COLUMN_TABLE, PartReader, ReadMeter
    from .format.several_labels import as_one_name, label_names
    from .format.tiles import (
        STORED_TILE_FIELDS,
        SortedTile,
        TileSummary,
        decode_tile,
        tile_dictionary,
    )
    from .retargeting import can_give, with_roles
    from .sources.base import ReadLimits, Source
    from .sources.chosen_rows import ChosenRows
    from .sources.columns import MAX_FEATURES
    from .sources.few_rows import TakenNumbers, are_few_rows, take_numbers, vocabulary_of
    from .sources.fragment import LargerThanPlannedError
    from .sources.lakehouse.finding import is_table_object
    from .sources.listing import Listing, holds_rows
    from .sources.lists import split_lists
    from .sources.opening import at_version, is_pandas, is_sparse, open_source, table_or_matrix
    from .sources.records import announce_changes
    from .sources.rows import Rows
    from .sources.spilling import cut_within
    from .sources.stored_rows import RowReader
    from .sources.targets import Roles, TargetAccumulator, TargetColumns, formula_in, roles_of
    from .store.block_store import BlockStore, Targets, is_store
    from .store.caches import DamagedCacheError, DerivedCaches
    from .store.conditions import Comparison, Condition, bind, comparisons
    from .store.dealing import deal_folds
    from .store.fetching import fetch_stores
    from .store.formulas import base_margin_from, column_behind, is_logarithm
    from .store.joined import JoinedStore
    from .store.selection import Deal, Draw, Selection, Split, conditions_on
    from .store.views import (
        StoreView,
        have_a_row_in_common,
        labels_of,
        select,
        share_of,
        weighted_rows,
    )
    from .verifying import verify

# Each is imported on first use, so that `--help` and opening a store do without numba.
_NAMES_BY_MODULE = {
    # A store, its filtered views and its caches.
    ".store.block_store": ["BlockStore", "Targets", "is_store"],
    ".store.caches": ["DamagedCacheError", "DerivedCaches"],
    ".store.conditions": ["Comparison", "Condition", "bind", "comparisons"],
    ".store.fetching": ["fetch_stores"],
    ".store.formulas": ["base_margin_from", "column_behind", "is_logarithm"],
    ".store.joined": ["JoinedStore"],
    ".store.selection": ["Deal", "Draw", "Selection", "Split", "conditions_on"],
    ".store.views": [
        "StoreView",
        "have_a_row_in_common",
        "labels_of",
        "select",
        "share_of",
        "weighted_rows",
    ],
    ".retargeting": ["can_give", "with_roles"],
    ".verifying": ["verify"],
    # What a store holds.
    ".format.chunks": ["bin_column_table"],
    ".format.classes": [
        "Labels",
        "MAX_CLASSES",
        "MAX_CLASS_VALUE",
        "class_positions",
        "spelled",
        "unseen_classes",
        "values_of",
    ],
    ".format.grouping": ["GroupCheck", "MAX_GROUP_ROWS", "group_bounds"],
    ".format.manifest": ["FeatureKind", "LabelKind", "LabelSummary", "StoredFeature"],
    ".format.several_labels": ["as_one_name", "label_names"],
    ".store.dealing": ["deal_folds"],
    ".sources.chosen_rows": ["ChosenRows"],
    ".format.grids": ["Arrays", "PartKey"],
    ".format.metadata": ["sealed", "unsealed"],
    ".format.part_writer": ["PartWriter"],
    ".format.parts": ["BIN_COLUMN_TABLE", "PartReader", "ReadMeter"],
    ".format.tiles": [
        "STORED_TILE_FIELDS",
        "SortedTile",
        "TileSummary",
        "decode_tile",
        "tile_dictionary",
    ],
    # Keeping blocks in memory, or streaming them.
    ".buffers.reader": ["PART_INDEX_BYTES", "PrefetchingReader", "interleave"],
    ".buffers.residency": ["Allowance", "Resident", "lasting_empty"],
    ".buffers.spill": ["BlockArrays", "SpillArrays", "SpillHeap"],
    # Reading the user's data.
    ".sources.base": ["ReadLimits", "Source"],
    ".sources.columns": ["MAX_FEATURES"],
    ".sources.few_rows": ["TakenNumbers", "are_few_rows", "take_numbers", "vocabulary_of"],
    ".sources.fragment": ["LargerThanPlannedError"],
    ".sources.lakehouse.finding": ["is_table_object"],
    ".sources.listing": ["Listing", "holds_rows"],
    ".sources.lists": ["split_lists"],
    ".sources.opening": ["at_version", "is_pandas", "is_sparse", "open_source", "table_or_matrix"],
    ".sources.records": ["announce_changes"],
    ".sources.rows": ["Rows"],
    ".sources.spilling": ["cut_within"],
    ".sources.stored_rows": ["RowReader"],
    ".sources.targets": ["Roles", "TargetAccumulator", "TargetColumns", "formula_in", "roles_of"],
    # Making a store of it.
    ".build.building": ["write_store"],
    ".build.choosing": ["ColumnOptions", "names_in"],
    ".build.destination": ["Destination", "Mode"],
    ".build.layout": ["Layout"],
    ".build.preview": ["BuildPreview"],
    ".build.requests": ["build_store_at"],
    ".build.sorting": ["stored_tile", "tile_bytes"],
    # Using a cluster.
    ".distributed.connecting": ["connected", "keeps_cluster_alive", "resources_with"],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


if not TYPE_CHECKING:  # A type checker goes by the imports above, and so refuses any other name.
    __all__ = list(_HOMES)
    __getattr__ = _load
