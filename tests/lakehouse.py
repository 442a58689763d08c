"""Small Delta Lake and Iceberg tables, and the same changes to each.

    table = DeltaLake(folder, {"id": [1, 2], "y": [0, 1]})  # Or Iceberg.
    table.append({"id": [3], "y": [1]})
    table.mark_deleted("id", [2])

Neither library writes deletion vectors or position deletes, and deltalake renames no column, so
those commits follow the formats' specifications.
"""

import base64
import json
import string
import struct
import time
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import manifest as manifests
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.expressions import In
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate, update_table_metadata
from pyroaring import BitMap

_B85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"


def _z85(data):
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(_B85, _Z85))


def _vector(positions):
    """The magic number, and one 32-bit bitmap under the key 0."""
    return struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()


def _framed(vector):
    return struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))


def _positions(file, column, values):
    found = pc.is_in(pq.ParquetFile(file).read([column])[column], pa.array(values))
    return np.flatnonzero(found.to_numpy()).tolist()


class DeltaLake:
    """A Delta table. Only one with a `mapping`, "name" or "id", can rename or drop columns."""

    def __init__(self, path, rows, partition_by=(), mapping=None):
        self.path = Path(path)
        self._deleted = {}
        settings = {"delta.columnMapping.mode": mapping} if mapping else None
        keys = list(partition_by) or None
        deltalake.write_deltalake(path, pa.table(rows), partition_by=keys, configuration=settings)

    @property
    def table(self):
        return deltalake.DeltaTable(self.path)

    @property
    def version(self):
        return self.table.version()

    def read(self, version=None):
        """The rows as the library reads them, in any order."""
        return pa.table(deltalake.DeltaTable(self.path, version).scan())

    def append(self, rows, **options):
        time.sleep(0.002)  # The log orders files by the millisecond.
        deltalake.write_deltalake(self.path, pa.table(rows), mode="append", **options)

    def overwrite(self, rows):
        deltalake.write_deltalake(self.path, pa.table(rows), mode="overwrite")

    def compact(self):
        if "delta.columnMapping.mode" in self._metadata()["configuration"]:
            self.overwrite(self.read())  # deltalake does not optimize such a table.
        else:
            self.table.optimize.compact()

    def delete(self, column, values):
        """Rewrites the files that have these numbers in the column."""
        self.table.delete(f"{column} in ({', '.join(map(str, values))})")

    def mark_deleted(self, column, values, storage="u"):
        """Deletes by vectors. `storage` is "u" or "p" for a file, and "i" for the log itself."""
        stored_name = self._member(self._schema(), column)["metadata"].get(
            "delta.columnMapping.physicalName", column
        )
        name = uuid.uuid4()
        file = self.path / "ab" / f"deletion_vector_{name}.bin"
        content = b"\x01"
        actions = [self.protocol_with("deletionVectors")]
        for added in self._live_files():
            found = _positions(self.path / unquote(added["path"]), stored_name, values)
            if not found:
                continue
            deleted = self._deleted.setdefault(added["path"], set())
            deleted.update(found)
            vector = _vector(deleted)
            place = {"u": "ab" + _z85(name.bytes), "p": file.as_uri(), "i": _z85(vector)}[storage]
            descriptor = {"storageType": storage, "pathOrInlineDv": place}
            descriptor |= {"sizeInBytes": len(vector), "cardinality": len(deleted)}
            if storage != "i":
                descriptor["offset"] = len(content)
                content += _framed(vector)
            if descriptor == added.get("deletionVector"):
                continue
            removal = {"path": added["path"], "deletionVector": added.get("deletionVector")}
            actions.append({"remove": removal | {"dataChange": True, "deletionTimestamp": 0}})
            actions.append({"add": added | {"deletionVector": descriptor}})
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
        self.commit(*actions)

    def rename(self, name, new_name):
        schema = self._schema()
        self._member(schema, name)["name"] = new_name
        keys = [new_name if key == name else key for key in self._metadata()["partitionColumns"]]
        self._set_schema(schema, partitionColumns=keys)

    def drop(self, name):
        schema = self._schema()
        schema["fields"].remove(self._member(schema, name))
        self._set_schema(schema)

    def add_column(self, name):
        """Adds a column of doubles, which no file has."""
        schema = self._schema()
        settings = self._metadata()["configuration"]
        metadata = {}
        if "delta.columnMapping.mode" in settings:
            number = int(settings["delta.columnMapping.maxColumnId"]) + 1
            settings["delta.columnMapping.maxColumnId"] = str(number)
            metadata["delta.columnMapping.id"] = number
            metadata["delta.columnMapping.physicalName"] = f"col-{uuid.uuid4()}"
        member = {"name": name, "type": "double", "nullable": True, "metadata": metadata}
        schema["fields"].append(member)
        self._set_schema(schema, configuration=settings)

    def widen(self, name):
        """Changes a column of 32-bit integers to 64 bits."""
        schema = self._schema()
        member = self._member(schema, name)
        member["type"] = "long"
        member["metadata"]["delta.typeChanges"] = [{"fromType": "integer", "toType": "long"}]
        self.commit(self.protocol_with("typeWidening"))
        self._set_schema(schema)

    def protocol_with(self, feature):
        """The action that adds a feature for readers and writers."""
        old = self._last("protocol")
        features = {feature, *(old.get("readerFeatures") or ())}
        if old["minReaderVersion"] == 2:
            features.add("columnMapping")
        lists = dict.fromkeys(["readerFeatures", "writerFeatures"], sorted(features))
        return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | lists}

    def commit(self, *actions):
        file = self.path / "_delta_log" / f"{int(self._commits()[-1].stem) + 1:020}.json"
        file.write_text("".join(json.dumps(action) + "\n" for action in actions))

    def _commits(self):
        return sorted((self.path / "_delta_log").glob("*.json"))

    def _actions(self):
        return [json.loads(line) for f in self._commits() for line in f.read_text().splitlines()]

    def _last(self, kind):
        return [action[kind] for action in self._actions() if kind in action][-1]

    def _live_files(self):
        live = {}
        for action in self._actions():
            if "remove" in action:
                live.pop(action["remove"]["path"], None)
            if "add" in action:
                live[action["add"]["path"]] = action["add"]
        return live.values()

    def _metadata(self):
        return self._last("metaData")

    def _schema(self):
        return json.loads(self._metadata()["schemaString"])

    def _set_schema(self, schema, **more):
        self.commit({"metaData": self._metadata() | {"schemaString": json.dumps(schema)} | more})

    def _member(self, schema, dotted_name):
        for name in dotted_name.split("."):
            member = next(field for field in schema["fields"] if field["name"] == name)
            schema = member["type"]
        return member


class _FolderCatalog(NoopCatalog):
    """Commits by writing the next metadata file, and so needs no database."""

    def commit_table(self, table, requirements, updates):
        metadata = update_table_metadata(
            table.metadata, updates, metadata_location=table.metadata_location
        )
        number = int(Path(table.metadata_location).name[:5]) + 1
        location = _save(metadata, number, table.io)
        return CommitTableResponse(metadata=metadata, metadata_location=location)


def _save(metadata, number, file_io):
    location = f"{metadata.location}/metadata/{number:05}-{uuid.uuid4()}.metadata.json"
    with file_io.new_output(location).create() as file:
        file.write(metadata.model_dump_json().encode())
    return location


class _DeleteManifestWriter(manifests.ManifestWriterV2):
    def content(self):
        return manifests.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


class Iceberg:
    """An Iceberg table. `partition_by` has names, or pairs such as `("ts", "day")`.

    pyiceberg needs another package to write under such a transform, so use `commit_files`.
    `path` is a `Path`, or a URL if there are `properties` with its endpoint and keys.
    """

    def __init__(self, path, rows, partition_by=(), format_version=2, properties=None):
        self.path = path
        rows = pa.table(rows)
        catalog = _FolderCatalog("test")
        metadata = new_table_metadata(
            catalog._convert_schema_if_needed(rows.schema),
            UNPARTITIONED_PARTITION_SPEC,
            UNSORTED_SORT_ORDER,
            f"file://{path}" if properties is None else path,
            {"format-version": str(format_version)},
        )
        file_io = PyArrowFileIO(properties or {})
        self.table = Table(("db", "t"), metadata, _save(metadata, 0, file_io), file_io, catalog)
        for key in partition_by:
            name, transform = (key, "identity") if isinstance(key, str) else key
            self.table.update_spec().add_field(name, transform).commit()
        if len(rows):
            self.append(rows)

    @property
    def version(self):
        return self.table.metadata.current_snapshot_id

    def read(self, version=None):
        """The rows as the library reads them, in any order."""
        return self.table.scan(snapshot_id=version).to_arrow()

    def append(self, rows):
        self.table.append(pa.table(rows))

    def overwrite(self, rows):
        self.table.overwrite(pa.table(rows))

    def compact(self):
        self.overwrite(self.read())

    def delete(self, column, values):
        """Rewrites the files that have these numbers in the column."""
        self.table.delete(In(column, values))

    def mark_deleted(self, column, values, storage="parquet"):
        """Deletes by position, in one file of each partition. `storage` may be "puffin"."""
        by_partition = {}
        for task in sorted(self.table.scan().plan_files(), key=lambda task: task.file.file_path):
            location = task.file.file_path
            if found := _positions(location.removeprefix("file://"), column, values):
                by_partition.setdefault(task.file.partition, {})[location] = found
        write = _write_puffin if storage == "puffin" else _write_positions
        files = []
        for partition, positions in by_partition.items():
            file = self.path / "data" / f"deletes-{uuid.uuid4()}.{storage}"
            write(file, positions)
            files.append((file, partition))
        self.commit_files(files, "POSITION_DELETES", storage.upper())

    def rename(self, name, new_name):
        self.table.update_schema().rename_column(name, new_name).commit()

    def drop(self, name):
        self.table.update_schema().delete_column(name).commit()

    def add_column(self, name):
        """Adds a column of doubles, which no file has."""
        self.table.update_schema().union_by_name(pa.schema({name: pa.float64()})).commit()

    def widen(self, name):
        """Changes a column of 32-bit integers to 64 bits."""
        self.table.update_schema().union_by_name(pa.schema({name: pa.int64()})).commit()

    def commit_files(self, files, content="DATA", file_format="PARQUET"):
        """Adds pairs of a path and a partition's `Record`, whatever the files hold."""
        table = self.table
        number = table.metadata.new_snapshot_id()
        sequence = table.metadata.next_sequence_number()
        parent = table.current_snapshot()
        stem = f"{table.location()}/metadata/{number}"
        kind = manifests.ManifestWriterV2 if content == "DATA" else _DeleteManifestWriter
        output = table.io.new_output(f"{stem}-m.avro")
        with kind(table.spec(), table.schema(), output, number, "null") as writer:
            for file, partition in files:
                described = manifests.DataFile.from_args(
                    content=manifests.DataFileContent[content],
                    file_path=f"file://{file}",
                    file_format=manifests.FileFormat[file_format],
                    partition=partition,
                    record_count=1,
                    file_size_in_bytes=file.stat().st_size,
                )
                writer.add(manifests.ManifestEntry.from_args(data_file=described))
        output = table.io.new_output(f"{stem}.avro")
        with manifests.write_manifest_list(
            2, output, number, self.version, sequence, "null"
        ) as out:
            earlier = parent.manifests(table.io) if parent else []
            out.add_manifests([writer.to_manifest_file(), *earlier])
        snapshot = Snapshot(
            snapshot_id=number,
            parent_snapshot_id=self.version,
            sequence_number=sequence,
            manifest_list=output.location,
            summary=_summary(parent),
            schema_id=table.schema().schema_id,
        )
        branch = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
        table._do_commit((AddSnapshotUpdate(snapshot=snapshot), branch), ())


def _summary(parent):
    """pyiceberg's next commit adds to these totals."""
    return Summary(Operation.OVERWRITE, **(parent.summary.additional_properties if parent else {}))


def _write_positions(file, positions):
    path = pa.field("file_path", pa.string(), False, {"PARQUET:field_id": "2147483546"})
    position = pa.field("pos", pa.int64(), False, {"PARQUET:field_id": "2147483545"})
    schema = pa.schema([path, position])
    with pq.ParquetWriter(file, schema) as writer:
        tables = [
            pa.table([[at] * len(rows), rows], schema=schema) for at, rows in positions.items()
        ]
        rows = pa.concat_tables(tables)
        writer.write_table(rows, row_group_size=len(rows) // 2 + 1)


def _write_puffin(file, positions):
    content = b"PFA1"
    blobs = []
    for location, rows in positions.items():
        blob = _framed(_vector(rows))
        properties = {"referenced-data-file": location, "cardinality": str(len(rows))}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            | {"offset": len(content), "length": len(blob), "properties": properties}
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    file.write_bytes(content + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1")
