"""Finding the deletion vectors in an Iceberg Puffin file."""

import json

from ...errors import InputError
from ...fs.paths import AnyPath
from .deletes import StoredVector

_MAGIC = b"PFA1"
_TAIL_BYTES = 12  # The footer's length, its flags, and the magic number.


def vectors_in(file: AnyPath) -> dict[str, StoredVector]:
    """Return a file's deletion vectors, by the data files that they are for."""
    tail_start = max(0, file.looked_up().size - _TAIL_BYTES)
    tail = file.read(tail_start, _TAIL_BYTES)
    if not tail.endswith(_MAGIC):
        raise InputError(f"{file.name!r} does not end as a Puffin file does.")
    if any(tail[4:8]):
        raise InputError(f"The Puffin file {file.name!r} has a compressed footer: not supported.")
    length = int.from_bytes(tail[:4], "little")
    footer = json.loads(file.read(tail_start - length, length))
    return {
        blob["properties"]["referenced-data-file"]: StoredVector.framed_at(
            file, blob["offset"], blob["length"]
        )
        for blob in footer["blobs"]
        if blob["type"] == "deletion-vector-v1"
    }
