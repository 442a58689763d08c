"""Hive partitions: the `key=value` folders on a file's path, as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from posixpath import dirname
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.text import text_array
from ..fs.paths import AnyPath

Keys = dict[str, str | None]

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
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


# For each type, in the order that they are tried: its spelling, and how to make numbers of that.
_TYPES: dict[pa.DataType, tuple[str, Callable[[str], float], type]] = {
    pa.int64(): (r"-?\d+", int, np.int64),
    pa.float64(): (_FLOAT, float, np.float64),
    pa.bool_(): ("true|false", lambda text: text.lower() == "true", np.int8),
    pa.date32(): (_DAY, lambda text: (date.fromisoformat(text) - _EPOCH.date()).days, np.int32),
    pa.timestamp("us"): (_DAY + r"([ T]\d\d:.*)?", _microseconds, np.int64),
}


def keys_of(path: AnyPath) -> Keys:
    return keys_in(path.path if path.is_folder else dirname(path.path))


def keys_in(folder: str) -> Keys:
    pairs = (name.partition("=") for name in folder.split("/"))
    return {
        _decoded(key): None if value == _NULL else _decoded(value)
        for key, equals, value in pairs
        if key and equals
    }


def shared_keys(roots: Iterable[AnyPath]) -> set[str]:
    """Those that were fixed by choosing the folder, and so tell no rows apart."""
    return {key for key, _ in set.intersection(*(set(keys_of(root).items()) for root in roots))}


class KeyColumn:
    """Paths carry no types, so one is inferred from all of a key's values."""

    def __init__(self, values: Iterable[str | None], is_text: bool | None) -> None:
        """`is_text` is what training, or a file that has the column, says of it."""
        texts = list(dict.fromkeys(value for value in values if value is not None))
        present = [text for text in texts if text not in _OTHER_NULLS]
        typed = None if is_text else _typed(present, is_guess=is_text is None)
        if typed is not None:
            texts = present
        self._positions = {text: position for position, text in enumerate(texts)}
        self._values = text_array(texts) if typed is None else typed
        self.type = self._values.type if texts else pa.null()

    def repeat(self, text: str, rows: int) -> pa.Array:
        if text not in self._positions:
            return pa.nulls(rows, self.type)
        return self._values.take(wrap_numbers(np.full(rows, self._positions[text], np.int32)))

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
    for data_type, (spelling, parse, dtype) in _TYPES.items():
        if not all(re.fullmatch(spelling, text, re.IGNORECASE | re.ASCII) for text in texts):
            continue
        with suppress(ValueError, OverflowError):
            numbers: Array = np.array([parse(text) for text in texts], dtype)
            is_number = data_type in (pa.int64(), pa.float64())
            # `007`, and `1.1` beside `1.10`, are names.
            is_name = any(map(_LEADING_ZERO.match, texts)) or len(set(numbers)) < len(texts)
            if not (is_guess and is_number and is_name):
                return wrap_numbers(numbers).cast(data_type)
        break
    return None


def _decoded(text: str) -> str:
    return unquote(text, errors="backslashreplace")
