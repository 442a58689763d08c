"""`train`, `cv` and `load_model`."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ooc_storage import (
    ColumnOptions,
    Roles,
    at_version,
    base_margin_from,
    comparisons,
    keeps_cluster_alive,
    names_in,
    resources_with,
)
from ooc_storage.errors import ParameterError
from ooc_storage.fs.local import PathLike
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources

from .model.loading import read_model
from .model.model import Model
from .objectives.custom import Function
from .param_checks import whole_number
from .params import SEED, Params, parse_params
from .training.callbacks import History, PrintScores, TrainingCallback, for_training
from .training.checkpoint import open_checkpoint
from .training.config import TrainingConfig
from .training.cv import cross_validate
from .training.data.opening import DataOptions, WithTargets
from .training.data.stores import OpenData
from .training.final_scores import announce_if_worse, describe_scores
from .training.folds import Folding
from .training.holdout import fraction_draw, numbered, validation_names
from .training.init_model import InitialModel
from .training.loop import RunRecord
from .training.schedule import following_scheduler, is_scheduler, with_rates_listed
from .training.trainer import train_model

log = logging.getLogger("ooc_boost")


@careful_interrupts()
@keeps_cluster_alive
def train(
    params: Mapping[str, Any] | Iterable[tuple[str, Any]],
    store: Any,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Any, str]] | None = None,
    where: Any = None,
    valid_where: Any = None,
    valid_fraction: float | None = None,
    label: Any = None,
    weight: Any = None,
    group: Any = None,
    base_margin: Any = None,
    exposure: Any = None,
    drop_missing_labels: bool = False,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    keep: Iterable[str] | None = None,
    keep_features: Iterable[str] | None = None,
    table_version: int | None = None,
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
    """Train boosted trees on a store, or on any source through a temporary store.

    Parameters
    ----------
    params : dict or list of pairs
        The booster's parameters, under XGBoost's names. docs/parameters.md lists them. An unknown
        name is an error. Without an `objective`, one is chosen from the label. In a dict,
        `learning_rate` may be a function from the round's number, counted from 0, to its rate.
    store : Store, path or source
        The training rows: a store, its path, or any source that `build_store` takes. A source needs
        `label`, and is built anew in each call. To train on it several times, build a store.
    num_boost_round : int, default 10
        The number of rounds to train, on top of those of any `init_model`.
    evals : list of (data, str), optional
        Stores or sources to score after each round, each with a name. A source has the columns of
        the training rows. A matrix comes in a tuple `(X, y)`, which may go on with its weights,
        base margins and groups.
    where : condition or list of conditions, optional
        Train on only the rows that meet every condition. Conditions are written as for
        `Store.filter`. A source's columns that they name are kept, and so are not features.
    valid_where : condition or list of conditions, optional
        Hold out the rows of `store` that meet every condition, whatever `where` says, as a
        validation set named "valid".
    valid_fraction : float, optional
        Hold out about this share of the rows, or of the groups if the store has any. The draw
        follows `seed` in `params`. The set is named "valid", or "valid2" if `valid_where` is given
        too.
    label : str, list of str or array, optional
        What to learn, as for `build_store`. With a store, it takes the place of the store's label,
        and comes from that or from a kept column. Its column is then no feature.
    weight, group, base_margin, exposure : str or array, optional
        The other targets, as for `build_store`. With a store they name kept columns, except that
        its groups cannot change.
    drop_missing_labels : bool, default False
        Skip the rows in which `label` is null or not finite. Otherwise such a row is an error.
    features : list of str, optional
        Train on only these features.
    exclude : list of str, optional
        Columns that are not to be features.
    categorical, keep, keep_features : list of str, optional
        How to read a source's columns, as for `build_store`.
    table_version : int, optional
        The version of a Delta Lake or Iceberg table to train on, as for `build_store`.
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
        Hooks to call before and after the training and each round. XGBoost's
        `LearningRateScheduler` and Optuna's `XGBoostPruningCallback` work too.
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

    Or train straight from the files:

    >>> params = {"objective": "binary:logistic"}
    >>> ob.train(params, "events/", label="clicked", exclude=["id", "day"])
    <ooc_boost.Model binary:logistic: 10 rounds, 3 features>
    """
    parsed = parse_params(with_rates_listed(params, num_boost_round))
    callbacks = _callbacks(callbacks)
    hooks = [for_training(hook) for hook in callbacks if not is_scheduler(hook)]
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
    first_round = 0 if initial is None else initial.rounds
    parsed = following_scheduler(parsed, callbacks, num_boost_round, first_round)
    config = TrainingConfig(
        parsed,
        num_boost_round,
        early_stopping_rounds,
        callbacks=hooks,
        initial=initial,
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    record = RunRecord({} if evals_result is None else evals_result)
    record.history.clear()
    columns = ColumnOptions(
        roles=Roles(label, weight, base_margin_from(base_margin, exposure), group),
        features=_as_list(features),
        exclude=_as_list(exclude),
        categorical=_as_list(categorical),
        keep=_as_list(keep),
        keep_features=_as_list(keep_features),
        drop_missing_labels=drop_missing_labels,
    )
    named = _validation(evals)
    given = DataOptions(
        data=at_version(store, table_version),
        columns=columns,
        valid=list(named.values()),
        where=comparisons(where),
        valid_where=comparisons(valid_where),
        valid_draw=None if valid_fraction is None else fraction_draw(valid_fraction, parsed.seed),
    )
    held_out_names = validation_names(bool(given.valid_where) + (given.valid_draw is not None))
    if taken := named.keys() & held_out_names:
        raise ParameterError(f"Held-out rows are named {min(taken)!r}. Rename that set in evals.")
    config.check(given.has_validation, resources)
    with _notices(parsed.verbosity > 0), ExitStack() as stack:
        data = OpenData(given, config, resources)
        saved = stack.enter_context(open_checkpoint(checkpoint, parsed, resources))
        rows, valid, held_out = data.stores(stack, saved)
        validation = dict(zip(named, valid, strict=True)) | numbered(held_out)
        model = train_model(data.config, rows, validation, resources, record, saved)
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
    store: Any,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Sequence[tuple[Any, Any]] | None = None,
    metrics: Iterable[str] | None = None,
    where: Any = None,
    valid_where: Any = None,
    label: Any = None,
    weight: Any = None,
    group: Any = None,
    base_margin: Any = None,
    exposure: Any = None,
    drop_missing_labels: bool = False,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    keep: Iterable[str] | None = None,
    keep_features: Iterable[str] | None = None,
    table_version: int | None = None,
    obj: Function | None = None,
    custom_metric: Function | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    seed: int | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    client: Any = None,
) -> dict[str, list[float]]:
    """Cross-validate parameters on a store or a source, and return the scores of each round.

    By default the folds are random. If the rows have groups, each group stays in one fold.
    The folds train one after another, so each has the whole memory limit.

    Parameters
    ----------
    params : dict or list of pairs
        The booster's parameters, as for `train`.
    store : Store, path or source
        The rows to divide into folds, as for `train`. A source is built once for all the folds.
    num_boost_round : int, default 10
        The number of rounds to train on each fold.
    nfold : int, default 3
        The number of folds, at least 2.
    stratified : bool, default False
        Give every fold the same share of each class.
    folds : list of (conditions, conditions), optional
        The folds, in place of `nfold` random ones. Each is the conditions of the rows to train on,
        and those of the rows to test on, as for `Store.filter`. Use this for splits in time.
    metrics : list of str, optional
        The metrics to compute, in place of `eval_metric` in `params`.
    where : condition or list of conditions, optional
        Divide only the rows that meet every condition.
    valid_where : condition or list of conditions, optional
        Hold these rows out of every fold, as for `train`. Each fold scores them as "valid".
    label, weight, group, base_margin, exposure : str or array, optional
        The targets, as for `train`.
    drop_missing_labels : bool, default False
        Skip the rows in which `label` is null or not finite.
    features : list of str, optional
        Train on only these features.
    exclude : list of str, optional
        Columns that are not to be features.
    categorical, keep, keep_features : list of str, optional
        How to read a source's columns, as for `build_store`.
    table_version : int, optional
        The version of a Delta Lake or Iceberg table to read, as for `build_store`.
    obj : callable, optional
        A custom objective, as for `train`.
    custom_metric : callable, optional
        A custom metric, as for `train`.
    maximize : bool, optional
        Whether early stopping looks for a higher score, as for `train`.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last metric's mean over the test folds has not
        improved. The returned lists then end at the best round.
    callbacks : list of TrainingCallback, optional
        Hooks that see each score as a pair of its mean and its deviation. The folds train ten or
        more rounds at a time, and the hooks are then called for each of those.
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
    parsed = parse_params(with_rates_listed(params, num_boost_round))
    callbacks = _callbacks(callbacks)
    parsed = following_scheduler(parsed, callbacks, num_boost_round)
    hooks = [hook for hook in callbacks if not is_scheduler(hook)]
    parsed = replace(parsed, eval_metric=tuple(names_in(metrics)) or parsed.eval_metric)
    config = TrainingConfig(
        parsed,
        num_boost_round,
        early_stopping_rounds,
        callbacks=hooks,
        custom_objective=obj,
        custom_metric=custom_metric,
        maximize=maximize,
    )
    folding = Folding.of(
        nfold, parsed.seed if seed is None else SEED("seed", seed), stratified, folds
    )
    resources = _resources(parsed, memory_limit, threads, scratch, client)
    columns = ColumnOptions(
        roles=Roles(label, weight, base_margin_from(base_margin, exposure), group),
        features=_as_list(features),
        exclude=_as_list(exclude),
        categorical=_as_list(categorical),
        keep=_as_list(keep),
        keep_features=_as_list(keep_features),
        drop_missing_labels=drop_missing_labels,
    )
    given = DataOptions(
        data=at_version(store, table_version),
        columns=columns,
        where=comparisons(where),
        valid_where=comparisons(valid_where),
        has_folds=True,
        fold_conditions=folding.conditions,
    )
    config.check(has_validation=True, resources=resources)
    with _notices(parsed.verbosity > 0), ExitStack() as stack:
        data = OpenData(given, config, resources)
        rows, _, held_out = data.stores(stack)
        return cross_validate(data.config, rows, folding.cut(rows), numbered(held_out), resources)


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


def _validation(evals: Sequence[tuple[Any, str]] | None) -> dict[str, Any]:
    """Return the data of each of `evals`, by name."""
    named = {}
    for entry in evals if isinstance(evals, Iterable) else [evals] if evals else []:
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[1], str):
            raise ParameterError('evals must be a list of pairs, such as [(data, "valid")].')
        data, name = entry
        if name in named:
            raise ParameterError(f"Two validation sets are named {name!r}.")
        named[name] = WithTargets.of(data)
    return named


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
