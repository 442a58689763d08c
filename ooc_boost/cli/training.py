"""`ooc-boost train`: everything is checked first, then sources are built, then the model."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ooc_storage import BlockStore, Destination, Labels, labels_of, weighted_rows, write_store
from ooc_storage.errors import OocBoostError, ParameterError
from ooc_storage.fs.files import check_output
from ooc_storage.fs.paths import AnyPath
from ooc_storage.fs.urls import shown
from ooc_storage.runtime.resources import Resources

from ..model.model import Model
from ..model.saving import check_model_output
from ..training.callbacks import TrainingCallback
from ..training.checkpoint import FILE_NAME, open_checkpoint
from ..training.config import TrainingConfig
from ..training.final_scores import announce_if_worse, describe_scores
from ..training.holdout import numbered
from ..training.loop import RunRecord
from ..training.trainer import train_model
from . import training_data as tables
from .memory_check import MemoryCheck
from .report import write_report
from .training_data import DataOptions, Entry, Unbuilt

log = logging.getLogger("ooc_boost")


class Outputs(NamedTuple):
    model: Path
    report: Path | None
    checkpoint: Path | None
    initial: Path | None  # An input, which none of them may replace.


def parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"-p takes NAME=VALUE, not {text!r}.")
    try:
        return name.strip(), json.loads(value) if value.startswith(("{", "[")) else value
    except ValueError as error:
        raise ParameterError(f"The value of {name!r} is not valid JSON: {error}.") from error


def run_training(
    config: TrainingConfig, given: DataOptions, written: Outputs, resources: Resources
) -> str:
    """Write the model, and return a line about it."""
    output, report, checkpoint_folder, initial = written
    config.check(given.has_validation, resources)
    data, config = tables.training_data(given, config, resources)
    filter_columns = data.manifest.filter_columns if isinstance(data, BlockStore) else ()
    kinds = config.choose_features(tables.kinds_of(data), filter_columns)
    drop = given.columns.drop_missing_labels
    others = [
        tables.validation_data(path, data, kinds, drop, resources) for path in given.valid_paths
    ]
    inputs = [file for entry in (data, *others) for file in tables.files_of(entry)]
    inputs += [] if checkpoint_folder is None else [checkpoint_folder / FILE_NAME]
    check_model_output(output, [*inputs, *filter(None, [initial])])
    if report is not None:
        check_output(report, [*inputs, output, initial or output])

    record = RunRecord()
    began = time.perf_counter()
    with ExitStack() as stack:
        for entry in (data, *others):
            if isinstance(entry, BlockStore):
                stack.enter_context(entry.in_use())
        checkpoint = stack.enter_context(
            open_checkpoint(checkpoint_folder, config.params, resources)
        )
        entries = [data, *others]
        if checkpoint is not None:
            config = replace(config, resumed=checkpoint.content)
            if checkpoint.has_even_groups:
                entries = [e.in_even_groups() if isinstance(e, Unbuilt) else e for e in entries]
        store, sets = _stores(stack, config, given, entries, resources)
        validation = numbered(sets)
        if config.params.eval_metric and not validation:
            validation = {"train": store}
        record.seconds["build"] = time.perf_counter() - began
        if checkpoint is None:
            config = replace(config, callbacks=[stack.enter_context(_saving_if_stopped(output))])
        model = train_model(config, store, validation, resources, record, checkpoint)
        model.save_model(output)
    if report is not None:
        write_report(report, record, model)
    announce_if_worse(record)
    total = model.num_boosted_rounds()
    dropped = record.rounds - record.rounds_kept
    best = f", the best of {total + dropped:,}" if dropped else ""
    scores = describe_scores(record.final_scores, record.baselines.constant)
    return f"Wrote {output}: {total:,} rounds{best}. {scores}".rstrip()


def _stores(
    stack: ExitStack,
    config: TrainingConfig,
    given: DataOptions,
    entries: list[Entry],
    resources: Resources,
) -> tuple[BlockStore, list[BlockStore]]:
    """The rows to train on, and the validation sets."""
    data, *others = entries
    roles = tables.roles_of(data)

    def built(entry: Entry, check: Callable[[Labels], object]) -> BlockStore:
        if isinstance(entry, BlockStore):
            check(labels_of(weighted_rows(entry)))
            return entry
        folder = stack.enter_context(resources.scratch_folder()) / "store"
        destination = Destination(AnyPath.from_local(folder), is_temporary=True)
        with destination.claimed():
            return write_store(entry.source, entry.layout, destination, resources, check)

    def check_labels(labels: Labels) -> None:
        if given.where:
            return  # The conditions may leave out the labels that would be refused.
        learning = config.learning(labels, roles)
        if memory is not None:
            memory.with_objective(learning.loss, learning.metrics)

    memory = None
    if resources.cluster is None and any(isinstance(entry, Unbuilt) for entry in entries):
        memory = MemoryCheck(entries, config, resources)
        memory.before_labels(check_labels)
    store, held_out = given.choose_rows(built(data, check_labels))
    learning = config.learning(labels_of(weighted_rows(store)), roles)
    checks = (
        partial(learning.check_validation, roles=tables.roles_of(entry), where=repr(shown(path)))
        for entry, path in zip(others, given.valid_paths, strict=True)
    )
    return store, [*map(built, others, checks), *held_out]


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
    except (KeyboardInterrupt, OocBoostError):
        if watch.model is not None and watch.model.num_boosted_rounds():
            _save_beside(watch.model, output)
        raise


def _save_beside(model: Model, output: Path) -> None:
    """Under a name that is free, since an earlier run may have got further."""
    path = output.with_name(f"{output.stem}.interrupted.json")
    number = 1
    while path.exists():
        number += 1
        path = output.with_name(f"{output.stem}.interrupted-{number}.json")
    try:
        model.save_model(path)
    except OocBoostError as error:
        log.warning("The finished rounds could not be saved. %s", error)
    else:
        message = "Saved the %s finished rounds as %r. With --checkpoint, a run can resume."
        log.warning(message, f"{model.num_boosted_rounds():,}", str(path))
