"""`ooc-boost train`: everything is checked first, then sources are built, then the model."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ooc_storage.building.build import build
from ooc_storage.building.choosing import ColumnOptions
from ooc_storage.building.destination import Destination
from ooc_storage.building.layout import Layout
from ooc_storage.building.plan import BuildNeeds
from ooc_storage.building.sorting import load_kernels
from ooc_storage.errors import InputError, MemoryLimitError, ParameterError
from ooc_storage.files import check_output, replacing
from ooc_storage.format.manifest import FeatureKind, LabelKind, LabelSummary
from ooc_storage.resources import Resources, peak_memory
from ooc_storage.sizes import MIB
from ooc_storage.sources.base import Source
from ooc_storage.sources.opening import open_source
from ooc_storage.sources.targets import TargetColumns
from ooc_storage.store import BlockStore, is_store

from ..data.features import find_columns
from ..data.vocabulary import check_category_limits
from ..model.model import Model
from ..model.xgboost_json import check_model_output
from ..training.callbacks import TrainingCallback, latest_scores
from ..training.checkpoint import FILE_NAME, open_checkpoint
from ..training.needs import Workload
from ..training.rounds import RunRecord
from ..training.shape import TableShape
from ..training.trainer import TrainingJob, train_model

log = logging.getLogger("ooc_boost")

# The modules and arenas that a build leaves in memory.
_BUILD_RESIDUE = 24 * MIB


class Outputs(NamedTuple):
    model: Path
    report: Path | None
    checkpoint: Path | None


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
    written: Outputs,
    resources: Resources,
) -> str:
    """Write the model, and return a line about it."""
    output, report, checkpoint_folder = written
    job.check(bool(valid_paths))
    data = _training_data(paths, columns)
    check_category_limits(_kinds(data), job.params)
    names = [
        f"valid{at + 1}" if len(valid_paths) > 1 else "valid" for at in range(len(valid_paths))
    ]
    others = [_validation_data(path, data, columns.drop_missing_labels) for path in valid_paths]
    inputs = [file for entry in (data, *others) for file in _files(entry)]
    inputs += [] if checkpoint_folder is None else [checkpoint_folder / FILE_NAME]
    check_model_output(output, inputs)
    if report is not None:
        check_output(report, [*inputs, output])

    unbuilt = [entry for entry in (data, *others) if isinstance(entry, _Unbuilt)]
    record, began = RunRecord(), time.perf_counter()
    with ExitStack() as stack:
        for entry in (data, *others):
            if isinstance(entry, BlockStore):
                stack.enter_context(entry.in_use())
        checkpoint = stack.enter_context(open_checkpoint(checkpoint_folder, job.params, resources))

        def built(
            entry: BlockStore | _Unbuilt, check: Callable[[LabelSummary], object]
        ) -> BlockStore:
            if isinstance(entry, BlockStore):
                check(entry.manifest.label)
                return entry
            folder = stack.enter_context(resources.scratch_folder()) / "store"
            destination = Destination(folder, is_temporary=True)
            with destination.claimed():
                return build(entry.source, entry.layout, destination, resources, check)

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
        if checkpoint is None:
            job = replace(job, callbacks=[stack.enter_context(_saving_if_stopped(output))])
        model = train_model(job, store, validation, resources, record, checkpoint)
        model.save_model(output)
    if report is not None:
        _write_report(report, record, model)
    rounds = model.num_boosted_rounds()
    kept = {n: {m: s[:rounds] for m, s in scores.items()} for n, scores in record.history.items()}
    best = "" if rounds == record.rounds else f", the best of {record.rounds:,}"
    return f"Wrote {output}: {rounds:,} rounds{best}. {latest_scores(kept)}".rstrip()


class _ModelWatch(TrainingCallback):
    model: Model | None = None

    def before_training(self, model: Model) -> Model:
        self.model = model
        return model


@contextmanager
def _saving_if_stopped(output: Path) -> Iterator[TrainingCallback]:
    """Beside the output, where a whole model may be."""
    watch = _ModelWatch()
    try:
        yield watch
    except (KeyboardInterrupt, MemoryLimitError):
        if watch.model is not None and (rounds := watch.model.num_boosted_rounds()):
            path = output.with_name(f"{output.stem}.interrupted.json")
            watch.model.save_model(path)
            message = "Saved the %s finished rounds as %r. With --checkpoint, a run can resume."
            log.warning(message, f"{rounds:,}", str(path))
        raise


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
        label, kind = data.manifest.label.name, data.manifest.label.kind
        weight, texts = data.manifest.weight, data.manifest.texts
    else:
        label, kind = data.layout.targets.label, data.layout.targets.kind
        weight, texts = data.layout.targets.weight, data.layout.texts
    if is_store(path):
        store = BlockStore(path)
        find_columns(store, features)
        return store
    source = open_source(path)[0]
    if not source.rows:
        raise InputError(f"There are no rows in {source.description}.")
    source.expect_text({label: kind is LabelKind.TEXT})
    source.match(features, texts)
    targets = TargetColumns.choose(source, label, source.optional_weight(weight), drop)
    return _Unbuilt(source, Layout.of(source, features, targets))


def _kinds(entry: BlockStore | _Unbuilt) -> dict[str, FeatureKind]:
    return entry.manifest.kinds if isinstance(entry, BlockStore) else entry.layout.features


def _files(entry: BlockStore | _Unbuilt) -> list[Path]:
    return entry.own_paths if isinstance(entry, BlockStore) else entry.source.local_files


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
