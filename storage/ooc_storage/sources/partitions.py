"""Hive partitions: the `key=value` folders on a file's path, as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from posixpath import dirname
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..fs.paths import AnyPath
from ..text import text_array

Keys = dict[str, str | None]  # Each partition key's value, or None for a null.

_NULL = "__HIVE_DEFAULT_PARTITION__"
# How other writers spell a null. They count as one only in a key that is not text.
_OTHER_NULLS = frozenset({"NULL", "null", "None", "NaT", "<NA>", ""})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = r"\d{4}-\d\d-\d\d"
_LEADING_ZERO = re.compile(r"-?0\d")
# Without a point or a sign, `12e3` is more likely a hexadecimal id.
_FLOAT = r"-?\d+(\.\d+(e[-+]?\d+)?|e[-+]\d+)?|nan|-?inf(inity)?"


def _microseconds(text: str) -> int:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // timedelta(microseconds=1)


def _days(text: str) -> int:
    return (date.fromisoformat(text) - _EPOCH.date()).days


class _KeyType(NamedTuple):
    """How values of one Arrow type are spelled in a path, and how they become numbers."""

    pattern: str
    parse: Callable[[str], float]
    dtype: type


# In the order in which they are tried.
_TYPES = {
    pa.int64(): _KeyType(r"-?\d+", int, np.int64),
    pa.float64(): _KeyType(_FLOAT, float, np.float64),
    pa.bool_(): _KeyType("true|false", lambda text: text.lower() == "true", np.int8),
    pa.date32(): _KeyType(_DAY, _days, np.int32),
    pa.timestamp("us"): _KeyType(_DAY + r"([ T]\d\d:.*)?", _microseconds, np.int64),
}


def keys_of(path: AnyPath) -> Keys:
    """The partition keys on the path of a file or a folder."""
    return keys_in(path.path if path.is_folder else dirname(path.path))


def keys_in(folder: str) -> Keys:
    """The partition keys on a folder's path, with their percent escapes decoded."""
    keys: Keys = {}
    for name in folder.split("/"):
        key, equals, value = name.partition("=")
        if key and equals:
            keys[_decoded(key)] = None if value == _NULL else _decoded(value)
    return keys


def shared_keys(roots: Iterable[AnyPath]) -> set[str]:
    """The keys that have one value on all the given paths, and so tell no rows apart."""
    pairs_by_root = [set(keys_of(root).items()) for root in roots]
    return {key for key, _ in set.intersection(*pairs_by_root)}


class KeyColumn:
    """The column of one partition key. Its type is inferred from all its values."""

    def __init__(self, values: Iterable[str | None], is_text: bool | None) -> None:
        """`is_text` says whether the column must be text. If it is None, the values decide.

        A model or a store may know it, or a file that has a column of the same name.
        """
        texts = list(dict.fromkeys(value for value in values if value is not None))
        present = [text for text in texts if text not in _OTHER_NULLS]
        typed = None if is_text else _typed(present, is_guess=is_text is None)
        if typed is not None:
            texts = present
        self._positions = {text: position for position, text in enumerate(texts)}
        self._values = text_array(texts) if typed is None else typed
        self.type = self._values.type if texts else pa.null()

    def repeat(self, text: str, rows: int) -> pa.Array:
        """The column for `rows` rows of a file whose path has the value `text`."""
        if text not in self._positions:
            return pa.nulls(rows, self.type)
        positions = np.full(rows, self._positions[text], np.int32)
        return self._values.take(wrap_numbers(positions))

    @property
    def merges_values(self) -> bool:
        """Whether two spellings, such as `1.1` and `1.10`, have become one value."""
        return len(self._values.unique()) < len(self._values)


def merged_keys(files: Iterable[str]) -> set[str]:
    """The keys on these files' paths that lose a distinction if they are not read as text."""
    values = defaultdict(set)
    for folder in set(map(dirname, files)):
        for key, value in keys_in(folder).items():
            values[key].add(value)
    return {key for key in values if KeyColumn(values[key], is_text=False).merges_values}


def _typed(texts: Sequence[str], is_guess: bool) -> pa.Array | None:
    """Parse a key's values, or return None if they are text.

    If `is_guess`, numbers that look like names stay text.
    """
    data_type = _type_by_spelling(texts)
    if data_type is None:
        return None
    key_type = _TYPES[data_type]
    with suppress(ValueError, OverflowError):  # Such as a 13th month, or an integer of 30 digits.
        numbers: Array = np.array([key_type.parse(text) for text in texts], key_type.dtype)
        is_number = data_type in (pa.int64(), pa.float64())
        # `007`, and `1.1` beside `1.10`, are names.
        is_name = any(map(_LEADING_ZERO.match, texts)) or len(set(numbers)) < len(texts)
        if not (is_guess and is_number and is_name):
            return wrap_numbers(numbers).cast(data_type)
    return None


def _type_by_spelling(texts: Sequence[str]) -> pa.DataType | None:
    """The first type whose pattern all of `texts` match."""
    for data_type, key_type in _TYPES.items():
        if all(re.fullmatch(key_type.pattern, text, re.IGNORECASE | re.ASCII) for text in texts):
            return data_type
    return None


def _decoded(text: str) -> str:
    return unquote(text, errors="backslashreplace")
