"""Lists of varying length as text, which is how a store holds them.

Each item is followed by `ITEM_END`. An item that is null, or is not text, is left empty.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, offsets_of, unwrap_numbers
from ..text import pack_text, text_array, unpack_text

ITEM_END = "\x1f"  # ASCII's unit separator. Within an item, it becomes the symbol for itself.
_ITEM_END_SYMBOL = "\u241f"


class ListItems(NamedTuple):
    """The items of some lists."""

    lengths: Array  # Of each list.
    items: pa.Array  # With one more, empty, after each list's own.
    owners: Array  # For each of `items`, the position of its list.


def spell_lists(lists: pa.Array, items: pa.Array | None) -> pa.Array:
    """Return each list as a `large_string`. `items` are their items, if those are text."""
    lengths = np.nan_to_num(unwrap_numbers(pc.list_value_length(lists))).astype(np.int64)
    if items is None:
        spelled = unpack_text(np.full(lengths.sum(), ord(ITEM_END), np.uint8), lengths)
    else:
        empty, end = text_array(["", ITEM_END])
        items = items.cast(pa.large_string()).fill_null(empty)
        items = pc.replace_substring(items, ITEM_END, _ITEM_END_SYMBOL)
        data, item_bytes = pack_text(pc.binary_join_element_wise(items, empty, end))
        spelled = unpack_text(data, np.diff(offsets_of(item_bytes)[offsets_of(lengths)]))
    return pc.if_else(lists.is_valid(), spelled, pa.nulls(len(lists), pa.large_string()))


def split_lists(spelled: pa.Array) -> ListItems:
    """Undo `spell_lists`, for lists that are not null."""
    pieces = pc.split_pattern(spelled, ITEM_END)
    counts = unwrap_numbers(pc.list_value_length(pieces))
    return ListItems(counts - 1, pieces.flatten(), np.repeat(np.arange(len(spelled)), counts))
