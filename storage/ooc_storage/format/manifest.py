"""The store's manifest: the root group's attributes, written last."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, cast

from ..arrays import MAX_BLOCK_ROWS
from ..errors import InputError, StorageError, refuse_newer_format
from ..fs.paths import AnyPath
from .chunks import METADATA_FILE, group_metadata, read_attributes, sealed, unsealed

FORMAT_VERSION = 1
MANIFEST_KEY = "ooc_boost_store"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{12}\.ooc")
SHARD_OWNER = "shard_of"
TARGET_FIELDS = {
    "label": "float32",
    "weight": "float32",
    "base_margin": "float32",
    "group": "uint64",
    "text": "uint8",
    "text_lengths": "int64",
}


class FeatureKind(StrEnum):
    """How a column's values are interpreted."""

    NUMBER = "number"
    TIMESTAMP = "timestamp"
    CATEGORY = "category"


class LabelKind(StrEnum):
    """The type that the label column had in the source."""

    TEXT = "text"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"


@dataclass(frozen=True)
class StoredFeature:
    """A feature's name and kind, and how many of its values are missing and zero."""

    name: str
    kind: FeatureKind
    is_text: bool  # As opposed to numbers or dates that serve as categories.
    missing: int
    zeros: int


@dataclass(frozen=True)
class LabelSummary:
    """The label column's name, kind, range and classes."""

    name: str
    kind: LabelKind
    minimum: float
    maximum: float
    whole: bool  # Whether every label is a whole number.
    # A text label's classes in the order of their UTF-8 bytes, or a categorical's numbers, rising.
    classes: tuple[str, ...]


class SourceRecord(NamedTuple):
    """Identifies a file that the store was built from."""

    name: str  # An absolute path, or a URL.
    size: int
    modified_ns: int
    digest: str


@dataclass(frozen=True)
class Manifest:
    """Describes a store's rows, columns and files. docs/store-format.md explains each field."""

    data_folders: list[str]  # The last has the indexes and the caches.
    shard_dirs: list[str]
    input_rows: int
    block_rows: list[int]
    features: list[StoredFeature]
    group_starts: list[int]
    label: LabelSummary
    weight: str | None
    base_margin: str | None
    group: str | None
    filter_columns: dict[str, FeatureKind]  # A text column's kind is CATEGORY.
    ignored: list[str]
    takes_new_columns: bool
    is_sparse: bool  # Whether it came from a sparse matrix, whose absent entries became zeros.
    sources: list[SourceRecord]
    tiles: dict[str, Any]
    targets: dict[str, Any]
    block_size: int  # The input rows in each block but the last.

    @property
    def format_version(self) -> int:
        """The version of the format that the store is in."""
        return FORMAT_VERSION

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        """Each feature's kind, by name."""
        return {feature.name: feature.kind for feature in self.features}

    @property
    def texts(self) -> set[str]:
        """The names of the features that are text."""
        return {feature.name for feature in self.features if feature.is_text}

    @property
    def column_names(self) -> list[str]:
        """The names of the features, the filter columns and the ignored columns."""
        return [*self.kinds, *self.filter_columns, *self.ignored]

    def write(self, root: AnyPath) -> None:
        """Write the manifest of the store at `root`, replacing any earlier one atomically."""
        entry = {"format_version": FORMAT_VERSION} | sealed(_manifest_to_json(self))
        with (root / METADATA_FILE).replacing() as draft:
            draft.write_text(group_metadata({MANIFEST_KEY: entry}))

    @classmethod
    def read(cls, root: AnyPath) -> "Manifest":
        """Read the manifest of the store at `root`, or raise an error that says why it cannot."""
        entry = read_attributes(root).get(MANIFEST_KEY)
        entry = entry if isinstance(entry, dict) else {}
        version = entry.pop("format_version", None)
        refuse_newer_format(version, FORMAT_VERSION, f"The store {str(root)!r}")
        content = unsealed(entry) if version == FORMAT_VERSION else None
        if content is None:
            raise _why_not_a_store(root)
        return _manifest_from_json(content)


# The keys and their order are the format, so they are spelled out here. Renaming a field of the
# classes above must not change them.


def _manifest_to_json(manifest: Manifest) -> dict[str, Any]:
    content: dict[str, Any] = {
        "data_folders": manifest.data_folders,
        "shard_dirs": manifest.shard_dirs,
        "input_rows": manifest.input_rows,
        "block_rows": manifest.block_rows,
        "features": [_feature_to_json(feature) for feature in manifest.features],
        "group_starts": manifest.group_starts,
        "label": label_to_json(manifest.label),
        "weight": manifest.weight,
        "base_margin": manifest.base_margin,
        "group": manifest.group,
        "kept": manifest.filter_columns,
        "ignored": manifest.ignored,
        "takes_new_columns": manifest.takes_new_columns,
        "is_sparse": manifest.is_sparse,
        "sources": [_source_to_json(source) for source in manifest.sources],
        "tiles": manifest.tiles,
        "targets": manifest.targets,
    }
    if manifest.block_size != MAX_BLOCK_ROWS:
        content["block_size"] = manifest.block_size
    return content


def _manifest_from_json(content: dict[str, Any]) -> Manifest:
    return Manifest(
        data_folders=content["data_folders"],
        shard_dirs=content["shard_dirs"],
        input_rows=content["input_rows"],
        block_rows=content["block_rows"],
        features=[_feature_from_json(feature) for feature in content["features"]],
        group_starts=content["group_starts"],
        label=_label_from_json(content["label"]),
        weight=content["weight"],
        base_margin=content["base_margin"],
        group=content["group"],
        filter_columns={name: FeatureKind(kind) for name, kind in content["kept"].items()},
        ignored=content["ignored"],
        takes_new_columns=content["takes_new_columns"],
        is_sparse=content["is_sparse"],
        sources=[_source_from_json(source) for source in content["sources"]],
        tiles=content["tiles"],
        targets=content["targets"],
        block_size=content.get("block_size", MAX_BLOCK_ROWS),
    )


def _feature_to_json(feature: StoredFeature) -> dict[str, Any]:
    return {
        "name": feature.name,
        "kind": feature.kind,
        "is_text": feature.is_text,
        "missing": feature.missing,
        "zeros": feature.zeros,
    }


def _feature_from_json(entry: dict[str, Any]) -> StoredFeature:
    return StoredFeature(
        name=entry["name"],
        kind=FeatureKind(entry["kind"]),
        is_text=entry["is_text"],
        missing=entry["missing"],
        zeros=entry["zeros"],
    )


def label_to_json(label: LabelSummary) -> dict[str, Any]:
    """The label's entry in the manifest.

    Its values, in this order, are also part of a store's fingerprint.
    """
    return {
        "name": label.name,
        "kind": label.kind,
        "minimum": label.minimum,
        "maximum": label.maximum,
        "whole": label.whole,
        "classes": list(label.classes),
    }


def _label_from_json(entry: dict[str, Any]) -> LabelSummary:
    return LabelSummary(
        name=entry["name"],
        kind=LabelKind(entry["kind"]),
        minimum=entry["minimum"],
        maximum=entry["maximum"],
        whole=entry["whole"],
        classes=tuple(entry["classes"]),
    )


def _source_to_json(source: SourceRecord) -> list[Any]:
    return [source.name, source.size, source.modified_ns, source.digest]


def _source_from_json(entry: list[Any]) -> SourceRecord:
    name, size, modified_ns, digest = entry
    return SourceRecord(name=name, size=size, modified_ns=modified_ns, digest=digest)


def data_folders(root: AnyPath) -> list[AnyPath]:
    """The folders that builds have made in `root`, finished or not."""
    if not root.is_folder:
        return []
    return [entry for entry in root.iterdir() if DATA_FOLDER.fullmatch(entry.base_name)]


def shard_owner(root: AnyPath) -> str | None:
    """The path of the store that uses `root` as one of its shards, or None."""
    for folder in data_folders(root):
        if owner := read_attributes(folder).get(SHARD_OWNER):
            return cast(str, owner)
    return None


def _why_not_a_store(root: AnyPath) -> Exception:
    """The error for a `root` that has no valid manifest."""
    shown = repr(str(root))
    if owner := shard_owner(root):
        return InputError(f"{shown} is only a shard. Its store is {owner!r}.")
    if not root.exists:
        return InputError(f"The store {shown} does not exist.")
    if not data_folders(root) and MANIFEST_KEY not in read_attributes(root):
        return InputError(f"{shown} is not a store. Make one with `ooc-boost build`.")
    if (root / METADATA_FILE).exists:
        return StorageError(
            f"The manifest {str(root / METADATA_FILE)!r} is damaged. "
            "Build the store again with --overwrite."
        )
    return StorageError(f"The store {shown} is unfinished. Run its build again, and it resumes.")
