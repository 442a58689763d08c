"""A model made ready to score rows, wherever they come from."""

from functools import cached_property

import numpy as np

from ooc_storage import values_of
from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB, format_size

from ..ensemble.content import ModelContent
from ..ensemble.predictor import LAYOUT_COPIES, Predictor
from ..features.encoded import column_of_features
from .explainer import Explainer

_LARGE_MODEL_BYTES = 16 * MIB  # A smaller one takes less to lay out than the batches do.


class LaidOutModel:
    """The trees of some `rounds`, or of all, laid out for the kernels. Threads may share it."""

    def __init__(self, content: ModelContent, rounds: range | None, resources: Resources) -> None:
        self.content = content
        self.outputs = content.objective.outputs
        self.trees = content.trees
        if rounds is not None:
            self.trees = content.trees[rounds.start * self.outputs : rounds.stop * self.outputs]
        model_bytes = sum(tree.nbytes for tree in self.trees)
        if model_bytes > _LARGE_MODEL_BYTES:
            layout = Need("laying its trees out", LAYOUT_COPIES * model_bytes)
            resources.budget(f"A model of {format_size(model_bytes)}").check([layout])
        self.predictor = Predictor(self.trees, self.outputs)
        self._start = content.objective.start_margins(content.base_score)

    @cached_property
    def explainer(self) -> Explainer:
        """Computes the same trees' contributions."""
        return Explainer(self.trees, self.outputs, column_of_features(self.content.columns))

    def start_margins(self, rows: int, base_margin: float | None) -> Array:
        """Return the margins before any tree, as (outputs, rows): the model's own by default."""
        margins = np.empty((self.outputs, rows), self._start.dtype)
        margins[:] = self._start[:, None] if base_margin is None else base_margin
        return margins

    def predictions(self, margins: Array, output_margin: bool) -> Array:
        """Return what `Model.predict` gives for margins of shape (outputs, rows)."""
        objective = self.content.objective
        label = self.content.label
        if output_margin:
            return margins.T if self.outputs > 1 else margins[0]
        predictions = objective.predictions(margins)
        if objective.predicts_class and label.is_renumbered:
            return values_of(label.classes)[predictions.astype(np.intp)]
        return predictions
