"""Training parameters, under XGBoost's names, aliases and defaults."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any

from ooc_storage.errors import ParameterError, listing, suggestion

MAX_DEPTH = 30
MAX_LEAVES = 1 << 15
MAX_BINS = 65_535  # With the code for missing values, a bin fits 16 bits.
DEFAULT_MAX_CATEGORIES = 4096
MIN_SAMPLE_ROWS = 100  # A smaller number is more likely meant as a share, or as millions.
_ROW_UNITS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9}
_NO_DEPTH_LIMIT = 2**32  # Nodes are numbered in 32 bits, so no tree gets this deep.
_FLOAT32_MAX = 3.4e38

# Takes a parameter's name and value. Returns the value converted, or raises `ParameterError`.
Check = Callable[[str, Any], Any]


def _number(low: float, high: float = _FLOAT32_MAX, *, above: bool = False) -> Check:
    """Make a check for a number from `low` to `high`. With `above`, `low` itself is refused."""

    def check(name: str, value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not low <= number <= high or (above and number == low):
            relation = "above" if above else "of at least"
            lower = "" if low == -_FLOAT32_MAX else f" {relation} {low:g}"
            upper = "" if high == _FLOAT32_MAX else f" and at most {high:g}"
            raise ParameterError(f"{name} must be a finite number{lower}{upper}, not {value!r}.")
        return number

    return check


def fraction(name: str, value: Any) -> float:
    """Return `value` as a number strictly between 0 and 1, or raise `ParameterError`."""
    number = float(_number(0, 1, above=True)(name, value))
    if number == 1:
        raise ParameterError(f"{name} must be below 1.")
    return number


def whole_number(low: int, high: int | None = None) -> Check:
    """Make a check for an integer from `low` to `high`, inclusive. It accepts 3.0 and '3' too."""

    def check(name: str, value: Any) -> int:
        try:
            number = int(value)
            fits = (isinstance(value, str) or number == value) and number >= low
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits or (high is not None and number > high):
            span = f"of at least {low}" if high is None else f"from {low:,} to {high:,}"
            raise ParameterError(f"{name} must be a whole number {span}, not {value!r}.")
        return number

    return check


def _row_count(name: str, value: Any) -> int:
    """Check a number of rows, which may be written as 500K, 20M or 1.5B."""
    text = re.sub(r"[,_](?=\d{3})", "", str(value).strip().upper())
    spelled = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\+?\d{1,2})?) ?([KMB]?)", text)
    rows = spelled and Fraction(spelled[1]) * _ROW_UNITS[spelled[2]]
    if rows is None or rows.denominator != 1 or 0 < rows < MIN_SAMPLE_ROWS:
        raise ParameterError(
            f"{name} must be a number of rows of at least {MIN_SAMPLE_ROWS}, such as 500000 or "
            f"20M, or 0 for all rows. It cannot be {value!r}."
        )
    return int(rows)


def _one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise ParameterError(f"{name} must be one of {listing(choices)}, not {value!r}.")
        return str(value)

    return check


def _tree_method(name: str, value: Any) -> str:
    return "hist" if value == "auto" else _one_of("hist", "approx", "exact")(name, value)


def _switch(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ParameterError(f"{name} must be true or false, not {value!r}.")
    return str(value).lower() in ("true", "1")


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ParameterError(f"{name} must be a name, not {value!r}.")
    return value


def _several(check: Check) -> Check:
    """Make a check that takes one value or several, and returns a tuple."""

    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        is_single = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(check(name, item) for item in ([value] if is_single else value))

    return check_all


def _category_limits(name: str, value: Any) -> int | dict[str, int]:
    check = whole_number(1, MAX_BINS)
    if isinstance(value, Mapping):
        return {column: check(f"{name} of {column!r}", limit) for column, limit in value.items()}
    return int(check(name, value))


def _one_quantile(name: str, value: Any) -> float:
    alphas = _several(_number(0, 1))(name, value)
    if len(alphas) != 1:
        raise ParameterError(f"{name} must be one number. Train a model for each quantile.")
    return float(alphas[0])


def _tweedie_power(name: str, value: Any) -> float:
    power = float(_number(1, 2)(name, value))
    if power == 2:
        raise ParameterError(f"{name} must be below 2. For 2, use reg:gamma.")
    return power


def _directions(name: str, value: Any) -> dict[str, int] | tuple[int, ...]:
    """Check monotone constraints: by column name, or in feature order such as `(1, 0, -1)`."""
    check = whole_number(-1, 1)
    if isinstance(value, Mapping):
        return {_text(name, key): check(f"{name} of {key!r}", way) for key, way in value.items()}
    if isinstance(value, str):
        if not re.fullmatch(r"[-+\d\s,()\[\]]*", value):
            raise ParameterError(f'{name} must be such as {{"price": -1}}, not {value!r}.')
        value = re.findall(r"[-+]?\d+", value)
    return tuple(_several(check)(name, value))


def _feature_sets(name: str, value: Any) -> tuple[tuple[str | int, ...], ...]:
    """Check interaction constraints: lists of feature names or indices, or the same as JSON."""

    def member(item: Any) -> str | int:
        return (
            item if isinstance(item, str) else int(whole_number(0)(f"A position in {name}", item))
        )

    with suppress(TypeError, json.JSONDecodeError):
        sets = list(json.loads(value or "[]") if isinstance(value, str) else value)
        if not any(isinstance(some, str) for some in sets):
            return tuple(tuple(map(member, some)) for some in sets)
    raise ParameterError(f'{name} must be such as [["a", "b"], ["c", "d"]], not {value!r}.')


def _param(default: Any, check: Check, *aliases: str) -> Any:
    """Declare a field of `Params`, with its default, its check and its other names."""
    return field(default=default, metadata={"check": check, "aliases": aliases})


SEED = whole_number(-(2**63), 2**64 - 1)
_SHARE = _number(0, 1, above=True)


@dataclass(frozen=True)
class Params:
    """The checked training parameters. `parse_params` makes them from a user's dict."""

    objective: str | None = _param(None, _text)
    num_class: int | None = _param(None, whole_number(0))
    eval_metric: tuple[str, ...] = _param((), _several(_text))
    base_score: tuple[float, ...] | None = _param(None, _several(_number(-_FLOAT32_MAX)))
    disable_default_eval_metric: bool = _param(False, _switch)
    # Settings of objectives and metrics. Their defaults come from `Settings` or an initial model.
    scale_pos_weight: float | None = _param(None, _number(0, above=True))
    huber_slope: float | None = _param(None, _number(0, above=True))
    quantile_alpha: float | None = _param(None, _one_quantile)
    tweedie_variance_power: float | None = _param(None, _tweedie_power)
    lambdarank_num_pair_per_sample: int | None = _param(None, whole_number(1, 1 << 16))
    lambdarank_normalization: bool | None = _param(None, _switch)
    lambdarank_score_normalization: bool | None = _param(None, _switch)
    ndcg_exp_gain: bool | None = _param(None, _switch)
    monotone_constraints: dict[str, int] | tuple[int, ...] = _param((), _directions)
    interaction_constraints: tuple[tuple[str | int, ...], ...] = _param((), _feature_sets)
    tree_method: str = _param("hist", _tree_method)
    learning_rate: float = _param(0.3, _number(0), "eta")
    max_depth: int = _param(6, whole_number(0, MAX_DEPTH))
    max_leaves: int = _param(0, whole_number(0, MAX_LEAVES))
    grow_policy: str = _param("depthwise", _one_of("depthwise", "lossguide"))
    reg_lambda: float = _param(1.0, _number(0), "lambda")
    reg_alpha: float = _param(0.0, _number(0), "alpha")
    gamma: float = _param(0.0, _number(0), "min_split_loss")
    min_child_weight: float = _param(1.0, _number(0))
    max_delta_step: float | None = _param(None, _number(0))
    max_bin: int = _param(256, whole_number(2, MAX_BINS))
    sketch_eps: float | None = _param(None, _number(1 / MAX_BINS, 0.5))
    proposal: str = _param("global", _one_of("global", "local"))
    enable_bundle: bool = _param(True, _switch)
    max_conflict_rate: float = _param(0.0, _number(0, 1))
    sampling_method: str = _param("uniform", _one_of("uniform", "gradient_based", "goss"))
    subsample: float = _param(1.0, _SHARE)
    top_rate: float = _param(0.2, _SHARE)
    other_rate: float = _param(0.1, _SHARE)
    sample_rows: int = _param(0, _row_count)
    resample_every: int | None = _param(None, whole_number(1))
    colsample_bytree: float = _param(1.0, _SHARE)
    colsample_bylevel: float = _param(1.0, _SHARE)
    colsample_bynode: float = _param(1.0, _SHARE)
    max_cat_to_onehot: int = _param(4, whole_number(1))
    max_cat_threshold: int = _param(64, whole_number(2))
    max_categories: int | dict[str, int] = _param(DEFAULT_MAX_CATEGORIES, _category_limits)
    seed: int = _param(0, SEED, "random_state")
    nthread: int | None = _param(None, whole_number(-1), "n_jobs")
    verbosity: int = _param(1, whole_number(0, 3))
    # The names of the parameters that were given, or inherited from an initial model.
    given: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def bins(self) -> int:
        """How many bins a numeric feature may have."""
        return self.max_bin if self.sketch_eps is None else math.ceil(1 / self.sketch_eps - 1e-9)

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
    ndcg_exp_gain""".split()  # noqa: SIM905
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
    """aft_loss_distribution aft_loss_distribution_scale expectile_alpha extmem_single_page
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
        raise ParameterError(f"Unknown parameter {name!r}.{suggestion(name, [*_FIELDS, *_ONLY])}")
