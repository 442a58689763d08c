"""What all the estimators do: turn their input into stores, train, and predict."""

import os
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ooc_storage import FeatureKind, is_pandas, label_names, names_in
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.runtime.resources import Resources

from ..api import train
from ..ensemble.content import ModelContent
from ..ensemble.labels import roles_in
from ..model.model import Model, content_of
from ..objectives.base import Objective
from ..objectives.registry import objective_named
from ..store import Store, blocks_of, build_store, is_stored, open_store
from ..training.callbacks import History
from ..training.init_model import InitialModel
from .extra import (
    ClassifierMixin,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from .inputs import (
    Dataset,
    column_names,
    in_plain_form,
    is_path,
    is_table,
    validation_datasets,
    with_column,
    with_columns,
)
from .parameters import EstimatorParameters


class BoostingEstimator(EstimatorParameters):
    """The base of the estimators. A subclass checks the labels and chooses the objective."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        init_model: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """Train the model. Anything but a store is first built into a temporary one.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The training rows. A store may also be given by its path.
        y : array or str, optional
            The labels: an array if `X` is in memory, or a column's name if `X` is paths or
            a data frame. A regressor also takes several, as a matrix or a list of names. A store
            has its own, so leave out this and the next two for one.
        sample_weight : array or str, optional
            The row weights, given in the same way as `y`.
        base_margin : array or str, optional
            Offsets that are added to each row's margin, given in the same way as `y`.
        eval_set : list, optional
            Validation sets, which are named "validation_0", "validation_1" and so on. Each is a
            store, or a tuple `(X, y)` that may go on with weights and base margins.
        sample_weight_eval_set, base_margin_eval_set : list, optional
            The validation sets' weights and base margins, with an item for each set.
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
        validation_sets = validation_datasets(
            eval_set,
            sample_weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
        )
        training_set = Dataset(X, y, sample_weight, base_margin)
        return self._fit(training_set, validation_sets, init_model, verbose)

    def _fit(
        self,
        training_set: Dataset,
        validation_sets: list[Dataset],
        init_model: Any,
        verbose: bool | int,
    ) -> Self:
        if init_model is self:
            init_model = copy(self)  # Its fitted attributes are about to be deleted.
        self._forget_fit()
        resources = Resources.resolve(self.memory_limit, None, self.scratch)
        initial = None if init_model is None else InitialModel(init_model, resources)
        self._begin_fit(init_model, initial)

        history: History = {}
        with resources.scratch_folder() as folder:
            store = self._to_store(training_set, folder / "train", training_store=None)
            if hasattr(self, "feature_names_in_"):
                self._drop_target_names(store)
            evals = []
            for number, dataset in enumerate(validation_sets):
                name = f"validation_{number}"
                evals.append((self._to_store(dataset, folder / name, training_store=store), name))
            model = train(
                self._training_params(store, initial),
                store,
                self.n_estimators,
                evals=evals,
                evals_result=history,
                verbose_eval=verbose,
                init_model=initial,
                early_stopping_rounds=self.early_stopping_rounds,
                valid_fraction=self.valid_fraction,
                callbacks=self.callbacks,
                memory_limit=self.memory_limit,
                scratch=self.scratch,
                # A temporary store was built with only the chosen features.
                features=self.features if is_stored(training_set.X) else None,
                exclude=self.exclude if is_stored(training_set.X) else None,
            )
            content = self._finish_fit(content_of(model), store)

        self.model_ = Model(content)
        self.model_.best_iteration = model.best_iteration
        self.model_.best_score = model.best_score
        if not hasattr(self, "n_features_in_"):  # The fit was on paths or a store.
            self._set_input_names(model.feature_names)
        self.evals_result_ = history
        self.best_iteration_ = model.best_iteration
        self.best_score_ = model.best_score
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
        values = np.array(list(by_column.values()))
        return values / (values.sum() or 1)

    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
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
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _begin_fit(self, init_model: Any, initial: InitialModel | None) -> None:
        """Run before any data is read. `initial` is the loaded form of `init_model`."""

    def _finish_fit(self, content: ModelContent, store: Store) -> ModelContent:
        """Run after training on `store`, and return the content of `model_`."""
        return content

    def _names_columns(self, target: Any) -> bool:
        """Whether a target is given by name, and not as values."""
        return isinstance(target, str)

    def _check_labels(self, y: Any, is_training: bool) -> Array:
        """Check an array of labels, and return them as they are to be stored."""
        raise NotImplementedError

    def _default_objective(self, store: Store) -> str:
        """Name the objective to train `store` with, if none is given."""
        raise NotImplementedError

    def _can_have(self, objective: type[Objective]) -> bool:
        """Whether the objective suits this kind of estimator."""
        return objective.is_classifier == isinstance(self, ClassifierMixin)

    def _forget_fit(self) -> None:
        """Delete the fitted attributes, whose names end in an underscore."""
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                delattr(self, name)

    @property
    def _input_names(self) -> list[str]:
        """The names of the input columns. A matrix's are f0, f1 and so on."""
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"f{position}" for position in range(self.n_features_in_)]

    def _set_input_names(self, names: list[str]) -> None:
        self.feature_names_in_: Array = np.array(names, object)
        self.n_features_in_: int = len(names)

    def _drop_target_names(self, store: Store) -> None:
        """Stop counting the training table's label, weight and base margin as input columns.

        A base margin stays if it is also a feature of `store`, which was built from that table.
        """
        label, *others = roles_in(blocks_of(store))
        targets = {*label_names(label), *others} - set(store.feature_names)
        self._set_input_names([name for name in self._input_names if name not in targets])

    def _training_params(self, store: Store, initial: InitialModel | None) -> dict[str, Any]:
        """Return the booster's parameters, with an objective that suits this estimator."""
        params = self._booster_params()
        if initial is None:
            params.setdefault("objective", self._default_objective(store))
        else:
            params.setdefault("objective", initial.content.objective.name)
        objective = params["objective"]
        if not self._can_have(objective_named(objective)):
            raise ParameterError(f"{type(self).__name__} cannot have the objective {objective}.")
        return params

    def _to_store(self, dataset: Dataset, path: Path, training_store: Store | None) -> Store:
        """Open `dataset` if it is a store, and otherwise build one from it at `path`.

        A validation set gets the features of `training_store`. For the training set, that is None.
        """
        if is_stored(dataset.X):
            return self._open_store(dataset)
        if dataset.y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not is_path(dataset.X):
            dataset = self._check_in_memory(dataset, is_training=training_store is None)
        return build_store(
            dataset.X,
            path,
            label=dataset.y,
            weight=dataset.sample_weight,
            base_margin=dataset.base_margin,
            group=dataset.qid,
            features=self.features if training_store is None else training_store.feature_names,
            exclude=self.exclude if training_store is None else None,
            categorical=self.categorical,
            drop_missing_labels=self.drop_missing_labels,
            memory_limit=self.memory_limit,
            threads=self.n_jobs,
            scratch=self.scratch,
        )

    def _open_store(self, dataset: Dataset) -> Store:
        """Open a store, and refuse the arguments that could only apply to building one."""
        X, *targets = dataset
        if any(target is not None for target in targets):
            raise InputError("A store has its own labels, weights, base margins and groups.")
        store = X if isinstance(X, Store) else open_store(X)
        kinds = blocks_of(store).manifest.kinds
        for name in names_in(self.categorical):
            if kinds.get(name) is not FeatureKind.CATEGORY:
                raise InputError(
                    f"{name!r} is not categorical in the store. Build it with categorical=."
                )
        return store

    def _check_in_memory(self, dataset: Dataset, is_training: bool) -> Dataset:
        """Check a matrix or a table and its targets, and return them as `build_store` takes them.

        Beside a table, `build_store` takes only names, so each array becomes one of its columns.
        """
        targets = dataset._asdict()
        X = targets.pop("X")
        X = self._check_features(X, is_training)
        for name, values in targets.items():
            if values is None or self._names_columns(values):
                continue
            if np.ma.is_masked(values):
                raise InputError(f"{name} has masked values. Leave those rows out.")
            if name == "y":
                values = self._check_labels(values, is_training)
            elif name == "qid":
                values = column_or_1d(values)
            else:
                if np.isscalar(values):
                    values = np.full(X.shape[0], values)
                values = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
            check_consistent_length(X, values)
            if is_table(X):
                X, targets[name] = with_columns(X, name, values)
            else:
                targets[name] = values
        return Dataset(X, **targets)

    def _check_features(self, X: Any, is_training: bool) -> Any:
        """Check a matrix or a table against the training set's columns, or record those.

        If both it and the training set have names, columns are matched by name, and otherwise by
        position. Returns a pandas frame, an Arrow table or a matrix.
        """
        X = in_plain_form(X)
        if is_table(X) and (is_training or hasattr(self, "feature_names_in_")):
            table = X if is_pandas(X) else pa.table(X)
            if is_training:
                self._set_input_names(column_names(table))
            return table
        if not is_training and not hasattr(self, "n_features_in_"):
            raise InputError(
                "With paths or a store to fit on, eval_set must be of named columns too."
            )
        X = validate_data(
            self, X, reset=is_training, accept_sparse=["csr", "csc"], ensure_all_finite=False
        )
        if not hasattr(self, "feature_names_in_"):
            return X
        # The model finds its features by name, so the matrix's columns need their names.
        dense = X if isinstance(X, np.ndarray) else X.toarray()
        return pa.table(list(dense.T), list(self.feature_names_in_))

    def _predict(self, X: Any, base_margin: Any = None, **options: Any) -> Array:
        """Check `X`, and call `Model.predict` with `options`."""
        check_is_fitted(self)
        if not is_stored(X) and not is_path(X):
            X = self._check_features(X, is_training=False)
            if is_table(X) and np.ndim(base_margin) > 0:
                X, base_margin = with_column(X, "base_margin", np.asarray(base_margin))
        return self.model_.predict(
            X,
            base_margin=base_margin,
            memory_limit=self.memory_limit,
            threads=self.n_jobs,
            **options,
        )
