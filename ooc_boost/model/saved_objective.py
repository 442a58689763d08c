"""Reading a model's objective, its settings and its number of outputs from XGBoost's JSON."""

import json
from typing import Any

import numpy as np

from ooc_storage import MAX_CLASSES

from ..kernels.survival import SHAPES
from ..objectives.base import Objective, Settings
from ..objectives.registry import OBJECTIVES
from .refusals import UnsupportedError, require

_SQUARE_BRACKETS = str.maketrans("()", "[]")
_NOT_SET = 2**32 - 1  # What XGBoost saves for an integer parameter that was left unset.
# XGBoost's parameters of which only one value is supported.
_FIXED_SETTINGS = {"lambdarank_pair_method": "topk", "lambdarank_unbiased": "0"}


def read_objective(entry: dict[str, Any], model_settings: dict[str, str]) -> Objective:
    """Build the objective from the learner's `objective` and `learner_model_param` entries."""
    kind = OBJECTIVES.get(entry["name"])
    if kind is None:
        raise UnsupportedError(f"the objective {entry['name']!r}")
    saved = entry.get(kind.section, {})
    settings = _settings(kind, saved)
    classes = int(model_settings["num_class"])
    targets = int(model_settings.get("num_target", 1))
    if kind.is_multiclass:
        require(classes == int(saved["num_class"]), "its two values of num_class disagree")
        require(classes > 0, "num_class is 0")
        require(targets == 1, f"num_target does not go with {kind.name}")
        name = "num_class"
        outputs = classes
    else:
        require(classes in (0, 1), f"num_class does not go with {kind.name}")
        require(0 < targets == kind.outputs_for(targets, settings), "num_target is wrong")
        name = "num_target"
        outputs = targets
    if outputs > MAX_CLASSES:
        raise UnsupportedError(f"{name}={outputs:,}, where the limit is {MAX_CLASSES:,}")
    return kind(outputs, settings)


def _settings(kind: type[Objective], saved: dict[str, str]) -> Settings:
    """Read the settings of an objective. Those that are not `saved` keep their defaults."""
    for name, supported in _FIXED_SETTINGS.items():
        if saved.get(name, supported) != supported:
            raise UnsupportedError(f"{name}={saved[name]!r}")
    settings = Settings()._asdict()
    for name in saved.keys() & kind.setting_names:
        settings[name] = _setting(name, saved[name], default=settings[name])
    require(all(settings[name] is not None for name in kind.setting_names), "it lacks a parameter")
    require(settings["aft_loss_distribution"] in SHAPES, "its distribution is unknown")
    return Settings(**settings)


def _setting(name: str, text: str, default: Any) -> Any:
    """Read a value, which is saved as a word, a number, or a list in round or square brackets."""
    if isinstance(default, str):
        return text
    values = np.ravel(json.loads(text.translate(_SQUARE_BRACKETS))).tolist()
    if values[0] == _NOT_SET:
        return default
    if isinstance(default, int):  # Booleans too.
        (value,) = values
        return type(default)(value)
    # The shortest decimal for each float32, so that 0.899999976 reads as 0.9.
    numbers = tuple(float(str(np.float32(value))) for value in values)
    if len(numbers) == 1:
        return numbers[0]
    if name != "quantile_alpha" or list(numbers) != sorted(set(numbers)):
        raise UnsupportedError(f"{name}={text}")
    return numbers
