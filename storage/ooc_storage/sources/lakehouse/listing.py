"""What a table's log says of one version: its fields, its data files and their deletes."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from ...errors import InputError
from ...format.manifest import TableRecord
from ...fs.paths import AnyPath
from ..columns import FieldPath
from ..convert import to_text
from ..listing import Listing
from ..parquet.readers import Opener
from .deletes import DeletedRows, Deletes
from .fields import Match, TableField, match_file, origins, with_partition


class DataFile(NamedTuple):
    """A data file, as its table's log describes it.

    Attributes:
        file: Where it is.
        added: Sorts older files before newer ones.
        partition: Each partition column's value, as an array of one, or None for a null.
        deletes: Where its deleted rows are listed.
    """

    file: AnyPath
    added: tuple[int, ...]
    partition: Mapping[FieldPath, pa.Array | None]
    deletes: tuple[Deletes, ...]


@dataclass(frozen=True, kw_only=True)
class TableListing(Listing):
    """One version of a Delta Lake or Iceberg table. It holds nothing of their libraries.

    Attributes:
        fields: The table's columns in that version.
        entries: What the log says of each data file, which may be more than those in `files`.
    """

    fields: tuple[TableField, ...] = field(repr=False)
    entries: Mapping[AnyPath, DataFile] = field(repr=False)

    @classmethod
    def of(
        cls,
        table_format: str,
        root: AnyPath,
        version: int,
        fields: Sequence[TableField],
        data_files: Iterable[DataFile],
    ) -> "TableListing":
        """Look the data files up, and put them in order: the oldest first, and then by path."""
        entries = {}
        for entry in sorted(data_files, key=lambda entry: (entry.added, entry.file.path)):
            file = entry.file.looked_up()
            if not file.exists:
                raise InputError(
                    f"Version {version} of {root.name!r} needs {file.name!r}, which is missing. "
                    "An old version cannot be read once its files have been cleaned up."
                )
            if file in entries:
                raise InputError(
                    f"{root.name!r} lists {file.name!r} twice, so its rows would count twice."
                )
            entries[file] = entry._replace(file=file)
        return cls(
            files=list(entries),
            roots=[root],
            patterns=[[]],
            description=repr(root.name),
            table=TableRecord(table_format, root.identity.rstrip("/"), version),
            fields=tuple(fields),
            entries=entries,
        )

    def state_of(self, file: AnyPath) -> str:
        """Digest a file's deleted rows, its constant columns, and the names of its other ones.

        This reads the file's footer and its deletes. Types are left out, since widening one
        changes no value.
        """
        entry = self.entries[file]
        with Opener().open(file) as (reader, _):
            matches = match_file(self.fields, reader.schema_arrow, file)
        columns = []
        for path, origin in with_partition(origins(matches), entry.partition).items():
            if origin.is_stored:
                columns.append([path, origin.stored_path, _names_inside(origin.match)])
            elif origin.constant is not None:
                columns.append([path, _spelled(origin.constant)])
        facts = [sorted(map(json.dumps, columns)), DeletedRows(entry.deletes).digest()]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def would_list(self, file: str) -> bool:
        """A file becomes part of a table only by a commit."""
        return False


def _names_inside(match: Match) -> list[str]:
    """Return the present and stored names of all the fields that a file has inside `match`."""
    held = [child for child in match.children if child.stored_name is not None]
    return sorted(repr((each.field.name, each.stored_name, _names_inside(each))) for each in held)


def _spelled(constant: pa.Array) -> str:
    return to_text(constant, "")[0].as_py()
