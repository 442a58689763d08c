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

from ooc_storage.build.building import build
from ooc_storage.build.destination import Destination
from ooc_storage.build.plan import BuildNeeds
from ooc_storage.build.sorting import load_kernels
from ooc_storage.errors import OocBoostError, ParameterError
from ooc_storage.format.classes import Labels
from ooc_storage.fs.files import check_output
from ooc_storage.fs.paths import AnyPath
from ooc_storage.fs.urls import shown
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.views import labels_of, weighted_rows

from ..model.model import Model
from ..model.saving import check_model_output
from ..training.callbacks import TrainingCallback
from ..training.checkpoint import FILE_NAME, open_checkpoint
from ..training.config import TrainingConfig
from ..training.final_scores import announce_if_worse, describe_scores
from ..training.holdout import numbered
from ..training.loop import RunRecord
from ..training.memory_requirements import MemoryRequirements
from ..training.trainer import train_model
from ..training.workload import Workload
from . import training_data as tables
from .report import write_report
from .training_data import DataOptions, Entry, Unbuilt

log = logging.getLogger("ooc_boost")

# The modules and arenas that a build leaves in memory.
_BUILD_RESIDUE = 24 * MIB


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
    data, config = tables.training_data(given, config)
    kept = data.manifest.kept if isinstance(data, BlockStore) else ()
    kinds = config.choose_features(tables.kinds_of(data), kept)
    drop = given.columns.drop_missing_labels
    others = [tables.validation_data(path, data, kinds, drop) for path in given.valid_paths]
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
        if checkpoint is not None:
            config = replace(config, resumed=checkpoint.content)
        store, sets = _stores(stack, config, given, [data, *others], resources)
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
    unbuilt = [e for e in entries if isinstance(e, Unbuilt)]

    def built(entry: Entry, check: Callable[[Labels], object]) -> BlockStore:
        if isinstance(entry, BlockStore):
            check(labels_of(weighted_rows(entry)))
            return entry
        folder = stack.enter_context(resources.scratch_folder()) / "store"
        destination = Destination(AnyPath.from_local(folder), is_temporary=True)
        with destination.claimed():
            return build(entry.source, entry.layout, destination, resources, check)

    def requirements(outputs: int) -> MemoryRequirements:
        work = Workload(
            table=tables.statistics_of(data),
            validation=[tables.statistics_of(other) for other in others],
            params=config.params,
            outputs=outputs,
        )
        return MemoryRequirements(work)

    def check_before_building(labels: Labels) -> None:
        # Conditions may leave out the labels that would be refused.
        outputs = 1 if given.where else config.learning(labels, roles).objective.outputs
        if unbuilt and outputs > 1 and resources.cluster is None:
            requirements(outputs).require(resources, also=_BUILD_RESIDUE)

    if unbuilt and resources.cluster is None:
        _check_fit(requirements(1), unbuilt, resources)
    store, held_out = given.choose_rows(built(data, check_before_building))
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


def _check_fit(training: MemoryRequirements, unbuilt: list[Unbuilt], resources: Resources) -> None:
    """One refusal, before any build, whose figure is enough for every build and for training."""
    load_kernels()
    building = max((BuildNeeds.of(e.source, e.layout) for e in unbuilt), key=lambda n: n.least)
    residue = _BUILD_RESIDUE * (len(unbuilt) > 1)
    if building.least + residue > training.least_bytes + _BUILD_RESIDUE:
        building.require(resources, also=residue)
    training.require(resources, also=_BUILD_RESIDUE)
