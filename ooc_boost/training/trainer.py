"""One training run: check the inputs, make a booster, run the loop, and retry after failures."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from ooc_storage import (
    BlockStore,
    DamagedCacheError,
    FeatureKind,
    announce_changes,
    have_a_row_in_common,
    labels_of,
    weighted_rows,
)
from ooc_storage.errors import InputError, listing
from ooc_storage.runtime.resources import Resources
from ooc_storage.runtime.retrying import retry

from ..ensemble.labels import roles_in
from ..features.base import find_columns
from ..features.lists import list_lengths, refuse_longer_lists
from ..metrics.custom import on_whole_sets
from ..model.model import Model
from ..objectives.custom import Function
from ..params import to_carry_on
from ..rows.sampling import warm_up_rounds
from .checkpoint import Checkpoint
from .class_weights import with_class_weights
from .config import Learning, TrainingConfig
from .distributed import DistributedBooster
from .inputs import Booster, TrainingInputs
from .loop import Rounds, RunRecord
from .preparation import make_booster
from .probes import is_mean, probe_functions

log = logging.getLogger("ooc_boost")

_CACHE_REPAIRS = 3  # How often a run is retried after it meets a damaged cache.


def train_model(
    config: TrainingConfig,
    store: BlockStore,
    validation: dict[str, BlockStore],
    resources: Resources,
    record: RunRecord,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Train a model on `store`, and score it on the named `validation` sets after each round.

    Scores, timings and I/O counts are written to `record`. With a `checkpoint`, the run resumes
    from its rounds and saves new ones to it. After a damaged cache or a lost worker, a new booster
    goes on from the rounds so far.
    """
    began = time.perf_counter()
    config.check(bool(validation), resources)
    kinds = config.choose_features(store.usable_features, store.manifest.filter_columns)
    carried_params = to_carry_on(config.params)
    if checkpoint is not None:
        checkpoint.check_run(config, list(kinds), store, validation)
        config = replace(config, resumed=checkpoint.content)
    followed = _set_to_follow(store, validation) if config.patience is not None else ""

    store = weighted_rows(store)
    validation = {name: weighted_rows(other) for name, other in validation.items()}
    learning = config.learning(labels_of(store), roles_in(store))
    learning = with_class_weights(learning, store)
    _check_stores(config, learning, kinds, store, validation)
    _announce(config, learning, kinds, store)
    if checkpoint is not None:
        checkpoint.check_functions(config, probe_functions(config, learning, store))
    if config.custom_metric is not None and validation:
        learning = _with_exact_custom_metric(learning, config.custom_metric, validation)

    stopping = config.early_stopping(followed, learning.metrics)
    rounds = Rounds(config, learning, stopping, checkpoint, record)
    record.seconds["validate"] = 0.0

    def attempt(verify_caches: bool) -> Model:
        inputs = TrainingInputs(
            store=store,
            validation=validation,
            learning=learning,
            kinds=kinds,
            initial=config.initial,
            resumed_columns=[] if config.resumed is None else config.resumed.columns,
            carried_params=carried_params,
            finished=rounds.to_go_on_from,
            rounds_left=rounds.rounds_left,
            verify_caches=verify_caches,
        )
        with ExitStack() as stack:
            booster = _make_booster(stack, inputs, resources)
            record.seconds.setdefault("prepare", time.perf_counter() - began)
            model = rounds.run(booster, resources.progress)
        record.seconds["boost"] = time.perf_counter() - began - record.seconds["prepare"]
        record.note(booster.io_counters())
        return model

    def attempt_despite_lost_workers(verify_caches: bool) -> Model:
        if resources.cluster is None:
            return attempt(verify_caches)
        return resources.cluster.retry_on_worker_loss(
            lambda: attempt(verify_caches), lambda: record.rounds
        )

    with ExitStack() as stack:
        # Views of one store share its folder.
        store_by_folder = {used.data_folder: used for used in (store, *validation.values())}
        for used in store_by_folder.values():
            stack.enter_context(used.in_use())
            announce_changes(used)
        try:
            model = _despite_damaged_caches(attempt_despite_lost_workers)
        except BaseException:
            rounds.rescue()
            raise
    record.higher_is_better = config.directions(learning.metrics, record.baselines.constant)
    for callback in config.callbacks:
        returned = callback.after_training(model)
        if isinstance(returned, Model):
            model = returned
    return model


def _set_to_follow(store: BlockStore, validation: dict[str, BlockStore]) -> str:
    """Return the name of the last validation set that shares no row with the training set.

    Early stopping follows that one, because scores on training rows only improve.
    """
    for name in reversed(validation):
        if not have_a_row_in_common(store, validation[name]):
            return name
    raise InputError(
        f"Early stopping needs held-out rows, and {listing(validation)} has rows that are trained "
        "on. Hold some out with --valid-where or --valid-fraction (valid_where= or "
        "valid_fraction= in Python)."
    )


def _check_stores(
    config: TrainingConfig,
    learning: Learning,
    kinds: dict[str, FeatureKind],
    store: BlockStore,
    validation: dict[str, BlockStore],
) -> None:
    """Refuse stores whose columns or labels do not fit the model."""
    find_columns(store, kinds)
    if config.initial is not None:
        config.initial.check_store(store)
    lengths = list_lengths(kinds, store.manifest.column_names)
    for other in validation.values():
        find_columns(other, kinds)
        refuse_longer_lists(lengths, other.manifest.column_names, other.description)
        learning.label.check_name(other)
        learning.check_validation(labels_of(other), roles_in(other), other.description)


def _with_exact_custom_metric(
    learning: Learning, function: Function, validation: dict[str, BlockStore]
) -> Learning:
    """Score the custom metric on whole sets, unless scoring it by block gives the same result.

    A mean can be put together from blocks. Any other metric needs all of a set's rows at once.
    """
    largest = max(validation.values(), key=lambda store: store.rows)
    if largest.rows > largest.manifest.block_size and is_mean(function, learning, largest):
        return learning
    *others, by_block = learning.metrics
    whole = on_whole_sets(by_block, function, learning.loss.outputs)
    return learning._replace(metrics=[*others, whole])


def _make_booster(stack: ExitStack, inputs: TrainingInputs, resources: Resources) -> Booster:
    if resources.cluster is None:
        return make_booster(stack, inputs, resources)
    return DistributedBooster(stack, inputs, resources.cluster, resources.progress)


def _announce(
    config: TrainingConfig, learning: Learning, kinds: dict[str, FeatureKind], store: BlockStore
) -> None:
    """Warn of choices that were made for the user, and of settings that may surprise them."""
    objective = learning.objective
    label = learning.label
    initial = config.initial
    is_objective_settled = (
        config.params.objective or config.custom_objective or config.resumed or initial
    )
    if not is_objective_settled:
        hint = "" if label.group is None else " To rank within groups, choose rank:ndcg."
        log.warning("Chose the objective %s for the label %r.%s", objective.name, label.name, hint)

    initial_rounds = initial.rounds if initial else 0
    if config.rounds and int(config.rounds) + initial_rounds <= warm_up_rounds(config.params):
        log.warning("goss starts after 1 / learning_rate rounds, so these all see every row.")

    if initial is None:
        return
    if (
        initial.content.params is None
        and config.rounds
        and "learning_rate" not in config.params.given
    ):
        log.warning(
            "The initial model's file does not say which parameters grew it. Give them again, "
            "or the new rounds have the defaults."
        )
    if initial.is_unnamed and "f0" not in kinds:
        log.warning("The initial model's features have no names. They are %s.", listing(kinds))
    if initial.is_foreign and label.classes:
        log.warning("The initial model's classes are taken to be %s.", listing(label.classes))
    others = [name for name in store.usable_features if name not in kinds]
    if others and config.features is None and config.exclude is None:
        log.warning("The initial model lacks %s. Only named features are added.", listing(others))


def _despite_damaged_caches(attempt: Callable[[bool], Model]) -> Model:
    """Call `attempt(verify_caches)`, and retry with verification if a cache is damaged."""
    repairs = 0

    def repair(error: DamagedCacheError) -> None:
        nonlocal repairs
        if repairs == _CACHE_REPAIRS:
            raise error
        repairs += 1
        log.warning("%s Building that cache again.", str(error))

    return retry(lambda: attempt(repairs > 0), on=DamagedCacheError, recover=repair)
