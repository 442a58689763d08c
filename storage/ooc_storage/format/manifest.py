"""The store's manifest: the root group's attributes, written last."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, cast

from ..errors import InputError, StorageError, refuse_newer_format
from ..fs.paths import AnyPath
from . import version_1
from .metadata import METADATA_FILE, group_metadata, read_attributes, sealed, unsealed

FORMAT_VERSION = 2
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
# What float32 leaves over of each label, if anything. It is stored with the targets.
LABEL_RESTS = "label_rests"


class FeatureKind(StrEnum):
    """How a column's values are interpreted."""

    NUMBER = "number"
    TIMESTAMP = "timestamp"
    CATEGORY = "category"
    LIST = "list"  # Of varying length.

    @property
    def is_coded(self) -> bool:
        """Whether a store holds the values as text, in a dictionary for each block."""
        return self in (FeatureKind.CATEGORY, FeatureKind.LIST)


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
    zone: str | None = None  # A timestamp's time zone: "" if it has none, and None if unknown.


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
    """Identifies a file that the store has rows of. Rows from memory have a record without a name.

    The records are in the order of their rows.
    """

    name: str = ""  # An absolute path, or a URL.
    size: int = 0
    modified_ns: int = 0
    digest: str = ""
    state: str = ""  # Of all that decides the file's rows beside its bytes.
    rows: int = 0  # Those that the store has, and so without any that lack a label.


class TableRecord(NamedTuple):
    """Identifies one version of a Delta Lake or Iceberg table."""

    format: str  # "delta" or "iceberg".
    name: str  # The table's absolute path, or its URL without credentials.
    version: int  # A Delta version, or an Iceberg snapshot's id.


@dataclass(frozen=True)
class Manifest:
    """Describes a store's rows, columns and files. docs/store-format.md explains each field."""

    data_folders: list[str]  # The last has the indexes and the caches.
    shard_dirs: list[str]
    input_rows: int  # Where new rows go: a block for every `block_size` of these.
    block_rows: list[int]
    block_ids: list[int]  # They stay when earlier blocks are dropped.
    features: list[StoredFeature]
    group_starts: list[int]
    label: LabelSummary
    weight: str | None
    base_margin: str | None
    group: str | None
    filter_columns: dict[str, FeatureKind]  # A text column's kind is CATEGORY.
    kept_classes: dict[str, LabelKind]  # The kept booleans and categoricals, as labels.
    ignored: list[str]
    categorical: list[str]  # The columns that were named so.
    takes_new_columns: bool
    is_sparse: bool  # Whether it came from a sparse matrix, whose absent entries became zeros.
    sources: list[SourceRecord]
    table: TableRecord | None
    tiles: dict[str, Any]
    targets: dict[str, Any]
    block_size: int  # The input rows in a full block.
    format_version: int = FORMAT_VERSION

    @property
    def files(self) -> list[SourceRecord]:
        """The records of the sources that are files."""
        return [record for record in self.sources if record.name]

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        """Each feature's kind, by name."""
        return {feature.name: feature.kind for feature in self.features}

    @property
    def texts(self) -> set[str]:
        """The names of the features that are text."""
        return {feature.name for feature in self.features if feature.is_text}

    @property
    def zones(self) -> dict[str, str]:
        """The time zones that are known, by the name of the feature."""
        return {f.name: f.zone for f in self.features if f.zone is not None}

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
        content = unsealed(entry) if version in (version_1.VERSION, FORMAT_VERSION) else None
        # Only the checksum of format 1 leaves the version out.
        if content is None or content.get("version", version_1.VERSION) != version:
            raise _why_not_a_store(root)
        if version == version_1.VERSION:
            content = version_1.upgraded_manifest(content)
        return _manifest_from_json(content, version)


# The keys and their order are the format, so they are spelled out here. Renaming a field of the
# classes above must not change them.


def _manifest_to_json(manifest: Manifest) -> dict[str, Any]:
    table = manifest.table
    return {
        "version": FORMAT_VERSION,
        "data_folders": manifest.data_folders,
        "shard_dirs": manifest.shard_dirs,
        "input_rows": manifest.input_rows,
        "block_rows": manifest.block_rows,
        "block_ids": manifest.block_ids,
        "block_size": manifest.block_size,
        "features": [_feature_to_json(feature) for feature in manifest.features],
        "group_starts": manifest.group_starts,
        "label": label_to_json(manifest.label),
        "weight": manifest.weight,
        "base_margin": manifest.base_margin,
        "group": manifest.group,
        "kept": manifest.filter_columns,
        "kept_classes": manifest.kept_classes,
        "ignored": manifest.ignored,
        "categorical": manifest.categorical,
        "takes_new_columns": manifest.takes_new_columns,
        "is_sparse": manifest.is_sparse,
        "sources": [_source_to_json(source) for source in manifest.sources],
        "table": table and {"format": table.format, "name": table.name, "version": table.version},
        "tiles": manifest.tiles,
        "targets": manifest.targets,
    }


def _manifest_from_json(content: dict[str, Any], format_version: int) -> Manifest:
    table = content["table"]
    return Manifest(
        data_folders=content["data_folders"],
        shard_dirs=content["shard_dirs"],
        input_rows=content["input_rows"],
        block_rows=content["block_rows"],
        block_ids=content["block_ids"],
        features=[_feature_from_json(feature) for feature in content["features"]],
        group_starts=content["group_starts"],
        label=_label_from_json(content["label"]),
        weight=content["weight"],
        base_margin=content["base_margin"],
        group=content["group"],
        filter_columns={name: FeatureKind(kind) for name, kind in content["kept"].items()},
        kept_classes={name: LabelKind(kind) for name, kind in content["kept_classes"].items()},
        ignored=content["ignored"],
        categorical=content["categorical"],
        takes_new_columns=content["takes_new_columns"],
        is_sparse=content["is_sparse"],
        sources=[_source_from_json(source) for source in content["sources"]],
        table=table and TableRecord(table["format"], table["name"], table["version"]),
        tiles=content["tiles"],
        targets=content["targets"],
        block_size=content["block_size"],
        format_version=format_version,
    )


def _feature_to_json(feature: StoredFeature) -> dict[str, Any]:
    return {
        "name": feature.name,
        "kind": feature.kind,
        "is_text": feature.is_text,
        "missing": feature.missing,
        "zeros": feature.zeros,
        "zone": feature.zone,
    }


def _feature_from_json(entry: dict[str, Any]) -> StoredFeature:
    return StoredFeature(
        name=entry["name"],
        kind=FeatureKind(entry["kind"]),
        is_text=entry["is_text"],
        missing=entry["missing"],
        zeros=entry["zeros"],
        zone=entry.get("zone"),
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


def _source_to_json(source: SourceRecord) -> dict[str, Any]:
    return {
        "name": source.name,
        "size": source.size,
        "modified_ns": source.modified_ns,
        "digest": source.digest,
        "state": source.state,
        "rows": source.rows,
    }


def _source_from_json(entry: dict[str, Any]) -> SourceRecord:
    return SourceRecord(
        name=entry["name"],
        size=entry["size"],
        modified_ns=entry["modified_ns"],
        digest=entry["digest"],
        state=entry["state"],
        rows=entry["rows"],
    )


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
