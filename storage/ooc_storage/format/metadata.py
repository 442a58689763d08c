"""The `zarr.json` of a group, and checksums for what it holds."""

import json
from typing import Any

from fastcrc import crc32

from ..fs.paths import AnyPath

METADATA_FILE = "zarr.json"


def crc32c(*buffers: Any) -> int:
    """The CRC32C of some buffers, end to end. Unlike zarr's own, this releases the GIL."""
    checksum = 0
    for buffer in buffers:
        checksum = crc32.iscsi(buffer, checksum)
    return checksum


def group_metadata(attributes: dict[str, Any] | None = None) -> str:
    """The text of the `zarr.json` of a zarr group with these attributes."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(group, allow_nan=False)


def create_group(folder: AnyPath, attributes: dict[str, Any] | None = None) -> None:
    """Make `folder` a zarr group, creating it if need be and replacing any attributes."""
    folder.mkdir(exist_ok=True)
    (folder / METADATA_FILE).write_text(group_metadata(attributes))


def read_attributes(folder: AnyPath) -> dict[str, Any]:
    """The attributes of a zarr group or array, or an empty dict if they cannot be read."""
    try:
        return dict(json.loads((folder / METADATA_FILE).read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` with a "checksum" key added, which `unsealed` verifies."""
    return {"checksum": crc32c(json.dumps(content, sort_keys=True).encode())} | content


def unsealed(entry: dict[str, Any]) -> dict[str, Any] | None:
    """Return the content that was given to `sealed`, or None if it fails its checksum."""
    content = {key: value for key, value in entry.items() if key != "checksum"}
    return content if sealed(content)["checksum"] == entry.get("checksum") else None
