"""`train` and `load_model`."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ooc_storage.errors import InputError, ParameterError
from ooc_storage.interrupts import careful_interrupts
from ooc_storage.resources import PathLike, Resources
from ooc_storage.store import BlockStore, is_store

from .model.model import Model
from .model.xgboost_json import read_model
from .params import parse_params
from .store import Store
from .training.callbacks import History, PrintScores, TrainingCallback
from .training.checkpoint import open_checkpoint
from .training.rounds import RunRecord
from .training.trainer import TrainingJob, train_model


@careful_interrupts()
def train(
    params: Mapping[str, Any] | Iterable[tuple[str, Any]],
    store: Store | PathLike,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Store | PathLike, str]] | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: History | None = None,
    verbose_eval: bool | int = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    checkpoint: PathLike | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
) -> Model:
    """Boost trees on a store, with XGBoost's parameters.

    Early stopping follows the last metric on the last of `evals`, and the model then ends at the
    best round. `evals_result` is filled with every round's scores. `checkpoint` names a folder, in
    which finished rounds are saved, and from which the same call resumes.
    """
    parsed = parse_params(params)
    hooks = list(callbacks or ())
    if verbose_eval and parsed.verbosity:
        hooks.append(PrintScores(int(verbose_eval)))
    job = TrainingJob(parsed, num_boost_round, early_stopping_rounds, hooks)
    record = RunRecord({} if evals_result is None else evals_result)
    record.history.clear()
    if threads and parsed.nthread and threads != parsed.nthread:
        raise ParameterError(f"threads={threads} and nthread={parsed.nthread} disagree. Give one.")
    resources = Resources.resolve(memory_limit, threads or parsed.nthread, scratch)
    data = _blocks(store), _validation(evals)
    with _notices(parsed.verbosity > 0), open_checkpoint(checkpoint, parsed, resources) as saved:
        return train_model(job, *data, resources, record, saved)


def load_model(path: PathLike) -> Model:
    return Model(*read_model(path))


def _blocks(store: Store | PathLike) -> BlockStore:
    if isinstance(store, Store):
        return store._blocks
    if not is_store(store):
        given = repr(str(store)) if isinstance(store, str) else f"a {type(store).__name__}"
        raise InputError(f"train reads stores, and {given} is not one. Call build_store first.")
    return BlockStore(store)


def _validation(evals: Sequence[tuple[Store | PathLike, str]] | None) -> dict[str, BlockStore]:
    stores = {}
    for entry in evals if isinstance(evals, Iterable) else [evals] if evals else []:
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[1], str):
            raise ParameterError('evals must be a list of pairs, such as [(store, "valid")].')
        if entry[1] in stores:
            raise ParameterError(f"Two validation sets are named {entry[1]!r}.")
        stores[entry[1]] = _blocks(entry[0])
    return stores


@contextmanager
def _notices(shown: bool) -> Iterator[None]:
    caller = threading.get_ident()

    def allow(record: logging.LogRecord) -> bool:
        return shown or record.thread != caller

    log = logging.getLogger("ooc_boost")
    log.addFilter(allow)
    try:
        yield
    finally:
        log.removeFilter(allow)
