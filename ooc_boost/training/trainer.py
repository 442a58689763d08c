"""A training run: check, plan and prepare, and then have the rounds grown."""

import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ooc_storage.caches import DamagedCacheError
from ooc_storage.errors import ParameterError
from ooc_storage.format.manifest import LabelSummary
from ooc_storage.resources import Resources
from ooc_storage.sources.records import announce_changes
from ooc_storage.store import BlockStore

from ..data.features import find_columns
from ..data.vocabulary import check_category_limits
from ..learning.metrics import Metric, choose_metrics, metric_named
from ..learning.objectives import Objective, choose_objective, objective_named
from ..model.labels import LabelSpec
from ..model.model import Model
from ..params import Params, whole_number
from ..search.row_sampling import warm_up_rounds
from .callbacks import EarlyStopping, TrainingCallback
from .checkpoint import Checkpoint
from .rounds import Rounds, RunRecord
from .setup import set_up

log = logging.getLogger("ooc_boost")

_CACHE_REPAIRS = 3


@dataclass(frozen=True)
class TrainingJob:
    params: Params
    rounds: int
    patience: int | None = None
    callbacks: Sequence[TrainingCallback] = ()

    def check(self, has_validation: bool) -> None:
        """Refuse what is wrong whatever the data is."""
        whole_number(0)("The number of rounds", self.rounds)
        if self.patience is not None:
            whole_number(1)("early_stopping_rounds", self.patience)
            if not has_validation:
                raise ParameterError("Early stopping needs a validation set: --valid, or evals=.")
        for callback in self.callbacks:
            if not all(
                hasattr(callback, hook) for hook in vars(TrainingCallback) if hook[0] != "_"
            ):
                raise ParameterError(f"A callback must be a TrainingCallback, not {callback!r}.")
        if self.params.objective is not None:
            objective_named(self.params.objective)
        for name in self.params.eval_metric:
            metric_named(name)

    def check_label(self, label: LabelSummary) -> tuple[Objective, list[Metric]]:
        objective = choose_objective(self.params, label)
        return objective, choose_metrics(self.params.eval_metric, objective)

    def check_validation_label(self, store: BlockStore, other: LabelSummary) -> None:
        objective, metrics = self.check_label(store.manifest.label)
        LabelSpec.of(store.manifest, objective).check(other, objective, metrics)


def train_model(
    job: TrainingJob,
    store: BlockStore,
    validation: dict[str, BlockStore],
    resources: Resources,
    record: RunRecord,
    checkpoint: Checkpoint | None = None,
) -> Model:
    began = time.perf_counter()
    job.check(bool(validation))
    objective, metrics = job.check_label(store.manifest.label)
    label = LabelSpec.of(store.manifest, objective)
    check_category_limits(store.manifest.kinds, job.params)
    for other in validation.values():
        find_columns(other, store.manifest.kinds)
        job.check_validation_label(store, other.manifest.label)
        label.announce_other_name(other)
    if job.params.objective is None:
        log.warning("Chose the objective %s for the label %r.", objective.name, label.name)
    if objective.is_multiclass and store.manifest.label.minimum > 0:
        log.warning("Classes are numbered from 0, so class 0 of %r has no rows.", label.name)
    if 0 < int(job.rounds) <= warm_up_rounds(job.params):
        log.warning("goss starts after 1 / learning_rate rounds, so these all see every row.")
    if checkpoint is not None:
        checkpoint.check_data(store, validation)

    stopping = None
    if job.patience is not None:
        name, metric = [*validation][-1], metrics[-1]
        stopping = EarlyStopping(int(job.patience), name, metric.name, metric.higher_is_better)
    size = int(job.rounds), objective.outputs
    rounds = Rounds(job.params, *size, metrics, job.callbacks, stopping, checkpoint, record)
    record.seconds["validate"] = 0.0

    def attempt(is_wary: bool) -> Model:
        with ExitStack() as stack:
            data = store, validation, job.params, objective, label
            setup = set_up(stack, *data, resources, rounds.to_go_on_from, is_wary)
            record.seconds.setdefault("prepare", time.perf_counter() - began)
            model = rounds.run(setup)
        meter = setup.data.meter
        record.seconds["boost"] = time.perf_counter() - began - record.seconds["prepare"]
        record.seconds["waiting_for_reads"] = meter.seconds_waited
        record.passes, record.bytes_read = setup.data.passes, meter.bytes_read
        record.scratch_bytes_read = meter.scratch_bytes_read
        return model

    with ExitStack() as stack:
        for used in (store, *validation.values()):
            stack.enter_context(used.in_use())
            announce_changes(used)
        try:
            model = _despite_damaged_caches(attempt)
        except BaseException:
            rounds.rescue()
            raise
    for callback in job.callbacks:
        callback.after_training(model)
    return model


def _despite_damaged_caches(attempt: Callable[[bool], Model]) -> Model:
    for number in range(_CACHE_REPAIRS):
        try:
            return attempt(number > 0)
        except DamagedCacheError as error:
            log.warning("%s Building that cache again.", str(error))
        gc.collect()  # The failed attempt's arrays are held by its traceback.
    return attempt(True)
