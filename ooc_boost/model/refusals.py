"""The two ways in which reading a model's JSON can fail. `loading` adds the file's name."""

from typing import Any


class UnsupportedError(Exception):
    """The model may be valid, but uses the feature of XGBoost that the message names."""


def require(holds: Any, reason: str) -> None:
    """Unless `holds`, raise a `ValueError`, which is reported as a damaged model."""
    if not holds:
        raise ValueError(reason)
