"""64-bit hashes of text and of rows. The folds of rates follow them, so they must never change."""

import numpy as np
import pyarrow as pa

from ..arrays import Array, offsets_of
from ..text import CodedText, by_code, pack_text
from .jit import inner_kernel, kernel

_u = np.uint64
_NAN_BITS = 0x7FF8000000000000


def hash_text(text: pa.Array) -> Array:
    """Return a uint64 for each value of a `large_string` array."""
    data, lengths = pack_text(text)
    hashes = np.empty(len(text), np.uint64)
    data.flags.writeable = False  # Some are and some are not, and each kind would be compiled.
    _hash_strings(data, offsets_of(lengths), hashes)
    return hashes


def add_text(hashes: Array, text: CodedText) -> None:
    """Mix a column of text into the rows' `hashes`."""
    add_words(hashes, by_code(text.codes, hash_text(text.dictionary), null=_NAN_BITS))


def add_numbers(hashes: Array, numbers: Array) -> None:
    """Mix a column of numbers into the rows' `hashes`. All NaN are alike, and so are both zeros."""
    numbers = numbers.astype(np.float64) + 0.0
    numbers[np.isnan(numbers)] = np.nan
    add_words(hashes, numbers.view(np.uint64))


@kernel
def add_words(hashes: Array, words: Array) -> None:
    """Mix a column of uint64 into the rows' `hashes`."""
    for row in range(len(hashes)):
        hashes[row] = _mixed(hashes[row] ^ words[row])


@inner_kernel
def _mixed(word: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    word = (word + _u(1)) * _u(0x9E3779B97F4A7C15)
    word = (word ^ word >> _u(30)) * _u(0xBF58476D1CE4E5B9)
    word = (word ^ word >> _u(27)) * _u(0x94D049BB133111EB)
    return word ^ word >> _u(31)


@kernel
def _hash_strings(data: Array, bounds: Array, out: Array) -> None:
    for string in range(len(out)):
        word = _u(0)
        for at in range(_u(bounds[string]), _u(bounds[string + 1])):
            word = (word ^ _u(data[at])) * _u(0x100000001B3) + _u(1)
        out[string] = _mixed(word)
