"""A training run: check, plan and prepare, and then have the rounds grown."""

import gc
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from ooc_storage.caches import DamagedCacheError
from ooc_storage.errors import listing
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.resources import Resources
from ooc_storage.sources.records import announce_changes
from ooc_storage.store import BlockStore
from ooc_storage.views import have_a_row_in_common

from ..data.features import find_columns
from ..model.labels import roles_in
from ..model.model import Model
from ..search.row_sampling import warm_up_rounds
from .brief import Brief, Setup
from .checkpoint import Checkpoint
from .job import Learning, TrainingJob
from .rounds import Rounds, RunRecord
from .setup import set_up

log = logging.getLogger("ooc_boost")

_CACHE_REPAIRS = 3


def train_model(
    job: TrainingJob,
    store: BlockStore,
    validation: dict[str, BlockStore],
    resources: Resources,
    record: RunRecord,
    checkpoint: Checkpoint | None = None,
) -> Model:
    began = time.perf_counter()
    job.check(bool(validation), resources)
    learning = job.learning(store.manifest.label, roles_in(store))
    kinds = job.choose_features(store.manifest.kinds, store.manifest.kept)
    find_columns(store, kinds)
    if job.initial is not None:
        job.initial.check_store(store)
    for other in validation.values():
        find_columns(other, kinds)
        learning.check_validation(other.manifest.label, roles_in(other), other.description)
        learning.label.announce_other_name(other)
    _announce(job, learning, kinds, store)
    followed = next(reversed(validation), "")
    if job.patience is not None and have_a_row_in_common(store, validation[followed]):
        log.warning(
            "Early stopping follows %r, which has rows that are trained on, so its scores "
            "flatter. Hold them out with --valid-where or --valid-fraction (valid_where= or "
            "valid_fraction= in Python).",
            followed,
        )
    if checkpoint is not None:
        checkpoint.check_run(job, list(kinds), store, validation)

    stopping = job.early_stopping(followed, learning.metrics)
    rounds = Rounds(job, learning, stopping, checkpoint, record)
    record.seconds["validate"] = 0.0

    def attempt(is_wary: bool) -> Model:
        brief = Brief(
            store, validation, learning, kinds, job.initial, rounds.to_go_on_from, is_wary
        )
        with ExitStack() as stack:
            setup = _set_up(stack, brief, resources)
            record.seconds.setdefault("prepare", time.perf_counter() - began)
            model = rounds.run(setup, resources.progress)
        record.seconds["boost"] = time.perf_counter() - began - record.seconds["prepare"]
        record.note(setup.effort())
        return model

    def with_any_workers(is_wary: bool) -> Model:
        if resources.cluster is None:
            return attempt(is_wary)
        return resources.cluster.despite_losses(lambda: attempt(is_wary), lambda: record.rounds)

    with ExitStack() as stack:
        for used in {s.data_folder: s for s in (store, *validation.values())}.values():
            stack.enter_context(used.in_use())
            announce_changes(used)
        try:
            model = _despite_damaged_caches(with_any_workers)
        except BaseException:
            rounds.rescue()
            raise
    for callback in job.callbacks:
        callback.after_training(model)
    return model


def _set_up(stack: ExitStack, brief: Brief, resources: Resources) -> Setup:
    if resources.cluster is None:
        return set_up(stack, brief, resources)
    from .on_cluster import ClusterSetup

    return ClusterSetup(stack, brief, resources.cluster, resources.progress)


def _announce(
    job: TrainingJob, learning: Learning, kinds: dict[str, FeatureKind], store: BlockStore
) -> None:
    objective, label, initial = learning.objective, learning.label, job.initial
    if job.params.objective is None and initial is None and job.custom_objective is None:
        hint = " To rank within groups, choose rank:ndcg." * (label.group is not None)
        log.warning("Chose the objective %s for the label %r.%s", objective.name, label.name, hint)
    if objective.is_multiclass and store.manifest.label.minimum > 0 and initial is None:
        log.warning("Classes are numbered from 0, so class 0 of %r has no rows.", label.name)
    if job.rounds and int(job.rounds) + (initial.rounds if initial else 0) <= warm_up_rounds(
        job.params
    ):
        log.warning("goss starts after 1 / learning_rate rounds, so these all see every row.")
    if initial is None:
        return
    if initial.is_unnamed and "f0" not in kinds:
        log.warning("The initial model's features have no names. They are %s.", listing(kinds))
    if initial.is_foreign and label.classes:
        log.warning("The initial model's classes are taken to be %s.", listing(label.classes))
    others = [name for name in store.manifest.kinds if name not in kinds]
    if others and job.features is None and job.exclude is None:
        log.warning("The initial model lacks %s. Only named features are added.", listing(others))


def _despite_damaged_caches(attempt: Callable[[bool], Model]) -> Model:
    for number in range(_CACHE_REPAIRS):
        try:
            return attempt(number > 0)
        except DamagedCacheError as error:
            log.warning("%s Building that cache again.", str(error))
        gc.collect()  # The failed attempt's arrays are held by its traceback.
    return attempt(True)
