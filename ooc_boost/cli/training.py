"""`ooc-boost train`: everything is checked first, then sources are built, then the model."""

import json
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ooc_storage.errors import ParameterError
from ooc_storage.fs.files import check_output
from ooc_storage.runtime.resources import Resources

from ..model.model import Model
from ..model.saving import check_model_output
from ..training.checkpoint import FILE_NAME, open_checkpoint
from ..training.config import TrainingConfig
from ..training.data.opening import DataOptions
from ..training.data.stores import OpenData
from ..training.final_scores import announce_if_worse, describe_scores
from ..training.holdout import numbered
from ..training.loop import RunRecord
from ..training.trainer import train_model
from .interrupted import saving_if_stopped
from .report import write_report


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
    data = OpenData(given, config, resources)
    config = data.config
    _check_outputs(outputs, data.files)

    record = RunRecord()
    began = time.perf_counter()
    with ExitStack() as stack:
        checkpoint = stack.enter_context(
            open_checkpoint(outputs.checkpoint, config.params, resources)
        )
        store, valid, held_out = data.stores(stack, checkpoint)
        validation = numbered([*valid, *held_out])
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


def _check_outputs(outputs: Outputs, inputs: list[Path]) -> None:
    """Refuse a model or a report that cannot be written, or that would replace another file."""
    if outputs.checkpoint is not None:
        inputs = [*inputs, outputs.checkpoint / FILE_NAME]
    initial = [] if outputs.initial is None else [outputs.initial]
    check_model_output(outputs.model, [*inputs, *initial])
    if outputs.report is not None:
        check_output(outputs.report, [*inputs, outputs.model, *initial])


def _summary(model: Model, record: RunRecord, path: Path) -> str:
    """Return the line that says where the model is, how many rounds it has, and its scores."""
    rounds = model.num_boosted_rounds()
    dropped = record.rounds - record.rounds_kept
    best = f", the best of {rounds + dropped:,}" if dropped else ""
    scores = describe_scores(record.final_scores, record.baselines.constant)
    return f"Wrote {path}: {rounds:,} rounds{best}. {scores}".rstrip()
