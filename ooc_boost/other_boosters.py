"""What ooc-boost calls the parameters, objectives and metrics of LightGBM and CatBoost.

The names are not taken as aliases, since many differ in their unit, default or effect.
"""

# For each piece of advice, the other boosters' names that it is for.
_PARAMETERS = {
    "max_leaves, with grow_policy=lossguide and max_depth=0": "num_leaves num_leaf max_leaf",
    "max_depth": "depth",
    "learning_rate": "shrinkage_rate",
    "the argument num_boost_round (--rounds, or an estimator's n_estimators)": "iterations "
    "num_iterations num_trees num_rounds",
    "the argument early_stopping_rounds": "early_stopping_round early_stopping od_wait od_type "
    "use_best_model first_metric_only",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian min_hessian",
    "min_child_weight, which counts hessians and not rows": "min_data_in_leaf min_data "
    "min_child_samples",
    "reg_lambda": "lambda_l2 l2_leaf_reg",
    "reg_alpha": "lambda_l1",
    "gamma": "min_gain_to_split min_split_gain",
    "max_delta_step": "max_leaf_output poisson_max_delta_step",
    "subsample": "bagging_fraction sub_row",
    "subsample, which draws new rows in every round": "bagging_freq subsample_freq",
    "sampling_method": "bootstrap_type bagging_temperature data_sample_strategy",
    "sampling_method=goss, if you want that. There is only one booster": "boosting boosting_type",
    "colsample_bytree": "feature_fraction sub_feature",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode",
    "max_bin": "border_count max_bins",
    "max_cat_to_onehot": "one_hot_max_size",
    "category_encoding": "simple_ctr max_ctr_complexity cat_smooth cat_l2 min_data_per_group",
    "the argument categorical (--categorical)": "categorical_feature categorical_column "
    "cat_features",
    "the argument exclude (--exclude)": "ignore_column ignored_features",
    "class_weight": "class_weights",
    "class_weight=balanced": "is_unbalance auto_class_weights",
    "objective": "loss_function application",
    "eval_metric": "metric metrics custom_loss",
    "num_class": "num_classes classes_count",
    "base_score": "boost_from_average",
    "monotone_constraints": "monotone_constraint",
    "lambdarank_num_pair_per_sample": "lambdarank_truncation_level",
    "a metric such as ndcg@10": "eval_at ndcg_eval_at",
    "seed": "random_seed bagging_seed feature_fraction_seed",
    "nthread": "num_threads thread_count",
    "verbosity": "verbose logging_level",
    "the argument memory_limit (--memory-limit)": "used_ram_limit histogram_pool_size",
}
_OBJECTIVES = {
    "reg:squarederror": "regression regression_l2 l2 mse RMSE MultiRMSE",
    "reg:absoluteerror": "regression_l1 l1 mae MAE",
    "reg:pseudohubererror": "huber Huber",
    "reg:quantileerror, with quantile_alpha": "quantile Quantile MultiQuantile",
    "count:poisson": "poisson Poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie Tweedie",
    "reg:logistic": "cross_entropy CrossEntropy",
    "binary:logistic": "binary Logloss MultiLogloss",
    "multi:softprob": "multiclass MultiClass",
    "rank:ndcg": "lambdarank LambdaMart YetiRank",
    "rank:pairwise": "PairLogit",
    "survival:aft": "SurvivalAft",
}
_METRICS = {
    "rmse": "l2 mse RMSE",
    "mae": "l1 MAE",
    "logloss": "binary_logloss Logloss",
    "error": "binary_error Accuracy",
    "auc": "AUC",
    "aucpr": "average_precision PRAUC",
    "mlogloss": "multi_logloss MultiClass",
    "merror": "multi_error",
    "poisson-nloglik": "poisson Poisson",
    "ndcg": "NDCG",
}


def parameter_hint(name: object) -> str:
    """Return a sentence, with a leading space, on what to use for another booster's parameter."""
    return _hint(name, _PARAMETERS)


def objective_hint(name: str) -> str:
    """Do the same for an objective. CatBoost's options after a colon are ignored."""
    return _hint(name.partition(":")[0] if "=" in name else name, _OBJECTIVES)


def metric_hint(name: str) -> str:
    """Do the same for a metric."""
    return _hint(name, _METRICS)


def _hint(name: object, table: dict[str, str]) -> str:
    for ours, theirs in table.items():
        if name in theirs.split():
            return f" That is a name from LightGBM or CatBoost. Use {ours}."
    return ""
