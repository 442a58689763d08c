"""`train`, `cv` and `load_model`."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ooc_storage import (
    BlockStore,
    Roles,
    base_margin_from,
    comparisons,
    conditions_on,
    keeps_cluster_alive,
    names_in,
    resources_with,
    with_roles,
)
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.fs.local import PathLike
from ooc_storage.fs.urls import shown
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources

from .ensemble.labels import roles_in, with_targets
from .model.loading import read_model
from .model.model import Model
from .objectives.custom import Function
from .param_checks import whole_number
from .params import SEED, Params, parse_params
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
    label: str | None = None,
    weight: str | None = None,
    base_margin: str | None = None,
    exposure: str | None = None,
    drop_missing_labels: bool = False,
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
    """Train boosted trees on a store.

    Parameters
    ----------
    params : dict or list of pairs
        The booster's parameters, under XGBoost's names. docs/parameters.md lists them. An unknown
        name is an error. Without an `objective`, one is chosen from the label.
    store : Store, str or path
        The training rows: a store from `build_store`, or its path.
    num_boost_round : int, default 10
        The number of rounds to train, on top of those of any `init_model`.
    evals : list of (Store or path, str), optional
        Stores to score after each round, each with a name.
    valid_where : condition or list of conditions, optional
        Hold out the rows that meet every condition, as a validation set named "valid". Conditions
        are written as for `Store.filter`.
    valid_fraction : float, optional
        Hold out about this share of the rows, or of the groups if the store has any. The draw
        follows `seed` in `params`. The set is named "valid", or "valid2" if `valid_where` is given
        too.
    label : str, optional
        Learn this in place of the store's label: a column that the store keeps, or a condition such
        as "delay>15" on one of those or on the store's label. That column is then no feature.
    weight, base_margin : str, optional
        Kept columns to use in place of the store's own.
    exposure : str, optional
        A kept column whose logarithm is the base margin.
    drop_missing_labels : bool, default False
        Skip the rows in which `label` is null or not finite. Otherwise such a row is an error.
    features : list of str, optional
        Train on only these features of the store.
    exclude : list of str, optional
        Features of the store to leave out.
    init_model : Model, estimator, xgboost.Booster, str or path, optional
        A model to add rounds to, or its JSON file. It may be XGBoost's. An ooc-boost model's
        parameters carry on, except those that `params` sets.
    obj : callable, optional
        A custom objective, `obj(margins, block)`, that returns the gradients and the hessians. It
        is called on one block of rows at a time, and applies any weights itself. The block has
        `get_label`, `get_weight`, `get_base_margin`, `get_group` and `num_row`.
    custom_metric : callable, optional
        A custom metric, `custom_metric(predictions, block)`, that returns a name and a number. With
        `obj`, it gets margins in place of predictions. It comes after the other metrics, so early
        stopping follows it.
    maximize : bool, optional
        Whether early stopping looks for a higher score. By default a built-in metric goes in its
        own direction, and a custom one is minimised.
    early_stopping_rounds : int, optional
        Stop after this many rounds without a better score, and cut the model at the best round. The
        score is the last metric on the last validation set that has no training rows. The sets come
        in the order `evals`, `valid_where`, `valid_fraction`.
    evals_result : dict, optional
        A dict that is emptied and then filled with the scores, as
        `evals_result[set_name][metric][round]`.
    verbose_eval : bool or int, default True
        Print the validation scores to standard error after each round or, given a number, once in
        that many rounds.
    callbacks : list of TrainingCallback, optional
        Hooks to call before and after the training and each round.
    checkpoint : str or path, optional
        A folder to save finished rounds in. After an interruption, the same call resumes from it.
    memory_limit : int or str, optional
        The most memory that the call may add to the process, in bytes or as a size such as "2GiB".
        The default is half of the available memory.
    threads : int, optional
        The most threads to use. The default is `nthread` in `params`, or else every core that the
        process may use.
    scratch : str or path, optional
        An existing folder for temporary files. The default is the system's temporary folder, or
        another one if that is a RAM disk or is read-only.
    client : distributed.Client, optional
        Train on this Dask cluster, with `hist` or `approx`. `memory_limit`, `threads` and `scratch`
        then apply to each worker.

    Returns
    -------
    Model
        The trained model. With early stopping, it has `best_iteration` and `best_score`.

    Examples
    --------
    Train on the store from the example of `build_store`, and validate on its last week:

    >>> import ooc_boost as ob
    >>> history = {}
    >>> model = ob.train(
    ...     {"objective": "binary:logistic", "max_depth": 3, "eval_metric": "auc"},
    ...     ob.open_store("events.store"),
    ...     num_boost_round=5,
    ...     valid_where="day >= 2025-06-24",
    ...     evals_result=history,
    ...     verbose_eval=False,
    ... )
    >>> model
    <ooc_boost.Model binary:logistic: 5 rounds, 3 features>
    >>> len(history["valid"]["auc"])
    5
    >>> model.save_model("model.json")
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
        features=_as_list(features),
        exclude=_as_list(exclude),
        initial=initial,
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    record = RunRecord({} if evals_result is None else evals_result)
    record.history.clear()
    roles = Roles(label, weight, base_margin_from(base_margin, exposure))
    trained = Roles() if initial is None else initial.content.label.roles
    blocks = with_targets(_training_blocks(store), roles, trained, drop_missing_labels)
    blocks, held_out = _hold_out(blocks, valid_where, valid_fraction, parsed.seed)
    if taken := held_out.keys() & (validation := _validation(evals)).keys():
        raise ParameterError(f"Held-out rows are named {min(taken)!r}. Rename that set in evals.")
    for name, other in validation.items():
        validation[name] = with_targets(other, Roles(), roles_in(blocks), drop_missing_labels)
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
    label: str | None = None,
    weight: str | None = None,
    base_margin: str | None = None,
    exposure: str | None = None,
    drop_missing_labels: bool = False,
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
    """Cross-validate parameters on one store, and return the scores of each round.

    The folds are random and not stratified. If the store has groups, each group stays in one fold.
    The folds train one after another, so each has the whole memory limit.

    Parameters
    ----------
    params : dict or list of pairs
        The booster's parameters, as for `train`.
    store : Store, str or path
        The rows to divide into folds: a store from `build_store`, or its path.
    num_boost_round : int, default 10
        The number of rounds to train on each fold.
    nfold : int, default 3
        The number of folds, at least 2.
    metrics : list of str, optional
        The metrics to compute, in place of `eval_metric` in `params`.
    label, weight, base_margin, exposure : str, optional
        Kept columns to use in place of the store's own targets, as for `train`.
    drop_missing_labels : bool, default False
        Skip the rows in which `label` is null or not finite.
    features : list of str, optional
        Train on only these features of the store.
    exclude : list of str, optional
        Features of the store to leave out.
    obj : callable, optional
        A custom objective, as for `train`.
    custom_metric : callable, optional
        A custom metric, as for `train`.
    maximize : bool, optional
        Whether early stopping looks for a higher score, as for `train`.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last metric's mean over the test folds has not
        improved. The returned lists then end at the best round.
    seed : int, optional
        Decides which rows go in which fold. The default is `seed` in `params`.
    memory_limit : int or str, optional
        The most memory that the call may add to the process, in bytes or as a size such as "2GiB".
        The default is half of the available memory.
    threads : int, optional
        The most threads to use. The default is `nthread` in `params`, or else every core that the
        process may use.
    scratch : str or path, optional
        An existing folder for temporary files. The default is the system's temporary folder, or
        another one if that is a RAM disk or is read-only.
    client : distributed.Client, optional
        Train on this Dask cluster, with `hist` or `approx`. `memory_limit`, `threads` and `scratch`
        then apply to each worker.

    Returns
    -------
    dict of str to list of float
        The mean and the standard deviation over the folds, with one number for each round. There
        are four keys for each metric, as in the example.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> store = ob.open_store("events.store")
    >>> scores = ob.cv({"objective": "binary:logistic"}, store, 4, nfold=2, metrics=["auc"])
    >>> list(scores)
    ['train-auc-mean', 'train-auc-std', 'test-auc-mean', 'test-auc-std']
    >>> len(scores["test-auc-mean"])
    4
    """
    parsed = parse_params(params)
    parsed = replace(parsed, eval_metric=tuple(names_in(metrics)) or parsed.eval_metric)
    config = TrainingConfig(
        parsed,
        num_boost_round,
        early_stopping_rounds,
        features=_as_list(features),
        exclude=_as_list(exclude),
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    folds = whole_number(2)("nfold", nfold), parsed.seed if seed is None else SEED("seed", seed)
    resources = _resources(parsed, memory_limit, threads, scratch, client)
    roles = Roles(label, weight, base_margin_from(base_margin, exposure))
    with _notices(parsed.verbosity > 0):
        blocks = with_roles(_training_blocks(store), roles, drop_missing_labels)
        return cross_validate(config, blocks, *folds, resources)


def load_model(path: PathLike) -> Model:
    """Read a model that ooc-boost saved.

    A model that XGBoost trained is refused. To convert one, give it to `train` as `init_model`,
    with 0 rounds.

    Parameters
    ----------
    path : str or path
        A local JSON file, such as `Model.save_model` writes.

    Returns
    -------
    Model
        The model.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> ob.load_model("model.json")
    <ooc_boost.Model binary:logistic: 5 rounds, 3 features>
    """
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


def _as_list(names: Iterable[str] | None) -> list[str] | None:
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
