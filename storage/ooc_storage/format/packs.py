"""A pack: many chunks in one file. To zarr it is an array of byte strings that has one shard."""

import json
import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..errors import os_errors
from ..fs.disk import begin_flush
from ..fs.paths import AnyPath
from .chunks import CHECKSUM_BYTES, Chunk
from .metadata import METADATA_FILE, crc32c, read_attributes, sealed, unsealed

PACK_FILE = "c.0"
PACK_NAME = re.compile(r"pack-[0-9a-f]{12}")
# Chunks start at multiples of this, so that several can be read into one buffer and used there.
_ALIGNMENT = 8
# Smaller parts wait for the closing flush, which writes many at once.
_FLUSH_BYTES = 2**17


class Placement(NamedTuple):
    """Where a part's chunks start in their pack."""

    offset: int  # In bytes.
    element: int  # As zarr counts.


def padded(size: Any) -> Any:
    """The bytes from a chunk's start to the next one's, given its size or an array of sizes."""
    return size + -size % _ALIGNMENT


class PackWriter:
    """Writes a new pack in `parent`. It is finished once `seal` has written its metadata.

    Threads that share one must hold its `lock`. After a failed write, it is no longer open.

    Attributes:
        name: The name of its folder, which no other pack has.
        size: The bytes written so far.
    """

    def __init__(self, parent: AnyPath, is_flushed: bool) -> None:
        """If it `is_flushed`, large parts start on their way to the disk as they are written."""
        self.name = f"pack-{secrets.token_hex(6)}"
        self.size = 0
        self.lock = threading.Lock()
        self.is_open = True
        self._folder = parent / self.name
        self._is_flushed = is_flushed and parent.is_local
        self._spans: list[tuple[int, int]] = []  # Each chunk's offset and size.
        self._receipts: list[Any] = []
        self._cleanup = ExitStack()
        with self._writing():
            self._folder.mkdir()
            self._file = self._cleanup.enter_context((self._folder / PACK_FILE).writing())

    def add(self, chunks: Sequence[Chunk], receipt: Any = None) -> Placement:
        """Append one part's chunks. Any `receipt` is JSON, which `receipts_in` gives back."""
        placement = Placement(self.size, len(self._spans))
        with self._writing():
            for chunk in chunks:
                size = chunk.record.stored_bytes
                for piece in [*chunk.pieces, bytes(padded(size) - size)]:
                    self._file.write(piece)
                self._spans.append((self.size, size))
                self.size += padded(size)
            self._file.flush()  # Or parts would pile up in memory behind a slow upload.
            if self._is_flushed and self.size - placement.offset >= _FLUSH_BYTES:
                begin_flush(self._file.fileno())
        if receipt is not None:
            self._receipts.append([*placement, receipt])
        return placement

    def seal(self) -> None:
        """Write the shard's index, and then the metadata, so that a pack that has it is whole."""
        index = np.array(self._spans, "<u8").tobytes()
        metadata = _array_metadata(len(self._spans), sealed({"parts": self._receipts}))
        with self._writing():
            self._file.write(index + crc32c(index).to_bytes(CHECKSUM_BYTES, "little"))
            self._cleanup.close()
            (self._folder / METADATA_FILE).write_text(json.dumps(metadata))
        self.is_open = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with os_errors(f"write to {str(self._folder.parent)!r}"):
            try:
                yield
            except BaseException:
                self.is_open = False
                with self._cleanup:  # It words a server's error, and closes the file.
                    raise


def packs_in(folder: AnyPath) -> list[AnyPath]:
    """The packs in `folder`, finished or not, by name. An absent folder has none."""
    if not folder.is_folder:
        return []
    packs = [entry for entry in folder.iterdir() if PACK_NAME.fullmatch(entry.base_name)]
    return sorted(packs, key=str)


def receipts_in(pack: AnyPath) -> list[tuple[Placement, Any]]:
    """The placement and the receipt of each part in a pack. An unfinished pack has none."""
    attributes = unsealed(read_attributes(pack)) or {"parts": []}
    return [(Placement(offset, element), rest) for offset, element, rest in attributes["parts"]]


def _array_metadata(elements: int, attributes: dict[str, Any]) -> dict[str, Any]:
    """What zarr writes for such an array. Importing zarr to ask it would slow every build."""
    # zarr needs these settings only to write. A chunk's own header has those for reading it.
    blosc = {"cname": "zstd", "clevel": 1, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0}
    sharding = {
        "chunk_shape": [1],
        "codecs": [
            {"name": "vlen-bytes", "configuration": {}},
            {"name": "blosc", "configuration": blosc},
            {"name": "crc32c"},
        ],
        "index_codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "crc32c"},
        ],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [elements],
        "data_type": "variable_length_bytes",
        "fill_value": "",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [elements]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": attributes,
    }
