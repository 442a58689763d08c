"""Reading the footers of a table's Parquet files, to learn their columns and row groups."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...arrays import offsets_of
from ...fs.paths import AnyPath
from ...runtime.budget import ORDINARY_JOB_BYTES, Need
from ...runtime.resources import Resources
from ...sizes import MIB
from ..columns import FieldPath, describe_columns, is_vector
from ..convert import stored_array
from ..nested import common_width, field_at
from ..partitions import keys_of
from .fragment import FileColumns, ParquetFragment
from .readers import FOOTER_GROWTH, Opener, stored_footer_bytes, version_of
from .text_plans import Leaves

_SAMPLED_LISTS = 64
_SMALL_FOOTER_BYTES = MIB  # One of up to this size is parsed without asking the budget.
# What a job loads before it makes its own plan, and so before it could refuse.
_BEFORE_PLANNING = Need("compiling the kernels", 40 * MIB)


class FooterReader:
    """Makes a fragment of each of a table's `file_count` files, within the memory limit."""

    def __init__(self, resources: Resources, file_count: int) -> None:
        self._resources = resources
        self._file_count = file_count
        self._opener = Opener()
        self._columns: FileColumns | None = None  # Of the last file.
        # The last file's Arrow schema, unless its columns depend on its values too.
        self._arrow_schema: pa.Schema | None = None

    def read(self, file: AnyPath) -> ParquetFragment:
        """Read a file's footer.

        Raises:
            MemoryLimitError: The footer is too large to parse.
        """
        version = version_of(file)
        if file.size > _SMALL_FOOTER_BYTES:
            self._check_footer_fits(file)
        with self._opener.open(file) as (opened, _):
            footer = opened.metadata
            group_rows = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
            own = self._columns_of(opened)
        return ParquetFragment(
            file=file,
            row_group_starts=offsets_of(group_rows),
            version=version,
            opener=self._opener,
            own=own,
            footer_bytes=footer.serialized_size,
            keys={key: text for key, text in keys_of(file).items() if key not in own.columns},
        )

    def _check_footer_fits(self, file: AnyPath) -> None:
        stored = stored_footer_bytes(file)
        if stored <= _SMALL_FOOTER_BYTES:
            return
        from ...runtime.jit import start_compiler  # Imports numba, which a store does without.

        start_compiler()
        footer = Need("its footer", FOOTER_GROWTH * stored, advice="write larger row groups")
        # With several files, one footer is kept while a reader holds that of another or two.
        copies = 3 if self._file_count > 1 else 1
        at_most = [footer._replace(size=copies * footer.size), Need("the job", ORDINARY_JOB_BYTES)]
        budget = self._resources.budget(f"Reading {file.name!r}")
        budget.check([footer, _BEFORE_PLANNING], at_most=at_most)

    def _columns_of(self, opened: pq.ParquetFile) -> FileColumns:
        """Describe a file's columns. The last file's description is reused if it is the same."""
        arrow_schema = opened.schema_arrow
        last = self._columns
        if (
            last
            and self._arrow_schema
            and arrow_schema.equals(self._arrow_schema, check_metadata=True)
        ):
            return last

        def width_of(path: FieldPath) -> int | None:
            self._arrow_schema = None
            return _sampled_width(opened, path)

        self._arrow_schema = arrow_schema
        own = FileColumns(
            columns=describe_columns(arrow_schema, width_of),
            int96={leaf.path for leaf in opened.schema if leaf.physical_type == "INT96"},
            leaves=Leaves(opened),
        )
        self._columns = last if last is not None and own == last else own
        return self._columns


def _sampled_width(opened: pq.ParquetFile, path: FieldPath) -> int | None:
    """Return the length of the lists at `path`, as a `WidthOf` does.

    The first lists give it. Unless their type fixes it, the footer's counts must agree with it.
    """
    name = ".".join(path)
    footer = opened.metadata
    leaf = next(at for at, leaf in enumerate(opened.schema) if leaf.path.startswith(f"{name}."))
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    rows = np.array([group.num_rows for group in groups], np.int64)
    counts = np.array([_counts(group.column(leaf)) for group in groups], np.int64).reshape(-1, 2)
    values = counts[:, 0]
    nulls = counts[:, 1]
    with_values = np.flatnonzero(nulls != values).tolist()
    if not with_values:
        return 0
    for batch in opened.iter_batches(_SAMPLED_LISTS, with_values, [name], use_threads=False):
        lists = stored_array(field_at(batch, path))
        width = common_width(lists)
        if width == 0:
            continue
        if width is None or width == 1 or is_vector(lists.type):
            return width
        # A null or empty list counts as one null value.
        short_lists, rest = np.divmod(rows * width - values, width - 1)
        is_even = (rest == 0) & (short_lists >= 0) & ((short_lists <= nulls) | (nulls < 0))
        return width if is_even.all() else None
    return 0


def _counts(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Return a chunk's number of values, and how many are null, or -1 if that is not recorded."""
    is_counted = chunk.is_stats_set and chunk.statistics.has_null_count
    return chunk.num_values, chunk.statistics.null_count if is_counted else -1
