"""The public face of a trained model."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.interrupts import careful_interrupts
from ooc_storage.resources import PathLike, Resources
from ooc_storage.sources.opening import is_sparse

from ..data.features import Feature
from ..learning.objectives import Objective
from . import scoring
from .batches import open_data
from .labels import LabelSpec
from .prediction_file import write_predictions
from .tree import Tree
from .xgboost_json import FORMAT_VERSION, ModelContent, write_model


class Model:
    """Boosted trees, from `train` or `load_model`.

    `data` is a store or any source. `memory_limit` covers the work, but not an array or table
    that a method returns.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        label: LabelSpec,
        objective: Objective,
        base_score: Array,
        trees: list[Tree],
    ) -> None:
        self._trees = trees
        self._content = ModelContent(features, label, objective, base_score, trees)
        # Set by early stopping, and not saved: the model ends at the best round anyway.
        self.best_iteration: int | None = None
        self.best_score: float | None = None

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._content.features]

    @property
    def classes(self) -> list[Any] | None:
        """A classifier's classes, in the order of its probabilities."""
        label, objective = self._content.label, self._content.objective
        return list(label.class_values(objective).to_pylist()) if objective.is_classifier else None

    def num_boosted_rounds(self) -> int:
        return len(self._trees) // self._content.objective.outputs

    @careful_interrupts()
    def predict(
        self,
        data: Any,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
        validate_features: bool = True,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> Array:
        """One prediction for each row, as from XGBoost's `Booster.predict`."""
        if not validate_features:
            raise ParameterError("Features are always matched by name, and so always validated.")
        resources = Resources.resolve(memory_limit, threads)
        scorer, opened = self._scorer(iteration_range, resources), open_data(data, resources)[0]
        if not pred_leaf:
            scores = scorer.predict(opened, output_margin)
            return scores[:, None] if strict_shape and scores.ndim == 1 else scores
        leaves, outputs = scorer.leaves(opened), self._content.objective.outputs
        if strict_shape:
            return leaves.reshape(len(leaves), leaves.shape[1] // outputs, outputs, 1)
        return leaves[:, 0] if leaves.shape[1] == 1 else leaves

    @careful_interrupts()
    def predict_to_parquet(
        self,
        data: Any,
        path: PathLike,
        *,
        keep: Iterable[str] | None = None,
        iteration_range: tuple[int, int] = (0, 0),
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> int:
        """Stream the `keep` columns and the predictions to a file; return the number of rows."""
        resources = Resources.resolve(memory_limit, threads)
        scorer = self._scorer(iteration_range, resources)
        return write_predictions(scorer, open_data(data, resources)[0], path, keep)

    @careful_interrupts()
    def evaluate(
        self,
        data: Any,
        metrics: Iterable[str] | None = None,
        *,
        label: Any = None,
        weight: Any = None,
        drop_missing_labels: bool = False,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> dict[str, float]:
        """Metrics by name. A source's label and weight default to the columns used in training."""
        resources = Resources.resolve(memory_limit, threads)
        return scoring.evaluate(
            self._content, data, metrics, resources, label, weight, drop_missing_labels
        )

    @careful_interrupts()
    def transform(
        self, data: Any, *, memory_limit: int | str | None = None, threads: int | None = None
    ) -> pa.Table:
        """The features as the saved model expects them, for `xgboost.Booster.inplace_predict`."""
        if is_sparse(data):
            raise InputError(
                "transform would make the sparse matrix dense. Give XGBoost the model's columns as "
                "CSR or, if training saw NaN or categories, transform dense batches of rows."
            )
        resources = Resources.resolve(memory_limit, threads)
        return scoring.transform(self._content, open_data(data, resources)[0], resources)

    def save_model(self, path: PathLike) -> None:
        """Write XGBoost's JSON format. An existing file is replaced atomically."""
        write_model(self._content, path)

    def info(self) -> dict[str, Any]:
        """What `ooc-boost info --json` prints."""
        features = [
            {"name": feature.name, "kind": str(feature.kind)}
            | ({"categories": len(feature.categories)} if feature.is_category else {})
            for feature in self._content.features
        ]
        return {
            "format_version": FORMAT_VERSION,
            "objective": self._content.objective.name,
            "rounds": self.num_boosted_rounds(),
            "trees": len(self._trees),
            "label": self._content.label.name,
            "weight": self._content.label.weight,
            "classes": self.classes,
            "features": features,
        }

    def __repr__(self) -> str:
        size = f"{self.num_boosted_rounds()} rounds, {len(self._content.features)} features"
        return f"<ooc_boost.Model {self._content.objective.name}: {size}>"

    def _scorer(self, iteration_range: tuple[int, int], resources: Resources) -> scoring.Scorer:
        try:
            first, end = map(operator.index, iteration_range or (0, 0))
        except (TypeError, ValueError):
            raise ParameterError("iteration_range must be two whole numbers.") from None
        rounds = self.num_boosted_rounds()
        if not 0 <= first <= (end or rounds) <= rounds:
            raise ParameterError(
                f"iteration_range {iteration_range!r} is not within the model's {rounds} rounds."
            )
        return scoring.Scorer(self._content, resources, range(first, end or rounds))
