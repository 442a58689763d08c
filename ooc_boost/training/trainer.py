"""The boosting loop: check, plan, prepare, and grow round after round."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from ooc_storage.errors import ParameterError
from ooc_storage.format.manifest import LabelSummary
from ooc_storage.resources import Resources
from ooc_storage.store import BlockStore

from ..data.features import find_columns
from ..data.vocabulary import check_category_limits
from ..learning.metrics import Metric, choose_metrics, metric_named
from ..learning.objectives import Objective, choose_objective, objective_named
from ..model.labels import LabelSpec
from ..model.model import Model
from ..model.predictor import Predictor
from ..params import Params, whole_number
from ..search.row_sampling import warm_up_rounds
from .callbacks import EarlyStopping, History, TrainingCallback, latest_scores
from .grower import grow_round
from .setup import Setup, set_up

log = logging.getLogger("ooc_boost")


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


@dataclass
class RunRecord:
    """What a run did. None of it goes into the model file."""

    history: History = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    round_seconds: list[float] = field(default_factory=list)
    rounds: int = 0
    passes: int = 0
    bytes_read: int = 0
    scratch_bytes_read: int = 0


def train_model(
    job: TrainingJob,
    store: BlockStore,
    validation: dict[str, BlockStore],
    resources: Resources,
    record: RunRecord,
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

    with ExitStack() as stack:
        setup = set_up(stack, store, validation, job.params, objective, label, resources)
        model = Model(setup.data.features, label, objective, setup.base_score, [])
        record.seconds["prepare"] = time.perf_counter() - began
        _boost(job, setup, model, metrics, record)
    record.seconds["boost"] = time.perf_counter() - began - record.seconds["prepare"]
    record.seconds["waiting_for_reads"] = setup.data.meter.seconds_waited
    record.passes, record.bytes_read = setup.data.passes, setup.data.meter.bytes_read
    record.scratch_bytes_read = setup.data.meter.scratch_bytes_read
    for callback in job.callbacks:
        callback.after_training(model)
    return model


def _boost(
    job: TrainingJob, setup: Setup, model: Model, metrics: list[Metric], record: RunRecord
) -> None:
    callbacks, history, stopping = list(job.callbacks), record.history, None
    if job.patience is not None:
        name, metric = setup.validation[-1].name, metrics[-1]
        stopping = EarlyStopping(int(job.patience), name, metric.name, metric.higher_is_better)
        callbacks.append(stopping)
    for callback in callbacks:
        callback.before_training(model)
    record.seconds["validate"] = 0.0
    outputs, has_missing = len(setup.base_score), setup.data.missing > 0
    with setup.data.progress.task("Boosting", int(job.rounds), "rounds") as task:
        for number in range(int(job.rounds)):
            # Lists, so that a callback that stops training does not hide the round from the others.
            if any([callback.before_iteration(model, number, history) for callback in callbacks]):  # noqa: C419
                break
            began = time.perf_counter()
            trees = grow_round(setup.search, job.params, number, outputs, has_missing)
            model._trees += trees
            record.rounds += 1
            grown = time.perf_counter()
            for other in setup.validation:
                for name, score in other.add_round(Predictor(trees, outputs), metrics).items():
                    history.setdefault(other.name, {}).setdefault(name, []).append(score)
            record.seconds["validate"] += time.perf_counter() - grown
            setup.plan.after_round(number, int(job.rounds), sum(tree.nbytes for tree in trees))
            record.round_seconds.append(time.perf_counter() - began)
            task.advance(1, latest_scores(history))
            if any([callback.after_iteration(model, number, history) for callback in callbacks]):  # noqa: C419
                break
    if stopping is not None and stopping.best_round is not None:
        model.best_iteration, model.best_score = stopping.best_round, stopping.best_score
        del model._trees[(stopping.best_round + 1) * outputs :]
