"""Estimators for scikit-learn, with the parameters of XGBoost's."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array
from ooc_storage.build.choosing import names_in
from ooc_storage.errors import InputError, ParameterError, listing, missing_extra
from ooc_storage.format.classes import MAX_CLASS_VALUE
from ooc_storage.format.manifest import FeatureKind, LabelKind
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.opening import is_pandas, table_or_matrix
from ooc_storage.store.views import labels_of, weighted_rows

from .api import train
from .ensemble.content import ModelContent
from .model.model import Model, content_of
from .objectives.registry import objective_named
from .sklearn_docs import ATTRIBUTES, PARAMETERS
from .store import Store, blocks_of, build_store, is_stored, open_store
from .training.callbacks import History
from .training.init_model import InitialModel

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("ooc_boost.sklearn", "scikit-learn", "sklearn") from error

__all__ = ["OOCBoostClassifier", "OOCBoostRegressor"]

# Those that are arguments of `train` or `build_store`, and not among the booster's parameters.
_TRAIN_ARGUMENTS = (
    "early_stopping_rounds",
    "valid_fraction",
    "callbacks",
    "memory_limit",
    "scratch",
)
_OTHER_ARGUMENTS = (
    "n_estimators",
    "categorical",
    "features",
    "exclude",
    "drop_missing_labels",
    "importance_type",
)
_ARRAY_CHECKS = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}


class _Rows(NamedTuple):
    X: Any
    y: Any = None
    weight: Any = None
    base_margin: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class _Booster(BaseEstimator):  # type: ignore[misc]
    """None stands for the default of the parameter of that name."""

    n_estimators: int = 100
    objective: str | None = None
    eval_metric: str | Sequence[str] | None = None
    base_score: float | None = None
    tree_method: str | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    grow_policy: str | None = None
    reg_lambda: float | None = None
    reg_alpha: float | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    max_bin: int | None = None
    sketch_eps: float | None = None
    proposal: str | None = None
    enable_bundle: bool | None = None
    max_conflict_rate: float | None = None
    sampling_method: str | None = None
    subsample: float | None = None
    top_rate: float | None = None
    other_rate: float | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    enable_categorical: bool | None = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    max_categories: int | dict[str, int] | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    scale_pos_weight: float | None = None
    random_state: Any = None
    n_jobs: int | None = None
    verbosity: int | None = None
    early_stopping_rounds: int | None = None
    valid_fraction: float | None = None
    callbacks: Any = None
    features: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    drop_missing_labels: bool = False
    importance_type: str = "gain"
    memory_limit: int | str | None = None
    scratch: Any = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[Any] | None = None,
        init_model: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """Train the model. Anything but a store is first built into a temporary one.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Parquet paths or Store
            The training rows. A store may also be given by its path.
        y : array or str, optional
            The labels: an array if `X` is in memory, or a column's name if `X` is Parquet paths or
            a data frame. A store has its own, so leave out this and the next two for one.
        sample_weight : array or str, optional
            The row weights, given in the same way as `y`.
        base_margin : array or str, optional
            Offsets that are added to each row's margin, given in the same way as `y`.
        eval_set : list, optional
            Validation sets, which are named "validation_0", "validation_1" and so on. Each is a
            store, or a tuple `(X, y)` that may go on with weights and base margins.
        init_model : Model, estimator, xgboost.Booster, str or path, optional
            A model to add `n_estimators` rounds to, as for `ooc_boost.train`.
        verbose : bool or int, default False
            Print the validation scores to standard error after each round or, given a number, once
            in that many rounds.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3, exclude=["id", "day"])
        >>> classifier = classifier.fit("events/", "clicked", eval_set=[("holdout/", "clicked")])
        >>> len(classifier.evals_result_["validation_0"]["logloss"])
        3
        """
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        sets = [*map(_validation_rows, eval_set or ())]
        resources = Resources.resolve(self.memory_limit, None, self.scratch)
        history: History = {}
        initial = None if init_model is None else InitialModel(init_model, resources)
        self._begin(init_model, initial)
        with resources.scratch_folder() as folder:
            store = self._store(_Rows(X, y, sample_weight, base_margin), folder / "train", None)
            names = [f"validation_{number}" for number in range(len(sets))]
            others = [self._store(r, folder / n, store) for r, n in zip(sets, names, strict=True)]
            model = train(
                self._params(store, initial),
                store,
                self.n_estimators,
                evals=list(zip(others, names, strict=True)),
                evals_result=history,
                verbose_eval=verbose,
                init_model=initial,
                **{name: getattr(self, name) for name in _TRAIN_ARGUMENTS},
                features=self.features if is_stored(X) else None,
                exclude=self.exclude if is_stored(X) else None,
            )
        self.model_ = Model(self._finish(content_of(model)))
        self.model_.best_iteration = model.best_iteration
        self.model_.best_score = model.best_score
        if not hasattr(self, "n_features_in_"):
            self.feature_names_in_ = np.array(self.model_.feature_names, object)
            self.n_features_in_ = len(self.feature_names_in_)
        self.evals_result_ = history
        self.best_iteration_ = self.model_.best_iteration
        self.best_score_ = self.model_.best_score
        return self

    @property
    def feature_importances_(self) -> Array:
        """Each input column's share of the total importance, by `importance_type`."""
        check_is_fitted(self)
        scores = self.model_.get_score(self.importance_type)
        by_column = dict.fromkeys(self._input_names, 0.0)
        for name, score in scores.items():
            while name not in by_column and "." in name:  # A part of a struct or list.
                name = name.rpartition(".")[0]
            by_column[name] += score
        values = np.array([*by_column.values()])
        return values / (values.sum() or 1)

    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Parquet paths or Store
            The rows, as for `fit`.

        Returns
        -------
        numpy.ndarray
            The leaves' numbers, in the shape (rows, trees).

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3).fit("events.store")
        >>> classifier.apply("today.parquet").shape
        (200, 3)
        """
        leaves = self._predict(X, pred_leaf=True, strict_shape=True)
        return leaves.reshape(len(leaves), -1)

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Save `model_` in XGBoost's JSON format. To save the whole estimator, pickle it.

        Parameters
        ----------
        path : str or path
            The local file to write. An existing one is replaced atomically.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> from ooc_boost.sklearn import OOCBoostClassifier
        >>> classifier = OOCBoostClassifier(n_estimators=3).fit("events.store")
        >>> classifier.save_model("classifier.json")
        >>> ob.load_model("classifier.json")
        <ooc_boost.Model binary:logistic: 3 rounds, 3 features>
        """
        check_is_fitted(self)
        self.model_.save_model(path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _begin(self, given: Any, initial: InitialModel | None) -> None:
        """Take over what a fit needs of the model that it goes on from."""

    def _finish(self, content: ModelContent) -> ModelContent:
        return content

    def _labels(self, y: Array, is_first: bool) -> Array:
        raise NotImplementedError

    def _default_objective(self, store: Store) -> str:
        raise NotImplementedError

    @property
    def _input_names(self) -> list[str]:
        numbered = (f"f{position}" for position in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _params(self, store: Store, initial: InitialModel | None) -> dict[str, Any]:
        others = (*_TRAIN_ARGUMENTS, *_OTHER_ARGUMENTS)
        params = {
            n: v for n, v in self.get_params(False).items() if n not in others and v is not None
        }
        if not isinstance(params.get("random_state", 0), numbers.Integral):
            params["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        own = self._default_objective(store) if initial is None else initial.content.objective.name
        params.setdefault("objective", own)
        if objective_named(params["objective"]).is_classifier != isinstance(self, ClassifierMixin):
            raise ParameterError(
                f"{type(self).__name__} cannot have the objective {params['objective']}."
            )
        return params

    def _store(self, rows: _Rows, path: Path, first: Store | None) -> Store:
        X, *roles = rows
        if is_stored(X):
            if any(role is not None for role in roles):
                raise InputError("A store has its own labels, weights and base margins.")
            store = X if isinstance(X, Store) else open_store(X)
            kinds = blocks_of(store).manifest.kinds
            for name in names_in(self.categorical):
                if kinds.get(name) is not FeatureKind.CATEGORY:
                    raise InputError(
                        f"{name!r} is not categorical in the store. Build it with categorical=."
                    )
            return store
        if rows.y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not _is_path(X):
            X, roles = self._in_memory(X, roles, first is None)
        columns = {"features": self.features, "exclude": self.exclude}
        return build_store(
            X,
            path,
            **dict(zip(("label", "weight", "base_margin"), roles, strict=True)),
            **(columns if first is None else {"features": first.feature_names}),
            categorical=self.categorical,
            drop_missing_labels=self.drop_missing_labels,
            memory_limit=self.memory_limit,
            threads=self.n_jobs,
            scratch=self.scratch,
        )

    def _in_memory(self, X: Any, roles: list[Any], is_first: bool) -> tuple[Any, list[Any]]:
        X = self._features(X, is_first, has_names=any(isinstance(role, str) for role in roles))
        for at, (role, name) in enumerate(
            zip(roles, ("y", "sample_weight", "base_margin"), strict=True)
        ):
            if role is None or isinstance(role, str):
                continue
            if np.ma.is_masked(role):
                raise InputError(f"{name} has masked values. Leave those rows out.")
            if at:
                role = np.full(X.shape[0], role) if np.isscalar(role) else role
                roles[at] = check_array(role, ensure_2d=False, dtype=np.float64, input_name=name)
            else:
                roles[at] = self._labels(column_or_1d(role, warn=True), is_first)
            check_consistent_length(X, roles[at])
            if _is_table(X):
                X, roles[at] = _with_column(X, name, roles[at])
        return X, roles

    def _features(self, X: Any, is_first: bool, has_names: bool = False) -> Any:
        """Tables are matched by name, and anything else by position."""
        X = _in_plain_form(X)
        if _is_table(X) and (is_first or hasattr(self, "feature_names_in_")):
            X = X if is_pandas(X) else pa.table(X)
            if is_first and not has_names:
                names = X.columns if is_pandas(X) else X.column_names
                self.feature_names_in_ = np.array([*map(str, names)], object)
                self.n_features_in_ = len(names)
            return X
        if not is_first and not hasattr(self, "n_features_in_"):
            raise InputError(
                "With paths or a store to fit on, eval_set must be of named columns too."
            )
        X = validate_data(self, X, reset=is_first, **_ARRAY_CHECKS)
        if not hasattr(self, "feature_names_in_"):
            return X
        dense = X if isinstance(X, np.ndarray) else X.toarray()
        return pa.table(list(dense.T), list(self.feature_names_in_))

    def _predict(self, X: Any, base_margin: Any = None, **options: Any) -> Array:
        check_is_fitted(self)
        if not is_stored(X) and not _is_path(X):
            X = self._features(X, is_first=False)
            if _is_table(X) and np.ndim(base_margin):
                X, base_margin = _with_column(X, "base_margin", np.asarray(base_margin))
        limits = {"memory_limit": self.memory_limit, "threads": self.n_jobs}
        return self.model_.predict(X, base_margin=base_margin, **limits, **options)  # type: ignore[arg-type]


@dataclass(eq=False, repr=False, kw_only=True)
class OOCBoostRegressor(RegressorMixin, _Booster):  # type: ignore[misc]
    __doc__ = f"""A scikit-learn regressor that takes the place of `XGBRegressor`.

    It also trains on Parquet files and stores that do not fit in memory. The default objective is
    "reg:squarederror". A parameter that is None takes its default.

    Parameters
    ----------
    {PARAMETERS}
    huber_slope : float, optional
        With "reg:pseudohubererror", the error at which the loss turns from squared to linear. The
        default is 1.
    quantile_alpha : float, optional
        The one quantile to predict. "reg:quantileerror" requires it.
    tweedie_variance_power : float, optional
        With "reg:tweedie", the power, from 1 to below 2. The default is 1.5.

    Attributes
    ----------
    {ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from ooc_boost.sklearn import OOCBoostRegressor
    >>> X = np.arange(100.0).reshape(100, 1)
    >>> y = np.where(X[:, 0] < 50, 10.0, 20.0)
    >>> regressor = OOCBoostRegressor(n_estimators=5, learning_rate=1).fit(X, y)
    >>> regressor.predict([[5], [95]]).round()
    array([10., 20.])
    """

    huber_slope: float | None = None
    quantile_alpha: float | None = None
    tweedie_variance_power: float | None = None

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the target of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Parquet paths or Store
            The rows, as for `fit`.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `Model.predict`. An array also works with a
            data frame.

        Returns
        -------
        numpy.ndarray
            The predictions, in the shape (rows,).

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostRegressor
        >>> regressor = OOCBoostRegressor(n_estimators=3, features=["age", "city"])
        >>> regressor.fit("events/", "price").predict("today.parquet").shape
        (200,)
        """
        return self._predict(X, base_margin).astype(np.float64)

    def _labels(self, y: Array, is_first: bool) -> Array:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _default_objective(self, store: Store) -> str:
        return "reg:squarederror"


@dataclass(eq=False, repr=False, kw_only=True)
class OOCBoostClassifier(ClassifierMixin, _Booster):  # type: ignore[misc]
    __doc__ = f"""A scikit-learn classifier that takes the place of `XGBClassifier`.

    It also trains on Parquet files and stores that do not fit in memory. The classes may be
    numbers, booleans or text. The default objective is "binary:logistic" for two classes, and
    "multi:softprob" for more. A parameter that is None takes its default.

    Parameters
    ----------
    {PARAMETERS}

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

    @property
    def classes_(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`."""
        check_is_fitted(self)
        return np.array(self.model_.classes) if self._classes is None else self._classes

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Parquet paths or Store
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
        X : array, sparse matrix, data frame, Parquet paths or Store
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
        shares = objective.inverse_link(margins.T.copy()).T.astype(np.float64)
        if shares.shape[1] == 1:
            shares = np.hstack([1 - shares, shares])
        is_trained = self._is_trained()
        probabilities = np.zeros((len(shares), len(is_trained)))
        probabilities[:, is_trained] = shares
        return probabilities

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Array:
        """Compute the raw margins of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Parquet paths or Store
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
        return margins[:, 1] - margins[:, 0] if margins.shape[1:] == (2,) else margins

    def _is_trained(self) -> Array:
        """For each of `classes_`, whether the model has it. It lacks any that had no weight."""
        classes = self.classes_
        own = self.model_.classes or []
        if len(own) == len(classes):
            return np.ones(len(classes), bool)
        return np.isin(classes if _are_large_numbers(classes) else self._stored(classes), own)

    def _begin(self, given: Any, initial: InitialModel | None) -> None:
        self._classes: Array | None = None
        if initial is None:
            return
        label = initial.content.label
        saved = np.array(label.class_values(initial.content.objective).to_pylist())
        if _are_large_numbers(saved):
            self._classes = saved
            initial.content = initial.content._replace(label=replace(label, classes=()))
        else:
            self._classes = getattr(given, "classes_", saved)

    def _finish(self, content: ModelContent) -> ModelContent:
        """If training saw the positions of large numbers, the model gets those numbers."""
        if self._classes is None or not _are_large_numbers(self._classes):
            return content
        positions = content.label.class_values(content.objective).to_pylist()
        kind = LabelKind.INTEGER if np.can_cast(self._classes.dtype, np.int64) else LabelKind.FLOAT
        spelled = tuple(str(int(number)) for number in self._classes[positions])
        return content._replace(label=replace(content.label, kind=kind, classes=spelled))

    def _labels(self, y: Array, is_first: bool) -> Array:
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        if is_first and self._classes is None:
            self._classes = np.unique(y)
            if len(self._classes) < 2:
                raise InputError("y has only one class, and a classifier needs two.")
        if self._classes is None:
            return y
        if unseen := set(np.unique(y).tolist()).difference(self._classes.tolist()):
            known = listing(self._classes.tolist())
            raise InputError(
                f"The classes {listing(sorted(unseen))} are not among the model's: {known}."
            )
        return self._stored(y)

    def _stored(self, y: Array) -> Array:
        """The classes themselves if a store can hold them, and otherwise their positions."""
        assert self._classes is not None
        is_plain = self._classes.dtype.kind in "biuf" or isinstance(self._classes[0], str)
        if is_plain and not _are_large_numbers(self._classes):
            return y
        return self._classes.searchsorted(y)

    def _default_objective(self, store: Store) -> str:
        labels = labels_of(weighted_rows(blocks_of(store)))
        count = len(labels.summary.classes) or len(labels.find_values())
        has_fractions = not labels.summary.whole and labels.summary.maximum <= 1
        return "multi:softprob" if count > 2 and not has_fractions else "binary:logistic"


def _are_large_numbers(classes: Array) -> bool:
    """Whether a store's float32 labels could merge them."""
    if classes.dtype.kind not in "iuf":
        return False
    return bool(np.abs(classes.astype(np.float64)).max() >= MAX_CLASS_VALUE)


def _validation_rows(entry: Any) -> _Rows:
    if is_stored(entry):
        return _Rows(entry)
    if not isinstance(entry, tuple | list) or not 1 <= len(entry) <= len(_Rows._fields):
        raise ParameterError("eval_set must be a list of stores or tuples, such as [(X, y)].")
    return _Rows(*entry)


def _is_path(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | os.PathLike)


def _in_plain_form(X: Any) -> Any:
    """Containers that scikit-learn's own checks would refuse, or strip of their masks."""
    if type(X).__name__ == "LazyFrame":
        return X.collect()
    X = table_or_matrix(X)
    if np.ma.isMaskedArray(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "US"):
        return np.ma.filled(X.astype(np.float64), np.nan)
    return X


def _is_table(X: Any) -> bool:
    return is_pandas(X) or hasattr(X, "__arrow_c_stream__")


def _with_column(table: Any, name: str, values: Array) -> tuple[Any, str]:
    """The table with one more column, which copies none of the others, and that column's name."""
    while name in map(str, table.columns if is_pandas(table) else table.column_names):
        name += "_"
    if not is_pandas(table):
        return table.append_column(name, pa.array(values)), name
    table = table.copy(deep=False)
    table.columns = [*map(str, table.columns)]  # With two levels, a name would be a whole group.
    table[name] = values
    return table, name
