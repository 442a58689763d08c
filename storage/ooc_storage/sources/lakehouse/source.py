"""A version of a Delta Lake or Iceberg table as a source."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from ...runtime.resources import Resources
from ..base import Source
from ..columns import FieldPath, describe_columns
from ..listing import Listing
from ..parquet.footers import FooterReader
from ..schema import Schema
from .deletes import LastDeletedRows
from .fields import arrow_fields, match_file, origins, with_partition
from .fragment import TableFragment
from .listing import TableListing

log = logging.getLogger("ooc_boost")


def open_table(found: Listing, resources: Resources) -> Source:
    """Make a fragment of each listed file that has live rows. The schema is the table's own."""
    assert isinstance(found, TableListing)
    assert found.table is not None
    fragments = [fragment for fragment in _fragments(found, resources) if fragment.rows]
    arrow_schema = pa.schema(arrow_fields(found.fields))
    columns = describe_columns(arrow_schema, partial(_list_width, fragments))
    source = Source(Schema(columns, found.description), fragments, found)

    files = "1 file" if len(found.files) == 1 else f"{len(found.files):,} files"
    message = "Found %s rows in %s: %s, version %s."
    log.info(message, f"{source.rows:,}", files, found.description, found.table.version)
    return source


def _fragments(found: TableListing, resources: Resources) -> Iterator[TableFragment]:
    """Read each file's footer and deletes. Consecutive files of one schema share their origins."""
    footers = FooterReader(resources, len(found.files))
    last_deleted = LastDeletedRows()
    last_schema = None
    for file in found.files:
        entry = found.entries[file]
        stored = footers.read(file)
        with stored.opener.open(file) as (reader, _):
            schema = reader.schema_arrow
        if last_schema is None or not schema.equals(last_schema, check_metadata=True):
            shared = origins(match_file(found.fields, schema, file))
            last_schema = schema
        own = with_partition(shared, entry.partition)
        yield TableFragment(stored, own, entry.deletes, last_deleted)


def _list_width(fragments: Sequence[TableFragment], path: FieldPath) -> int | None:
    """Return the one length that the lists at `path` have in all files, as a `WidthOf` does."""
    widths = {fragment.list_width(path) for fragment in fragments} - {0}
    if len(widths) > 1:
        return None
    return widths.pop() if widths else 0
