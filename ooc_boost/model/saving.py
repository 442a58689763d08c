"""Writing a model as XGBoost's JSON, with ooc-boost's own metadata in one of its attributes."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc_storage import holds_rows
from ooc_storage.arrays import Array, offsets_of
from ooc_storage.errors import InputError, listing
from ooc_storage.fs.files import check_output, replacing
from ooc_storage.fs.local import PathLike
from ooc_storage.fs.paths import AnyPath
from ooc_storage.text import pack_text

from ..encoders.entries import json_text
from ..ensemble.content import (
    ATTRIBUTE,
    ModelContent,
    checksum,
    has_one_intercept,
    own_entry,
    with_intercepts_in_leaves,
    xgboost_names,
)
from ..ensemble.tree import NO_CHILD, Tree
from ..features.base import Feature
from ..objectives.base import Objective

log = logging.getLogger("ooc_boost")

_XGBOOST_VERSION = [3, 2, 0]
_PIECE_ITEMS = 1 << 14  # As Python's objects and as text, an item takes some 200 bytes.
NO_PARENT = 2**31 - 1  # XGBoost's entry in `parents` for the root.


def check_model_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise an error if no model may be saved at `path`, or if that would replace an input."""
    target = check_output(path, inputs)
    if target.suffix == ".ubj":
        raise InputError("Models are saved as JSON, which XGBoost would not find in a .ubj file.")
    if holds_rows(AnyPath.find(str(target))):
        raise InputError(f"{str(path)!r} is a Parquet or CSV file, so no model may replace it.")


def write_model(
    content: ModelContent, path: PathLike, attributes: Mapping[str, str] | None = None
) -> None:
    """Save a model at `path` atomically. `attributes` are added to its XGBoost attributes."""
    check_model_output(path)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(json_pieces(content, attributes or {}))


def announce_misreadings(content: ModelContent) -> None:
    """Log a warning for each thing that XGBoost would silently get wrong about this model."""
    categorical = [feature.name for feature in content.features if len(feature.categories)]
    if categorical:
        log.warning(
            "XGBoost before 3.1.1 does not match the names of the categories in %s, and so "
            "misreads a data frame. Serve this model with 3.1.1 or later. Versions up to 3.0 "
            "can also serve it on `model.transform(rows).to_pandas()`.",
            listing(categorical, 3),
        )
    encoded = [column.name for column in content.columns if column.encoder is not None]
    if encoded:
        message = "The model encodes %s, so XGBoost serves it only on `model.transform(rows)`."
        log.info(message, listing(encoded, 3))
    if not content.trees and not has_one_intercept(content):
        log.warning("XGBoost before 3.1 misreads a model of several outputs that has no trees.")
    announce_other_predictions(content, "XGBoost")


def announce_other_predictions(content: ModelContent, library: str) -> None:
    """Log a warning for each way in which a library's predictions differ from `Model.predict`."""
    label = content.label
    if content.objective.predicts_class and label.is_renumbered:
        message = "%s gives a class as its position among %s, and not as that number."
        log.warning(message, library, listing(label.classes))
    if content.objective.sorts_predictions:
        log.warning("%s may let the quantiles cross. Sort each row of its predictions.", library)


def json_pieces(content: ModelContent, attributes: Mapping[str, str]) -> Iterator[str]:
    """Yield the model's JSON text in pieces, so that the whole of it is never in memory."""
    yield from _pieces(_document(with_intercepts_in_leaves(content), attributes))
    yield "\n"


class _LongText(NamedTuple):
    """A string that is given in pieces."""

    pieces: Iterator[str]


def _pieces(value: Any) -> Iterator[str]:
    """Yield the JSON text of a value. An array or an iterator becomes a list, bit by bit."""
    if isinstance(value, dict):
        separator = "{"
        for key, item in value.items():
            yield f"{separator}{_dump(key)}:"
            yield from _pieces(item)
            separator = ","
        yield "}" if value else "{}"
    elif isinstance(value, _LongText):
        yield '"'
        yield from (_dump(piece)[1:-1] for piece in value.pieces)
        yield '"'
    elif isinstance(value, np.ndarray):
        yield "["
        for start in range(0, len(value), _PIECE_ITEMS):
            items = _dump(as_list(value[start : start + _PIECE_ITEMS]))[1:-1]
            yield f",{items}" if start else items
        yield "]"
    elif isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield "," if index else ""
            yield from _pieces(item)
        yield "]"
    else:
        yield _dump(value)


_dump = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


def as_list(values: Array) -> list[Any]:
    """Return integers as they are, and floats as the shortest decimals of the same float32."""
    if values.dtype.kind == "f":
        values = values + np.float32(0)  # Turns -0.0 into 0.0.
        values = values.astype(str).astype(np.float64)
    return list(values.tolist())


def _setting_text(value: str | float | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_setting_text, value))}]"
    return value if isinstance(value, str) else f"{value:.9g}"


def _objective_entry(objective: Objective) -> dict[str, Any]:
    settings = {
        name: _setting_text(getattr(objective.settings, name)) for name in objective.setting_names
    }
    if objective.is_multiclass:
        settings["num_class"] = str(objective.outputs)
    entry: dict[str, Any] = {"name": objective.name}
    if settings:
        entry[objective.section] = settings
    return entry


def _document(content: ModelContent, attributes: Mapping[str, str]) -> dict[str, Any]:
    """Return the whole document for `_pieces`. Each tree's entry is made only as it is written."""
    features = content.features
    objective = content.objective
    trees = content.trees
    outputs = objective.outputs
    base_score = as_list(content.base_score)
    extra = own_entry(content)
    extra["checksum"] = checksum(content, extra)
    categories = categories_entry(features)
    booster = {
        "cats": categories | {"enc": iter(categories["enc"])},
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
        "tree_info": [number % outputs for number in range(len(trees))],
        "trees": (_tree_entry(number, tree, len(features)) for number, tree in enumerate(trees)),
    }
    learner = {
        "attributes": {ATTRIBUTE: _LongText(json_text(extra)), **attributes},
        "feature_names": xgboost_names(features),
        "feature_types": feature_types(features),
        "gradient_booster": {"model": booster, "name": "gbtree"},
        "learner_model_param": {
            # XGBoost before 3.1 silently takes a list for 0.5.
            "base_score": _dump(base_score[0] if has_one_intercept(content) else base_score),
            "boost_from_average": "0",
            "num_class": str(outputs if objective.is_multiclass else 0),
            "num_feature": str(len(features)),
            "num_target": str(1 if objective.is_multiclass else outputs),
        },
        "objective": _objective_entry(objective),
    }
    return {"learner": learner, "version": _XGBOOST_VERSION}


def feature_types(features: Sequence[Feature]) -> list[str]:
    """Return XGBoost's `feature_types`: "c" for a feature with categories, and else "float"."""
    return ["c" if len(feature.categories) else "float" for feature in features]


def categories_entry(features: Sequence[Feature]) -> dict[str, Any]:
    """Return XGBoost's `cats` entry, with which it matches a data frame's categories by name.

    `enc` has each feature's category names as UTF-8 bytes with offsets. `sorted_idx` has each
    feature's codes in the order of their names, and `feature_segments` has the features' offsets
    into it.
    """
    counts = [len(feature.categories) for feature in features]
    if not any(counts):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    columns = []
    orders = []
    for feature in features:
        data, lengths = pack_text(feature.categories)
        offsets = offsets_of(lengths).tolist() if len(lengths) else []
        columns.append({"offsets": offsets, "values": data.view(np.int8)})
        # XGBoost compares signed bytes. Flipping the top bit gives unsigned bytes that order.
        signed = (data ^ 0x80).tobytes()
        keys = [signed[offsets[at] : offsets[at + 1]] for at in range(len(lengths))]
        orders += sorted(range(len(keys)), key=keys.__getitem__)
    return {"enc": columns, "feature_segments": offsets_of(counts).tolist(), "sorted_idx": orders}


def _tree_entry(number: int, tree: Tree, feature_count: int) -> dict[str, Any]:
    """Return one tree as XGBoost saves it, with a list over the nodes for each field."""
    nodes = tree.nodes
    left = nodes["left"]
    is_leaf = nodes["left"] == NO_CHILD
    parents = np.full(len(nodes), NO_PARENT)
    splits = np.flatnonzero(~is_leaf)
    parents[left[splits]] = splits
    parents[left[splits] + 1] = splits
    category_nodes = sorted(tree.categories)
    codes = [tree.categories[node] for node in category_nodes]
    sizes = [len(own) for own in codes]
    split_types = np.zeros(len(nodes), int)
    split_types[category_nodes] = 1
    return {
        "base_weights": nodes["weight"],
        "categories": np.concatenate([np.empty(0, np.int32), *codes]),
        "categories_nodes": category_nodes,
        "categories_segments": offsets_of(sizes)[:-1],
        "categories_sizes": sizes,
        "default_left": nodes["default_left"].view(np.uint8),
        "id": number,
        "left_children": left,
        "loss_changes": nodes["gain"],
        "parents": parents,
        "right_children": np.where(is_leaf, NO_CHILD, left + 1),
        "split_conditions": np.where(is_leaf, nodes["value"], nodes["threshold"]),
        "split_indices": nodes["feature"],
        "split_type": split_types,
        "sum_hessian": nodes["cover"],
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(feature_count),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }
