"""Listing a version of a Delta Lake table, through deltalake."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.fs import DeltaStorageHandler
from pyarrow import fs

from ...errors import InputError, listing
from ...fs.paths import AnyPath
from ...fs.urls import shown
from .delta_options import s3_system, storage_options
from .delta_vectors import deletion_vector
from .fields import TableField, nested_type
from .library_errors import library_errors, secrets_in
from .listing import DataFile, TableListing
from .locations import Locations
from .primitives import DELTA_TYPES, primitive_type

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # These concern only columns of variants, which are left out.
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}


def list_folder(root: AnyPath, text: str, version: int | None) -> TableListing:
    """List the table at `root`, which the user gave as `text`. The default is its last version."""
    options = storage_options(root, text)
    with library_errors(_subject(root.name, version), secrets_in(options)):
        address = root.local.as_uri() if root.is_local else quote(root.name, safe=":/@")
        return _listing(DeltaTable(address, version, options), root)


def list_object(table: DeltaTable, version: int | None) -> TableListing:
    """List a table, by default at the version that it has loaded. The object is not changed."""
    address = table.table_uri
    options = table._storage_options or {}  # deltalake has no public way to these.
    name = unquote(shown(address)).rstrip("/")
    with library_errors(_subject(name, version), secrets_in(options)):
        loaded = DeltaTable(address, table.version() if version is None else version, options)
        return _listing(loaded, _root_of(address, name, options))


def _root_of(address: str, name: str, options: dict[str, str]) -> AnyPath:
    """Return a table object's folder, in a file system that has its storage options."""
    if name.startswith(("file:", "/")):
        return AnyPath.find(name.removeprefix("file://"))
    scheme, _, path = name.partition("://")
    if scheme in ("s3", "s3a"):
        return AnyPath(s3_system(options), path, f"s3://{path}", fs.FileType.Directory)
    # deltalake's own takes any option, but holds the GIL while it waits for a server.
    system = fs.PyFileSystem(DeltaStorageHandler(address, options))
    return AnyPath(system, "", name, fs.FileType.Directory)


def _subject(name: str, version: int | None) -> str:
    table = f"the Delta Lake table {name!r}"
    return table if version is None else f"version {version} of {table}"


def _listing(table: DeltaTable, root: AnyPath) -> TableListing:
    # deltalake refuses what it does not know, but may come to know more than this reader does.
    unknown = sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES)
    if unknown:
        raise InputError(
            f"The Delta Lake table {root.name!r} needs {listing(unknown)}, "
            "which ooc-boost does not support. Export it to Parquet."
        )
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    members = json.loads(table.schema().to_json())["fields"]
    fields = [field for member in members if (field := _field(member, mapping))]
    entries = _data_files(table, Locations(root), fields)
    return TableListing.of("delta", root, table.version(), fields, entries)


def _data_files(
    table: DeltaTable, locations: Locations, fields: Sequence[TableField]
) -> Iterator[DataFile]:
    keys = table.metadata().partition_columns
    types = {field.name: field.type for field in fields}
    # `pa.table` would import pandas, which takes 30 MiB of the limit.
    for batch in pa.RecordBatchReader.from_stream(table.get_add_actions()):
        values = {key: batch.column("partition").field(key).cast(types[key]) for key in keys}
        wanted = {"path", "modification_time", "deletion_vector"}.intersection(batch.schema.names)
        for row, action in enumerate(batch.select(list(wanted)).to_pylist()):
            file = locations.find(unquote(action["path"]))
            descriptor = action.get("deletion_vector")
            yield DataFile(
                file=file,
                added=(action["modification_time"],),
                partition={(key,): _value_at(values[key], row) for key in keys},
                deletes=(deletion_vector(descriptor, file, locations),) if descriptor else (),
            )


def _value_at(values: pa.Array, row: int) -> pa.Array | None:
    # A copy, since a pickled slice carries the whole array.
    return pa.concat_arrays([values.slice(row, 1)]) if values[row].is_valid else None


def _field(member: dict[str, Any], mapping: str) -> TableField | None:
    """Describe a field of the schema's JSON. `mapping` is the table's column mapping mode."""
    name = member["name"]
    spelled = member["type"]
    children: list[TableField | None] = []
    if isinstance(spelled, str):
        data_type = primitive_type(spelled, DELTA_TYPES, name)
    else:
        parts = [spelled[key] for key in ("elementType", "keyType", "valueType") if key in spelled]
        inner = spelled.get("fields", [{"name": name, "type": part} for part in parts])
        children = [_field(each, mapping) for each in inner]
        data_type = nested_type(spelled["type"], children)
    if data_type is None:
        return None
    metadata = {} if mapping == "none" else member.get("metadata", {})
    physical_name = metadata.get("delta.columnMapping.physicalName", name)
    return TableField(
        name=name,
        type=data_type,
        id=metadata.get("delta.columnMapping.id") if mapping == "id" else None,
        stored_names=(physical_name,),
        ignores_case=True,
        children=tuple(filter(None, children)),
    )
