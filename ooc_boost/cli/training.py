"""`ooc-boost train`: everything is checked first, then sources are built, then the model."""

import json
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ooc_storage.building.build import build
from ooc_storage.building.destination import Destination
from ooc_storage.building.layout import Layout
from ooc_storage.building.plan import BuildNeeds
from ooc_storage.building.sorting import load_kernels
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.files import check_output, replacing
from ooc_storage.format.manifest import FeatureKind, LabelSummary
from ooc_storage.resources import Resources, peak_memory
from ooc_storage.sizes import MIB
from ooc_storage.sources.base import Source
from ooc_storage.sources.opening import open_source
from ooc_storage.sources.targets import TargetColumns
from ooc_storage.store import BlockStore, is_store

from ..data.features import find_columns, match_features
from ..data.vocabulary import check_category_limits
from ..model.model import Model
from ..model.xgboost_json import check_model_output
from ..store import ColumnOptions
from ..training.callbacks import latest_scores
from ..training.needs import Workload
from ..training.shape import TableShape
from ..training.trainer import RunRecord, TrainingJob, train_model

# The modules and arenas that a build leaves in memory.
_BUILD_RESIDUE = 24 * MIB


@dataclass(frozen=True)
class _Unbuilt:
    source: Source
    layout: Layout


def parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"-p takes NAME=VALUE, not {text!r}.")
    try:
        return name.strip(), json.loads(value) if value.startswith(("{", "[")) else value
    except ValueError as error:
        raise ParameterError(f"The value of {name!r} is not valid JSON: {error}.") from error


def run_training(
    job: TrainingJob,
    paths: list[str],
    columns: ColumnOptions,
    valid_paths: list[str],
    output: Path,
    report: Path | None,
    resources: Resources,
) -> str:
    """Write the model, and return a line about it."""
    job.check(bool(valid_paths))
    data = _training_data(paths, columns)
    check_category_limits(_kinds(data), job.params)
    names = [
        f"valid{at + 1}" if len(valid_paths) > 1 else "valid" for at in range(len(valid_paths))
    ]
    others = [_validation_data(path, data, columns.drop_missing_labels) for path in valid_paths]
    inputs = [file for entry in (data, *others) for file in _files(entry)]
    check_model_output(output, inputs)
    if report is not None:
        check_output(report, [*inputs, output])

    unbuilt = [entry for entry in (data, *others) if isinstance(entry, _Unbuilt)]
    record, began = RunRecord(), time.perf_counter()
    with ExitStack() as stack:

        def built(
            entry: BlockStore | _Unbuilt, check: Callable[[LabelSummary], object]
        ) -> BlockStore:
            if isinstance(entry, BlockStore):
                check(entry.manifest.label)
                return entry
            folder = stack.enter_context(resources.scratch_folder())
            return build(entry.source, entry.layout, Destination(folder), resources, check)

        def workload(outputs: int) -> Workload:
            return Workload(_shape(data), [*map(_shape, others)], job.params, outputs)

        def check_before_building(label: LabelSummary) -> None:
            outputs = job.check_label(label)[0].outputs
            if unbuilt and outputs > 1:
                workload(outputs).require(resources, also=_BUILD_RESIDUE)

        if unbuilt:
            outputs = 1  # Until the labels have been read.
            if isinstance(data, BlockStore):
                outputs = job.check_label(data.manifest.label)[0].outputs
            _check_fit(workload(outputs), unbuilt, resources)
        store = built(data, check_before_building)
        validation = {
            name: built(entry, lambda label: job.check_validation_label(store, label))
            for name, entry in zip(names, others, strict=True)
        }
        if job.params.eval_metric and not validation:
            validation = {"train": store}
        record.seconds["build"] = time.perf_counter() - began
        model = train_model(job, store, validation, resources, record)
    model.save_model(output)
    if report is not None:
        _write_report(report, record, model)
    rounds = model.num_boosted_rounds()
    kept = {n: {m: s[:rounds] for m, s in scores.items()} for n, scores in record.history.items()}
    best = "" if rounds == record.rounds else f", the best of {record.rounds:,}"
    return f"Wrote {output}: {rounds:,} rounds{best}. {latest_scores(kept)}".rstrip()


def _check_fit(workload: Workload, unbuilt: list[_Unbuilt], resources: Resources) -> None:
    """One refusal, before any build, whose figure is enough for every build and for training."""
    load_kernels()
    building = max((BuildNeeds.of(e.source, e.layout) for e in unbuilt), key=lambda n: n.least)
    residue = _BUILD_RESIDUE * (len(unbuilt) > 1)
    if building.least + residue > workload.least_bytes + _BUILD_RESIDUE:
        building.require(resources, also=residue)
    workload.require(resources, also=_BUILD_RESIDUE)


def _shape(entry: BlockStore | _Unbuilt) -> TableShape:
    if isinstance(entry, BlockStore):
        return TableShape.of(entry)
    return TableShape.expected(entry.source, entry.layout)


def _training_data(paths: list[str], columns: ColumnOptions) -> BlockStore | _Unbuilt:
    if len(paths) > 1 or not is_store(paths[0]):
        if columns.label is None:
            open_source(paths)  # A wrong path is the likelier mistake, so it is reported first.
            raise ParameterError("Training from Parquet needs --label.")
        return _Unbuilt(*columns.apply(paths))
    store = BlockStore(paths[0])
    repeats = columns.label in (None, store.manifest.label.name)
    repeats &= columns.weight in (None, store.manifest.weight)
    if not repeats or columns.features or columns.exclude or columns.categorical:
        raise ParameterError(
            f"{paths[0]!r} is a store, whose columns were chosen when it was built. "
            "Leave the column options out, or build another."
        )
    return store


def _validation_data(path: str, data: BlockStore | _Unbuilt, drop: bool) -> BlockStore | _Unbuilt:
    """A source gets the training data's features, label and weight."""
    features = _kinds(data)
    if isinstance(data, BlockStore):
        label, weight = data.manifest.label.name, data.manifest.weight
    else:
        label, weight = data.layout.targets.label, data.layout.targets.weight
    if is_store(path):
        store = BlockStore(path)
        find_columns(store, features)
        return store
    source = open_source(path)[0]
    if not source.rows:
        raise InputError(f"There are no rows in {source.description}.")
    match_features(source, features)
    targets = TargetColumns.choose(source, label, source.optional_weight(weight), drop)
    return _Unbuilt(source, Layout(features, targets))


def _kinds(entry: BlockStore | _Unbuilt) -> dict[str, FeatureKind]:
    return entry.manifest.kinds if isinstance(entry, BlockStore) else entry.layout.features


def _files(entry: BlockStore | _Unbuilt) -> list[Path]:
    return entry.own_paths if isinstance(entry, BlockStore) else [*entry.source.files]


def _write_report(path: Path, record: RunRecord, model: Model) -> None:
    history = {
        name: {
            metric: [s if math.isfinite(s) else None for s in all_] for metric, all_ in by.items()
        }
        for name, by in record.history.items()
    }
    facts = {
        "seconds": record.seconds,
        "rounds": record.rounds,
        "round_seconds": record.round_seconds,
        "best_iteration": model.best_iteration,
        "passes": record.passes,
        "bytes_read": record.bytes_read,
        "scratch_bytes_read": record.scratch_bytes_read,
        "peak_memory_bytes": peak_memory(),
        "history": history,
    }
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(facts, indent=2) + "\n")
