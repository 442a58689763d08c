"""The sections that the estimators' docstrings share, indented to fit into them."""

PARAMETERS = """
    n_estimators : int, default 100
        The number of boosting rounds.
    objective : str, optional
        The name of the loss. A function is not accepted: use `ooc_boost.train` for that.
    eval_metric : str or list of str, optional
        The metrics for the validation sets. The default is the objective's.
    base_score : float, optional
        The starting prediction. The default is the constant with the lowest loss.
    tree_method : str, optional
        "hist" (the default), "approx" or "exact".
    learning_rate : float, list of float or callable, optional
        The factor that scales each leaf. The default is 0.3. A schedule is a list with a rate for
        each round, or a function of the round's number.
    max_depth : int, optional
        The greatest depth of a tree. The default is 6. With `max_leaves`, 0 means no limit.
    max_leaves : int, optional
        The most leaves in a tree. The default is 0, for no limit.
    grow_policy : str, optional
        Which splits get the `max_leaves`: the shallowest with "depthwise" (the default), or those
        that gain most with "lossguide".
    reg_lambda : float, optional
        The L2 penalty on leaf weights. The default is 1, or less if the hessians are small.
    reg_alpha : float, optional
        The L1 penalty on leaf weights. The default is 0.
    gamma : float, optional
        The least gain that a split must have. The default is 0.
    min_child_weight : float, optional
        The least sum of hessians in a child. The default is 1, or less if the hessians are small.
    max_delta_step : float, optional
        The limit on a leaf's weight before it is scaled, or 0 for none. The default is 4 /
        `learning_rate` for logistic and softmax objectives, 0.7 for Poisson, and otherwise 0.
    max_bin : int, optional
        The most bins for a numeric feature. The default is 256.
    sketch_eps : float, optional
        Use about 1 / `sketch_eps` bins, in place of `max_bin`.
    proposal : str, optional
        Whether "approx" proposes thresholds for each round ("global", the default) or for each node
        ("local").
    enable_bundle : bool, optional
        Whether sparse features may share a column of bins. It changes the speed, and not the model.
        The default is True.
    max_conflict_rate : float, optional
        The share of rows in which the features of a bundle may be set together. The default is 0.
    sampling_method : str, optional
        How a round's rows are drawn: "uniform" (the default), "gradient_based" or "goss".
    subsample : float, optional
        The share of the rows that a round sees. The default is 1. It does not go with "goss".
    top_rate, other_rate : float, optional
        With "goss", the share of the rows kept for their large gradients, and the share drawn from
        the rest. The defaults are 0.2 and 0.1.
    sample_rows : int or str, optional
        Grow the trees on samples of about this many rows, such as "20M", each of which serves many
        rounds. The default is all rows.
    resample_every : int, optional
        How many rounds each of those samples serves. The default is 25.
    colsample_bytree, colsample_bylevel, colsample_bynode : float, optional
        The shares of the features for a tree, a level and a node. Each is drawn from the one
        before. The defaults are 1.
    enable_categorical : bool, optional
        Accepted so that code written for XGBoost works. Categories are always on, so False is an
        error.
    max_cat_to_onehot : int, optional
        A feature with fewer categories than this is split one category against the rest. The
        default is 4.
    max_cat_threshold : int, optional
        A split lists fewer categories than this. The default is 64.
    max_categories : int or dict of str to int, optional
        How many of a column's most frequent categories native splits use, for all columns or by
        name. The others count as missing. The default is 4,096. Giving it asks for native splits.
    category_encoding : str or dict of str to str, optional
        "auto" (the default) gives a column of many categories their label rates, out of fold.
        "native" splits on sets of categories as XGBoost does, and "rates" always gives rates.
    time_encoding : str, optional
        "auto" (the default) gives a timestamp's time of day and weekday, and treats later times by
        whether the label has a trend. "latest" always gives those the latest level. "native" gives
        only the seconds since 1970.
    max_rates : int, optional
        The most label rates that the model keeps, over all its columns. The default is 500,000.
    monotone_constraints : dict or tuple, optional
        1 for a feature with which the margin may only rise, and -1 for one with which it may only
        fall. Give them by name, or one for each feature with 0 for no constraint.
    interaction_constraints : list of lists, optional
        Sets of features, by name or position. The features on a tree's path all come from one set.
    scale_pos_weight : float, optional
        With a logistic objective and two classes, the factor on the weights of the second. The
        default is 1.
    random_state : int or numpy.random.RandomState, optional
        The seed of all sampling. The default is 0, so a fit is repeatable without one.
    n_jobs : int, optional
        The most threads to use. The default is every core that the process may use.
    verbosity : int, optional
        0 hides the scores and notices of training. The default is 1.
    early_stopping_rounds : int, optional
        Stop after this many rounds without a better score, and cut the model at the best round. It
        needs `valid_fraction`, or `eval_set` in `fit`.
    valid_fraction : float, optional
        Hold out about this share of the rows, as a last validation set named "valid".
    callbacks : list of ooc_boost.TrainingCallback, optional
        Hooks to call before and after the training and each round.
    features : list of str, optional
        Train on only these columns. An array's columns are named `f0`, `f1` and so on.
    exclude : list of str, optional
        Columns that are not to be features.
    categorical : list of str, optional
        Features to treat as categories although they are not text. A store must have been built
        with them as categories.
    drop_missing_labels : bool, default False
        If `y` names a column, skip the rows in which it is null or not finite.
    importance_type : str, default "gain"
        What `feature_importances_` measures: any type that `Model.get_score` takes.
    memory_limit : int or str, optional
        The most memory that fitting or predicting may add to the process, in bytes or as a size
        such as "2GiB". The default is half of the available memory.
    scratch : str or path, optional
        An existing folder for the temporary stores and files of `fit`, as for `ooc_boost.train`.
""".strip()
ATTRIBUTES = """
    model_ : ooc_boost.Model
        The fitted model.
    evals_result_ : dict
        The validation scores, as `evals_result_[set_name][metric][round]`.
    best_iteration_, best_score_ : number or None
        The round that early stopping chose, counted from 0, and its score.
    n_features_in_ : int
        The number of columns of `X`, including those that `features` or `exclude` leave out. A
        column that is named as `y`, `sample_weight` or `base_margin` does not count. After a fit on
        paths or a store, it is the number of the model's features.
    feature_names_in_ : numpy.ndarray
        The names of those columns. It is not set by a fit on a matrix.
""".strip()
