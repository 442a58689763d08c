"""Learning rates that are given as a function, which become a list before training starts.

A list can go to a cluster's workers and into a checkpoint, and a function cannot.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..param_checks import whole_number
from ..params import Params, parse_params
from .callbacks import derives_from

_NAMES = ("learning_rate", "eta")


def with_rates_listed(params: Any, rounds: int) -> Any:
    """Return the user's parameters, with a function's rates for `rounds` rounds in its place."""
    if not isinstance(params, Mapping):
        return params
    functions = {name: params[name] for name in _NAMES if callable(params.get(name))}
    listed = {name: [*map(rate, _numbers(rounds))] for name, rate in functions.items()}
    return {**params, **listed}


def is_scheduler(callback: object) -> bool:
    """Whether it is XGBoost's `LearningRateScheduler`."""
    return derives_from(callback, "xgboost", "LearningRateScheduler")


def following_scheduler(
    params: Params, callbacks: Sequence[Any], rounds: int, first: int = 0
) -> Params:
    """Return `params` with the rates of any XGBoost scheduler among the `callbacks`.

    XGBoost calls it after each round, so the first round has the rate of `params`. That round's
    number is `first`, since those of an initial model count.
    """
    for scheduler in filter(is_scheduler, callbacks):
        rates = [params.rate_in(first)] * (first + 1)
        with suppress(IndexError):  # Its list has ended, and the last rate serves from there on.
            for number in _numbers(rounds)[:-1]:
                rates.append(scheduler.learning_rates(number))
        checked = parse_params({"learning_rate": rates})
        given = params.given | checked.given
        params = replace(params, learning_rate=checked.learning_rate, given=given)
    return params


def _numbers(rounds: int) -> range:
    """Return the rounds' numbers. There is always one, since a schedule cannot be empty."""
    return range(max(1, whole_number(0)("The number of rounds", rounds)))
