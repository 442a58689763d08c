"""A Polars LazyFrame as a source.

Its query runs once, into a Parquet file in scratch. Polars has then finished before a job plans its
memory, and all the job's passes see the same rows, even if the query would not repeat them.
"""

import os
import sys
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import InputError, os_errors
from ...fs.paths import AnyPath
from ...runtime.budget import ORDINARY_JOB_BYTES, Need
from ...runtime.memory import resident_memory
from ...runtime.resources import Resources
from ...sizes import MIB
from ..base import Source
from ..parquet.footers import FooterReader
from ..parquet.inferred_schema import InferredSchema

_DESCRIPTION = "the LazyFrame"
# Polars queues dozens of batches, by default of 100,000 rows each, whatever their width.
_BATCH_CELLS = 1 << 16
_LEAST_BATCH_ROWS = 64
# By default it also reads up to a sixteenth of the machine's memory ahead in Parquet files.
_READ_AHEAD_VARIABLE = "POLARS_ROW_GROUP_PREFETCH_SIZE"
_ROW_GROUPS_READ_AHEAD = "2"
_ROW_GROUP_BYTES = 32 * MIB
_WRITING = Need("a row group for scratch", 2 * _ROW_GROUP_BYTES)


def is_lazy_frame(data: Any) -> bool:
    """Return whether it is a Polars LazyFrame, without importing Polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, polars.LazyFrame)


def lazy_frame_source(frame: Any, resources: Resources) -> Source:
    """Run the query into scratch, which is freed once the source is dropped."""
    if not hasattr(frame, "collect_batches"):
        raise InputError("This Polars cannot stream a LazyFrame. Upgrade it, or call collect().")
    resources.budget(f"Reading {_DESCRIPTION}").check(
        [_WRITING], at_most=[Need("the job", ORDINARY_JOB_BYTES)]
    )
    with ExitStack() as stack:
        path = stack.enter_context(resources.scratch_folder()) / "rows.parquet"
        with closing(_run_query(frame, resources)) as tables:
            _write(tables, path)
        fragment = FooterReader(resources, 1).read(AnyPath.find(str(path)))
        fragment.keys = {}  # A `key=value` folder above scratch is no partition.
        weakref.finalize(fragment, stack.pop_all().close)
    schema = InferredSchema([fragment], shared_keys=set(), description=_DESCRIPTION)
    return Source(schema, [fragment] if fragment.rows else [])


def _run_query(frame: Any, resources: Resources) -> Generator[pa.Table, None, None]:
    """Yield a table without rows, which has the schema, and then the query's rows in order."""
    polars = sys.modules["polars"]
    without_views = polars.CompatLevel.oldest()  # Parquet takes no dictionary of string views.
    try:
        schema = frame.collect_schema()
        yield polars.DataFrame(schema=schema).to_arrow(compat_level=without_views)
        batch_rows = max(_LEAST_BATCH_ROWS, _BATCH_CELLS // max(1, len(schema)))
        with polars.Config(streaming_chunk_size=batch_rows), _little_read_ahead():
            for batch in frame.collect_batches(maintain_order=True, engine="streaming"):
                _check_memory(resources)
                yield batch.to_arrow(compat_level=without_views)
    except (polars.exceptions.PolarsError, pa.ArrowException, OSError) as error:
        raise InputError(f"Reading {_DESCRIPTION} failed: {error}") from error


@contextmanager
def _little_read_ahead() -> Iterator[None]:
    """Polars takes this setting only from the environment. The user's own value is respected."""
    with ExitStack() as stack:
        if _READ_AHEAD_VARIABLE not in os.environ:
            os.environ[_READ_AHEAD_VARIABLE] = _ROW_GROUPS_READ_AHEAD
            stack.callback(os.environ.pop, _READ_AHEAD_VARIABLE, None)
        yield


def _check_memory(resources: Resources) -> None:
    """Stop a query that has passed the limit. Polars cannot say beforehand what it will take."""
    if resident_memory() <= resources.memory.ceiling:
        return
    budget = resources.budget(f"The query of {_DESCRIPTION}")  # This frees what it can.
    if budget.spare < 0:
        advice = "write its result with sink_parquet and pass that file"
        budget.check([Need("an allowance for the rest of it", ORDINARY_JOB_BYTES, advice=advice)])


def _write(tables: Iterator[pa.Table], path: Path) -> None:
    """Write a Parquet file that has the schema of the first table, and the rows of the others."""
    schema = next(tables).schema
    # Trying a dictionary on numbers would take most of the time.
    coded = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    try:
        with (
            os_errors(f"write to the scratch folder {str(path.parent.parent)!r}"),
            pq.ParquetWriter(path, schema, use_dictionary=coded) as writer,
        ):
            for row_group in _row_groups(tables):
                writer.write_table(row_group)
                del row_group  # Freed before the next is gathered.
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {_DESCRIPTION} as an Arrow table: {error}") from error


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held = []
    size = 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held.clear()
            size = 0
    if held:
        yield pa.concat_tables(held)
