"""The classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_storage import labels_of, weighted_rows
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, listing

from ..ensemble.content import ModelContent
from ..model.model import content_of
from ..store import Store, blocks_of
from ..training.init_model import InitialModel
from .base import BoostingEstimator
from .classes import (
    are_large_numbers,
    has_other_classes,
    stored_class_weights,
    stored_labels,
    with_large_classes,
    with_weightless_classes,
)
from .docstrings import ATTRIBUTES, PARAMETERS
from .extra import (
    ClassifierMixin,
    check_array,
    check_classification_targets,
    check_is_fitted,
    column_or_1d,
)


@dataclass(eq=False, repr=False, kw_only=True)
class OOCBoostClassifier(ClassifierMixin, BoostingEstimator):  # type: ignore[misc]
    __doc__ = f"""A scikit-learn classifier that takes the place of `XGBClassifier`.

    It also trains on files and stores that do not fit in memory. The classes may be
    numbers, booleans or text. The default objective is "binary:logistic" for two classes, and
    "multi:softprob" for more. A parameter that is None takes its default.

    Parameters
    ----------
    {PARAMETERS}
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's training rows. "balanced" gives every class the same
        total weight. The validation scores do not take it into account.

    Attributes
    ----------
    {ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from ooc_boost.sklearn import OOCBoostClassifier
    >>> X = np.arange(100.0).reshape(100, 1)
    >>> y = np.where(X[:, 0] < 50, "low", "high")
    >>> classifier = OOCBoostClassifier(n_estimators=5).fit(X, y)
    >>> classifier.predict([[5], [95]]).tolist()
    ['low', 'high']
    """

    class_weight: Any = None

    @property
    def classes_(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`."""
        check_is_fitted(self)
        return np.array(self.model_.classes) if self._classes is None else self._classes

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The rows, as for `fit`.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `Model.predict`. An array also works with a
            data frame.

        Returns
        -------
        numpy.ndarray
            One of `classes_` for each row.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3).fit("events.store")
        >>> predicted = classifier.predict("today.parquet")
        >>> predicted.shape, predicted.dtype
        ((200,), dtype('bool'))
        """
        chosen = self.predict_proba(X, base_margin=base_margin).argmax(axis=1)
        return self.classes_[chosen]

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the probability of each class for each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The rows, as for `fit`.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `Model.predict`. An array also works with a
            data frame.

        Returns
        -------
        numpy.ndarray
            The probabilities, in the shape (rows, classes) and the order of `classes_`. If
            `classes_` has a class whose training rows all had weight 0, it gets 0.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3).fit("events.store")
        >>> classifier.predict_proba("today.parquet").shape
        (200, 2)
        """
        margins = self._predict(X, base_margin, output_margin=True, strict_shape=True)
        objective = content_of(self.model_).objective
        trained = objective.inverse_link(margins.T.copy()).T.astype(np.float64)
        if trained.shape[1] == 1:
            trained = np.hstack([1 - trained, trained])
        is_trained = self._is_trained()
        probabilities = np.zeros((len(trained), len(is_trained)))
        probabilities[:, is_trained] = trained
        return probabilities

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Array:
        """Compute the raw margins of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The rows, as for `fit`.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `Model.predict`. An array also works with a
            data frame.

        Returns
        -------
        numpy.ndarray
            With two classes, the log-odds of the second, in the shape (rows,). With more, the
            margins in the shape (rows, classes). If `classes_` has a class whose training rows all
            had weight 0, the result holds the logarithm of each class's probability instead.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3).fit("events.store")
        >>> classifier.decision_function("today.parquet").shape
        (200,)
        """
        if not self._is_trained().all():
            probabilities = self.predict_proba(X, base_margin=base_margin)
            return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
        margins = self._predict(X, base_margin, output_margin=True).astype(np.float64)
        if margins.shape[1:] == (2,):  # A softmax of two classes.
            return margins[:, 1] - margins[:, 0]
        return margins

    def _is_trained(self) -> Array:
        """Return whether the model has each of `classes_`. It lacks any that had no weight."""
        classes = self.classes_
        model_classes = self.model_.classes or []
        if len(model_classes) == len(classes):
            return np.ones(len(classes), bool)
        if are_large_numbers(classes):
            return np.isin(classes, model_classes)
        return np.isin(stored_labels(classes, classes), model_classes)

    def _begin_fit(self, init_model: Any, initial: InitialModel | None) -> None:
        """Take over the classes of any initial model."""
        # None means that the classes are the model's. Pickles store this attribute by name.
        self._classes: Array | None = None
        if initial is None:
            return
        label = initial.content.label
        saved = np.array(label.class_values(initial.content.objective).to_pylist())
        if are_large_numbers(saved):
            # The new rounds train on positions, and `_finish_fit` puts the numbers back.
            self._classes = saved
            initial.content = initial.content._replace(label=replace(label, classes=()))
        else:
            self._classes = getattr(init_model, "classes_", saved)

    def _finish_fit(self, content: ModelContent, store: Store) -> ModelContent:
        if self._classes is None:
            self._classes = with_weightless_classes(content, blocks_of(store))
        elif are_large_numbers(self._classes):
            return with_large_classes(content, self._classes)
        elif has_other_classes(content, self._classes):
            raise InputError("Only one class of y has any weight, and a classifier needs two.")
        return content

    def _booster_params(self) -> dict[str, Any]:
        """Name the classes in `class_weight` as the store has them."""
        params = super()._booster_params()
        if isinstance(self.class_weight, Mapping) and self._classes is not None:
            params["class_weight"] = stored_class_weights(self.class_weight, self._classes)
        return params

    def _check_labels(self, y: Any, is_training: bool) -> Array:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        if is_training and self._classes is None:
            self._classes = np.unique(y)
            if len(self._classes) < 2:
                raise InputError("y has only one class, and a classifier needs two.")
        if self._classes is None:  # The training labels are a column, so `train` checks these.
            return y
        known = self._classes.tolist()
        unseen = sorted(set(np.unique(y).tolist()) - set(known))
        if unseen:
            raise InputError(
                f"The classes {listing(unseen)} are not among the model's: {listing(known)}."
            )
        return stored_labels(y, self._classes)

    def _default_objective(self, store: Store) -> str:
        labels = labels_of(weighted_rows(blocks_of(store)))
        class_count = len(labels.summary.classes) or len(labels.find_values())
        are_probabilities = not labels.summary.whole and labels.summary.maximum <= 1
        if class_count > 2 and not are_probabilities:
            return "multi:softprob"
        return "binary:logistic"
