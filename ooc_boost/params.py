"""Training parameters, under XGBoost's names, aliases and defaults."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ooc_storage.errors import ParameterError, suggestion

from . import param_checks as checks
from .other_boosters import parameter_hint
from .param_checks import MAX_BINS, Check

MAX_DEPTH = 30
MAX_LEAVES = 1 << 15
DEFAULT_MAX_CATEGORIES = 4096
DEFAULT_MAX_RATES = 500_000
_NO_DEPTH_LIMIT = 2**32  # Nodes are numbered in 32 bits, so no tree gets this deep.


def _param(default: Any, check: Check, *aliases: str) -> Any:
    """Declare a field of `Params`, with its default, its check and its other names."""
    return field(default=default, metadata={"check": check, "aliases": aliases})


SEED = checks.whole_number(-(2**63), 2**64 - 1)
_RATES = checks.one_or_more(checks.number_from(0))
_SHARE = checks.number_from(0, 1, above=True)


@dataclass(frozen=True)
class Params:
    """The checked training parameters. `parse_params` makes them from a user's dict."""

    objective: str | None = _param(None, checks.text)
    num_class: int | None = _param(None, checks.whole_number(0))
    eval_metric: tuple[str, ...] = _param((), checks.several(checks.text))
    base_score: tuple[float, ...] | None = _param(
        None, checks.several(checks.number_from(-checks.LARGEST))
    )
    disable_default_eval_metric: bool = _param(False, checks.switch)
    # Settings of objectives and metrics. Their defaults come from `Settings` or an initial model.
    scale_pos_weight: float | None = _param(None, checks.number_from(0, above=True))
    huber_slope: float | None = _param(None, checks.number_from(0, above=True))
    quantile_alpha: float | tuple[float, ...] | None = _param(None, checks.quantiles)
    tweedie_variance_power: float | None = _param(None, checks.tweedie_power)
    lambdarank_num_pair_per_sample: int | None = _param(None, checks.whole_number(1, 1 << 16))
    lambdarank_normalization: bool | None = _param(None, checks.switch)
    lambdarank_score_normalization: bool | None = _param(None, checks.switch)
    ndcg_exp_gain: bool | None = _param(None, checks.switch)
    aft_loss_distribution: str | None = _param(None, checks.one_of("normal", "logistic", "extreme"))
    aft_loss_distribution_scale: float | None = _param(None, checks.number_from(0, above=True))
    class_weight: str | dict[str, float] | None = _param(None, checks.class_weights)
    monotone_constraints: dict[str, int] | tuple[int, ...] = _param((), checks.directions)
    interaction_constraints: tuple[tuple[str | int, ...], ...] = _param((), checks.feature_sets)
    tree_method: str = _param("hist", checks.tree_method)
    # A schedule has a rate for each round of the model, and its last rate for any later rounds.
    learning_rate: float | tuple[float, ...] = _param(0.3, _RATES, "eta")
    max_depth: int = _param(6, checks.whole_number(0, MAX_DEPTH))
    max_leaves: int = _param(0, checks.whole_number(0, MAX_LEAVES))
    grow_policy: str = _param("depthwise", checks.one_of("depthwise", "lossguide"))
    reg_lambda: float = _param(1.0, checks.number_from(0), "lambda")
    reg_alpha: float = _param(0.0, checks.number_from(0), "alpha")
    gamma: float = _param(0.0, checks.number_from(0), "min_split_loss")
    min_child_weight: float = _param(1.0, checks.number_from(0))
    max_delta_step: float | None = _param(None, checks.number_from(0))
    max_bin: int = _param(256, checks.whole_number(2, MAX_BINS))
    sketch_eps: float | None = _param(None, checks.number_from(1 / MAX_BINS, 0.5))
    proposal: str = _param("global", checks.one_of("global", "local"))
    enable_bundle: bool = _param(True, checks.switch)
    max_conflict_rate: float = _param(0.0, checks.number_from(0, 1))
    sampling_method: str = _param("uniform", checks.one_of("uniform", "gradient_based", "goss"))
    subsample: float = _param(1.0, _SHARE)
    top_rate: float = _param(0.2, _SHARE)
    other_rate: float = _param(0.1, _SHARE)
    sample_rows: int = _param(0, checks.row_count)
    resample_every: int | None = _param(None, checks.whole_number(1))
    colsample_bytree: float = _param(1.0, _SHARE)
    colsample_bylevel: float = _param(1.0, _SHARE)
    colsample_bynode: float = _param(1.0, _SHARE)
    max_cat_to_onehot: int = _param(4, checks.whole_number(1))
    max_cat_threshold: int = _param(64, checks.whole_number(2))
    max_categories: int | dict[str, int] = _param(DEFAULT_MAX_CATEGORIES, checks.category_limits)
    category_encoding: str | dict[str, str] = _param("auto", checks.category_encodings)
    time_encoding: str = _param("auto", checks.one_of("auto", "latest", "native"))
    max_rates: int = _param(DEFAULT_MAX_RATES, checks.whole_number(1, 1 << 30))
    seed: int = _param(0, SEED, "random_state")
    nthread: int | None = _param(None, checks.whole_number(-1), "n_jobs")
    verbosity: int = _param(1, checks.whole_number(0, 3))
    # The names of the parameters that were given, or inherited from an initial model.
    given: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def bins(self) -> int:
        """How many bins a numeric feature may have."""
        return self.max_bin if self.sketch_eps is None else math.ceil(1 / self.sketch_eps - 1e-9)

    @property
    def learning_rates(self) -> tuple[float, ...]:
        """The learning rate as a schedule, even if it is one number."""
        rates = self.learning_rate
        return rates if isinstance(rates, tuple) else (rates,)

    def rate_in(self, round_number: int) -> float:
        """Return the learning rate of a round. The rounds of an initial model count."""
        rates = self.learning_rates
        return rates[min(round_number, len(rates) - 1)]

    @property
    def depth_limit(self) -> int:
        """The most levels that are searched for splits."""
        if not self.max_leaves:
            return self.max_depth or _NO_DEPTH_LIMIT
        by_leaves = max(1, self.max_leaves - 1)
        return min(self.max_depth or by_leaves, by_leaves)

    @property
    def row_share(self) -> float:
        """The expected share of the rows that a sampled round sees."""
        if self.sampling_method == "goss":
            return round(self.top_rate + self.other_rate, 12)  # So that rates can add up to just 1.
        return self.subsample

    @property
    def searches_histograms(self) -> bool:
        """Whether the tree method bins the table: `hist`, or `approx` with global proposals."""
        return self.tree_method != "exact" and self.proposal == "global"

    def encoding_of(self, column: str) -> str:
        """Return the `category_encoding` of one column.

        A limit on its categories is meant for native splits, and so turns "auto" into those.
        """
        chosen = self.category_encoding
        encoding = chosen.get(column, "auto") if isinstance(chosen, dict) else chosen
        limits = self.max_categories
        is_limited = (
            column in limits if isinstance(limits, dict) else "max_categories" in self.given
        )
        return "native" if encoding == "auto" and is_limited else encoding

    def category_limit(self, column: str) -> int:
        """Return the most categories that the feature `column` may keep."""
        if isinstance(self.max_categories, dict):
            return self.max_categories.get(column, DEFAULT_MAX_CATEGORIES)
        return self.max_categories


_SPECS = [spec for spec in fields(Params) if spec.metadata]
_FIELDS = {name: spec for spec in _SPECS for name in (spec.name, *spec.metadata["aliases"])}
# The defaults of these are scaled to the hessians, in `training/units.py`.
HESSIAN_PARAMS = ("reg_lambda", "min_child_weight")
_WITHOUT_EFFECT_ON_TREES = frozenset(
    """eval_metric disable_default_eval_metric enable_bundle max_conflict_rate nthread
    verbosity""".split()  # noqa: SIM905
)
_SAVED_WITH_OBJECTIVE = frozenset(
    """objective num_class scale_pos_weight huber_slope quantile_alpha tweedie_variance_power
    lambdarank_num_pair_per_sample lambdarank_normalization lambdarank_score_normalization
    ndcg_exp_gain aft_loss_distribution aft_loss_distribution_scale""".split()  # noqa: SIM905
)
# If continued training changes one of these keys, its dependants are not inherited.
_DEPENDANTS = {
    "tree_method": ("proposal",),
    "sampling_method": ("subsample", "top_rate", "other_rate"),
    "max_bin": ("sketch_eps",),
    "sample_rows": ("resample_every",),
}
# XGBoost's parameters that are accepted only with the values that describe what ooc-boost does.
_ONLY = {
    "booster": ("gbtree",),
    "device": ("cpu",),
    "enable_categorical": ("true", "1"),
    "lambdarank_pair_method": ("topk",),
    "lambdarank_unbiased": ("false", "0"),
    "multi_strategy": ("one_output_per_tree",),
    "num_parallel_tree": ("1",),
    "process_type": ("default",),
    "validate_parameters": ("true", "1"),
}
# XGBoost's parameters that are not supported at all.
_NOT_BUILT = frozenset(
    """expectile_alpha extmem_single_page
    feature_selector gpu_id lambdarank_bias_norm max_cached_hist_node missing normalize_type
    num_target one_drop predictor rate_drop refresh_leaf sample_type seed_per_iteration
    skip_drop sparse_threshold top_k updater use_rmm""".split()  # noqa: SIM905
)
# Names that are mistaken for parameters, and the argument to use for each.
_ARGUMENTS = {
    "n_estimators": "num_boost_round (--rounds)",
    "num_round": "num_boost_round (--rounds)",
    "num_boost_round": "num_boost_round (--rounds)",
    "early_stopping_rounds": "early_stopping_rounds (--early-stopping-rounds)",
    "memory_limit": "memory_limit (--memory-limit)",
}


def parse_params(given: Mapping[str, Any] | Iterable[tuple[str, Any]] | None) -> Params:
    """Check the user's parameters, and return them as `Params`.

    `given` is a mapping, or pairs in which `eval_metric` may repeat. A value of None stands for the
    default. Each parameter is checked by itself: `check_together` checks combinations, once an
    initial model's parameters have been filled in.
    """
    try:
        items = given.items() if isinstance(given, Mapping) else given or ()
        pairs = [(name, value) for name, value in items]
    except (TypeError, ValueError):
        raise ParameterError(f"The parameters must be a dict, not {given!r}.") from None
    values: dict[str, Any] = {}
    spelled: dict[str, str] = {}  # The name or alias under which each value was given.
    for name, value in pairs:
        if name not in _FIELDS:
            _check_unbuilt(name, value)
        elif value is not None:
            spec = _FIELDS[name]
            checked = spec.metadata["check"](name, value)
            if spec.name == "eval_metric":
                checked = tuple(dict.fromkeys(values.get(spec.name, ()) + checked))
            elif values.get(spec.name, checked) != checked:
                raise ParameterError(
                    f"{spelled[spec.name]}={values[spec.name]!r} and {name}={checked!r} "
                    "set the same parameter. Give only one."
                )
            values[spec.name] = checked
            spelled[spec.name] = name
    return Params(**values, given=frozenset(values))


def as_json(params: Params) -> dict[str, Any]:
    """Return every parameter as it would be read back from JSON, with lists for tuples."""
    return json.loads(json.dumps({spec.name: getattr(params, spec.name) for spec in _SPECS}))


def to_carry_on(params: Params) -> dict[str, Any]:
    """Return the parameters that a model saves, for continued training to inherit.

    Those are the given ones that shape trees, differ from their defaults, and are not saved with
    the objective. `HESSIAN_PARAMS` are saved whenever given, since their defaults follow the data.
    """
    defaults = as_json(Params())
    candidates = params.given - _WITHOUT_EFFECT_ON_TREES - _SAVED_WITH_OBJECTIVE
    return {
        name: value
        for name, value in as_json(params).items()
        if name in candidates and (value != defaults[name] or name in HESSIAN_PARAMS)
    }


def inheriting(params: Params, carried: Mapping[str, Any]) -> Params:
    """Return `params`, with the `carried` ones of an initial model in place of the defaults."""
    earlier = parse_params(carried)
    names = set(earlier.given - params.given)
    for name, dependants in _DEPENDANTS.items():
        if name in params.given and getattr(params, name) != getattr(earlier, name):
            names.difference_update(dependants)
    values = {name: getattr(earlier, name) for name in names}
    return replace(params, **values, given=params.given | names)


def check_together(params: Params) -> None:
    """Refuse parameters that contradict each other."""
    if params.proposal == "local" and params.tree_method != "approx":
        raise ParameterError("proposal=local needs the tree method approx.")
    if params.sampling_method != "goss":
        if rates := sorted({"top_rate", "other_rate"} & params.given):
            raise ParameterError(f"{rates[0]} needs sampling_method=goss.")
    elif params.subsample < 1:
        raise ParameterError("goss samples by top_rate and other_rate. Leave subsample out.")
    elif params.row_share > 1:
        raise ParameterError("top_rate and other_rate must add up to at most 1.")
    if not params.sample_rows:
        if params.resample_every is not None:
            raise ParameterError("resample_every needs sample_rows.")
    elif not params.searches_histograms:
        raise ParameterError(
            "sample_rows needs the tree method hist, or approx with global proposals. "
            "To train on all rows, set sample_rows=0."
        )
    elif params.sampling_method != "uniform":
        raise ParameterError(
            f"sample_rows already draws rows by their gradients, as {params.sampling_method} does. "
            "Set sampling_method=uniform, or sample_rows=0."
        )


def _check_unbuilt(name: str, value: Any) -> None:
    """Refuse a name that is not in `Params`, unless it is XGBoost's and its value is harmless."""
    if name in _ONLY:
        if value is not None and str(value).lower() not in _ONLY[name]:
            raise ParameterError(
                f"{name}={value!r} is not supported by ooc-boost; only {_ONLY[name][0]} is."
            )
    elif name in _NOT_BUILT:
        if value is not None:
            raise ParameterError(f"The parameter {name!r} is not supported by ooc-boost.")
    elif name in _ARGUMENTS:
        raise ParameterError(f"{name!r} is not a parameter. Use the argument {_ARGUMENTS[name]}.")
    else:
        hint = parameter_hint(name) or suggestion(name, [*_FIELDS, *_ONLY])
        raise ParameterError(f"Unknown parameter {name!r}.{hint}")
