"""Reading store format 1, in which each array of each part was a file of its own.

Such a store is read where it is. Its first append or sync writes all of it in the present format.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numcodecs import blosc

from ..arrays import Array, offsets_of
from ..fs.paths import AnyPath
from .chunks import CHECKSUM_BYTES, ChunkRecord, checked_payload
from .grids import Arrays, Fields, Grid, Location, PartKey
from .metadata import crc32c
from .spans import path_of, read_span, within
from .tiles import LAYOUT_WIDTH, PRESENT, STORED_MISSING

VERSION = 1
# The format does not say which rows came from which file. So its files' records have no rows, and
# one more record, without a name, has them all. All these records have this `state`.
UNPLACED = "format 1"
_WORTH_COMPRESSING = 0.75


def upgraded_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Add the keys that the manifest of a format 1 store lacks."""
    all_rows = {"name": "", "size": 0, "modified_ns": 0, "digest": ""}
    sources = [all_rows | {"state": UNPLACED, "rows": sum(content["block_rows"])}]
    for numbers in content["sources"]:
        sources.append(dict(zip(all_rows, numbers, strict=True)) | {"state": UNPLACED, "rows": 0})
    return content | {
        "sources": sources,
        "categorical": [
            feature["name"]
            for feature in content["features"]
            if feature["kind"] == "category" and not feature["is_text"]
        ],
        "table": None,
        "kept_classes": {},
        "block_size": content.get("block_size", 1 << 16),
        "block_ids": list(range(len(content["block_rows"]))),
    }


class FolderGrid(Grid):
    """A grid in which each part is a folder, in one of the store's data folders."""

    def __init__(
        self, description: dict[str, Any], entries: Array, folders: Sequence[Sequence[AnyPath]]
    ) -> None:
        """`folders[disk][data folder]` holds parts. An entry's last number is its data folder."""
        self.fields = dict(description["fields"])
        self.records = entries[..., :-1].reshape(*entries.shape[:2], len(self.fields), 3)
        self.disks = len(folders)
        self._data_folders = entries[..., -1]
        self._folders = [[path_of(folder) for folder in on_disk] for on_disk in folders]

    def locate(self, key: PartKey) -> dict[str, Location]:
        folder = self._folders[self.disk_of(key)][self._data_folders.item(key)]
        records = map(ChunkRecord._make, self.records[key].tolist())
        return {
            name: Location(within(folder, f"{key[0]}-{key[1]}/{name}/c.0"), 0, record)
            for name, record in zip(self.fields, records, strict=True)
            if record.items
        }

    def disk_of(self, key: PartKey) -> int:
        return sum(key) % self.disks

    def decode(self, payload: Array, record: ChunkRecord, dtype: str) -> Array:
        return _decode(payload, record, dtype)


def read_index(description: dict[str, Any], folder: AnyPath) -> Array:
    """Read the entries of a grid, given its folder in the store's last data folder."""
    file = path_of(folder / "index" / "c.0")
    record = ChunkRecord(*description["index"])
    payload = checked_payload(file, read_span(file, 0, record.stored_bytes), record)
    return np.reshape(_decode(payload, record, "int64"), (*description["grid"], -1))


def _decode(payload: Array, record: ChunkRecord, dtype: str) -> Array:
    if len(payload) == record.items * np.dtype(dtype).itemsize:
        return payload.view(dtype)
    array = np.empty(record.items, dtype)
    blosc.decompress(payload, array)
    return array


def digest_of_records(records: Array) -> str:
    """A grid's part of the store's fingerprint, which a checkpoint holds."""
    return hashlib.sha256(records.tobytes()).hexdigest()


def digest_of_parts(parts: Iterable[Arrays], fields: Fields) -> str:
    """Return the `digest_of_records` that these parts, block by block, would have in format 1."""
    digest = hashlib.sha256()
    for arrays in parts:
        if "rows" in arrays:
            _order_ties_by_row(arrays)
        for name, dtype in fields.items():
            digest.update(np.array(_record_of(arrays[name].astype(dtype)), np.int64).tobytes())
    return digest.hexdigest()


def _order_ties_by_row(tile: Mapping[str, Array]) -> None:
    """Undo the exact order of the values that float32 makes equal."""
    layout = tile["layout"].reshape(-1, LAYOUT_WIDTH)
    starts = offsets_of(layout[:, PRESENT] + layout[:, STORED_MISSING])
    for column in np.flatnonzero(tile["rest_layout"][::2]):
        entries = slice(starts[column], starts[column] + layout[column, PRESENT])
        rows = tile["rows"][entries]
        rows[:] = rows[np.lexsort((rows, tile["values"][entries]))]


def _record_of(array: Array) -> ChunkRecord:
    if not array.size:
        return ChunkRecord(0, 0, 0)
    shuffle = blosc.SHUFFLE if array.itemsize > 1 else blosc.NOSHUFFLE
    payload = blosc.compress(array, b"lz4", 1, shuffle)
    if len(payload) > _WORTH_COMPRESSING * array.nbytes:
        payload = array.tobytes()
    return ChunkRecord(array.size, len(payload) + CHECKSUM_BYTES, crc32c(payload))
