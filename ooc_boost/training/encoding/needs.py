"""The memory that fitting the encoders takes."""

from ooc_storage import FeatureKind, tile_bytes
from ooc_storage.runtime.budget import Need

from ...encoders.text_index import INDEX_VALUE_BYTES
from ..workload import Workload
from .choosing import LIST_ITEMS
from .encoded_store import GROUP_FEATURES
from .frequent import HELD_SHARE, MEAN_TEXT_BYTES
from .passes import FOLDS
from .residuals import MOST_RATED_CLASSES, rates_for

_ADVICE = "lower max_rates"
_COUNT_BYTES = 8
# While the largest column's summary is pruned or its sums are finished, each value has up to this
# much more in sort orders, counts and float64 rates.
_WORKING_BYTES = 64
# For each row of a block: its targets, folds and positions, and the steps of one encoder.
_ROW_BYTES = 120


def _most_categories(work: Workload) -> int:
    """Return how many categories may have rates, at most."""
    if work.params.category_encoding == "native":
        return 0
    return min(work.params.max_rates // _rates(work), work.table.dictionary_entries)


def encoder_need(work: Workload) -> Need:
    """Return the most that the fitted encoders take."""
    table_bytes = 4 * (_rates(work) + 1)
    size = _most_categories(work) * (_text_bytes(work) + table_bytes + INDEX_VALUE_BYTES)
    return Need("the label rates", size, advice=_ADVICE)


def fitting_needs(work: Workload) -> list[Need]:
    """Return what the largest step of fitting holds."""
    table = work.table
    rates = _rates(work)
    value_bytes = _text_bytes(work) + INDEX_VALUE_BYTES + _COUNT_BYTES
    counting = int(HELD_SHARE * value_bytes) + _WORKING_BYTES
    summing = value_bytes + FOLDS * (8 * (rates + 1) + 4 * rates) + _WORKING_BYTES
    parts = {
        FeatureKind.TIMESTAMP: 3,
        FeatureKind.CATEGORY: rates + 1,
        FeatureKind.LIST: LIST_ITEMS,
    }
    features = min(GROUP_FEATURES, 2 + sum(parts.get(kind, 0) for kind in table.kinds))
    block_bytes = table.tile_bytes + tile_bytes(features, table.block_rows)
    block_bytes += table.block_rows * (_ROW_BYTES + 8 * rates + 8 * features)
    return [
        Need("the label rates", _most_categories(work) * max(counting, summing), advice=_ADVICE),
        Need("encoding a block", block_bytes, per_thread=True),
    ]


def _rates(work: Workload) -> int:
    return min(rates_for(work.loss), MOST_RATED_CLASSES)


def _text_bytes(work: Workload) -> int:
    return int(min(work.table.category_bytes, MEAN_TEXT_BYTES + 8))
