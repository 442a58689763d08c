"""Rests: what float32 leaves over of large whole numbers and timestamps, so that they stay exact.

An entry's exact value is its float32 plus its rest. A timestamp's rest is in nanoseconds.
"""

from collections.abc import Mapping

import numpy as np

from ..arrays import Array, offsets_of
from .grids import Arrays

REST_FIELDS = {"rest_layout": "int64", "rests": "int64", "rest_lengths": "uint16"}
# `rest_layout` holds two numbers for each column: its runs of equal rests, and their unit.
_RUNS, _UNIT = range(2)


def pack_rests(rests: Mapping[int, Array], columns: int) -> Arrays:
    """Return the arrays that store a tile's rests, of which there are none if `rests` is empty.

    It has, by column in rising order, an int64 for each value that the column stores.
    """
    if not rests:
        return {}
    layout = np.zeros((columns, 2), np.int64)
    multiples = []
    lengths = []
    for column, own in rests.items():
        starts = np.flatnonzero(np.diff(own, prepend=own[0] - 1))
        # Whole seconds, say, then take one byte, where their nanoseconds would take five.
        unit = max(1, np.gcd.reduce(own[starts]))
        layout[column] = len(starts), unit
        multiples.append(own[starts] // unit)
        lengths.append(np.diff(starts, append=len(own)) - 1)
    return {
        "rest_layout": layout,
        "rests": np.concatenate(multiples),
        "rest_lengths": np.concatenate(lengths).astype(np.uint16),
    }


def columns_with_rests(arrays: Arrays) -> Array:
    """The positions of a tile's columns that have rests, from its `rest_layout`."""
    return np.flatnonzero(arrays["rest_layout"].reshape(-1, 2)[:, _RUNS])


def tile_rests(arrays: Arrays, column: int) -> Array | None:
    """The rest of each value that a tile's column stores, or None if float32 holds them all."""
    layout = arrays.get("rest_layout", np.empty(0, np.int64)).reshape(-1, 2)
    if not len(layout) or not layout[column, _RUNS]:
        return None
    runs = slice(*offsets_of(layout[:, _RUNS])[column : column + 2])
    lengths = arrays["rest_lengths"][runs].astype(np.intp) + 1
    return np.repeat(arrays["rests"][runs] * layout[column, _UNIT], lengths)
