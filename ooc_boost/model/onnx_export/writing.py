"""The whole graph: the features, the trees, and from their margins the prediction."""

from collections.abc import Iterable

import numpy as np

from ooc_storage import column_behind, is_logarithm, values_of
from ooc_storage.errors import InputError
from ooc_storage.fs.files import replacing
from ooc_storage.fs.local import PathLike

from ...ensemble.content import ModelContent
from ..saving import check_model_output
from .features import add_features
from .graph import Graph
from .trees import add_trees

_INVERSE_LINKS = {"identity": "Identity", "log": "Exp", "logit": "Sigmoid", "softmax": "Softmax"}


def write_onnx(
    content: ModelContent, path: PathLike, missing_text: str, inputs: Iterable[PathLike] = ()
) -> None:
    """Save a model's graph at `path` atomically. It may not replace one of the `inputs`."""
    check_model_output(path, inputs)
    if str(path).lower().endswith(".json"):
        raise InputError(f"An ONNX file is not JSON, so {str(path)!r} would mislead. Rename it.")
    names = [column.name for column in content.columns]
    margin = content.label.base_margin
    graph = Graph(names if margin is None else [*names, column_behind(margin, names)])
    objective = content.objective
    sums = add_trees(graph, _matrix(graph, content, missing_text), content.trees, objective.outputs)
    margins = graph.apply("Add", sums, _start_margins(graph, content))
    predictions = _predictions(graph, graph.cast(margins, np.float32), content)
    with replacing(path) as temporary:
        temporary.write_bytes(
            graph.serialised(predictions, "prediction", objective.prediction_shape)
        )


def _as_column(graph: Graph, values: str) -> str:
    return graph.apply("Unsqueeze", values, graph.constant([1], np.int64))


def _matrix(graph: Graph, content: ModelContent, missing_text: str) -> str:
    """Return the features, as float64 of shape (rows, features) that float32 could hold."""
    features = [
        _as_column(graph, feature)
        for column in content.columns
        for feature in add_features(graph, column, missing_text)
    ]
    return graph.rounded(graph.apply("Concat", *features, axis=1))


def _start_margins(graph: Graph, content: ModelContent) -> str:
    """Return the margins before any tree: the intercepts, or the base margin's column."""
    name = content.label.base_margin
    if name is None:
        return graph.constant(content.objective.start_margins(content.base_score), np.float64)
    column = column_behind(name, [column.name for column in content.columns])
    margins = graph.input(column, np.float64)
    if column != name:
        if not is_logarithm(name):
            raise InputError(f"ONNX cannot express the base margin {name!r}.")
        margins = graph.apply("Log", margins)
    return _as_column(graph, margins)


def _predictions(graph: Graph, margins: str, content: ModelContent) -> str:
    """Do as `Model.predict`, for float32 margins of shape (rows, outputs)."""
    objective = content.objective
    if objective.predicts_class:
        label = content.label
        classes = values_of(label.classes) if label.is_renumbered else range(objective.outputs)
        positions = graph.apply("ArgMax", margins, axis=1, keepdims=0)
        return graph.apply("Gather", graph.constant(classes, np.float32), positions)
    predictions = graph.apply(_INVERSE_LINKS[objective.link], margins)
    if objective.sorts_predictions:
        every = graph.constant([objective.outputs], np.int64)
        return graph.apply("TopK", predictions, every, results=2, largest=0)
    if objective.outputs == 1:
        return graph.apply("Squeeze", predictions, graph.constant([1], np.int64))
    return predictions
