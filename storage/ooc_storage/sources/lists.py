"""Lists of varying length as text, which is how a store holds them.

Each item is followed by `ITEM_END`. An item that is null, or is not text, is left empty.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, offsets_of, runs_within, unwrap_numbers
from ..text import pack_text, text_array, unpack_text

ITEM_END = "\x1f"  # ASCII's unit separator. Within an item, it becomes the symbol for itself.
_ITEM_END_SYMBOL = "\u241f"
# Apart, items take many times the memory of their text. So lists are converted in short runs.
_RUN_ITEMS = 1 << 15
_RUN_BYTES = 1 << 18


class ListItems(NamedTuple):
    """The items of a run of lists."""

    lists: slice  # Which lists these are.
    lengths: Array  # Of each list.
    items: pa.Array  # With one more, empty, after each list's own.
    owners: Array  # For each of `items`, the position of its list.


def spell_lists(lists: pa.Array, to_text: Callable[[pa.Array], pa.Array] | None) -> pa.Array:
    """Return each list as a `large_string`. `to_text` converts the items, if they are text."""
    lengths = np.nan_to_num(unwrap_numbers(pc.list_value_length(lists))).astype(np.int64)
    if to_text is None:
        spelled = unpack_text(np.full(lengths.sum(), ord(ITEM_END), np.uint8), lengths)
    else:
        runs = [slice(run.start, run.stop) for run in runs_within((lengths, _RUN_ITEMS))]
        pieces = [_joined(to_text(lists[run].flatten()), lengths[run]) for run in runs]
        spelled = pa.concat_arrays([text_array([]), *pieces])
    if not lists.null_count:
        return spelled
    return pc.if_else(lists.is_valid(), spelled, pa.nulls(len(lists), pa.large_string()))


def _joined(items: pa.Array, lengths: Array) -> pa.Array:
    """Return one string for each run of `items`, given the runs' `lengths`."""
    empty, end = text_array(["", ITEM_END])
    items = items.cast(pa.large_string()).fill_null(empty)
    items = pc.replace_substring(items, ITEM_END, _ITEM_END_SYMBOL)
    data, item_bytes = pack_text(pc.binary_join_element_wise(items, empty, end))
    return unpack_text(data, np.diff(offsets_of(item_bytes)[offsets_of(lengths)]))


def split_lists(spelled: pa.Array) -> Iterator[ListItems]:
    """Undo `spell_lists` for lists that are not null, a run of them at a time."""
    for run in runs_within((unwrap_numbers(pc.binary_length(spelled)), _RUN_BYTES)):
        lists = slice(run.start, run.stop)
        pieces = pc.split_pattern(spelled[lists], ITEM_END)
        counts = unwrap_numbers(pc.list_value_length(pieces))
        owners = np.repeat(np.arange(run.start, run.stop), counts)
        yield ListItems(lists, counts - 1, pieces.flatten(), owners)
