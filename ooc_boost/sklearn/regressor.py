"""The regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_storage import as_one_name
from ooc_storage.arrays import Array

from ..store import Store
from .base import BoostingEstimator
from .docstrings import ATTRIBUTES, PARAMETERS
from .extra import RegressorMixin, check_array


@dataclass(eq=False, repr=False, kw_only=True)
class OOCBoostRegressor(RegressorMixin, BoostingEstimator):  # type: ignore[misc]
    __doc__ = f"""A scikit-learn regressor that takes the place of `XGBRegressor`.

    It also trains on files and stores that do not fit in memory. The default objective is
    "reg:squarederror". A parameter that is None takes its default.

    Parameters
    ----------
    {PARAMETERS}
    huber_slope : float, optional
        With "reg:pseudohubererror", the error at which the loss turns from squared to linear. The
        default is 1.
    quantile_alpha : float or list of float, optional
        The quantile to predict, or several in rising order. "reg:quantileerror" requires it.
    tweedie_variance_power : float, optional
        With "reg:tweedie", the power, from 1 to below 2. The default is 1.5.
    aft_loss_distribution : str, optional
        With "survival:aft", the noise: "normal" (the default), "logistic" or "extreme". `y` is
        then two columns, with the lower and the upper bound of each time.
    aft_loss_distribution_scale : float, optional
        The scale of that noise. The default is 1.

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
    quantile_alpha: Any = None
    tweedie_variance_power: float | None = None
    aft_loss_distribution: str | None = None
    aft_loss_distribution_scale: float | None = None

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the target of each row.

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
            The predictions, in the shape (rows,), or (rows, outputs) for several labels or
            quantiles.

        Examples
        --------
        >>> from ooc_boost.sklearn import OOCBoostRegressor
        >>> regressor = OOCBoostRegressor(n_estimators=3, features=["age", "city"])
        >>> regressor.fit("events/", "price").predict("today.parquet").shape
        (200,)
        """
        return self._predict(X, base_margin).astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _names_columns(self, target: Any) -> bool:
        return isinstance(as_one_name(target), str)

    def _check_labels(self, y: Any, is_training: bool) -> Array:
        """An infinity among several labels may be a bound, which training decides."""
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
        if y.ndim == 2 and y.shape[1] > 1:
            return y
        return check_array(y.ravel(), ensure_2d=False, input_name="y")

    def _default_objective(self, store: Store) -> str:
        return "reg:squarederror"
