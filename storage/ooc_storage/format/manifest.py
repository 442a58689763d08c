"""The store's manifest: the root group's attributes, written last."""

import json
import re
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ..errors import InputError, StorageError
from ..files import replacing
from .chunks import METADATA_FILE, crc32c, group_metadata, read_attributes

FORMAT_VERSION = 1
MANIFEST_KEY = "ooc_boost_store"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{12}")
TARGET_FIELDS = {"label": "float32", "weight": "float32", "text": "uint8", "text_lengths": "int64"}


class FeatureKind(StrEnum):
    NUMBER = "number"
    TIMESTAMP = "timestamp"
    CATEGORY = "category"


class LabelKind(StrEnum):
    TEXT = "text"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"


@dataclass(frozen=True)
class StoredFeature:
    name: str
    kind: FeatureKind
    missing: int
    zeros: int


@dataclass(frozen=True)
class LabelSummary:
    name: str
    kind: LabelKind
    minimum: float
    maximum: float
    whole: bool  # Whether every label is a whole number.
    classes: tuple[str, ...]  # Of a text label, in the order of their UTF-8 bytes.


@dataclass(frozen=True)
class Manifest:
    data_folder: str
    shard_dirs: list[str]
    block_rows: list[int]
    features: list[StoredFeature]
    group_starts: list[int]
    label: LabelSummary
    weight: str | None
    tiles: dict[str, Any]
    targets: dict[str, Any]

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        return {feature.name: feature.kind for feature in self.features}

    def write(self, root: Path) -> None:
        content = asdict(self)
        entry = {"format_version": FORMAT_VERSION, "checksum": _checksum(content)} | content
        with replacing(root / METADATA_FILE) as temporary:
            temporary.write_text(group_metadata({MANIFEST_KEY: entry}))

    @classmethod
    def read(cls, root: Path) -> "Manifest":
        shown = repr(str(root))
        content = read_attributes(root).get(MANIFEST_KEY)
        if not isinstance(content, dict):
            raise _why_not_a_store(root)
        version = content.pop("format_version", None)
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise StorageError(
                f"The store {shown} has format version {version}, and this release reads up to "
                f"version {FORMAT_VERSION}. Upgrade ooc-boost."
            )
        if version != FORMAT_VERSION or content.pop("checksum", None) != _checksum(content):
            raise StorageError(f"The manifest of the store {shown} is damaged. Build it again.")
        label = content["label"]
        label |= {"kind": LabelKind(label["kind"]), "classes": tuple(label["classes"])}
        features = [
            StoredFeature(**feature | {"kind": FeatureKind(feature["kind"])})
            for feature in content["features"]
        ]
        content.update(label=LabelSummary(**label), features=features)
        return cls(**content)


def data_folders(root: Path) -> list[Path]:
    """The folders that builds have made in `root`, finished or not."""
    if not root.is_dir():
        return []
    return [entry for entry in root.iterdir() if DATA_FOLDER.fullmatch(entry.name) and _ours(entry)]


def _ours(folder: Path) -> bool:
    return MANIFEST_KEY in read_attributes(folder)


def _why_not_a_store(root: Path) -> Exception:
    shown = repr(str(root))
    if not root.exists():
        return InputError(f"The store {shown} does not exist.")
    if not data_folders(root):
        return InputError(f"{shown} is not a store. Make one with `ooc-boost build`.")
    if (root / METADATA_FILE).exists():
        return StorageError(f"The manifest of the store {shown} is damaged. Build it again.")
    return StorageError(f"The store {shown} is unfinished. Run its build again.")


def _checksum(content: dict[str, Any]) -> int:
    return crc32c(json.dumps(content, sort_keys=True).encode())
