"""Estimators for scikit-learn, with the parameters of XGBoost's."""

from .classifier import OOCBoostClassifier
from .ranker import OOCBoostRanker
from .regressor import OOCBoostRegressor

__all__ = ["OOCBoostClassifier", "OOCBoostRanker", "OOCBoostRegressor"]

# A pickle names its class's module. Users keep pickles, so they must name this public one.
OOCBoostClassifier.__module__ = __name__
OOCBoostRanker.__module__ = __name__
OOCBoostRegressor.__module__ = __name__
