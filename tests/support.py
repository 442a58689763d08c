"""Oracles that share no code with the product, and a few ways to compare with them."""

import builtins
import errno
import io
import json
import os
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import xgboost as xgb

import ooc_boost as ob
from ooc_boost.encoders.items import Items
from ooc_boost.model.model import content_of
from ooc_boost.store import blocks_of
from ooc_storage.runtime.tuning import TUNING_VARIABLE

FULL_BLOCK = 65_536
ROUNDED_BLOCK = 16_384  # The fewest rows of a block whose gradients are rounded and packed.
METHODS = ["hist", "approx", "exact"]
XGBOOST_VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])


def trees_in(path_or_booster):
    is_booster = isinstance(path_or_booster, xgb.Booster)
    text = path_or_booster.save_raw("json") if is_booster else path_or_booster.read_bytes()
    return json.loads(text)["learner"]["gradient_booster"]["model"]["trees"]


def nested(tree, node=0):
    """A saved tree as a leaf value, or as (feature, threshold, default_left, gain, left, right)."""
    if tree["left_children"][node] == -1:
        return tree["split_conditions"][node]
    keys = ("split_indices", "split_conditions", "default_left", "loss_changes")
    children = (nested(tree, tree[side][node]) for side in ("left_children", "right_children"))
    return (*(tree[key][node] for key in keys), *children)


def depth_of(node):
    """Of a tree in the form of `nested`."""
    return 1 + max(map(depth_of, node[4:])) if isinstance(node, tuple) else 0


def goes_left(matrix, split):
    values = matrix[:, split[0]]
    return np.where(np.isnan(values), bool(split[2]), values < np.float32(split[1]))


def compare_trees(ours, theirs, matrix, has_missing=None):
    """Require the same nodes down to any tie, and return how many splits agree and how many tie."""
    has_missing = np.isnan(matrix).any(axis=0) if has_missing is None else has_missing
    if not isinstance(ours, tuple) or not isinstance(theirs, tuple):
        if isinstance(ours, tuple) or isinstance(theirs, tuple):
            # Only a gain that is rounding noise may make one a split and the other a leaf.
            assert (ours if isinstance(ours, tuple) else theirs)[3] < 1e-3
            return np.array([0, 1])
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
        return np.array([0, 0])
    np.testing.assert_allclose(ours[3], theirs[3], rtol=1e-4, atol=1e-3)
    same_place = ours[0] == theirs[0] and np.float32(ours[1]) == np.float32(theirs[1])
    if not same_place or (has_missing[ours[0]] and bool(ours[2]) != bool(theirs[2])):
        return np.array([0, 1])
    left = goes_left(matrix, ours)
    below = (
        compare_trees(ours[at], theirs[at], matrix[rows], has_missing)
        for at, rows in ((4, left), (5, ~left))
    )
    return sum(below, np.array([1, 0]))


def brute_force_tree(matrix, gradients, hessians, params):
    """One split at a time, each found by masking the rows. gamma prunes afterwards."""
    l2, l1 = params.get("lambda", 1), params.get("alpha", 0)
    step, lightest = params.get("max_delta_step", 0) or np.inf, params.get("min_child_weight", 1)
    has_missing = np.isnan(matrix).any(axis=0)

    def weight(rows):
        g, h = gradients[rows].sum(), hessians[rows].sum()
        return np.clip(-np.sign(g) * max(abs(g) - l1, 0) / (h + l2), -step, step)

    def score(rows):
        g, h, w = gradients[rows].sum(), hessians[rows].sum(), weight(rows)
        return -(2 * g * w + (h + l2) * w * w + 2 * l1 * abs(w))

    def candidates(rows):
        for feature, column in enumerate(matrix[rows].T):
            values = np.unique(column[~np.isnan(column)])
            middles = (values[:-1] + values[1:]) * np.float32(0.5)
            if has_missing[feature] and len(values):
                beyond = values[-1] + (abs(values[-1]) + np.float32(1e-6))
                yield from ((feature, threshold, False) for threshold in [*middles, beyond])
            yield from ((feature, threshold, True) for threshold in middles[::-1])

    def leaf(rows, depth):
        node = SimpleNamespace(rows=rows, depth=depth, split=None, gain=1e-6, children=[])
        for split in candidates(rows) if depth < (params["max_depth"] or np.inf) else ():
            left = goes_left(matrix[rows], split)
            sides = rows[left], rows[~left]
            if min(hessians[side].sum() for side in sides) >= max(lightest, 1e-300):
                gain = score(sides[0]) + score(sides[1]) - score(rows)
                if gain > node.gain * (1 + 1e-9):
                    node.split, node.sides, node.gain = split, sides, gain
        return node

    def finish(node):
        children = [*map(finish, node.children)]
        is_last = not any(isinstance(child, tuple) for child in children)
        if not children or (is_last and node.gain < params.get("gamma", 0)):
            return params.get("eta", 0.3) * weight(node.rows)
        return (*node.split, node.gain, *children)

    leaves = [root := leaf(np.arange(len(matrix)), 0)]
    while len(leaves) != params.get("max_leaves") and (ripe := [n for n in leaves if n.split]):
        node = (
            max(ripe, key=lambda n: n.gain) if params.get("grow_policy") == "lossguide" else ripe[0]
        )
        node.children = [leaf(side, node.depth + 1) for side in node.sides]
        leaves = [other for other in leaves if other is not node] + node.children
    return finish(root)


def same_groups(first, second):
    pairs = len(np.unique(np.column_stack([first, second]), axis=0))
    return pairs == len(np.unique(first)) == len(np.unique(second))


def same_partitions(first, second, data):
    """Whether two models' trees put the same rows together."""
    leaves = (model.predict(data, pred_leaf=True, strict_shape=True) for model in (first, second))
    return all(map(same_groups, *(each.reshape(len(each), -1).T for each in leaves)))


def awkward_matrix(random, rows, few_values=False):
    """Complete, gappy, mostly zero and heavily tied columns, and a signal that uses them all."""
    matrix = random.normal(size=(rows, 6))
    matrix = np.round(matrix * 3) if few_values else matrix
    matrix[random.random(rows) < 0.3, 1] = np.nan
    matrix[random.random(rows) < 0.7, 2:4] = 0
    matrix[random.random(rows) < 0.1, 3] = np.nan
    matrix[:, 4] = np.round(matrix[:, 4])
    matrix[random.random(rows) < 0.8, 5] = np.nan
    filled = np.nan_to_num(matrix / (3 if few_values else 1), nan=0.7)
    signal = filled @ [1, -1, 2, 1.5, 0.5, 1] + filled[:, 0] * filled[:, 1]
    return matrix.astype(np.float32), signal + random.normal(size=rows)


def sparse_matrix(random, rows):
    """Few-valued columns of every sparse kind, shuffled, and a signal that uses each kind."""

    def set_in(mask, values, usual=0):
        return np.where(mask, values, usual)

    def counts(most=4):
        return random.integers(-most, most + 1, rows)

    first, second, third = (random.integers(0, levels, rows) for levels in (9, 6, 5))
    kinds = [
        [first == level for level in range(9)],
        # Exclusive, but for a few rows that a sample may miss.
        [set_in((second == k) | (random.random(rows) < 2e-5), counts()) for k in range(6)],
        [set_in(third == level, counts(40), np.nan) for level in range(5)],
        [set_in(random.random(rows) < 0.04, counts(), usual) for usual in (0, np.nan) * 4],
        # Zeros and missing values, of which the rarer is the more common in some blocks.
        [set_in(np.arange(rows) > 0.93 * rows, np.nan, set_in(first < 1, counts())) for _ in "ab"],
        [set_in(np.arange(rows) > 0.93 * rows, 0, set_in(first < 1, counts(), np.nan))],
        [counts(), np.zeros(rows), np.full(rows, np.nan)],
    ]
    matrix = np.column_stack([column for kind in kinds for column in kind]).astype(np.float32)
    filled = np.nan_to_num(matrix, nan=1.5)
    signal = filled / np.maximum(filled.std(axis=0), 0.1) @ random.normal(size=matrix.shape[1])
    return matrix[:, random.permutation(matrix.shape[1])], signal + random.normal(size=rows)


def labels_for(objective, signal):
    if objective.startswith("multi"):
        return np.digitize(signal, np.quantile(signal, [0.3, 0.6]))
    if objective == "rank:map":
        return (signal > np.quantile(signal, 0.8)).astype(int)
    if objective.startswith("rank"):
        return np.digitize(signal, np.quantile(signal, [0.4, 0.7, 0.85, 0.95]))
    if objective in ("count:poisson", "reg:tweedie"):
        return np.floor(np.exp(signal / 4))
    if objective in ("reg:gamma", "reg:squaredlogerror"):
        return np.exp(signal / 4)
    is_binary = objective.startswith("binary") or objective == "reg:logistic"
    return (signal > np.median(signal)).astype(int) if is_binary else signal


def xgboost_predictions(path, model, data, **options):
    return xgb.Booster(model_file=path).inplace_predict(model.transform(data), **options)


def as_xgboost_table(table):
    """Float32 and dictionary columns, prepared without the product's help."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            values = column.to_pylist()
            words = sorted({value for value in values if value is not None})
            codes = pa.array(
                [*map({word: at for at, word in enumerate(words)}.get, values)], pa.int32()
            )
            columns[name] = pa.DictionaryArray.from_arrays(codes, words)
        else:
            if pa.types.is_timestamp(column.type):
                column = column.cast(pa.timestamp("s")).cast(pa.int64())
            columns[name] = column.cast(pa.float32(), safe=False).to_numpy()
    return pa.table(columns)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(np.array(found[name]), np.array(values), err_msg=name)


def transformed(store, data):
    """What prediction reads of `data`, in the form of `read_with_zarr`, before any encoder."""
    model = ob.train({"objective": "reg:squarederror", "max_categories": 65_535}, store, 0)
    content = content_of(model)
    plain = [
        replace(column, encoder=Items(()) if column.kind == "list" else None)
        for column in content.columns
    ]
    rows = ob.Model(content._replace(columns=plain)).transform(data)
    rows = rows.drop_columns([name for name in rows.column_names if name.endswith(":is_empty")])
    found = dict(zip(model.feature_names, (c.to_pylist() for c in rows.columns), strict=True))
    # A feature without any category comes as numbers.
    blank = [f["name"] for f in model.info()["features"] if f.get("categories") == 0]
    return found | {name: [None] * len(found[name]) for name in blank}


def build_in_blocks(block_size, source, path, **options):
    """For a fixture that outlives a test, and so cannot use `tune`."""
    with mock.patch.dict(os.environ, {TUNING_VARIABLE: json.dumps({"block_size": block_size})}):
        return ob.build_store(source, path, **options)


@contextmanager
def read_only(folder):
    """Nothing in `folder` can be made, written or removed. Permissions would not stop root."""

    def is_inside(path):
        return isinstance(path, str | Path) and Path(path).is_relative_to(folder)

    def guard(module, name, writes):
        def guarded(path, *arguments, **options):
            if not is_inside(path) or not writes(*arguments, **options):
                return original(path, *arguments, **options)
            if not options.get("ignore_errors"):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

        original = getattr(module, name)
        patches.enter_context(mock.patch.object(module, name, guarded))

    with ExitStack() as patches:
        for module in (builtins, io):
            guard(module, "open", lambda mode="r", *_, **__: mode.strip("rbt"))
        guard(os, "open", lambda flags, *_, **__: flags & (os.O_WRONLY | os.O_RDWR))
        for module, name in ((os, "mkdir"), (os, "rename"), (os, "unlink"), (shutil, "rmtree")):
            guard(module, name, lambda *_, **__: True)
        yield


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_synced(store, fresh, but=()):
    """The two stores have the same columns and rows, in whatever order the rows are."""
    varying = ("bytes", "cache_bytes", "blocks", "shard_dirs", "source_files", *but)
    facts = [{k: v for k, v in each.info().items() if k not in varying} for each in (store, fresh)]
    assert facts[0] == facts[1]
    manifests = [blocks_of(each).manifest for each in (store, fresh)]
    assert len({(tuple(m.features), m.label) for m in manifests}) == 1
    params = {"tree_method": "exact", "max_depth": 3, "min_child_weight": 0, "verbosity": 0}
    ours, theirs = (ob.train(params, each, 2).predict(fresh) for each in (store, fresh))
    np.testing.assert_array_equal(ours, theirs)
