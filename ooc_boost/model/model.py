"""The public face of a trained model."""

import operator
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from ooc_storage import (
    Roles,
    are_few_rows,
    base_margin_from,
    comparisons,
    is_sparse,
    keeps_cluster_alive,
    resources_with,
)
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.fs.local import PathLike
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources, check_threads

from ..encoders.rates import Rates
from ..encoders.times import Calendar
from ..ensemble.content import FORMAT_VERSION, ModelContent
from ..ensemble.node_table import node_table
from ..features.base import Feature
from ..predict import scoring, transforming
from ..predict.batches import open_data
from ..predict.evaluation import evaluate
from ..predict.explainer import importances
from ..predict.explanation import explanation
from ..predict.few_rows import FewRowReader, FewRows
from ..predict.output import write_predictions
from . import conversions
from .loading import parse_model
from .saving import announce_misreadings, json_pieces, write_model


class Model:
    """Trained boosted trees. It takes the place of XGBoost's `Booster`.

    Get one from `train` or `load_model`, and do not call the class itself. A model can be pickled.

    Attributes
    ----------
    best_iteration : int or None
        The round that early stopping chose, which is the model's last. It counts from 0, and
        includes the rounds of any `init_model`. It is None without early stopping, and after
        `load_model`.
    best_score : float or None
        The score that early stopping saw at that round.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> store = ob.open_store("events.store")
    >>> model = ob.train({"objective": "binary:logistic"}, store, 5)
    >>> model.feature_names, model.classes
    (['price', 'age', 'city'], [False, True])
    """

    # Laying the trees out takes far longer than predicting a row, so it is done once.
    _last_reader: FewRowReader | None = None

    def __init__(self, content: ModelContent, /) -> None:
        if not isinstance(content, ModelContent):
            raise ParameterError("A Model comes from train or load_model, and not from Model().")
        self._content = content
        # Set by early stopping, and not saved: the model ends at the best round anyway.
        self.best_iteration: int | None = None
        self.best_score: float | None = None

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns that the model reads, in its order."""
        return [column.name for column in self._content.columns]

    @property
    def classes(self) -> list[Any] | None:
        """A classifier's classes, in the order of its probabilities. Other models have None."""
        label = self._content.label
        objective = self._content.objective
        return list(label.class_values(objective).to_pylist()) if objective.is_classifier else None

    def num_boosted_rounds(self) -> int:
        """Count the model's rounds.

        Returns
        -------
        int
            The number of rounds. Each has one tree for each of the model's outputs.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> ob.load_model("model.json").num_boosted_rounds()
        5
        """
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
        where: Any = None,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> Array:
        """Predict each row, and return an array as XGBoost's `Booster.predict` does.

        The result is held in memory. If it would not fit, use `predict_to_parquet`. Any number of
        threads may call this at once. A few rows in memory are scored at once in the calling
        thread, unless `memory_limit` is given.

        Parameters
        ----------
        data : Store, path or source
            The rows: a store, its path, or any source that `build_store` takes. A dict is one row,
            and a list of dicts several. Columns are matched to the model's features by name.
        output_margin : bool, default False
            Return the raw margins, without turning them into probabilities or the like.
        pred_leaf : bool, default False
            Return the number of the leaf that each row reaches in each tree.
        pred_contribs : bool, default False
            Return each feature's exact TreeSHAP value, and last the bias. They add up to the row's
            margin. This cannot be combined with `pred_leaf`.
        base_margin : str, float or array, optional
            The margin that each row starts from: a column's name, one number for all rows or, if
            `data` is a matrix, an array. The default is the column that the model was trained with,
            if any. A model of several outputs takes none.
        iteration_range : (int, int), default (0, 0)
            Use the rounds from the first number up to, but not including, the second. An end of 0
            means all the remaining rounds.
        strict_shape : bool, default False
            Keep the axes of length 1, so that all models give the same number of dimensions.
        validate_features : bool, default True
            Accepted so that calls written for XGBoost work. Features are always checked, so False
            is an error.
        where : condition or list of conditions, optional
            Score only the rows that meet every condition, as for `Store.filter`. Of a source, they
            may name any column.
        memory_limit : int or str, optional
            The most memory that the call may add to the process, in bytes or as a size such as
            "2GiB". The default is half of the available memory. The result does not count towards
            it.
        threads : int, optional
            The most threads to use. The default is every core that the process may use.

        Returns
        -------
        numpy.ndarray
            The rows' results, in the order of `data`. The shape is (rows,), or (rows, outputs) if
            the model has an output for each class, label or quantile. With `pred_leaf` it is
            (rows, trees), or (rows,) for one tree. With `pred_contribs` it is (rows, features + 1),
            or (rows, outputs, features + 1). The objective `multi:softmax` predicts a numeric class
            itself, and a text class's position in `classes`.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> model = ob.load_model("model.json")
        >>> model.predict("today.parquet").shape
        (200,)
        >>> model.predict({"price": 9.5, "age": None, "city": "Oslo"}).shape
        (1,)
        >>> model.predict("today.parquet", pred_contribs=True).shape
        (200, 4)
        >>> model.predict("today.parquet", pred_leaf=True, iteration_range=(0, 2)).shape
        (200, 2)
        """
        if not validate_features:
            raise ParameterError("Features are always matched by name, and so always validated.")
        if pred_leaf and pred_contribs:
            raise ParameterError("pred_leaf and pred_contribs give different things. Ask for one.")
        outputs = self._content.objective.outputs
        if pred_leaf and outputs == 1:
            base_margin = 0
        scorer: scoring.Scorer | FewRows
        if memory_limit is None and where is None and are_few_rows(data):
            check_threads(threads)
            scorer = self._few_row_reader(iteration_range).read(data, base_margin)
        else:
            resources = Resources.resolve(memory_limit, threads)
            scorer = self._scorer(data, base_margin, iteration_range, where, resources)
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
        where: Any = None,
        base_margin: Any = None,
        iteration_range: tuple[int, int] = (0, 0),
        memory_limit: int | str | None = None,
        threads: int | None = None,
        client: Any = None,
    ) -> int:
        """Stream predictions to a Parquet file, with one row for each input row, in order.

        The file has the `keep` columns and then `prediction`. With two classes, that is the
        probability of the second. With more, there is a `probability_<class>` for each class
        instead. A classifier also writes `predicted_class`. A model of several labels or quantiles
        writes only a `prediction_<label>` or `prediction_<quantile>` for each.

        Parameters
        ----------
        data : Store, path or source
            The rows: a store, its path, or any source that `build_store` takes. Columns are matched
            to the model's features by name.
        path : str or path
            The local file to write. An existing one is replaced once the new one is complete. With
            `client`, this is a folder of parts, and may be an `s3://` URL.
        keep : list of str, optional
            Columns to copy from `data`, such as an id. They cannot be copied from a store.
        contributions : bool, default False
            Also write the TreeSHAP values, as `contribution_<feature>` and `bias`. A softmax model
            writes `contribution_<class>_<feature>` and `bias_<class>`, and likewise any other model
            of several outputs.
        where : condition or list of conditions, optional
            Score only the rows that meet every condition, as for `Store.filter`. Of a source, they
            may name any column.
        base_margin : str, float or array, optional
            The margin that each row starts from: a column's name, one number for all rows or, if
            `data` is a matrix, an array. The default is the column that the model was trained with,
            if any. A model of several outputs takes none.
        iteration_range : (int, int), default (0, 0)
            Use the rounds from the first number up to, but not including, the second. An end of 0
            means all the remaining rounds.
        memory_limit : int or str, optional
            The most memory that the call may add to the process, in bytes or as a size such as
            "2GiB". The default is half of the available memory.
        threads : int, optional
            The most threads to use. The default is every core that the process may use.
        client : distributed.Client, optional
            Predict on this Dask cluster, from Parquet files or a store. `memory_limit` and
            `threads` then apply to each worker.

        Returns
        -------
        int
            The number of rows written.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> import pyarrow.parquet as pq
        >>> model = ob.load_model("model.json")
        >>> model.predict_to_parquet("today.parquet", "scores.parquet", keep=["id"])
        200
        >>> pq.read_schema("scores.parquet").names
        ['id', 'prediction', 'predicted_class']
        """
        resources = resources_with(client, memory_limit, threads)
        scorer = self._scorer(data, base_margin, iteration_range, where, resources)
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
        exposure: Any = None,
        drop_missing_labels: bool = False,
        where: Any = None,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> dict[str, float]:
        """Stream labelled rows through the model, and compute metrics on them.

        For a store, `label` and `weight` can name the columns that it keeps. By default it uses
        those of training if it keeps them, and otherwise its own.

        Parameters
        ----------
        data : Store, path or source
            The rows: a store, its path, or any source that `build_store` takes. Columns are matched
            to the model's features by name.
        metrics : list of str, optional
            Names such as "auc" or "rmse". The default is the objective's metric, whatever
            `eval_metric` was in training.
        label : str or array, optional
            The column of labels, or a condition such as "delay>15". The default is the one that the
            model was trained with. A matrix needs an array.
        weight : str or array, optional
            The column of row weights, or an array for a matrix. The default is the column that the
            model was trained with, if `data` has it.
        group : str or array, optional
            The column of query ids for ranking metrics, or an array for a matrix. The default is
            the column that the model was trained with.
        base_margin : str, float or array, optional
            The margin that each row starts from, as for `predict`.
        exposure : str or array, optional
            A column whose logarithm is that margin.
        drop_missing_labels : bool, default False
            Skip the rows whose label is null or not finite. Otherwise such a row is an error.
        where : condition or list of conditions, optional
            Score only the rows that meet every condition, as for `Store.filter`. Of a source, they
            may name any column.
        memory_limit : int or str, optional
            The most memory that the call may add to the process, in bytes or as a size such as
            "2GiB". The default is half of the available memory.
        threads : int, optional
            The most threads to use. The default is every core that the process may use.

        Returns
        -------
        dict of str to float
            Each metric's score, by name.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> model = ob.load_model("model.json")
        >>> scores = model.evaluate("holdout/", ["auc", "logloss"])
        >>> {name: round(score, 1) for name, score in scores.items()}
        {'auc': 0.7, 'logloss': 0.6}
        """
        resources = Resources.resolve(memory_limit, threads)
        roles = Roles(label, weight, base_margin_from(base_margin, exposure), group)
        conditions = comparisons(where)
        return evaluate(
            self._content, data, metrics, resources, roles, drop_missing_labels, conditions
        )

    @careful_interrupts()
    def explain(
        self,
        data: Any,
        *,
        where: Any = None,
        base_margin: Any = None,
        iteration_range: tuple[int, int] = (0, 0),
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> Any:
        """Compute each row's exact SHAP values, for the plots of the shap package.

        It needs the extra "shap". The result is held in memory, so give it a sample of a large
        table, or use `predict_to_parquet` with `contributions`.

        Parameters
        ----------
        data : Store, path or source
            The rows, as for `predict`.
        where, base_margin, iteration_range, memory_limit, threads : optional
            As for `predict`.

        Returns
        -------
        shap.Explanation
            Its `values` have the shape (rows, columns), or (rows, columns, outputs). With
            `base_values`, they add up to the margins. `data` has each column as numbers, and
            `display_data` has categories and times as text.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> explanation = ob.load_model("model.json").explain("today.parquet")
        >>> explanation.shape, explanation.feature_names
        ((200, 3), ['price', 'age', 'city'])
        """
        resources = Resources.resolve(memory_limit, threads)
        return explanation(self._scorer(data, base_margin, iteration_range, where, resources))

    def trees_to_table(self) -> pa.Table:
        """List the nodes of all the trees, as XGBoost's `trees_to_dataframe` does.

        Returns
        -------
        pyarrow.Table
            A row for each node. Every node has its `tree`, `round`, `output`, `node`, `depth` and
            `cover`. A leaf has a `value`. A split has a `feature`, a `gain`, and the nodes `left`,
            `right` and `missing` that it leads to. Numbers below its `threshold` go left, and its
            `categories` go right.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> nodes = ob.load_model("model.json").trees_to_table()
        >>> nodes.select(["tree", "node", "left", "right"]).slice(0, 1).to_pylist()
        [{'tree': 0, 'node': 0, 'left': 1, 'right': 2}]
        """
        return node_table(self._content)

    def get_score(self, importance_type: str = "weight") -> dict[str, float]:
        """Measure the importance of each feature, as XGBoost does.

        Parameters
        ----------
        importance_type : str, default "weight"
            "weight" or "count" is the number of splits on the feature. "gain" is their mean gain,
            and "cover" is their mean sum of hessians. "total_gain" and "total_cover" are the sums
            in place of the means.

        Returns
        -------
        dict of str to float
            The importances by feature name. A feature without splits is left out.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> gains = ob.load_model("model.json").get_score("total_gain")
        >>> max(gains, key=gains.get)
        'price'
        """
        return importances(self._content, importance_type)

    @careful_interrupts()
    def transform(
        self,
        data: Any,
        *,
        as_array: bool = False,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> pa.Table | Array:
        """Convert rows to the form in which XGBoost can score them with the saved model.

        Use this for a model that has encoders, and for data that XGBoost refuses, such as plain
        text or unknown categories. `predict` does not need it.

        Parameters
        ----------
        data : Store, path or source
            The rows: a store, its path, or any source that `build_store` takes. Columns are matched
            to the model's features by name. A sparse matrix is refused.
        as_array : bool, default False
            Return a float32 matrix, as Treelite takes, in which a category is its code.
        memory_limit : int or str, optional
            The most memory that the call may add to the process, in bytes or as a size such as
            "2GiB". The default is half of the available memory. The result does not count towards
            it.
        threads : int, optional
            The most threads to use. The default is every core that the process may use.

        Returns
        -------
        pyarrow.Table or numpy.ndarray
            The model's features in order, for `xgboost.Booster.inplace_predict`. A column with an
            encoder gives way to its features, such as `site:rate`. Numbers are float32. Categories
            are dictionary columns, in which a value that the model does not know is null.
            Characters that XGBoost refuses in a name are percent-encoded.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> rows = ob.load_model("model.json").transform("today.parquet")
        >>> rows.num_rows, rows.column_names
        (200, ['price', 'age', 'city'])
        """
        if is_sparse(data):
            raise InputError(
                "transform would make the sparse matrix dense. Give XGBoost the model's columns as "
                "CSR or, if training saw NaN or categories, transform dense batches of rows."
            )
        resources = Resources.resolve(memory_limit, threads)
        opened, _ = open_data(data, resources, Roles())
        table = transforming.transform(self._content, opened, resources)
        return transforming.as_matrix(table) if as_array else table

    def save_model(self, path: PathLike) -> None:
        """Save the model in XGBoost's JSON format, which `load_model` and XGBoost both read.

        A warning is logged if some version of XGBoost would misread the model. `best_iteration` and
        `best_score` are not saved.

        Parameters
        ----------
        path : str or path
            The local file to write. An existing one is replaced atomically.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> model = ob.load_model("model.json")
        >>> model.save_model("copy.json")
        >>> ob.load_model("copy.json")
        <ooc_boost.Model binary:logistic: 5 rounds, 3 features>
        """
        write_model(self._content, path)
        announce_misreadings(self._content)

    def export_onnx(self, path: PathLike, *, missing_text: str = "") -> None:
        """Write an ONNX graph that takes the raw columns, and gives what `predict` does.

        It needs the extra "onnx". The graph has an input of shape (rows,) for each column, under
        its name. docs/serving.md gives their types. A model with a column of lists is refused.

        Parameters
        ----------
        path : str or path
            The local file to write. An existing one is replaced atomically.
        missing_text : str, default ""
            What stands for a missing value in a text input. It must not be one of the categories.

        Examples
        --------
        >>> import onnxruntime
        >>> import ooc_boost as ob
        >>> ob.load_model("model.json").export_onnx("model.onnx")
        >>> session = onnxruntime.InferenceSession("model.onnx")
        >>> session.run(None, {"price": [9.5], "age": [31.0], "city": ["a"]})[0].shape
        (1,)
        """
        from .onnx_export.writing import write_onnx  # Imports onnx, which is in an extra.

        write_onnx(self._content, path, missing_text)

    def to_xgboost(self) -> Any:
        """Convert the trees to XGBoost's booster. It needs the extra "xgboost".

        Its predictions leave out any base margin, give a class as its position, and do not sort
        several quantiles. A warning is logged if that matters for this model.

        Returns
        -------
        xgboost.Booster
            A booster for the rows that `transform` gives.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> model = ob.load_model("model.json")
        >>> model.to_xgboost().inplace_predict(model.transform("today.parquet")).shape
        (200,)
        """
        return conversions.to_xgboost(self._content)

    def to_treelite(self) -> Any:
        """Convert the trees to Treelite's model. It needs the extra "treelite".

        Its predictions leave out any base margin, give a class as its position, and do not sort
        several quantiles. A warning is logged if that matters for this model.

        Returns
        -------
        treelite.Model
            A model for the rows that `transform` gives with `as_array=True`.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> import treelite
        >>> model = ob.load_model("model.json")
        >>> rows = model.transform("today.parquet", as_array=True)
        >>> treelite.gtil.predict(model.to_treelite(), rows).shape
        (200, 1, 1)
        """
        return conversions.to_treelite(self._content)

    def info(self) -> dict[str, Any]:
        """Describe the model, as `ooc-boost info --json` does.

        Returns
        -------
        dict
            It has the `objective`, the `classes`, and the numbers of `rounds` and `trees`. The
            training columns' names are under `label`, `weight`, `base_margin` and `group`.
            `features` gives each column's `name` and `kind`, any `encoder`, and a categorical one's
            number of `categories`. There is also `format_version`.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> info = ob.load_model("model.json").info()
        >>> info["objective"], info["trees"], info["label"]
        ('binary:logistic', 5, 'clicked')
        >>> info["features"][2]
        {'name': 'city', 'kind': 'category', 'categories': 5}
        """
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
            "features": [_describe(column) for column in self._content.columns],
        }

    def __repr__(self) -> str:
        size = f"{self.num_boosted_rounds()} rounds, {len(self._content.columns)} features"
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
        self,
        data: Any,
        base_margin: Any,
        iteration_range: tuple[int, int],
        where: Any,
        resources: Resources,
    ) -> scoring.Scorer:
        rounds = self._rounds_in(iteration_range)
        opened, _, start = scoring.open_to_score(self._content, data, base_margin, resources)
        return scoring.Scorer(self._content, opened, start, resources, rounds, comparisons(where))

    def _few_row_reader(self, iteration_range: tuple[int, int]) -> FewRowReader:
        rounds = self._rounds_in(iteration_range)
        reader = self._last_reader  # Read once, since another thread may replace it.
        if reader is None or reader.rounds != rounds:
            reader = self._last_reader = FewRowReader(self._content, rounds, Resources.resolve())
        return reader

    def _rounds_in(self, iteration_range: tuple[int, int]) -> range:
        try:
            first, end = map(operator.index, iteration_range or (0, 0))
        except (TypeError, ValueError):
            raise ParameterError("iteration_range must be two whole numbers.") from None
        rounds = self.num_boosted_rounds()
        if not 0 <= first <= (end or rounds) <= rounds:
            raise ParameterError(
                f"iteration_range {iteration_range!r} is not within the model's {rounds} rounds."
            )
        return range(first, end or rounds)


def _describe(column: Feature) -> dict[str, Any]:
    """Return a column's entry in `Model.info`."""
    facts: dict[str, Any] = {"name": column.name, "kind": str(column.kind)}
    if column.is_category:
        known = column.encoder if isinstance(column.encoder, Rates) else column
        facts["categories"] = len(known.categories)
    if column.encoder is not None:
        facts["encoder"] = column.encoder.name
    if isinstance(column.encoder, Calendar):
        facts["future"] = "latest" if column.encoder.span is None else "typical"
    return facts


def content_of(model: Model) -> ModelContent:
    """For the rest of the package. It is no member, so that users' programs cannot rely on it."""
    return model._content
