"""Pictures of a model and of its training. They need matplotlib, and return its axes."""

from .charts import plot_curves, plot_importance
from .trees import plot_tree

__all__ = ["plot_curves", "plot_importance", "plot_tree"]
