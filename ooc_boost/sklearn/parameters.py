"""The parameters that all the estimators take, and which of them go to the booster."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from ..other_boosters import parameter_hint
from .extra import BaseEstimator, check_random_state

# These are arguments of `train` or `build_store`, or are used by the estimator itself.
_NOT_FOR_THE_BOOSTER = (
    "n_estimators",
    "early_stopping_rounds",
    "valid_fraction",
    "callbacks",
    "features",
    "exclude",
    "categorical",
    "drop_missing_labels",
    "importance_type",
    "memory_limit",
    "scratch",
)
_MAX_SEED = 2**31 - 1


@dataclass(eq=False, repr=False, kw_only=True)
class EstimatorParameters(BaseEstimator):  # type: ignore[misc]
    """The constructor's parameters. One that is None takes its default.

    Pickles store them by name, so a field cannot be renamed.
    """

    n_estimators: int = 100
    objective: str | None = None
    eval_metric: str | Sequence[str] | None = None
    base_score: float | None = None
    tree_method: str | None = None
    learning_rate: Any = None
    max_depth: int | None = None
    max_leaves: int | None = None
    grow_policy: str | None = None
    reg_lambda: float | None = None
    reg_alpha: float | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    max_bin: int | None = None
    sketch_eps: float | None = None
    proposal: str | None = None
    enable_bundle: bool | None = None
    max_conflict_rate: float | None = None
    sampling_method: str | None = None
    subsample: float | None = None
    top_rate: float | None = None
    other_rate: float | None = None
    sample_rows: int | str | None = None
    resample_every: int | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    enable_categorical: bool | None = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    max_categories: int | dict[str, int] | None = None
    category_encoding: str | dict[str, str] | None = None
    time_encoding: str | None = None
    max_rates: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    scale_pos_weight: float | None = None
    random_state: Any = None
    n_jobs: int | None = None
    verbosity: int | None = None
    early_stopping_rounds: int | None = None
    valid_fraction: float | None = None
    callbacks: Any = None
    features: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    drop_missing_labels: bool = False
    importance_type: str = "gain"
    memory_limit: int | str | None = None
    scratch: Any = None

    def __new__(cls, *_: Any, **params: Any) -> Self:
        """Name our parameter for LightGBM's or CatBoost's, which `__init__` would only refuse."""
        for name in params.keys() - {field.name for field in fields(cls)}:
            if hint := parameter_hint(name):
                raise TypeError(f"{cls.__name__} has no parameter {name!r}.{hint}")
        return super().__new__(cls)

    def _booster_params(self) -> dict[str, Any]:
        """Return the booster's parameters that are set, as `train` takes them."""
        params = {}
        for name, value in self.get_params(deep=False).items():
            if value is not None and name not in _NOT_FOR_THE_BOOSTER:
                params[name] = value
        if self.random_state is not None and not isinstance(self.random_state, numbers.Integral):
            params["random_state"] = check_random_state(self.random_state).randint(_MAX_SEED)
        return params
