"""A run's finished rounds on disk: a model file, with what resuming needs in an attribute."""

import base64
import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, OocBoostError, StorageError, refuse_newer_format
from ooc_storage.format.chunks import sealed, unsealed
from ooc_storage.fs.local import PathLike, user_path
from ooc_storage.fs.locks import sole_writer
from ooc_storage.runtime.resources import Resources
from ooc_storage.store.block_store import BlockStore

from ..ensemble.content import ModelContent
from ..ensemble.tree import Tree
from ..model.loading import read_model_file
from ..model.saving import write_model
from ..params import HESSIAN_PARAMS, Params, as_json
from ..rows.gradients import Carried
from .callbacks import History
from .config import TrainingConfig
from .probes import Probes, are_alike

log = logging.getLogger("ooc_boost")

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.json"
_ATTRIBUTE = "ooc_boost_checkpoint"
_WITHOUT_EFFECT = ("nthread", "verbosity")
# Saving waits so many times as long as it last took, and so takes a twentieth of a run at most.
_PAUSE = 20


class Finished(NamedTuple):
    """Whole rounds. Margins are not among this: they follow from the trees."""

    base_score: Array
    trees: list[Tree]
    history: History
    carried: Carried | None


class Checkpoint:
    def __init__(self, folder: Path, params: Params, resources: Resources) -> None:
        self.path = folder / FILE_NAME
        self.finished = None
        self._run: dict[str, Any] = {"params": _settings(params)}
        self._version = FORMAT_VERSION
        self._saved_run: dict[str, Any] = {}
        self.content: ModelContent | None = None  # The model that was saved.
        self._saved_trees = 0
        self._due = 0.0
        if self.path.exists():
            self.finished = self._read(resources)
            self._saved_trees = len(self.finished.trees)
            self._check_params(params)

    def check_run(
        self,
        config: TrainingConfig,
        features: list[str],
        store: BlockStore,
        validation: Mapping[str, BlockStore],
    ) -> None:
        self._run |= {
            "training set": store.fingerprint,
            "validation sets": {name: other.fingerprint for name, other in validation.items()},
            "features": features,
            "initial model": config.initial and config.initial.digest,
        }
        for part in list(self._run)[1:] if self.finished else ():
            if self._saved_run[part] != self._run[part]:
                raise self._refusal(f"that differs in its {part}")

    def check_functions(self, config: TrainingConfig, probes: Probes) -> None:
        """Custom functions are known by what they return. Format 1 has only their names."""
        self._run["probes"] = probes
        if self.finished is None:
            return
        if self._version == 1:
            functions = config.custom_objective, config.custom_metric
            names = [f and getattr(f, "__name__", type(f).__name__) for f in functions]
            if names != self._saved_run["custom functions"]:
                raise self._refusal("that differs in its custom functions")
            return
        for name, results in probes.items():
            if not are_alike(results, self._saved_run["probes"][name]):
                raise self._refusal(f"whose {name} gave other results on the same rows")

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, content: ModelContent, finished: Finished) -> None:
        if finished.carried is None or len(finished.trees) <= self._saved_trees:
            return
        began = time.monotonic()
        exponents, strata = finished.carried
        packed = None if strata is None else base64.b64encode(strata.astype("<f4").tobytes())
        state = {
            "run": self._run,
            "history": finished.history,
            "exponents": exponents,
            "strata": packed and packed.decode(),
        }
        attribute = json.dumps({"format_version": FORMAT_VERSION} | sealed(state))
        write_model(content._replace(trees=finished.trees), self.path, {_ATTRIBUTE: attribute})
        self._saved_trees = len(finished.trees)
        self._due = time.monotonic() + _PAUSE * (time.monotonic() - began)

    def _read(self, resources: Resources) -> Finished:
        shown = repr(str(self.path))
        advice = "Move it away to start afresh, or name another folder."
        try:
            content, attributes = read_model_file(self.path, resources)
            entry = dict(json.loads(attributes[_ATTRIBUTE]))
        except OocBoostError as error:
            raise type(error)(f"Cannot resume from the checkpoint. {error}\n{advice}") from error
        except (ValueError, TypeError, KeyError):
            entry = {}
        version = entry.pop("format_version", None)
        refuse_newer_format(version, FORMAT_VERSION, f"The checkpoint {shown}")
        if version not in (1, FORMAT_VERSION) or (state := unsealed(entry)) is None:
            raise StorageError(f"{shown} is not a checkpoint, or is damaged. {advice}")
        self._version = version
        self._saved_run = state["run"]
        strata = state["strata"]
        strata = strata and np.frombuffer(base64.b64decode(strata), "<f4")
        self.content = content
        carried = Carried(state["exponents"], strata)
        return Finished(content.base_score, content.trees, state["history"], carried)

    def _check_params(self, params: Params) -> None:
        # A parameter that is newer than the checkpoint had its default.
        saved = _settings(Params()) | self._saved_run["params"]
        if self._version == 1:  # It does not say whether these were given.
            params = replace(params, given=params.given.union(HESSIAN_PARAMS))
        for name, value in _settings(params).items():
            if saved[name] != value:
                raise self._refusal(f"with {name}={saved[name]!r}, and this one has {value!r}")

    def _refusal(self, difference: str) -> InputError:
        return InputError(
            f"The checkpoint {str(self.path)!r} is from a run {difference}. "
            "To start afresh, delete it or name another folder."
        )


@contextmanager
def open_checkpoint(
    path: PathLike | None, params: Params, resources: Resources
) -> Iterator[Checkpoint | None]:
    if path is None:
        yield None
        return
    if (folder := user_path(path)).is_file():
        raise InputError(f"The checkpoint {str(folder)!r} is a file. Name a folder.")
    with sole_writer(folder, "training"):
        yield Checkpoint(folder, params, resources)


def _settings(params: Params) -> dict[str, Any]:
    """Those that decide the model. A default that follows the data is None."""
    unset = {name: None for name in HESSIAN_PARAMS if name not in params.given}
    settings = as_json(params) | unset
    return {name: value for name, value in settings.items() if name not in _WITHOUT_EFFECT}
