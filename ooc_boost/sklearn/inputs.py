"""The forms in which an estimator is given its data: paths, tables and matrices."""

import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ooc_storage import is_pandas, is_table_object, table_or_matrix
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError

from ..store import is_stored

_MOST_IN_TUPLE = 4  # X, y, weights and base margins.


class Dataset(NamedTuple):
    """A training or validation set. Each field after `X` is an array, a column's name or None."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None


def validation_datasets(eval_set: Any, **beside: tuple[str, Any]) -> list[Dataset]:
    """Convert `eval_set`, whose entries are stores or tuples such as `(X, y)`.

    By field of `Dataset`, `beside` has an argument's name and its value: None, or a list with an
    item for each entry.
    """
    datasets = [_dataset(entry) for entry in eval_set or ()]
    for field, (argument, items) in beside.items():
        if items is None:
            continue
        if not isinstance(items, list | tuple) or len(items) != len(datasets):
            raise ParameterError(f"{argument} must be a list with an item for each of eval_set.")
        for at, item in enumerate(items):
            if item is None:
                continue
            if getattr(datasets[at], field) is not None:
                raise ParameterError(f"eval_set already has what {argument} gives. Give only one.")
            datasets[at] = datasets[at]._replace(**{field: item})
    return datasets


def _dataset(entry: Any) -> Dataset:
    if is_stored(entry):
        return Dataset(entry)
    if not isinstance(entry, tuple | list) or not 1 <= len(entry) <= _MOST_IN_TUPLE:
        raise ParameterError("eval_set must be a list of stores or tuples, such as [(X, y)].")
    return Dataset(*entry)


def is_path(X: Any) -> bool:
    """Whether `X` is read from files: a path, a list of them, or a Delta or Iceberg table."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | os.PathLike) or is_table_object(X)


def is_table(X: Any) -> bool:
    """Whether `X` is a data frame, or any other table that Arrow can read."""
    return is_pandas(X) or hasattr(X, "__arrow_c_stream__")


def in_plain_form(X: Any) -> Any:
    """Convert the containers that scikit-learn's checks would refuse, or strip of their masks."""
    if type(X).__name__ == "LazyFrame":
        return X.collect()
    X = table_or_matrix(X)
    holds_text = isinstance(X, np.ndarray) and X.dtype.kind in "US"
    if np.ma.isMaskedArray(X) or holds_text:
        return np.ma.filled(X.astype(np.float64), np.nan)
    return X


def column_names(table: Any) -> list[str]:
    """Return the names of a pandas frame's or an Arrow table's columns, as text."""
    names = table.columns if is_pandas(table) else table.column_names
    return [str(name) for name in names]


def with_columns(table: Any, name: str, values: Array) -> tuple[Any, str | list[str]]:
    """Do as `with_column`, but for a matrix add each of its columns, and return their names."""
    if values.ndim == 1:
        return with_column(table, name, values)
    names = []
    for at, column in enumerate(values.T):
        table, own_name = with_column(table, f"{name}_{at}", np.ascontiguousarray(column))
        names.append(own_name)
    return table, names


def with_column(table: Any, name: str, values: Array) -> tuple[Any, str]:
    """Add a column to a shallow copy of a pandas frame or an Arrow table.

    Returns the copy and the column's name, which has underscores added if `name` was taken.
    """
    names = column_names(table)
    while name in names:
        name += "_"
    if not is_pandas(table):
        return table.append_column(name, pa.array(values)), name
    table = table.copy(deep=False)
    table.columns = names  # With two levels of columns, one name would select a whole group.
    table[name] = values
    return table, name
