"""Gradient-boosted trees for tables larger than RAM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ooc_storage.errors import OocBoostError

if TYPE_CHECKING:
    from .api import cv, load_model, train
    from .model.model import Model
    from .plotting import plot_curves, plot_importance, plot_tree
    from .store import Store, build_store, open_store
    from .training.callbacks import TrainingCallback

__version__ = "0.1.0"
__all__ = [
    "Model",
    "OocBoostError",
    "Store",
    "TrainingCallback",
    "build_store",
    "cv",
    "load_model",
    "open_store",
    "plot_curves",
    "plot_importance",
    "plot_tree",
    "train",
]

# Imported on first use, so that `--help` and opening a store do without numba.
_HOMES = {
    "Model": ".model.model",
    "Store": ".store",
    "TrainingCallback": ".training.callbacks",
    "build_store": ".store",
    "cv": ".api",
    "load_model": ".api",
    "open_store": ".store",
    "plot_curves": ".plotting",
    "plot_importance": ".plotting",
    "plot_tree": ".plotting",
    "train": ".api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
