"""Choosing the tree method that the parameters name."""

from ...params import Params
from .base import TreeMethod
from .exact import Exact
from .hist import Approx, Hist
from .local import LocalApprox

# By `tree_method` and `proposal`.
_METHODS: dict[tuple[str, str], TreeMethod] = {
    ("hist", "global"): Hist(),
    ("approx", "global"): Approx(),
    ("approx", "local"): LocalApprox(),
    ("exact", "global"): Exact(),
}


def tree_method_for(params: Params) -> TreeMethod:
    """Return the method for parameters that have passed `check_together`."""
    return _METHODS[params.tree_method, params.proposal]
