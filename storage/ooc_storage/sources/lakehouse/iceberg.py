"""Listing a snapshot of an Iceberg table, through pyiceberg."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestContent, ManifestEntry
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform

from ...errors import InputError, listing
from ...fs.paths import AnyPath
from ...fs.urls import shown
from ..columns import FieldPath
from .deletes import Deletes, position_deletes_in
from .fields import TableField
from .iceberg_fields import fields_by_id, one_value, table_fields
from .iceberg_io import TableIO, catalog_bucket
from .iceberg_metadata import current_metadata, read_metadata
from .library_errors import library_errors, secrets_in
from .listing import DataFile, TableListing
from .locations import Locations, folder_at
from .puffin import vectors_in

_NO_SNAPSHOT = -1  # Iceberg's own id for that.
# Divides a delete file by the data files that it names.
_DeleteReader = Callable[[AnyPath], Mapping[str, Deletes]]
_DELETE_READERS: dict[FileFormat, _DeleteReader] = {
    FileFormat.PARQUET: position_deletes_in,
    FileFormat.PUFFIN: vectors_in,
}


def list_path(path: AnyPath, version: int | None) -> TableListing:
    """List a table by its folder or a metadata file. The default is the current snapshot."""
    with library_errors(f"the Iceberg table {path.name!r}"):
        file = current_metadata(path) if path.is_folder else path
        metadata = TableMetadataUtil.parse_raw(read_metadata(file).decode())
        if path.is_folder:
            locations = Locations(path, metadata.location)
        elif file.parent.base_name == "metadata" and not _has_metadata_apart(metadata):
            locations = Locations(file.parent.parent, metadata.location)
        else:
            locations = Locations(Locations(file.parent).find(metadata.location))
        return _listing(metadata, locations, TableIO(locations), version)


def list_object(table: Table, version: int | None) -> TableListing:
    """List a table, by default at the snapshot that it has loaded."""
    properties = table.io.properties
    location = table.metadata.location
    with library_errors(f"the Iceberg table {shown(location)!r}", secrets_in(properties)):
        open_bucket = partial(catalog_bucket, properties)
        locations = Locations(folder_at(location, open_bucket), location, open_bucket)
        return _listing(table.metadata, locations, table.io, version)


def _has_metadata_apart(metadata: TableMetadata) -> bool:
    return "write.metadata.path" in metadata.properties


def _listing(
    metadata: TableMetadata, locations: Locations, file_io: FileIO, version: int | None
) -> TableListing:
    root = locations.root
    snapshot, schema = _snapshot(metadata, version, root)
    name_mapping = metadata.name_mapping()
    fields = table_fields(schema.fields, [] if name_mapping is None else name_mapping.root)
    if snapshot is None:
        return TableListing.of("iceberg", root, _NO_SNAPSHOT, fields, [])

    deletes = _deletes(snapshot, locations, file_io)
    by_id = dict(fields_by_id(fields))
    specs = metadata.specs()
    times = {each.snapshot_id: each.timestamp_ms for each in metadata.snapshots}
    entries = []
    for spec_id, entry in _entries(snapshot, ManifestContent.DATA, file_io):
        location = entry.data_file.file_path
        file = locations.find(location)
        if entry.data_file.file_format != FileFormat.PARQUET:
            raise _unsupported(root, f"{entry.data_file.file_format.name} data files", file)
        sequence = entry.sequence_number or 0
        # Format version 1 has no sequence numbers. A snapshot that has expired is an old one.
        time = 0 if sequence else times.get(entry.snapshot_id or _NO_SNAPSHOT, 0)
        entries.append(
            DataFile(
                file=file,
                added=(sequence, time),
                partition=_partition(entry, specs[spec_id], schema, by_id),
                deletes=tuple(each for at, each in deletes.get(location, ()) if at >= sequence),
            )
        )
    return TableListing.of("iceberg", root, snapshot.snapshot_id, fields, entries)


def _snapshot(
    metadata: TableMetadata, version: int | None, root: AnyPath
) -> tuple[Snapshot | None, Schema]:
    """Return a snapshot and the schema of its time, or else the current one of each."""
    if version is None:
        return metadata.current_snapshot(), metadata.schema()
    snapshot = metadata.snapshot_by_id(version)
    if snapshot is None:
        newest_first = sorted(metadata.snapshots, key=lambda each: -each.timestamp_ms)
        known = listing((each.snapshot_id for each in newest_first), 3) or "none"
        raise InputError(
            f"The Iceberg table {root.name!r} has no snapshot {version}. It has {known}."
        )
    schemas = (schema for schema in metadata.schemas if schema.schema_id == snapshot.schema_id)
    return snapshot, next(schemas, metadata.schema())  # Old writers did not record it.


def _entries(
    snapshot: Snapshot, content: ManifestContent, file_io: FileIO
) -> Iterator[tuple[int, ManifestEntry]]:
    """Yield the live data files or delete files, each with the id of its partition spec.

    `plan_files` would hold all the manifests at once, with the statistics of every column.
    """
    for manifest in snapshot.manifests(file_io):
        if manifest.content == content:
            for entry in manifest.fetch_manifest_entry(file_io, discard_deleted=True):
                yield manifest.partition_spec_id, entry


def _deletes(
    snapshot: Snapshot, locations: Locations, file_io: FileIO
) -> dict[str, list[tuple[int, Deletes]]]:
    """Return the deletes that name each data file, with their sequence numbers."""
    readers: dict[AnyPath, _DeleteReader] = {}
    sequences: dict[AnyPath, int] = defaultdict(int)  # A Puffin file has an entry for each vector.
    for _, entry in _entries(snapshot, ManifestContent.DELETES, file_io):
        file = locations.find(entry.data_file.file_path)
        file_format = entry.data_file.file_format
        if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
            raise _unsupported(locations.root, "equality deletes", file)
        if file_format not in _DELETE_READERS:
            raise _unsupported(locations.root, f"{file_format.name} delete files", file)
        readers[file] = _DELETE_READERS[file_format]
        sequences[file] = max(sequences[file], entry.sequence_number or 0)
    found = defaultdict(list)
    for file, read in readers.items():
        for target, deletes in read(file).items():
            found[target].append((sequences[file], deletes))
    return found


def _partition(
    entry: ManifestEntry,
    spec: PartitionSpec,
    schema: Schema,
    by_id: Mapping[int | None, tuple[FieldPath, TableField]],
) -> dict[FieldPath, pa.Array | None]:
    """Return a file's identity partitions. Other transforms give no column's value."""
    values = {}
    for position, key in enumerate(spec.fields):
        if isinstance(key.transform, IdentityTransform) and key.source_id in by_id:
            path, field = by_id[key.source_id]
            value = entry.data_file.partition[position]
            values[path] = one_value(value, schema.find_type(key.source_id), field.type)
    return values


def _unsupported(root: AnyPath, what: str, example: AnyPath) -> InputError:
    return InputError(
        f"The Iceberg table {root.name!r} has {what}, such as {example.base_name!r}, which "
        "ooc-boost does not read. Rewrite its data files as Parquet without them, as Spark's "
        "rewrite_data_files does."
    )
