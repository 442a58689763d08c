"""`ooc-boost train`: everything is checked first, then sources are built, then the model."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ooc_storage import BlockStore, Destination, Labels, labels_of, weighted_rows, write_store
from ooc_storage.errors import ParameterError
from ooc_storage.fs.files import check_output
from ooc_storage.fs.paths import AnyPath
from ooc_storage.fs.urls import shown
from ooc_storage.runtime.resources import Resources

from ..model.model import Model
from ..model.saving import check_model_output
from ..training.checkpoint import FILE_NAME, open_checkpoint
from ..training.config import TrainingConfig
from ..training.final_scores import announce_if_worse, describe_scores
from ..training.holdout import numbered
from ..training.loop import RunRecord
from ..training.trainer import train_model
from . import training_data as tables
from .interrupted import saving_if_stopped
from .memory_check import MemoryCheck
from .report import write_report
from .training_data import DataOptions, Entry, Unbuilt


class Outputs(NamedTuple):
    """The paths that the command writes to, and the initial model, which none may replace."""

    model: Path
    report: Path | None
    checkpoint: Path | None
    initial: Path | None


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split the NAME=VALUE of `-p`. The value stays text, unless it is a JSON object or list."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"-p takes NAME=VALUE, not {text!r}.")
    if not value.startswith(("{", "[")):
        return name.strip(), value
    try:
        return name.strip(), json.loads(value)
    except ValueError as error:
        raise ParameterError(f"The value of {name!r} is not valid JSON: {error}.") from error


def run_training(
    config: TrainingConfig, given: DataOptions, outputs: Outputs, resources: Resources
) -> str:
    """Train, write the model and any report, and return a line that sums the run up."""
    config.check(given.has_validation, resources)
    data, config = tables.training_data(given, config, resources)
    entries = [data, *_validation_entries(data, config, given, resources)]
    _check_outputs(outputs, entries)

    record = RunRecord()
    began = time.perf_counter()
    with ExitStack() as stack:
        for entry in entries:
            if isinstance(entry, BlockStore):
                stack.enter_context(entry.in_use())
        checkpoint = stack.enter_context(
            open_checkpoint(outputs.checkpoint, config.params, resources)
        )
        if checkpoint is not None:
            config = replace(config, resumed=checkpoint.content)
            if checkpoint.has_even_groups:
                entries = [_as_in_format_1(entry) for entry in entries]
        store, validation_stores = _build_stores(stack, config, given, entries, resources)
        validation = numbered(validation_stores)
        if config.params.eval_metric and not validation:
            validation = {"train": store}
        record.seconds["build"] = time.perf_counter() - began
        if checkpoint is None:
            saver = stack.enter_context(saving_if_stopped(outputs.model))
            config = replace(config, callbacks=[saver])
        model = train_model(config, store, validation, resources, record, checkpoint)
        model.save_model(outputs.model)
    if outputs.report is not None:
        write_report(outputs.report, record, model)
    announce_if_worse(record)
    return _summary(model, record, outputs.model)


def _validation_entries(
    data: Entry, config: TrainingConfig, given: DataOptions, resources: Resources
) -> list[Entry]:
    """Open the validation sets, for the features that training takes from `data`."""
    filter_columns = data.manifest.filter_columns if isinstance(data, BlockStore) else ()
    kinds = config.choose_features(tables.kinds_of(data), filter_columns)
    drop_missing_labels = given.columns.drop_missing_labels
    return [
        tables.validation_data(path, data, kinds, drop_missing_labels, resources)
        for path in given.valid_paths
    ]


def _check_outputs(outputs: Outputs, entries: list[Entry]) -> None:
    """Refuse a model or a report that cannot be written, or that would replace another file."""
    inputs = [file for entry in entries for file in tables.files_of(entry)]
    if outputs.checkpoint is not None:
        inputs.append(outputs.checkpoint / FILE_NAME)
    initial = [] if outputs.initial is None else [outputs.initial]
    check_model_output(outputs.model, [*inputs, *initial])
    if outputs.report is not None:
        check_output(outputs.report, [*inputs, outputs.model, *initial])


def _as_in_format_1(entry: Entry) -> Entry:
    return entry.as_in_format_1() if isinstance(entry, Unbuilt) else entry


def _build_stores(
    stack: ExitStack,
    config: TrainingConfig,
    given: DataOptions,
    entries: list[Entry],
    resources: Resources,
) -> tuple[BlockStore, list[BlockStore]]:
    """Return the rows to train on and the validation sets, with every entry's labels checked.

    The first of `entries` is the training data. A source is built into a temporary store, which
    lasts as long as `stack`.
    """
    data, *validation_entries = entries
    roles = tables.roles_of(data)
    memory = None
    if resources.cluster is None and any(isinstance(entry, Unbuilt) for entry in entries):
        memory = MemoryCheck(entries, config, given, resources)
        memory.before_labels()

    def check_training_labels(labels: Labels) -> None:
        if given.where:
            return  # The conditions may leave out the labels that would be refused.
        learning = config.learning(labels, roles)
        if memory is not None:
            memory.after_labels(learning)

    whole = _as_store(stack, data, check_training_labels, resources)
    store, held_out = given.choose_rows(whole)
    learning = config.learning(labels_of(weighted_rows(store)), roles)
    validation_stores = []
    for entry, path in zip(validation_entries, given.valid_paths, strict=True):
        check_labels = partial(
            learning.check_validation, roles=tables.roles_of(entry), where=repr(shown(path))
        )
        validation_stores.append(_as_store(stack, entry, check_labels, resources))
    return store, [*validation_stores, *held_out]


def _as_store(
    stack: ExitStack, entry: Entry, check_labels: Callable[[Labels], object], resources: Resources
) -> BlockStore:
    """Check an entry's labels, and return it as a store. A source is built in scratch."""
    if isinstance(entry, BlockStore):
        check_labels(labels_of(weighted_rows(entry)))
        return entry
    folder = stack.enter_context(resources.scratch_folder()) / "store"
    destination = Destination(AnyPath.from_local(folder), is_temporary=True)
    with destination.claimed() as claimed:
        return write_store(entry.source, entry.layout, claimed, resources, check_labels)


def _summary(model: Model, record: RunRecord, path: Path) -> str:
    """Return the line that says where the model is, how many rounds it has, and its scores."""
    rounds = model.num_boosted_rounds()
    dropped = record.rounds - record.rounds_kept
    best = f", the best of {rounds + dropped:,}" if dropped else ""
    scores = describe_scores(record.final_scores, record.baselines.constant)
    return f"Wrote {path}: {rounds:,} rounds{best}. {scores}".rstrip()
