"""A store's fingerprint, by which a cache or a checkpoint knows its rows and columns."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..format import version_1
from ..format.filter_columns import filter_fields
from ..format.grids import CONTENT, Arrays, Fields, Grid, PackedGrid
from ..format.manifest import TARGET_FIELDS, LabelKind, Manifest, label_to_json
from ..format.metadata import crc32c
from ..format.parts import PartReader, ReadMeter
from ..format.rests import REST_FIELDS
from ..format.tiles import TILE_FIELDS

OpenParts = Callable[[ReadMeter, Iterable[str]], PartReader]

# Marks a fingerprint of the content. Format 1 has none, and goes by the compressed bytes.
_MARK = "content:"


def content_checksum(arrays: Arrays, fields: Fields) -> int:
    """Return a checksum of a part's decoded arrays, which does not depend on how they are coded."""
    present = {name: arrays[name] for name in fields if name in arrays and arrays[name].size}
    sizes = json.dumps({name: array.size for name, array in present.items()})
    typed = (array.astype(fields[name], copy=False) for name, array in present.items())
    return crc32c(sizes.encode(), *(array.ravel().view("u1") for array in typed))


def fingerprint_of(manifest: Manifest, grid_named: Callable[[str], Grid]) -> str:
    """Return a whole store's fingerprint, from its indexes."""
    digests = []
    for grid in map(grid_named, ("tiles", "targets")):
        if isinstance(grid, PackedGrid):
            digests.append(hashlib.sha256(grid.entries[..., CONTENT].tobytes()).hexdigest())
        else:
            digests.append(version_1.digest_of_records(grid.records))
    if manifest.block_ids != list(range(len(manifest.block_ids))):
        digests.append(json.dumps(manifest.block_ids))  # A validation fraction is drawn by them.
    mark = "" if manifest.format_version == version_1.VERSION else _MARK
    return mark + _with_columns(manifest, digests)


def fingerprint_like(
    other: str, manifest: Manifest, tiles: OpenParts, targets: OpenParts
) -> str | None:
    """If `other` is of format 1 and the store is not, return the fingerprint that it had then.

    This reads all of the store.
    """
    if other.startswith(_MARK) or manifest.format_version == version_1.VERSION:
        return None
    target_fields = TARGET_FIELDS | filter_fields(manifest.filter_columns)
    readers = [
        (tiles(ReadMeter(), [*TILE_FIELDS, *REST_FIELDS]), TILE_FIELDS),
        (targets(ReadMeter(), target_fields), target_fields),
    ]
    digests = [
        version_1.digest_of_parts(map(parts.read, parts.keys()), fields)
        for parts, fields in readers
    ]
    return _with_columns(manifest, digests)


def fingerprint_of_view(whole_fingerprint: str, selection_key: str) -> str:
    """Return the fingerprint of some of a store's rows."""
    mark = _MARK if whole_fingerprint.startswith(_MARK) else ""
    return mark + hashlib.sha256((whole_fingerprint + selection_key).encode()).hexdigest()


def _with_columns(manifest: Manifest, digests: list[str]) -> str:
    label = manifest.label
    if label.kind is not LabelKind.TEXT:
        # Not every release records a numeric label's classes, so they must not count.
        label = replace(label, classes=())
    features = [(feature.name, feature.kind) for feature in manifest.features]
    columns = [features, list(label_to_json(label).values())]
    return hashlib.sha256(json.dumps([columns, manifest.weight, digests]).encode()).hexdigest()
