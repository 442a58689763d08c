"""Streaming a model over data: predictions, features for XGBoost, and metrics."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.errors import InputError
from ooc_storage.format.manifest import LabelKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.resources import Resources
from ooc_storage.sizes import MIB, format_size
from ooc_storage.sources.base import Rows, Source
from ooc_storage.sources.memory import MatrixSource
from ooc_storage.sources.targets import TargetColumns, TargetTally
from ooc_storage.store import BlockStore, Targets

from ..learning.metrics import Metric, Tally, choose_metrics
from .batches import Batch, Data, Reading, Result, map_batches, open_data
from .predictor import LAYOUT_COPIES, Predictor
from .xgboost_json import ModelContent, xgboost_names

_MANY_ROWS = 1 << 32  # Assumed of a stream, whose length is unknown.
_LARGE_MODEL_BYTES = 16 * MIB  # A smaller one takes less to lay out than the batches do.


class Scorer:
    """Some rounds of a model, ready to run."""

    def __init__(
        self, content: ModelContent, resources: Resources, rounds: range | None = None
    ) -> None:
        self.content, self._resources, outputs = content, resources, content.objective.outputs
        trees = content.trees
        self._trees = (
            trees if rounds is None else trees[rounds.start * outputs : rounds.stop * outputs]
        )
        if (size := sum(tree.nbytes for tree in self._trees)) > _LARGE_MODEL_BYTES:
            resources.require(LAYOUT_COPIES * size, f"A model of {format_size(size)}")
        self._predictor = Predictor(self._trees, outputs)
        self._start = content.objective.start_margins(content.base_score)

    def map_margins(
        self,
        data: Data,
        work: Callable[[Batch, Array], Result],
        other_columns: Iterable[str] = (),
        metrics: Iterable[Metric] | None = None,
        held_bytes: int = 0,
    ) -> Iterator[Result]:
        def run(batch: Batch) -> Result:
            margins = np.repeat(self._start[:, None], batch.rows, axis=1)
            return work(batch, self._predictor.add_to(margins, batch.windows))

        row_bytes = 16 * len(self._start) + 64
        features, wanted = self.content.features, self._predictor.features
        summaries = sum(metric.summary_bytes(data.rows or _MANY_ROWS) for metric in metrics or ())
        title = "Predicting" if metrics is None else "Evaluating"
        reading = Reading(
            title, features, wanted, row_bytes, list(other_columns), summaries + held_bytes
        )
        return map_batches(data, reading, self._resources, run)

    def predict(self, data: Data, output_margin: bool) -> Array:
        objective = self.content.objective

        def finish(margins: Array) -> Array:
            if output_margin:
                return margins.T if objective.is_multiclass else margins[0]
            return objective.predictions(margins)

        nothing = finish(np.empty((objective.outputs, 0), np.float32))
        return _joined(nothing, self.map_margins(data, lambda _, margins: finish(margins)))

    def leaves(self, data: Data) -> Array:
        count, predictor = len(self._trees), self._predictor
        reading = Reading("Predicting", self.content.features, predictor.features, 4 * count)
        parts = map_batches(
            data, reading, self._resources, lambda b: predictor.leaves(b.rows, b.windows).T
        )
        return _joined(np.empty((0, count), np.float32), parts)


def _joined(nothing: Array, parts: Iterable[Array]) -> Array:
    """Grown in place, since concatenating would hold the result twice."""
    result = nothing.copy()
    for part in parts:
        start = len(result)
        result.resize((start + len(part), *result.shape[1:]), refcheck=False)
        result[start:] = part
    return result


def transform(content: ModelContent, data: Data, resources: Resources) -> pa.Table:
    features, names = content.features, xgboost_names(content.features)
    reading = Reading("Transforming", features, np.arange(len(features)), 4 * len(features))
    dictionaries = [feature.categories.cast(pa.string()) for feature in features]

    def to_table(matrix: Array) -> pa.Table:
        return pa.Table.from_arrays(list(map(_xgboost_column, dictionaries, matrix)), names)

    parts = map_batches(data, reading, resources, lambda b: [to_table(w.matrix) for w in b.windows])
    tables = [table for part in parts for table in part]
    return pa.concat_tables(tables or [to_table(np.empty((len(features), 0), np.float32))])


def _xgboost_column(categories: pa.Array, values: Array) -> pa.Array:
    if not len(categories):
        return wrap_numbers(values)
    missing = np.isnan(values)
    codes = pa.array(np.where(missing, 0, values).astype(np.int32), mask=missing)
    return pa.DictionaryArray.from_arrays(codes, categories)


def evaluate(
    content: ModelContent,
    data: Any,
    metric_names: Iterable[str] | None,
    resources: Resources,
    label: Any = None,
    weight: Any = None,
    drop_missing_labels: bool = False,
) -> dict[str, float]:
    metrics = choose_metrics(metric_names, content.objective)
    tallies = [metric.start() for metric in metrics]
    opened, label, weight = open_data(data, resources, label, weight)
    if isinstance(opened, BlockStore):
        if label is not None or weight is not None:
            raise InputError("A store has its own label and weight. Leave those options out.")
        _evaluate_store(content, opened, metrics, tallies, resources)
    else:
        columns = _target_columns(content, opened, label, weight, drop_missing_labels)
        _evaluate_source(content, opened, columns, metrics, tallies, resources)
    return {metric.name: tally.result() for metric, tally in zip(metrics, tallies, strict=True)}


def _evaluate_store(
    content: ModelContent,
    store: BlockStore,
    metrics: list[Metric],
    tallies: list[Tally],
    resources: Resources,
) -> None:
    content.label.check(store.manifest.label, content.objective, metrics)
    content.label.announce_other_name(store)
    parts = store.targets(ReadMeter())

    def add(batch: Batch, margins: Array) -> None:
        targets = store.unpack_targets(parts.read((store.blocks[batch.number], 0)))
        targets = content.label.recode(targets, store.manifest.label.classes)
        predictions = content.objective.inverse_link(margins)
        for tally in tallies:
            tally.add(batch.number, predictions, targets)

    list(Scorer(content, resources).map_margins(store, add, metrics=metrics))


def _target_columns(
    content: ModelContent, source: Source, label: str | None, weight: str | None, drop: bool
) -> TargetColumns:
    if label is None and isinstance(source, MatrixSource):
        raise InputError("To evaluate on a matrix, pass its labels as label=.")
    if weight is None:
        weight = source.optional_weight(content.label.weight)
    label = content.label.name if label is None else label
    source.expect_text({label: content.label.kind is LabelKind.TEXT})
    columns = TargetColumns.choose(source, label, weight, drop)
    content.label.check_kind(columns.label, columns.kind)
    return columns


def _evaluate_source(
    content: ModelContent,
    source: Source,
    columns: TargetColumns,
    metrics: list[Metric],
    tallies: list[Tally],
    resources: Resources,
) -> None:
    checks = TargetTally(columns, source)

    def add(batch: Batch, margins: Array) -> None:
        assert isinstance(batch.origin, Rows)
        read = columns.read(batch.origin)
        checks.add(read, batch.rows)
        if checks.failed:
            return
        if checks.rows:
            content.label.check(checks.summary_so_far(), content.objective, metrics)
        classes = () if read.classes is None else read.classes.to_pylist()
        targets = content.label.recode(Targets(read.labels, read.weights), classes)
        predictions = content.objective.inverse_link(margins)
        for tally in tallies:
            kept = predictions if read.kept is None else predictions[:, read.kept]
            tally.add(batch.number, kept, targets)

    list(Scorer(content, resources).map_margins(source, add, columns.names, metrics))
    checks.summary()
    checks.announce_dropped()
