"""The model file: XGBoost's JSON, with what XGBoost has no place for in its attributes."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ooc_storage.arrays import Array, offsets_of
from ooc_storage.errors import (
    InputError,
    OocBoostError,
    StorageError,
    os_errors,
    refuse_newer_format,
)
from ooc_storage.files import check_output, replacing
from ooc_storage.format.manifest import FeatureKind, LabelKind
from ooc_storage.format.text import pack_text, unpack_text
from ooc_storage.resources import PathLike, Resources, user_path
from ooc_storage.sizes import MIB
from ooc_storage.sources.listing import starts_like_parquet
from ooc_storage.sources.locations import Location

from ..data.features import NO_CATEGORIES, Feature
from ..learning.objectives import Objective, objective_named
from .checksum import model_checksum
from .labels import LabelSpec
from .tree import NO_CHILD, NODE, Tree

FORMAT_VERSION = 1
_ATTRIBUTE = "ooc_boost"
_XGBOOST_VERSION = [3, 2, 0]
_NO_PARENT = 2**31 - 1
# Reading a smaller file takes less memory than predicting, whose own refusal names the figure.
_LARGE_FILE_BYTES = 16 * MIB
_PREDICTION_BYTES = 192 * MIB
# XGBoost refuses the brackets in a name, and its parser does not decode control characters.
_REFUSED = re.compile(r"[\[\]<\x00-\x1f]")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class ModelContent(NamedTuple):
    features: Sequence[Feature]
    label: LabelSpec
    objective: Objective
    base_score: Array
    trees: list[Tree]


def xgboost_names(features: Sequence[Feature]) -> list[str]:
    """The features' names, with what XGBoost refuses percent-encoded."""
    taken = {feature.name for feature in features}
    names = []
    for feature in features:
        name = _REFUSED.sub(lambda match: f"%{ord(match[0]):02X}", feature.name)
        while name != feature.name and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def check_model_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    target = check_output(path, inputs)
    if target.suffix == ".ubj":
        raise InputError("Models are saved as JSON, which XGBoost would not find in a .ubj file.")
    if starts_like_parquet(Location.find(str(target))):
        raise InputError(f"{str(path)!r} is a Parquet file, so no model may replace it.")


def write_model(
    content: ModelContent, path: PathLike, attributes: Mapping[str, str] | None = None
) -> None:
    """The trees go one by one, so that the whole document is never in memory."""
    check_model_output(path)
    head, tail = _dump(_document(content, attributes or {})).rsplit('"trees":[]', 1)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(f'{head}"trees":[')
        for number, tree in enumerate(content.trees):
            file.write("," * bool(number) + _dump(_tree_entry(number, tree, len(content.features))))
        file.write(f"]{tail}\n")


def read_model(path: PathLike, resources: Resources | None = None) -> ModelContent:
    return read_model_file(path, resources)[0]


def read_model_file(
    path: PathLike, resources: Resources | None
) -> tuple[ModelContent, dict[str, str]]:
    """The model, and the file's attributes."""
    shown = repr(str(path))
    if not user_path(path).is_file():
        raise InputError(f"There is no model file {shown}.")
    try:
        with os_errors(f"read {shown}"), user_path(path).open("rb") as file:
            # Large data files given by mistake are refused without being read.
            _require(file.peek(1).lstrip()[:1] == b"{", "it is not JSON")
            if resources is not None:
                _require_room(file, shown, resources)
            learner = json.load(file, object_hook=_compact_tree)["learner"]
        if _ATTRIBUTE not in learner["attributes"]:
            raise InputError(f"{shown} was not written by ooc-boost. Load it with XGBoost.")
        extra = json.loads(learner["attributes"][_ATTRIBUTE])
        refuse_newer_format(extra["format_version"], FORMAT_VERSION, f"The model {shown}")
        content, checksum = _content(learner, extra), extra.pop("checksum")
        _require(checksum == _checksum(content, extra), "it has changed since ooc-boost wrote it")
        return content, learner["attributes"]
    except OocBoostError:
        raise
    except _MALFORMED as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise StorageError(f"{shown} is not a model, or is damaged: {reason}.") from error


def _require_room(file: BinaryIO, shown: str, resources: Resources) -> None:
    """The file is held as bytes and as text, which one emoji can make four times as wide."""
    if (size := os.fstat(file.fileno()).st_size) > _LARGE_FILE_BYTES:
        is_ascii = all(piece.isascii() for piece in iter(lambda: file.read(MIB), b""))
        file.seek(0)
        needed = max(size * (2 if is_ascii else 6), size + _PREDICTION_BYTES)
        resources.require(needed, f"The model {shown}")


def _dump(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def _floats(values: Array) -> list[float]:
    """The shortest decimals that read back as the same float32."""
    return list((values + np.float32(0)).astype(str).astype(np.float64).tolist())


def _own_entry(content: ModelContent) -> dict[str, Any]:
    """What XGBoost has no place for."""
    label = content.label
    return {
        "format_version": FORMAT_VERSION,
        "features": [{"name": f.name, "kind": f.kind, "text": f.is_text} for f in content.features],
        "label": {"name": label.name, "kind": label.kind, "classes": label.classes},
        "weight": label.weight,
    }


def _checksum(content: ModelContent, own_entry: dict[str, Any]) -> str:
    categories = [feature.categories.to_pylist() for feature in content.features]
    settings = [v for some in content.objective.saved_settings().values() for v in some.values()]
    numbers = np.append(content.base_score, np.array(settings, np.float32))
    learning = [content.objective.name, _floats(numbers)]
    return model_checksum([own_entry, categories, learning], content.trees)


def _document(content: ModelContent, attributes: Mapping[str, str]) -> dict[str, Any]:
    features, _, objective, base_score, trees = content
    outputs, extra = objective.outputs, _own_entry(content)
    extra["checksum"] = _checksum(content, extra)
    booster = {
        "cats": _categories_entry(features),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
        "tree_info": [number % outputs for number in range(len(trees))],
        "trees": [],
    }
    learner = {
        "attributes": {_ATTRIBUTE: json.dumps(extra), **attributes},
        "feature_names": xgboost_names(features),
        "feature_types": ["c" if len(feature.categories) else "float" for feature in features],
        "gradient_booster": {"model": booster, "name": "gbtree"},
        "learner_model_param": {
            "base_score": _dump(_floats(base_score)),
            "boost_from_average": "0",
            "num_class": str(outputs if objective.is_multiclass else 0),
            "num_feature": str(len(features)),
            "num_target": "1",
        },
        "objective": {"name": objective.name, **objective.saved_settings()},
    }
    return {"learner": learner, "version": _XGBOOST_VERSION}


def _categories_entry(features: Sequence[Feature]) -> dict[str, Any]:
    counts = [len(feature.categories) for feature in features]
    if not any(counts):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    columns, orders = [], []
    for feature in features:
        data, lengths = pack_text(feature.categories)
        offsets = offsets_of(lengths).tolist() if len(lengths) else []
        columns.append({"offsets": offsets, "values": data.view(np.int8).tolist()})
        # XGBoost compares signed bytes.
        signed = (data ^ 0x80).tobytes()
        keys = [signed[offsets[at] : offsets[at + 1]] for at in range(len(lengths))]
        orders += sorted(range(len(keys)), key=keys.__getitem__)
    return {"enc": columns, "feature_segments": offsets_of(counts).tolist(), "sorted_idx": orders}


def _tree_entry(number: int, tree: Tree, feature_count: int) -> dict[str, Any]:
    nodes = tree.nodes
    left, is_leaf = nodes["left"], nodes["left"] == NO_CHILD
    parents = np.full(len(nodes), _NO_PARENT)
    parents[left[~is_leaf]] = parents[left[~is_leaf] + 1] = np.flatnonzero(~is_leaf)
    listed = sorted(tree.categories)
    sizes = [len(tree.categories[node]) for node in listed]
    split_types = np.zeros(len(nodes), int)
    split_types[listed] = 1
    return {
        "base_weights": _floats(nodes["weight"]),
        "categories": [code for node in listed for code in tree.categories[node].tolist()],
        "categories_nodes": listed,
        "categories_segments": offsets_of(sizes)[:-1].tolist(),
        "categories_sizes": sizes,
        "default_left": nodes["default_left"].astype(int).tolist(),
        "id": number,
        "left_children": left.tolist(),
        "loss_changes": _floats(nodes["gain"]),
        "parents": parents.tolist(),
        "right_children": np.where(is_leaf, NO_CHILD, left + 1).tolist(),
        "split_conditions": _floats(np.where(is_leaf, nodes["value"], nodes["threshold"])),
        "split_indices": nodes["feature"].tolist(),
        "split_type": split_types.tolist(),
        "sum_hessian": _floats(nodes["cover"]),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(feature_count),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _require(holds: Any, reason: str) -> None:
    if not holds:
        raise ValueError(reason)


def _compact_tree(entry: dict[str, Any]) -> Any:
    """Turn each tree into arrays as soon as it is parsed, since lists of floats are large."""
    if "left_children" not in entry:
        return entry
    nodes = np.zeros(len(entry["left_children"]), NODE)
    saved = {
        "left": "left_children",
        "feature": "split_indices",
        "threshold": "split_conditions",
        "default_left": "default_left",
        "weight": "base_weights",
        "gain": "loss_changes",
        "cover": "sum_hessian",
    }
    for field, key in saved.items():
        _require(len(entry[key]) == len(nodes), f"a tree's {key} has the wrong length")
        with np.errstate(over="raise"):
            nodes[field] = entry[key]
    is_leaf = nodes["left"] == NO_CHILD
    nodes["value"][is_leaf], nodes["threshold"][is_leaf] = nodes["threshold"][is_leaf], 0
    spans = zip(entry["categories_segments"], entry["categories_sizes"], strict=True)
    sets = (np.sort(np.array(entry["categories"][at : at + size], np.int32)) for at, size in spans)
    return Tree(nodes, dict(zip(entry["categories_nodes"], sets, strict=True)))


def _content(learner: dict[str, Any], extra: dict[str, Any]) -> ModelContent:
    settings, booster = learner["learner_model_param"], learner["gradient_booster"]["model"]
    encodings = booster["cats"]["enc"] or [{"offsets": [], "values": []}] * len(extra["features"])
    features = [
        Feature(
            entry["name"], FeatureKind(entry["kind"]), _read_categories(encoding), entry["text"]
        )
        for entry, encoding in zip(extra["features"], encodings, strict=True)
    ]
    _require(learner["feature_names"] == xgboost_names(features), "its feature names disagree")
    kind = objective_named(learner["objective"]["name"])
    weight = learner["objective"].get("reg_loss_param", {}).get("scale_pos_weight", 1)
    objective = kind(int(settings["num_class"]) if kind.is_multiclass else 1, float(weight))
    base_score = np.array(json.loads(settings["base_score"]), np.float32)
    _require(base_score.shape == (objective.outputs,), "base_score does not match num_class")
    _require(objective.outputs and np.isfinite(base_score).all(), "base_score is not finite")
    trees, outputs = booster["trees"], objective.outputs
    order = list(range(outputs)) * (len(trees) // outputs)
    _require(booster["tree_info"] == order and len(order) == len(trees), "it lacks some trees")
    for tree in trees:
        _check_tree(tree, features)
    saved = extra["label"]
    label = LabelSpec(
        saved["name"], LabelKind(saved["kind"]), (*saved["classes"],), extra["weight"]
    )
    _require(len(label.classes) in (0, max(2, outputs)), "its classes do not match num_class")
    return ModelContent(features, label, objective, base_score, trees)


def _read_categories(encoding: dict[str, Any]) -> Any:
    if not encoding["offsets"]:
        return NO_CATEGORIES
    data = np.array(encoding["values"], np.int8).view(np.uint8)
    categories = unpack_text(data, np.diff(np.array(encoding["offsets"], np.int64)))
    categories.validate(full=True)
    return categories


def _check_tree(tree: Tree, features: Sequence[Feature]) -> None:
    """The kernels do not check bounds, so nothing that points outside may reach them."""
    _require(isinstance(tree, Tree) and len(tree.nodes), "a tree has no nodes")
    nodes = tree.nodes
    splits = np.flatnonzero(nodes["left"] != NO_CHILD)
    left, used = nodes["left"][splits], nodes["feature"][splits]
    is_tree = (left > splits).all() and np.array_equal(np.sort(left), np.arange(1, len(nodes), 2))
    _require(is_tree and len(nodes) % 2, "a tree's children are not in order")
    _require(((used >= 0) & (used < len(features))).all(), "a split names no feature")
    _require(np.isfinite(nodes["threshold"] + nodes["value"]).all(), "a value is not finite")
    for node, codes in tree.categories.items():
        _require(isinstance(node, int) and node in splits, "a leaf has categories")
        known = len(features[nodes["feature"][node]].categories)
        _require(len(codes) and codes[0] >= 0 and codes[-1] < known, "a category is unknown")
