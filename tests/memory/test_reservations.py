"""Each job allocates no more than it reserves, and not far less, by the allocators' own counts."""

import json
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from bench_data.tables import batches
from ooc_boost.metrics.definitions import metric_named
from ooc_boost.params import parse_params
from ooc_boost.store import blocks_of
from ooc_boost.training.config import TrainingConfig
from ooc_boost.training.dataset_statistics import DatasetStatistics
from ooc_boost.training.memory_requirements import MemoryRequirements
from ooc_boost.training.workload import Workload
from ooc_boost.tree.forest import ForestSize
from ooc_storage import ColumnOptions, Roles, Targets, labels_of
from ooc_storage.build.plan import LIBRARIES, BuildNeeds
from ooc_storage.runtime.budget import total_bytes
from ooc_storage.runtime.communicator import SINGLE_PROCESS
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB
from tests.support import FULL_BLOCK

ROWS = 70_000
# Arrow's buffers refer to their pool, which must therefore outlive them.
POOLS = []


def peak_of(job):
    """The most that Python, NumPy and the kernels hold at once, plus the most that Arrow does."""
    usual = pa.default_memory_pool()
    POOLS.append(pa.proxy_memory_pool(usual))
    pa.set_memory_pool(POOLS[-1])
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] + POOLS[-1].max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


def table_of(shape, rows=ROWS, width=0):
    return pa.Table.from_batches(batches(shape, rows, width))


def noise(rows):
    values = np.random.default_rng(0).normal(size=(rows, 3))
    return pa.table({"a": values[:, 0], "b": values[:, 1], "label": values[:, 0] + values[:, 1]})


def forest_in(model_file):
    """The widest level and the nodes of the model's first round, as the grower counts them."""
    booster = json.loads(model_file.read_text())["learner"]["gradient_booster"]["model"]
    widths = Counter()
    for tree in booster["trees"][: booster["iteration_indptr"][1]]:
        depths = [0] * len(tree["parents"])
        for node, parent in list(enumerate(tree["parents"]))[1:]:
            depths[node] = depths[parent] + 1
        widths.update(depths)
    return ForestSize(max(widths.values()), widths.total())


DEEP = {"max_depth": 16, "min_child_weight": 0, "lambda": 0}
LASTING = {"sample_rows": ROWS - 9000, "resample_every": 1}
TRAININGS = {
    "hist": (lambda: table_of("higgs"), {}),
    "classes": (lambda: table_of("letters", width=4), {"max_depth": 2}),
    "sampled classes": (lambda: table_of("letters", width=4), {"max_depth": 2, "subsample": 0.5}),
    "lasting samples": (lambda: table_of("higgs"), LASTING),
    "lasting samples of classes": (
        lambda: table_of("letters", width=4),
        LASTING | {"max_depth": 2},
    ),
    "exact classes": (
        lambda: table_of("letters", width=2),
        {"tree_method": "exact", "max_depth": 2},
    ),
    "approx": (lambda: table_of("higgs"), {"tree_method": "approx"}),
    "local": (
        lambda: table_of("higgs", width=8),
        {"tree_method": "approx", "proposal": "local", "max_depth": 2},
    ),
    "sparse": (lambda: table_of("onehot", width=200), {}),
    "many nodes": (lambda: noise(ROWS), DEEP),
    "many quantiles": (
        lambda: noise(20_000),
        DEEP | {"objective": "reg:absoluteerror", "max_depth": 12},
    ),
}


@pytest.mark.parametrize("name", TRAININGS)
def test_training_keeps_to_its_reservations(name, store_of, saved, tune):
    make_table, params = TRAININGS[name]
    table = make_table()
    tune(resident_shares=[0], prefetches=False, working_bytes=8 * MIB)
    # This loads the kernels too.
    forest = forest_in(saved(ob.train(params, store_of(table, label="label"), 2, threads=1)))

    store = store_of(table, label="label")
    blocks = blocks_of(store)
    learning = TrainingConfig(parse_params(params), 2).learning(labels_of(blocks), Roles("label"))
    work = Workload(DatasetStatistics.of(blocks), [], learning.params, learning.loss, [])
    needs = MemoryRequirements(work)
    reserved = total_bytes(needs.peak(forest, threads=1)) - needs.compiler.size
    peak = peak_of(lambda: ob.train(params, store, 2, threads=1))
    assert reserved / 4 < peak <= reserved


@pytest.mark.parametrize("name", ["auc", "aucpr"])
@pytest.mark.parametrize("blocks", [1, 4, 31])
def test_an_area_under_a_curve_keeps_to_its_reservation(name, blocks):
    metric = metric_named(name)
    random = np.random.default_rng(0)
    targets = Targets(labels=random.integers(0, 2, FULL_BLOCK).astype(np.float32))

    def score():
        accumulator = metric.start()
        for block in range(blocks):
            accumulator.add(block, random.random((1, FULL_BLOCK), np.float32), targets)
        accumulator.results(SINGLE_PROCESS)

    score()  # Loads the kernels.
    reserved = metric.summary_bytes(blocks * FULL_BLOCK, False)
    assert reserved / 2 < peak_of(score) <= reserved


def ids(columns, length):
    numbers = np.random.default_rng(0).permutation(2 * ROWS)
    text = pa.array([f"{number:0{length}}" for number in numbers])
    return pa.table({f"t{index}": text for index in range(columns)} | {"label": numbers % 2})


@pytest.mark.parametrize("make_table", [lambda: table_of("higgs"), lambda: ids(3, 50)])
def test_a_build_keeps_to_its_reservations(make_table, parquet_of, store_of):
    file = parquet_of(make_table())
    store_of(parquet_of(noise(9)), label="label")  # Loads the kernels and zarr.
    source, layout = ColumnOptions(roles=Roles("label")).apply(file, Resources.resolve())
    needs = BuildNeeds.of(source, layout)
    reserved = total_bytes(needs.least) - LIBRARIES.size
    reserved += needs.widest_reader_bytes - needs.reader.size
    peak = peak_of(lambda: store_of(file, label="label", threads=1))
    assert reserved / 4 < peak <= reserved


def test_choosing_categories_keeps_to_its_reservation(store_of, tune):
    store = store_of(ids(1, 100), label="label")
    ob.train({}, store_of(ids(1, 100)[:3000], label="label"), 1)  # Loads the kernels.
    tune(resident_shares=[0], prefetches=False)
    reserved = DatasetStatistics.of(blocks_of(store)).vocabulary_bytes
    peak = peak_of(lambda: ob.train({"max_categories": 10}, store, 0, threads=1))
    assert reserved / 4 < peak <= reserved
