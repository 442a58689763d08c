"""`train`, `cv` and `load_model`."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ooc_storage.build.choosing import names_in
from ooc_storage.distributed.connecting import keeps_cluster_alive, resources_with
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.fs.local import PathLike
from ooc_storage.fs.locations import shown
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.conditions import comparisons
from ooc_storage.store.selection import conditions_on

from .model.loading import read_model
from .model.model import Model
from .objectives.custom import Function
from .params import SEED, Params, parse_params, whole_number
from .store import Store, blocks_of, is_stored
from .training.callbacks import History, PrintScores, TrainingCallback
from .training.checkpoint import open_checkpoint
from .training.config import TrainingConfig
from .training.cv import cross_validate
from .training.final_scores import announce_if_worse, describe_scores
from .training.holdout import divide, fraction_draw, numbered
from .training.init_model import InitialModel
from .training.loop import RunRecord
from .training.trainer import train_model

log = logging.getLogger("ooc_boost")


@careful_interrupts()
@keeps_cluster_alive
def train(
    params: Mapping[str, Any] | Iterable[tuple[str, Any]],
    store: Store | PathLike,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Store | PathLike, str]] | None = None,
    valid_where: Any = None,
    valid_fraction: float | None = None,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    init_model: Any = None,
    obj: Function | None = None,
    custom_metric: Function | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    checkpoint: PathLike | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    client: Any = None,
) -> Model:
    """Boost trees on a store, with XGBoost's parameters.

    `valid_where` (conditions, as for `Store.filter`) and `valid_fraction` hold rows out of
    training, as validation sets after `evals` that are named "valid" and "valid2". Early stopping
    follows the last metric on the last held-out set, and ends the model at the best round.
    `evals_result` is filled with every round's scores. `init_model` is a model to add rounds to, or
    its path; it may be XGBoost's. Its parameters carry on unless `params` has others.
    `obj` and `custom_metric` are XGBoost's functions, and `obj` sees one block at a time.
    `checkpoint` names a folder, in which finished rounds are saved, and from which the same call
    resumes. With a Dask `client`, its workers do the work, each within the limits that are given.
    """
    parsed = parse_params(params)
    hooks = _callbacks(callbacks)
    is_verbose = verbose_eval and parsed.verbosity
    if is_verbose:
        period = 1 if verbose_eval is True else whole_number(1)("verbose_eval", verbose_eval)
        hooks.append(PrintScores(period))
    if not isinstance(evals_result, dict | None):
        raise ParameterError(f"evals_result must be a dict, not a {type(evals_result).__name__}.")
    resources = _resources(parsed, memory_limit, threads, scratch, client)
    is_ready = init_model is None or isinstance(init_model, InitialModel)
    initial = init_model if is_ready else InitialModel(init_model, resources)
    if initial is not None:
        parsed = initial.pass_on(parsed)
    config = TrainingConfig(
        parsed,
        num_boost_round,
        early_stopping_rounds,
        callbacks=hooks,
        features=_listed(features),
        exclude=_listed(exclude),
        initial=initial,
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    record = RunRecord({} if evals_result is None else evals_result)
    record.history.clear()
    blocks, held_out = _hold_out(_training_blocks(store), valid_where, valid_fraction, parsed.seed)
    if taken := held_out.keys() & (validation := _validation(evals)).keys():
        raise ParameterError(f"Held-out rows are named {min(taken)!r}. Rename that set in evals.")
    validation |= held_out
    with _notices(parsed.verbosity > 0), open_checkpoint(checkpoint, parsed, resources) as saved:
        model = train_model(config, blocks, validation, resources, record, saved)
        if scores := describe_scores(record.final_scores, record.baselines.constant):
            log.info("%s", scores)
            if is_verbose:
                print(f"[final] {scores}", file=sys.stderr)
        announce_if_worse(record)
    return model


@careful_interrupts()
@keeps_cluster_alive
def cv(
    params: Mapping[str, Any] | Iterable[tuple[str, Any]],
    store: Store | PathLike,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    metrics: Iterable[str] | None = None,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    obj: Function | None = None,
    custom_metric: Function | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    seed: int | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    client: Any = None,
) -> dict[str, list[float]]:
    """Every round's scores over `nfold` folds of one store, under keys such as "test-auc-mean".

    Rows, or whole groups, are dealt to the folds by `seed`, which defaults to that of the
    parameters. Early stopping follows the folds' mean, and the lists then end at the best round.
    """
    parsed = parse_params(params)
    parsed = replace(parsed, eval_metric=tuple(names_in(metrics)) or parsed.eval_metric)
    config = TrainingConfig(
        parsed,
        num_boost_round,
        early_stopping_rounds,
        features=_listed(features),
        exclude=_listed(exclude),
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    folds = whole_number(2)("nfold", nfold), parsed.seed if seed is None else SEED("seed", seed)
    resources = _resources(parsed, memory_limit, threads, scratch, client)
    with _notices(parsed.verbosity > 0):
        return cross_validate(config, _training_blocks(store), *folds, resources)


def load_model(path: PathLike) -> Model:
    return Model(read_model(path))


def _resources(
    params: Params,
    memory_limit: int | str | None,
    threads: int | None,
    scratch: PathLike | None,
    client: Any,
) -> Resources:
    if threads and params.nthread and threads != params.nthread:
        raise ParameterError(f"threads={threads} and nthread={params.nthread} disagree. Give one.")
    return resources_with(client, memory_limit, threads or params.nthread, scratch)


def _callbacks(given: Sequence[TrainingCallback] | None) -> list[TrainingCallback]:
    if not isinstance(given, Iterable | None):
        raise ParameterError("callbacks must be a list, even of one.")
    return list(given or ())


def _listed(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else list(names_in(names))


def _training_blocks(store: Store | PathLike) -> BlockStore:
    if not is_stored(store):
        given = repr(shown(store)) if isinstance(store, str) else f"a {type(store).__name__}"
        raise InputError(f"Training reads stores, and {given} is not one. Call build_store first.")
    return blocks_of(store)


def _hold_out(
    store: BlockStore, where: Any, fraction: float | None, seed: int
) -> tuple[BlockStore, dict[str, BlockStore]]:
    held_out: list[BlockStore] = []
    if conditions := conditions_on(store, comparisons(where)):
        store, met = divide(store, conditions, "valid_where")
        held_out.append(met)
    if fraction is not None:
        store, drawn = divide(store, fraction_draw(fraction, seed), "valid_fraction")
        held_out.append(drawn)
    return store, numbered(held_out)


def _validation(evals: Sequence[tuple[Store | PathLike, str]] | None) -> dict[str, BlockStore]:
    stores = {}
    for entry in evals if isinstance(evals, Iterable) else [evals] if evals else []:
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[1], str):
            raise ParameterError('evals must be a list of pairs, such as [(store, "valid")].')
        if entry[1] in stores:
            raise ParameterError(f"Two validation sets are named {entry[1]!r}.")
        stores[entry[1]] = _training_blocks(entry[0])
    return stores


@contextmanager
def _notices(are_shown: bool) -> Iterator[None]:
    """Each is given once, however many folds have cause."""
    caller = threading.get_ident()
    seen = set()

    def allow(record: logging.LogRecord) -> bool:
        if record.thread != caller:
            return True
        is_new = (message := record.getMessage()) not in seen
        seen.add(message)
        return are_shown and is_new

    log.addFilter(allow)
    try:
        yield
    finally:
        log.removeFilter(allow)
