"""The scratch file that holds the cells of CSV files, so that any column can be read alone."""

import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...arrays import offsets_of
from ...errors import os_errors

_CODEC = "zstd"
_SCHEMA = pa.schema({"cells": pa.string()})
_ENTRY_BYTES = 3 * 8


class CellFile:
    """Pieces of text, each compressed column by column. Any thread may read.

    A piece starts with a table that has each column's offset, stored size and full size. Memory
    then holds one number for a piece, however many columns it has.

    The file has no name, so the system frees it even if the process is killed.
    """

    def __init__(self, scratch: Path) -> None:
        self._action = f"use the scratch folder {str(scratch)!r}"
        with os_errors(self._action):
            self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def append(self, columns: Sequence[pa.Array]) -> int:
        """Write a piece, and return its position."""
        bodies = []
        full_sizes = []
        for cells in columns:
            message = pa.RecordBatch.from_arrays([cells], schema=_SCHEMA).serialize()
            # A buffer would keep the room that was set aside for the worst case.
            bodies.append(pa.compress(message, _CODEC, asbytes=True))
            full_sizes.append(message.size)
        stored_sizes = [len(body) for body in bodies]
        offsets = len(columns) * _ENTRY_BYTES + offsets_of(stored_sizes)[:-1]
        table = np.column_stack([offsets, stored_sizes, full_sizes]).astype(np.int64)
        with os_errors(self._action), open(self._file.fileno(), "ab", closefd=False) as file:
            position = file.tell()
            file.writelines([table.tobytes(), *bodies])
        return position

    def read(self, piece_position: int, column: int) -> pa.Array:
        """Return the cells of one column of a piece."""
        handle = self._file.fileno()
        with os_errors(self._action):
            entry = os.pread(handle, _ENTRY_BYTES, piece_position + column * _ENTRY_BYTES)
            offset, stored_size, full_size = np.frombuffer(entry, np.int64).tolist()
            body = os.pread(handle, stored_size, piece_position + offset)
        message = pa.decompress(body, full_size, _CODEC)
        return pa.ipc.read_record_batch(message, _SCHEMA).column(0)
