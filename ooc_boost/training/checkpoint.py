"""Checkpoints. Each is a model file, with the state needed to resume in one attribute."""

import base64
import json
import logging
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ooc_storage import BlockStore, sealed, unsealed
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, OocBoostError, StorageError, refuse_newer_format
from ooc_storage.fs.local import PathLike, user_path
from ooc_storage.fs.locks import remove_abandoned, sole_writer
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent
from ..ensemble.tree import Tree
from ..model.loading import read_model_file
from ..model.saving import write_model
from ..params import HESSIAN_PARAMS, Params, as_json, parse_params
from ..rows.gradients import Carried
from .callbacks import History
from .config import TrainingConfig
from .probes import Probes, are_alike

log = logging.getLogger("ooc_boost")

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.json"
_ATTRIBUTE = "ooc_boost_checkpoint"
_WITHOUT_EFFECT = ("nthread", "verbosity")
# The next save waits this many times as long as the last one took, so that saving takes at most
# 5% of a run.
_PAUSE = 20
_SHOWN_CHARACTERS = 200


class Finished(NamedTuple):
    """The rounds finished so far. The margins are left out, since they follow from the trees."""

    base_score: Array
    trees: list[Tree]
    history: History
    carried: Carried | None


class Checkpoint:
    """Reads and writes the checkpoint file in `folder`, and refuses that of a different run.

    `finished` has the rounds that the file held when it was opened, or None if there was no file.
    `has_even_groups` says that the run began under format 1, whose stores had column groups of even
    width. A store's fingerprint depends on its groups, so a temporary one must be built so again.
    Call `check_run` and `check_functions` before `save`: they also record what identifies the run.
    """

    def __init__(self, folder: Path, params: Params, resources: Resources) -> None:
        self.path = folder / FILE_NAME
        self.finished = None
        self._run: dict[str, Any] = {"params": _settings(params)}
        self._version = FORMAT_VERSION
        self._saved_run: dict[str, Any] = {}
        self.has_even_groups = False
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
        """Record the run's data, features and initial model. Refuse if the saved ones differ."""
        identity = {
            "training set": store.fingerprint,
            "validation sets": {name: other.fingerprint for name, other in validation.items()},
            "features": features,
            "initial model": None if config.initial is None else config.initial.digest,
        }
        self._run |= identity
        if self.finished is None:
            return
        saved = self._saved_run
        if not store.has_fingerprint(saved["training set"]):
            raise self._refusal("that differs in its training set")
        saved_sets = saved["validation sets"]
        if saved_sets.keys() != validation.keys() or not all(
            other.has_fingerprint(saved_sets[name]) for name, other in validation.items()
        ):
            raise self._refusal("that differs in its validation sets")
        for part in ("features", "initial model"):
            if saved[part] != identity[part]:
                raise self._refusal(f"that differs in its {part}")

    def check_functions(self, config: TrainingConfig, probes: Probes) -> None:
        """Record the custom functions' results, and refuse if the saved ones differ.

        Functions are recognised by what they return. Format 1 has only their names.
        """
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
        """Whether enough time has passed since the last save to save again."""
        return time.monotonic() >= self._due

    def save(self, content: ModelContent, finished: Finished) -> None:
        """Write `content` with the trees of `finished`, if those are more than the file has."""
        if finished.carried is None or len(finished.trees) <= self._saved_trees:
            return
        began = time.monotonic()
        exponents, strata = finished.carried
        packed_strata = None
        if strata is not None:
            packed_strata = base64.b64encode(strata.astype("<f4").tobytes()).decode()
        state = {
            "run": self._run,
            "history": finished.history,
            "exponents": exponents,
            "strata": packed_strata,
            "even groups": self.has_even_groups,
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
        state = unsealed(entry) if version in (1, FORMAT_VERSION) else None
        if state is None:
            raise StorageError(f"{shown} is not a checkpoint, or is damaged. {advice}")
        self._version = version
        self._saved_run = state["run"]
        self.has_even_groups = version == 1 or state.get("even groups", False)
        strata = state["strata"]
        if strata:
            strata = np.frombuffer(base64.b64decode(strata), "<f4")
        self.content = content
        carried = Carried(state["exponents"], strata)
        return Finished(content.base_score, content.trees, state["history"], carried)

    def _check_params(self, params: Params) -> None:
        """Refuse parameters that differ from the saved run's."""
        # A parameter that is newer than the checkpoint had its default.
        saved = _settings(Params()) | self._saved_run["params"]
        if self._version == 1:  # Format 1 does not say whether these were given.
            params = replace(params, given=params.given.union(HESSIAN_PARAMS))
        if self._have_the_same_rates(
            parse_params({"learning_rate": saved["learning_rate"]}), params
        ):
            saved["learning_rate"] = as_json(params)["learning_rate"]
        for name, value in _settings(params).items():
            if saved[name] != value:
                before, now = (_shortened(own) for own in (saved[name], value))
                raise self._refusal(f"with {name}={before}, and this one has {now}")

    def _have_the_same_rates(self, saved: Params, params: Params) -> bool:
        """Whether two schedules give the finished rounds the same trees. One may go on longer."""
        assert self.content is not None
        finished = range(len(self.content.trees) // self.content.objective.outputs)
        # The default of `max_delta_step` follows the largest rate.
        has_same_largest = max(saved.learning_rates) == max(params.learning_rates)
        return has_same_largest and all(saved.rate_in(at) == params.rate_in(at) for at in finished)

    def _refusal(self, difference: str) -> InputError:
        return InputError(
            f"The checkpoint {str(self.path)!r} is from a run {difference}. "
            "To start afresh, delete it or name another folder."
        )


@contextmanager
def open_checkpoint(
    path: PathLike | None, params: Params, resources: Resources
) -> Iterator[Checkpoint | None]:
    """Lock the folder `path` against other runs, and yield its checkpoint, or None if no path."""
    if path is None:
        yield None
        return
    folder = user_path(path)
    if folder.is_file():
        raise InputError(f"The checkpoint {str(folder)!r} is a file. Name a folder.")
    with sole_writer(folder, "training"):
        remove_abandoned(folder)  # A run that has no rounds left saves nothing, which would do it.
        yield Checkpoint(folder, params, resources)


def _shortened(value: Any) -> str:
    """Spell a parameter's value, without the end of a long one such as a schedule."""
    return textwrap.shorten(repr(value), _SHOWN_CHARACTERS, placeholder=" ...")


def _settings(params: Params) -> dict[str, Any]:
    """Return the parameters that a resumed run must share. A data-dependent default is None."""
    unset = {name: None for name in HESSIAN_PARAMS if name not in params.given}
    settings = as_json(params) | unset
    return {name: value for name, value in settings.items() if name not in _WITHOUT_EFFECT}
