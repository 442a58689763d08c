"""Turning data into a table of a model's features, in the form that XGBoost can score."""

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array, unwrap_numbers, wrap_numbers
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent, xgboost_names
from .batches import FLOAT_BYTES, Batch, Data, Reading, map_batches
from .scoring import check_list_lengths


def transform(content: ModelContent, data: Data, resources: Resources) -> pa.Table:
    """Return the model's features for every row of `data`, under the names that XGBoost knows."""
    check_list_lengths(content, data)
    features = content.features
    names = xgboost_names(features)
    categories = [feature.categories.cast(pa.string()) for feature in features]
    reading = Reading(
        title="Transforming",
        columns=content.columns,
        wanted=np.arange(len(features)),
        result_bytes=FLOAT_BYTES * len(features),
    )

    def to_table(matrix: Array) -> pa.Table:
        columns = [
            _xgboost_column(own_categories, values)
            for own_categories, values in zip(categories, matrix, strict=True)
        ]
        return pa.Table.from_arrays(columns, names)

    def to_tables(batch: Batch) -> list[pa.Table]:
        return [to_table(window.matrix) for window in batch.windows]

    tables = []
    for batch_tables in map_batches(data, reading, resources, to_tables):
        tables += batch_tables
    if not tables:
        return to_table(np.empty((len(features), 0), np.float32))
    return pa.concat_tables(tables)


def as_matrix(table: pa.Table) -> Array:
    """Return the result of `transform` as float32 (rows, features), with categories as codes."""
    matrix = np.empty(table.shape, np.float32)
    for at, chunks in enumerate(table.columns):
        column = chunks.combine_chunks()
        numbers = column.indices if pa.types.is_dictionary(column.type) else column
        matrix[:, at] = unwrap_numbers(numbers.cast(pa.float32()))
    return matrix


def _xgboost_column(categories: pa.Array, values: Array) -> pa.Array:
    """Return float32 `values` as numbers, or as a dictionary array if they index `categories`."""
    if not len(categories):
        return wrap_numbers(values)
    is_missing = np.isnan(values)
    codes = np.where(is_missing, 0, values).astype(np.int32)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=is_missing), categories)
