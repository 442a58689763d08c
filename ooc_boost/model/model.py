"""The public face of a trained model."""

import operator
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from ooc_storage.arrays import Array
from ooc_storage.distributed.connecting import keeps_cluster_alive, resources_with
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.fs.local import PathLike
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.opening import is_sparse
from ooc_storage.sources.targets import Roles

from ..ensemble.content import FORMAT_VERSION, ModelContent
from ..predict import scoring
from ..predict.batches import open_data
from ..predict.evaluation import evaluate
from ..predict.explainer import importances
from ..predict.output import write_predictions
from .loading import parse_model
from .saving import announce_misreadings, json_pieces, write_model


class Model:
    """Boosted trees, from `train` or `load_model`.

    `data` is a store or any source. `memory_limit` covers the work, but not an array or table
    that a method returns.
    """

    def __init__(self, content: ModelContent, /) -> None:
        if not isinstance(content, ModelContent):
            raise ParameterError("A Model comes from train or load_model, and not from Model().")
        self._content = content
        # Set by early stopping, and not saved: the model ends at the best round anyway.
        self.best_iteration: int | None = None
        self.best_score: float | None = None

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._content.features]

    @property
    def classes(self) -> list[Any] | None:
        """A classifier's classes, in the order of its probabilities."""
        label = self._content.label
        objective = self._content.objective
        return list(label.class_values(objective).to_pylist()) if objective.is_classifier else None

    def num_boosted_rounds(self) -> int:
        return len(self._content.trees) // self._content.objective.outputs

    @careful_interrupts()
    def predict(
        self,
        data: Any,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        base_margin: Any = None,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
        validate_features: bool = True,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> Array:
        """One prediction for each row, as from XGBoost's `Booster.predict`.

        `base_margin` is a column, a number or, with a matrix, an array. It defaults to the column
        that the model was trained with.
        """
        if not validate_features:
            raise ParameterError("Features are always matched by name, and so always validated.")
        if pred_leaf and pred_contribs:
            raise ParameterError("pred_leaf and pred_contribs give different things. Ask for one.")
        resources = Resources.resolve(memory_limit, threads)
        outputs = self._content.objective.outputs
        if pred_leaf and outputs == 1:
            base_margin = 0
        scorer = self._scorer(data, base_margin, iteration_range, resources)
        if pred_contribs:
            contributions = scorer.contributions()
            return contributions if strict_shape or outputs > 1 else contributions[:, 0]
        if not pred_leaf:
            scores = scorer.predict(output_margin)
            return scores[:, None] if strict_shape and scores.ndim == 1 else scores
        leaves = scorer.leaves()
        if strict_shape:
            return leaves.reshape(len(leaves), leaves.shape[1] // outputs, outputs, 1)
        return leaves[:, 0] if leaves.shape[1] == 1 else leaves

    @careful_interrupts()
    @keeps_cluster_alive
    def predict_to_parquet(
        self,
        data: Any,
        path: PathLike,
        *,
        keep: Iterable[str] | None = None,
        contributions: bool = False,
        base_margin: Any = None,
        iteration_range: tuple[int, int] = (0, 0),
        memory_limit: int | str | None = None,
        threads: int | None = None,
        client: Any = None,
    ) -> int:
        """Stream the `keep` columns and the predictions to a file; return the number of rows.

        With a Dask `client`, its workers write a folder of parts, which may be at an `s3://` URL.
        """
        resources = resources_with(client, memory_limit, threads)
        scorer = self._scorer(data, base_margin, iteration_range, resources)
        return write_predictions(scorer, path, keep, bool(contributions))

    @careful_interrupts()
    def evaluate(
        self,
        data: Any,
        metrics: Iterable[str] | None = None,
        *,
        label: Any = None,
        weight: Any = None,
        group: Any = None,
        base_margin: Any = None,
        drop_missing_labels: bool = False,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> dict[str, float]:
        """Metrics by name. A source's label and the like default to those of training."""
        resources = Resources.resolve(memory_limit, threads)
        roles = Roles(label, weight, base_margin, group)
        return evaluate(self._content, data, metrics, resources, roles, drop_missing_labels)

    def get_score(self, importance_type: str = "weight") -> dict[str, float]:
        """The importance of each feature that is split on, as in XGBoost.

        `weight` or `count` is the number of its splits, `gain` and `cover` are their means, and
        `total_gain` and `total_cover` their sums.
        """
        return importances(self._content, importance_type)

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
        announce_misreadings(self._content)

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
            "trees": len(self._content.trees),
            "label": self._content.label.name,
            "weight": self._content.label.weight,
            "base_margin": self._content.label.base_margin,
            "group": self._content.label.group,
            "classes": self.classes,
            "features": features,
        }

    def __repr__(self) -> str:
        size = f"{self.num_boosted_rounds()} rounds, {len(self._content.features)} features"
        return f"<ooc_boost.Model {self._content.objective.name}: {size}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model file, and so opens in later releases as that does."""
        text = "".join(json_pieces(self._content, {})).encode()
        return {"json": text, "best_iteration": self.best_iteration, "best_score": self.best_score}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._content = parse_model(state["json"], "The pickled model").content
        self.best_iteration = state["best_iteration"]
        self.best_score = state["best_score"]

    def _scorer(
        self, data: Any, base_margin: Any, iteration_range: tuple[int, int], resources: Resources
    ) -> scoring.Scorer:
        try:
            first, end = map(operator.index, iteration_range or (0, 0))
        except (TypeError, ValueError):
            raise ParameterError("iteration_range must be two whole numbers.") from None
        rounds = self.num_boosted_rounds()
        if not 0 <= first <= (end or rounds) <= rounds:
            raise ParameterError(
                f"iteration_range {iteration_range!r} is not within the model's {rounds} rounds."
            )
        opened, _, start = scoring.open_to_score(self._content, data, base_margin, resources)
        return scoring.Scorer(self._content, opened, start, resources, range(first, end or rounds))


def content_of(model: Model) -> ModelContent:
    """For the rest of the package. It is no member, so that users' programs cannot rely on it."""
    return model._content
