"""Fitting a model's encoders, and the training store with their features in their columns' place.

The encoders and the features are one cache, so that a later run on the same rows skips all this.
"""

import hashlib
import json
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage import (
    STORED_TILE_FIELDS,
    BlockStore,
    DerivedCaches,
    FeatureKind,
    JoinedStore,
    PartReader,
    PartWriter,
    StoredFeature,
    stored_tile,
)
from ooc_storage.arrays import Array, runs_within
from ooc_storage.fs.disk import require_disk
from ooc_storage.runtime.memory import release_memory

from ...encoders.base import Encoder
from ...encoders.entries import json_text, with_arrays_hashed
from ...encoders.registry import encoder_from_json, encoder_to_json
from ...features.base import Feature
from ...features.encoded import feature_starts, features_of
from .choosing import FitterChoice, Task
from .fitter import BlockLabels, Fitted
from .passes import TrainingPasses

GROUP_FEATURES = 32
_KIND = "encoded"
# After the last block, one part has the encoders as JSON, and their features' counts.
_FIELDS = {**STORED_TILE_FIELDS, "encoders": "uint8", "totals": "int64"}
_STORED_ENTRY_BYTES = 4


class Encoded(NamedTuple):
    """The encoders by column, and the store whose features the trees split on."""

    encoders: dict[str, Encoder]
    store: BlockStore


def encode_columns(task: Task, passes: TrainingPasses, caches: DerivedCaches) -> Encoded:
    """Fit the encoders or read them from the cache. On a cluster, all workers call this together.

    The caches that are opened afterwards are those of the encoded store.
    """
    store = passes.store
    lists = [name for name, kind in store.manifest.kinds.items() if kind is FeatureKind.LIST]
    if not lists and not task.candidates(store):
        return Encoded({}, store)
    settings = _settings(task, passes)
    parts = caches.get(
        _KIND, settings, _FIELDS, lambda writer: _fill(writer, task, passes, caches, settings)
    )
    release_memory()
    summary = parts.read((len(store.block_rows), 0))
    entries = json.loads(str(summary.pop("encoders").data, "ascii"))
    encoders = {name: encoder_from_json(entries.pop(name)) for name in list(entries)}
    if not encoders and not lists:
        return Encoded({}, store)
    caches.variant.append(_digest_of_parts(parts, sorted({*encoders, *lists})))

    columns = [Feature(name, kind, encoder=encoders.get(name)) for name, kind in task.kinds.items()]
    totals = summary["totals"].reshape(-1, 2).tolist()
    added = [
        StoredFeature(name, FeatureKind.NUMBER, is_text=False, missing=missing, zeros=zeros)
        for name, (missing, zeros) in zip(_added_names(columns), totals, strict=True)
    ]
    starts = feature_starts([column for column in columns if column.encoder is not None])
    groups = [added[starts[run.start] : starts[run.stop]] for run in _groups([*encoders.values()])]
    # A column that the model does not use may have the name of one of the new features.
    dropped = {*encoders, *lists, *(feature.name for feature in added)}
    return Encoded(encoders, JoinedStore(store, dropped, groups, parts))


def _added_names(columns: Sequence[Feature]) -> list[str]:
    own = {column.name for column in columns}
    return [feature.name for feature in features_of(columns) if feature.name not in own]


def _groups(encoders: Sequence[Encoder]) -> list[range]:
    """Cut the encoders into runs, each of whose features make one column group."""
    return runs_within(([len(encoder.parts) for encoder in encoders], GROUP_FEATURES))


def _fill(
    writer: PartWriter, task: Task, passes: TrainingPasses, caches: DerivedCaches, settings: object
) -> None:
    fitted = _fit(task, passes)
    encoders = [each.encoder for each in fitted]
    features = sum(len(encoder.parts) for encoder in encoders)
    size = passes.store.own_rows * features * _STORED_ENTRY_BYTES
    require_disk(caches.disk_needs(_KIND, settings, size), "Encoding", "name another --scratch")
    groups = [fitted[run.start : run.stop] for run in _groups(encoders)]
    totals = np.zeros((features, 2), np.int64)
    lock = threading.Lock()

    def write(block: int) -> None:
        rows = passes.reader.rows(block)
        folds = passes.folds(block, passes.targets(block))
        counts = []
        for number, group in enumerate(groups):
            tile = stored_tile(np.vstack([each.encode(rows, folds) for each in group]))
            writer.write((block, number), tile)
            counts.append(tile["column_counts"])
        with lock:
            np.add(totals, np.vstack(counts), out=totals)

    if fitted:
        passes.over_blocks("Encoding", write)
    entries = {each.column: encoder_to_json(each.encoder) for each in fitted}
    text = bytearray()
    for piece in json_text(entries):
        text += piece.encode()
    summary = {
        "encoders": np.frombuffer(text, np.uint8),
        "totals": passes.communicator.sum_in_place(totals),
    }
    writer.write((len(passes.store.block_rows), 0), summary)


def _fit(task: Task, passes: TrainingPasses) -> list[Fitted]:
    """Return the encoders in the model's order. Those that need the labels share one pass."""
    choice = FitterChoice(task, passes)
    known, fitters = choice.choose()

    def add(block: int) -> None:
        rows = passes.reader.rows(block)
        targets = passes.targets(block)
        labels = BlockLabels([*choice.residuals.terms(targets)], passes.folds(block, targets))
        for fitter in fitters:
            fitter.add(rows, labels)

    if fitters:
        passes.over_blocks("Fitting encoders", add)
    while fitters:  # Each one's sums are freed before the next is finished.
        release_memory()
        known.append(fitters.pop(0).finish(passes.communicator))
    by_column = {fitted.column: fitted for fitted in known}
    return [by_column[name] for name in task.kinds if name in by_column]


def _settings(task: Task, passes: TrainingPasses) -> object:
    """Return all that the encoders depend on, beside the rows. It is the key of their cache."""
    manifest = passes.store.manifest
    settled = {name: own and encoder_to_json(own) for name, own in task.settled.items()}
    return {
        "columns": list(task.kinds.items()),
        "zones": manifest.zones,
        "ratable": task.ratable,
        "always_rated": task.always_rated,
        "time_encoding": task.params.time_encoding,
        "max_rates": task.params.max_rates,
        "monotone": sorted(task.monotone),
        "settled": with_arrays_hashed(settled),
        "may_refit": task.may_refit,
        "targets": [manifest.label.name, list(passes.classes), manifest.base_margin],
        "objective": [task.objective.name, task.objective.outputs],
    }


def _digest_of_parts(parts: PartReader, dropped: Sequence[str]) -> str:
    """Return a hash of the cache's checksums, so that runs with the same features share bins."""
    records: Array = np.ascontiguousarray(parts.grid.records)
    return hashlib.sha256(records.tobytes() + json.dumps(dropped).encode()).hexdigest()
