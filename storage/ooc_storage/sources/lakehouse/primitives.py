"""The Arrow types of the primitive types that Delta Lake and Iceberg name in their schemas."""

import logging
import re

import pyarrow as pa

log = logging.getLogger("ooc_boost")

_COMMON = {
    "boolean": pa.bool_(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "string": pa.large_string(),
    "binary": pa.large_binary(),
}
DELTA_TYPES = _COMMON | {
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
ICEBERG_TYPES = _COMMON | {
    "int": pa.int32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "uuid": pa.uuid(),
    "unknown": pa.null(),
}


def primitive_type(name: str, known: dict[str, pa.DataType], field: str) -> pa.DataType | None:
    """Return the type called `name`. If there is none, warn that `field` is left out."""
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    if fixed := re.fullmatch(r"fixed\[(\d+)\]", name):
        return pa.binary(int(fixed[1]))
    if name not in known:
        log.warning("%r is left out, since its type, %r, is not supported.", field, name)
    return known.get(name)
