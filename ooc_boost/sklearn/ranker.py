"""The ranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ooc_storage import group_bounds, is_pandas
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError

from ..objectives.base import Objective
from ..store import Store, is_stored
from .base import BoostingEstimator
from .docstrings import ATTRIBUTES, PARAMETERS
from .extra import check_array, check_is_fitted, column_or_1d
from .inputs import Dataset, in_plain_form, is_path, is_table, validation_datasets

_QID = "qid"  # As in XGBoost, a data frame's column of this name has the query ids.


@dataclass(eq=False, repr=False, kw_only=True)
class OOCBoostRanker(BoostingEstimator):
    __doc__ = f"""A scikit-learn ranker that takes the place of `XGBRanker`.

    It also trains on files and stores that do not fit in memory. The default objective is
    "rank:ndcg". A parameter that is None takes its default.

    Parameters
    ----------
    {PARAMETERS}
    lambdarank_num_pair_per_sample : int, optional
        A pair must have one of this many top rows of its query. The default is 32.
    lambdarank_normalization, lambdarank_score_normalization : bool, optional
        Whether to scale a query's gradients by their total, and a pair's by the distance between
        its scores. The defaults are True.
    ndcg_exp_gain : bool, optional
        Whether a row's gain is 2 ** label - 1 (the default), or else the label.

    Attributes
    ----------
    {ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from ooc_boost.sklearn import OOCBoostRanker
    >>> X = np.arange(200.0).reshape(200, 1) % 4
    >>> ranker = OOCBoostRanker(n_estimators=5).fit(X, X[:, 0], qid=np.arange(200) // 4)
    >>> ranker.predict([[0], [3]]).argmax()
    np.int64(1)
    """

    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool | None = None
    lambdarank_score_normalization: bool | None = None
    ndcg_exp_gain: bool | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        eval_group: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        init_model: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """Train the model. The rows of each query must be consecutive.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The training rows. A store has its own labels and queries.
        y : array or str, optional
            Each row's relevance, or the name of its column.
        sample_weight : array or str, optional
            A weight for each query, or for each row if those of a query are the same.
        qid : array or str, optional
            Each row's query id, or the name of its column. The default is a data frame's column
            "qid".
        group : array, optional
            The number of rows in each query, in place of `qid`.
        base_margin, eval_set : optional
            As for the other estimators.
        eval_qid, eval_group : list, optional
            The validation sets' queries, with an item for each set. If `qid` is a column's name,
            that is their default.
        sample_weight_eval_set, base_margin_eval_set, init_model, verbose : optional
            As for the other estimators.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostRanker
        >>> ranker = OOCBoostRanker(n_estimators=3, objective="rank:map", exclude=["id"])
        >>> ranker.fit("events/", "clicked", qid="day").predict("today.parquet").shape
        (200,)
        """
        if eval_group is not None and eval_qid is None:
            eval_qid = [_query_ids(None, sizes) for sizes in eval_group]
        elif eval_group is not None:
            raise InputError("eval_qid and eval_group say the same. Give only one.")
        validation_sets = validation_datasets(
            eval_set,
            sample_weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
            qid=("eval_qid or eval_group", eval_qid),
        )
        column = qid if isinstance(qid, str) else None
        training_set = Dataset(X, y, sample_weight, base_margin, _query_ids(qid, group))
        return self._fit(
            _with_queries(training_set, column),
            [_with_queries(dataset, column) for dataset in validation_sets],
            init_model,
            verbose,
        )

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Score each row. Within a query, a higher score comes first.

        Parameters
        ----------
        X : array, sparse matrix, data frame, paths or Store
            The rows, as for `fit`.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `Model.predict`.

        Returns
        -------
        numpy.ndarray
            The scores, in the shape (rows,).

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostRanker
        >>> ranker = OOCBoostRanker(n_estimators=3, exclude=["id"])
        >>> ranker.fit("events/", "clicked", qid="day").predict("today.parquet").dtype
        dtype('float64')
        """
        return self._predict(X, base_margin).astype(np.float64)

    def score(self, X: Any, y: Any = None, *, qid: Any = None, group: Any = None) -> float:
        """Measure the ranking, by the last `eval_metric` or else by the objective's metric.

        Parameters
        ----------
        X, y, qid, group : data and its targets
            The rows, their relevance and their queries, as for `fit`. A column that is not named
            defaults to that of training.

        Returns
        -------
        float
            The mean score of the queries.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostRanker
        >>> ranker = OOCBoostRanker(n_estimators=3, exclude=["id"])
        >>> ranker.fit("events/", "clicked", qid="day").score("holdout/") > 0.5
        True
        """
        check_is_fitted(self)
        dataset = Dataset(X, y, qid=_query_ids(qid, group))
        if not is_stored(X) and not is_path(X):
            dataset = self._check_in_memory(dataset, is_training=False)
        scores = self.model_.evaluate(
            dataset.X,
            self.eval_metric,
            label=dataset.y,
            group=dataset.qid,
            memory_limit=self.memory_limit,
            threads=self.n_jobs,
        )
        return list(scores.values())[-1]

    def _check_labels(self, y: Any, is_training: bool) -> Array:
        return check_array(column_or_1d(y), ensure_2d=False, dtype=np.float64, input_name="y")

    def _default_objective(self, store: Store) -> str:
        return "rank:ndcg"

    def _can_have(self, objective: type[Objective]) -> bool:
        return objective.by_group


def _query_ids(qid: Any, sizes: Any) -> Any:
    """Return `qid`, or ids for queries of the given `sizes`."""
    if sizes is None:
        return qid
    if qid is not None:
        raise InputError("qid and group say the same. Give only one.")
    sizes = np.asarray(sizes)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise InputError("group must be the number of rows in each query. For their ids, use qid.")
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.intp))


def _with_queries(dataset: Dataset, column: str | None) -> Dataset:
    """Fill in a set's query ids from `column` or "qid", and give each row its query's weight."""
    if is_stored(dataset.X):
        return dataset
    X = dataset.X if is_path(dataset.X) else in_plain_form(dataset.X)
    names = getattr(X, "column_names", getattr(X, "columns", ())) if is_table(X) else ()
    qid = dataset.qid
    if qid is None:
        qid = column or (_QID if _QID in names else None)
    if qid is None:
        raise InputError("A ranker needs qid or group, and eval_qid or eval_group for eval_set.")

    if _QID in names and not isinstance(qid, str):  # Otherwise the ids would be a feature.
        X = X.drop(columns=_QID) if is_pandas(X) else pa.table(X).drop_columns(_QID)

    weights = dataset.sample_weight
    if np.ndim(weights) == 1 and not is_path(X):
        sizes = np.diff(group_bounds(np.asarray(X[qid] if isinstance(qid, str) else qid)))
        if len(weights) == len(sizes):
            weights = np.repeat(np.asarray(weights), sizes)
    return dataset._replace(X=X, qid=qid, sample_weight=weights)
