"""Choosing the tree method that the parameters name."""

from ...params import Params
from ...rows.importance import draws_samples
from .base import TreeMethod
from .exact import Exact
from .hist import Approx, Hist
from .local import LocalApprox
from .resampled import Resampled

# By `tree_method` and `proposal`.
_METHODS: dict[tuple[str, str], TreeMethod] = {
    ("hist", "global"): Hist(),
    ("approx", "global"): Approx(),
    ("approx", "local"): LocalApprox(),
    ("exact", "global"): Exact(),
}


def tree_method_for(params: Params, rows: int) -> TreeMethod:
    """Return the method for a table of `rows` rows. The parameters have passed `check_together`."""
    method = _METHODS[params.tree_method, params.proposal]
    if isinstance(method, Hist) and draws_samples(params, rows):
        return Resampled(method)
    return method
