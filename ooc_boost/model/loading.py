"""Reading a model from XGBoost's JSON.

The kernels do not check bounds, so everything is checked here. In the private functions, `learner`
is the document's entry of that name, and `extra` is ooc-boost's own metadata, or None for a model
that XGBoost alone made.
"""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from ooc_storage import MAX_FEATURES, FeatureKind, LabelKind
from ooc_storage.errors import (
    InputError,
    OocBoostError,
    StorageError,
    os_errors,
    refuse_newer_format,
)
from ooc_storage.fs.local import PathLike, user_path
from ooc_storage.runtime.budget import ORDINARY_JOB_BYTES, Need
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB
from ooc_storage.text import text_array, unpack_text

from ..encoders.registry import encoder_from_json
from ..ensemble.content import (
    ATTRIBUTE,
    FORMAT_VERSION,
    ModelContent,
    checksum,
    encoders_entry,
    xgboost_names,
)
from ..ensemble.labels import LabelSpec
from ..ensemble.tree import NO_CHILD, NODE, Tree
from ..features.base import NO_CATEGORIES, Feature
from ..features.encoded import feature_starts, features_of
from .refusals import UnsupportedError, require
from .saved_objective import read_objective
from .saving import NO_PARENT, categories_entry, feature_types

# Reading a smaller file takes less memory than predicting, whose own refusal names the figure.
_LARGE_FILE_BYTES = 16 * MIB
# The file is held as bytes and as text, which one emoji can make four times as wide.
_ASCII_FILE_COPIES = 2
_UNICODE_FILE_COPIES = 6
# What reading a document of the wrong structure can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
_UBJSON_STARTS = (b"{L", b"{i", b"{U")
_UNKNOWN_LABEL = LabelSpec("", LabelKind.FLOAT, ())
# The fields of `NODE`, and the lists of a saved tree that they are read from.
_NODE_KEYS = {
    "left": "left_children",
    "feature": "split_indices",
    "threshold": "split_conditions",
    "default_left": "default_left",
    "weight": "base_weights",
    "gain": "loss_changes",
    "cover": "sum_hessian",
}


class ModelFile(NamedTuple):
    """A model as read from JSON, with the XGBoost attributes that were saved with it."""

    content: ModelContent
    attributes: dict[str, str]

    @property
    def is_foreign(self) -> bool:
        """Whether XGBoost alone made it, so that nothing is known of its label."""
        return ATTRIBUTE not in self.attributes


class _SavedTree(NamedTuple):
    """A parsed tree, with what its entry states about it, for `_checked_trees` to verify."""

    tree: Tree
    number: int
    feature_count: int
    node_count: int  # Without those that pruning has deleted.


def read_model(path: PathLike, resources: Resources | None = None) -> ModelContent:
    """Read a model that ooc-boost wrote, as `read_model_file` does, and refuse any other."""
    file = read_model_file(path, resources)
    if file.is_foreign:
        raise InputError(
            f"{str(path)!r} was not written by ooc-boost. To take it over, train with it as "
            "--init-model (init_model= in Python), for 0 rounds or more."
        )
    return file.content


def read_model_file(path: PathLike, resources: Resources | None) -> ModelFile:
    """Read a JSON model that ooc-boost or XGBoost wrote.

    With `resources`, a large file is first checked against the memory limit. Raises `InputError`
    if the file is missing or uses an unsupported feature, and `StorageError` if it is damaged.
    """
    shown = repr(str(path))
    if not user_path(path).is_file():
        raise InputError(f"There is no model file {shown}.")
    with os_errors(f"read {shown}"), user_path(path).open("rb") as file, _parsing(shown):
        # Large data files given by mistake are refused without being read.
        start = file.peek(2)
        if start[:2] in _UBJSON_STARTS:
            raise UnsupportedError("UBJSON. Have XGBoost save it under a name that ends in .json")
        require(start.lstrip()[:1] == b"{", "it is not JSON")
        if resources is not None:
            _require_room(file, shown, resources)
        return _parse(file, shown)


def parse_model(data: bytes, shown: str) -> ModelFile:
    """Read a model from JSON in memory. `shown` names it in error messages."""
    with _parsing(shown):
        return _parse(io.BytesIO(data), shown)


@contextmanager
def _parsing(shown: str) -> Iterator[None]:
    """Turn the errors of parsing into ooc-boost's own, which name the model as `shown`."""
    try:
        yield
    except OocBoostError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{shown} uses what ooc-boost does not support: {error}.") from None
    except _MALFORMED as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise StorageError(f"{shown} is not a model, or is damaged: {reason}.") from error


def _parse(file: BinaryIO, shown: str) -> ModelFile:
    """Parse and check a document, and verify its checksum if ooc-boost wrote it."""
    document = json.load(file, object_hook=_compact_tree)
    learner = document["learner"]
    attributes = dict(learner["attributes"])
    if ATTRIBUTE not in attributes:
        # A model whose `ATTRIBUTE` key is damaged must not pass for one of XGBoost's.
        require('"format_version"' not in "".join(attributes.values()), "an attribute is misnamed")
        _refuse_garbled_categories(learner, document["version"])
        return ModelFile(_content(learner, None), attributes)
    extra = json.loads(attributes[ATTRIBUTE])
    refuse_newer_format(extra["format_version"], FORMAT_VERSION, f"The model {shown}")
    content = _content(learner, extra)
    saved = extra.pop("checksum")
    # XGBoost may have added trees since.
    own = content._replace(trees=content.trees[: extra["trees"]])
    require(
        saved == checksum(own, extra | encoders_entry(own)),
        "it has changed since ooc-boost wrote it",
    )
    return ModelFile(content, attributes)


def _refuse_garbled_categories(learner: dict[str, Any], version: list[int]) -> None:
    """XGBoost 3.2 counts a pandas category's characters as its bytes, and so cuts the names."""
    encodings = learner["gradient_booster"].get("model", {}).get("cats", {}).get("enc", ())
    if version < [3, 4] and any(map(_has_non_ascii_names, encodings)):
        raise UnsupportedError(
            "categories beyond ASCII from XGBoost before 3.4, which garbles them"
        )


def _has_non_ascii_names(encoding: dict[str, Any]) -> bool:
    # Names are saved as signed bytes, so those beyond ASCII are negative.
    return "offsets" in encoding and min(encoding["values"], default=0) < 0


def _require_room(file: BinaryIO, shown: str, resources: Resources) -> None:
    """Refuse a large file if parsing it would exceed the memory limit."""
    size = os.fstat(file.fileno()).st_size
    if size <= _LARGE_FILE_BYTES:
        return
    is_ascii = all(piece.isascii() for piece in iter(lambda: file.read(MIB), b""))
    file.seek(0)
    copies = _ASCII_FILE_COPIES if is_ascii else _UNICODE_FILE_COPIES
    parsing = [Need("parsing its file", size * copies)]
    using = [Need("its trees", size), Need("the job", ORDINARY_JOB_BYTES)]
    resources.budget(f"The model {shown}").check(parsing, at_most=using)


def _compact_tree(entry: dict[str, Any]) -> Any:
    """The JSON object hook: turn a tree's entry into a `_SavedTree`, and leave others as they are.

    Each tree becomes arrays as soon as it is parsed, since lists of Python floats are large.
    """
    if "left_children" not in entry:
        return entry
    if int(entry["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise UnsupportedError("multi_strategy=multi_output_tree")
    nodes = np.zeros(len(entry["left_children"]), NODE)
    for field, key in _NODE_KEYS.items():
        require(len(entry[key]) == len(nodes), f"a tree's {key} has the wrong length")
        with np.errstate(over="raise"):
            nodes[field] = entry[key]
    _check_links(entry)

    # XGBoost saves a leaf's value in `split_conditions`.
    is_leaf = nodes["left"] == NO_CHILD
    nodes["value"][is_leaf] = nodes["threshold"][is_leaf]
    nodes["threshold"][is_leaf] = 0

    spans = zip(
        entry.get("categories_segments", ()), entry.get("categories_sizes", ()), strict=True
    )
    code_sets = (
        np.sort(np.array(entry["categories"][start : start + size], np.int32))
        for start, size in spans
    )
    categories = dict(zip(entry.get("categories_nodes", ()), code_sets, strict=True))
    is_categorical = np.isin(np.arange(len(nodes)), list(categories))
    split_types = np.array(entry.get("split_type", is_categorical))
    require(np.array_equal(split_types, is_categorical), "a split's type is wrong")
    sizes = [len(codes) for codes in categories.values()]
    require(sizes == entry.get("categories_sizes", []), "a split lacks some categories")

    stated = entry["tree_param"]
    node_count = int(stated["num_nodes"]) - int(stated.get("num_deleted", 0))
    return _SavedTree(
        tree=Tree(nodes, categories),
        number=entry["id"],
        feature_count=int(stated["num_feature"]),
        node_count=node_count,
    )


def _check_links(entry: dict[str, Any]) -> None:
    """Check that a tree's lists of left children, right children and parents agree.

    Only the left children are kept here, but XGBoost may read any of the three.
    """
    left = np.array(entry["left_children"])
    splits = np.flatnonzero(left != NO_CHILD)
    right = np.where(left == NO_CHILD, NO_CHILD, left + 1)
    parents = np.array(entry["parents"])
    require(int(entry["tree_param"]["num_nodes"]) == len(left), "a tree's num_nodes is wrong")
    require(np.array_equal(entry["right_children"], right), "a tree's children are not in order")
    require(len(parents) == len(left), "a tree's parents has the wrong length")
    require(parents[0] in (NO_PARENT, -1), "a tree's root has a parent")
    for children in (left[splits], right[splits]):
        require(np.array_equal(parents[children], splits), "a node's parent is wrong")
    require(set(entry["default_left"]) <= {0, 1}, "a default_left is not 0 or 1")


def _content(learner: dict[str, Any], extra: dict[str, Any] | None) -> ModelContent:
    """Build the model from a `learner` whose trees `_compact_tree` has already parsed."""
    settings = learner["learner_model_param"]
    booster = learner["gradient_booster"]
    if booster["name"] != "gbtree":
        raise UnsupportedError(f"booster={booster['name']!r}")
    if "weight_drop" in {*booster, *booster["model"]}:
        raise UnsupportedError("booster='dart'")
    objective = read_objective(learner["objective"], settings)
    model = booster["model"]
    parallel_trees = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    if parallel_trees != 1:
        raise UnsupportedError(f"num_parallel_tree={parallel_trees}")
    columns = _columns(learner, extra)

    outputs = objective.outputs
    base_score = np.array(json.loads(settings["base_score"]), np.float32)
    if base_score.ndim == 0:
        base_score = base_score.repeat(outputs)
    require(base_score.shape == (outputs,), "base_score does not match num_class")
    require(np.isfinite(objective.start_margins(base_score)).all(), "base_score is not finite")

    trees = _checked_trees(model, extra, features_of(columns), outputs)
    label = _label(extra)
    require(len(label.classes) in (0, objective.class_count), "its classes do not match num_class")
    metadata = extra or {}
    return ModelContent(
        columns=columns,
        label=label,
        objective=objective,
        base_score=base_score,
        trees=trees,
        # Format 1 has neither of these.
        params=metadata.get("params"),
        list_lengths=metadata.get("list_lengths", {}),
    )


def _checked_trees(
    model: dict[str, Any], extra: dict[str, Any] | None, features: Sequence[Feature], outputs: int
) -> list[Tree]:
    """Check the trees of the booster's `model` entry, and tidy those that XGBoost grew.

    The list is converted in place, so that the trees are not held twice.
    """
    trees: list[Any] = model["trees"]
    own_trees = 0 if extra is None else extra["trees"]
    order = list(range(outputs)) * (len(trees) // outputs)
    require(model["tree_info"] == order and len(order) == len(trees), "it lacks some trees")
    stated = int(model["gbtree_model_param"]["num_trees"])
    require(stated == len(trees), "num_trees is not the number of trees")
    starts = list(range(0, len(trees) + 1, outputs))
    require(model.get("iteration_indptr", starts) == starts, "iteration_indptr is wrong")
    for number, entry in enumerate(trees):
        require(isinstance(entry, _SavedTree) and len(entry.tree.nodes), "a tree has no nodes")
        require(entry.number == number, "its trees are not in order")
        require(entry.feature_count <= len(features), "a tree's num_feature is wrong")
        tree = entry.tree if number < own_trees else entry.tree.tidied()
        trees[number] = tree
        require(entry.node_count == len(tree.nodes), "a tree's num_deleted is wrong")
        _check_tree(tree, features)
    return trees


def _label(extra: dict[str, Any] | None) -> LabelSpec:
    if extra is None:
        return _UNKNOWN_LABEL
    saved = extra["label"]
    return LabelSpec(
        name=saved["name"],
        kind=LabelKind(saved["kind"]),
        classes=(*saved["classes"],),
        weight=extra["weight"],
        base_margin=extra["base_margin"],
        group=extra["group"],
    )


def _columns(learner: dict[str, Any], extra: dict[str, Any] | None) -> list[Feature]:
    """Read the columns from `extra`, checked against XGBoost's entries, or from those alone."""
    names = learner.get("feature_names")
    booster = learner["gradient_booster"]["model"]
    count = int(learner["learner_model_param"]["num_feature"])
    require(0 < count <= MAX_FEATURES, "num_feature is out of range")
    encodings = booster.get("cats", {}).get("enc") or [{"offsets": [], "values": []}] * count
    categories = [*map(_read_categories, encodings)]
    if extra is not None:
        columns = _own_columns(extra, categories)
        features = features_of(columns)
        require(names == xgboost_names(features), "its feature names disagree")
        require(count == len(features), "num_feature is not the number of features")
        require(learner["feature_types"] == feature_types(features), "a feature's type is wrong")
        require(_has_order(booster["cats"], features), "its categories' order is wrong")
        return columns
    names = names or [f"f{position}" for position in range(count)]
    types = learner.get("feature_types") or ["float"] * count
    for name, kind, own in zip(names, types, categories, strict=True):
        if kind == "c" and not len(own):
            raise UnsupportedError(
                f"categories without names, in {name!r}. XGBoost saves those from version 3.1, "
                "when it trains on a data frame"
            )
    kinds = (FeatureKind.CATEGORY if len(own) else FeatureKind.NUMBER for own in categories)
    return [*map(Feature, names, kinds, categories)]


def _own_columns(extra: dict[str, Any], categories: Sequence[pa.Array]) -> list[Feature]:
    """Read the columns with their encoders. `categories` are those of each of the features."""
    encoders = extra.get("encoders", {})
    columns = []
    for entry in extra["features"]:
        name = entry["name"]
        encoder = encoder_from_json(encoders[name]) if name in encoders else None
        columns.append(
            Feature(name, FeatureKind(entry["kind"]), NO_CATEGORIES, entry["text"], encoder)
        )
    *starts, count = feature_starts(columns).tolist()
    require(count == len(categories), "some features lack their categories")
    return [
        replace(column, categories=categories[start])
        for column, start in zip(columns, starts, strict=True)
    ]


def _has_order(saved: dict[str, Any], features: Sequence[Feature]) -> bool:
    """Whether the two lists that XGBoost looks categories up through match `features`."""
    expected = categories_entry(features)
    if not expected["enc"]:
        return not saved["sorted_idx"]
    return all(saved[key] == expected[key] for key in ("feature_segments", "sorted_idx"))


def _read_categories(encoding: dict[str, Any]) -> pa.Array:
    """Return one feature's category names as text. XGBoost saves integers without `offsets`."""
    if "offsets" not in encoding:
        return text_array([str(int(number)) for number in encoding["values"]])
    if not encoding["offsets"]:
        return NO_CATEGORIES
    data = np.array(encoding["values"], np.int8).view(np.uint8)
    categories = unpack_text(data, np.diff(np.array(encoding["offsets"], np.int64)))
    categories.validate(full=True)
    return categories


def _check_tree(tree: Tree, features: Sequence[Feature]) -> None:
    """Check that the nodes form a tree of finite values, on known features and categories."""
    nodes = tree.nodes
    splits = np.flatnonzero(nodes["left"] != NO_CHILD)
    left = nodes["left"][splits]
    used = nodes["feature"][splits]
    # Children come after their parent, in pairs, and each pair has exactly one parent.
    is_tree = (left > splits).all() and np.array_equal(np.sort(left), np.arange(1, len(nodes), 2))
    require(is_tree and len(nodes) % 2, "a tree's children are not in order")
    require(((used >= 0) & (used < len(features))).all(), "a split names no feature")
    require(np.isfinite(nodes["threshold"] + nodes["value"]).all(), "a value is not finite")
    for node, codes in tree.categories.items():
        require(isinstance(node, int) and node in splits, "a leaf has categories")
        known = len(features[nodes["feature"][node]].categories)
        require(len(codes) and codes[0] >= 0 and codes[-1] < known, "a category is unknown")
