"""Encoders as JSON. Their arrays go in base64, and are written a piece at a time.

An entry that is to be written holds each array as a `memoryview`. One that was read has its text.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array
from ooc_storage.text import pack_text, unpack_text

Entry = dict[str, Any]

_PIECE_BYTES = 3 << 18  # A multiple of 3, so that only the last piece is padded.


def array_to_json(values: Array, dtype: str) -> memoryview:
    """Return an array's bytes. As a list of numbers, it would take ten times the memory."""
    return np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8).data


def array_from_json(text: str, dtype: str) -> Array:
    """Read an array back, as a flat one."""
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)


def text_to_json(values: pa.Array) -> Entry:
    """Return strings as their UTF-8 bytes and their lengths."""
    data, lengths = pack_text(values)
    return {"utf8": array_to_json(data, "u1"), "lengths": array_to_json(lengths, "<u4")}


def text_from_json(entry: Entry) -> pa.Array:
    """Read strings back."""
    lengths = array_from_json(entry["lengths"], "<u4").astype(np.int64)
    values = unpack_text(array_from_json(entry["utf8"], "u1"), lengths)
    values.validate(full=True)
    return values


def json_text(value: Any) -> Iterator[str]:
    """Yield in pieces what `json.dumps` would return, with arrays in base64."""
    if isinstance(value, memoryview):
        yield '"'
        for start in range(0, len(value), _PIECE_BYTES):
            yield base64.b64encode(value[start : start + _PIECE_BYTES]).decode()
        yield '"'
    elif isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else ''}{json.dumps(key)}: "
            yield from json_text(item)
        yield "}"
    else:
        yield json.dumps(value)


def with_arrays_hashed(value: Any) -> str:
    """Return a short JSON text that identifies a value, with each array's hash in its place."""
    return json.dumps(value, sort_keys=True, default=lambda data: hashlib.sha256(data).hexdigest())
