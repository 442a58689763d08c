"""An MLflow flavour. The model is saved as its JSON file, and nothing is pickled."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ooc_storage import FeatureKind, column_behind, is_pandas
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError, missing_extra
from ooc_storage.fs.local import PathLike

from . import __version__, api
from .ensemble.content import ModelContent
from .features.base import are_numbered
from .model.model import Model, content_of
from .model.saving import write_model

try:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec
except ImportError as error:
    raise missing_extra("ooc_boost.mlflow", "mlflow", "mlflow") from error

__all__ = ["load_model", "log_model", "save_model"]

_FLAVOUR = "ooc_boost"
_FILE_NAME = "model.json"
_ENDS_IN_ZONE = r":\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"


def save_model(model: Any, path: PathLike, **options: Any) -> None:
    """Save a model as an MLflow model, with the flavours "ooc_boost" and "python_function".

    The pyfunc takes a data frame of raw columns, and returns what `Model.predict` does.

    Parameters
    ----------
    model : Model or estimator
        A trained model, or a fitted estimator, of which the `model_` is saved.
    path : str or path
        The folder to write. It must not exist, or be empty.
    options : keywords, optional
        Any of those of `mlflow.pyfunc.save_model`, such as `input_example` and `metadata`. The
        default `signature` has the model's columns. The default `pip_requirements` is this version
        of ooc-boost.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> import ooc_boost.mlflow
    >>> ob.mlflow.save_model(ob.load_model("model.json"), "served")
    >>> ob.mlflow.load_model("served")
    <ooc_boost.Model binary:logistic: 5 rounds, 3 features>
    """
    model = _trained(model)
    description = options.pop("mlflow_model", None) or mlflow.models.Model()
    description.add_flavor(_FLAVOUR, version=__version__, data=f"data/{_FILE_NAME}")
    if options.get("signature") is None:
        options["signature"] = _signature(model)
    if not options.get("conda_env") and options.get("pip_requirements") is None:
        more = options.pop("extra_pip_requirements", None) or []
        options["pip_requirements"] = [f"ooc-boost=={__version__}", "pandas", *more]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, _FILE_NAME)
        write_model(content_of(model), file)
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=__name__,
            data_path=str(file),
            mlflow_model=description,
            **options,
        )


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log a model to the current MLflow run, or to a new one.

    Parameters
    ----------
    model : Model or estimator
        A trained model, or a fitted estimator.
    name : str, default "model"
        The logged model's name.
    options : keywords, optional
        Any of those of `save_model`, and MLflow's own, such as `registered_model_name` and `tags`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        MLflow's description of it. `load_model` and `mlflow.pyfunc.load_model` take its
        `model_uri`.

    Examples
    --------
    >>> import mlflow
    >>> import ooc_boost as ob
    >>> import ooc_boost.mlflow
    >>> with mlflow.start_run():
    ...     logged = ob.mlflow.log_model(ob.load_model("model.json"), "clicks")
    >>> mlflow.pyfunc.load_model(logged.model_uri).metadata.get_input_schema().input_names()
    ['price', 'age', 'city']
    """
    return mlflow.models.Model.log(
        artifact_path=None,
        name=name,
        flavor=sys.modules[__name__],
        model=_trained(model),
        **options,
    )


def load_model(model_uri: PathLike, dst_path: PathLike | None = None) -> Model:
    """Load a model that `save_model` or `log_model` wrote.

    Parameters
    ----------
    model_uri : str or path
        Its folder, or any URI that MLflow takes, such as "models:/clicks/3".
    dst_path : str or path, optional
        An existing folder to download it to. The default is a temporary one.

    Returns
    -------
    Model
        The model.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> import ooc_boost.mlflow
    >>> ob.mlflow.save_model(ob.load_model("model.json"), "kept")
    >>> ob.mlflow.load_model("kept").feature_names
    ['price', 'age', 'city']
    """
    destination = None if dst_path is None else str(dst_path)
    folder = Path(mlflow.artifacts.download_artifacts(str(model_uri), dst_path=destination))
    if _FLAVOUR not in mlflow.models.Model.load(folder).flavors:
        raise InputError(f"The MLflow model {str(model_uri)!r} was not saved by ooc-boost.")
    return api.load_model(folder / "data" / _FILE_NAME)


class _Pyfunc:
    """What MLflow calls to predict."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._columns = content_of(model).columns

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Array:
        """Predict the rows. `params` are the keywords of `Model.predict` that a signature has."""
        rows = self._restored(data) if is_pandas(data) else data
        return self._model.predict(rows, **(params or {}))

    def _restored(self, frame: Any) -> Any:
        """Undo what MLflow and a request's format have done to the rows."""
        if are_numbered(self._columns) and list(frame.columns) == list(range(frame.shape[1])):
            return frame.to_numpy()
        times = {}
        for column in self._columns:
            if column.name not in frame:
                continue
            values = frame[column.name]
            if column.kind is FeatureKind.TIMESTAMP and values.dtype.kind == "O":
                times[column.name] = _parsed_times(values)
            elif column.is_category and column.is_text and _has_numbers(values):
                raise InputError(
                    f"The column {column.name!r} is text in training, and numbers here. Those may "
                    "have lost leading zeros, as in a CSV request. Send it as text."
                )
        return frame.assign(**times)

    def get_raw_model(self) -> Model:
        """Return the `Model`, for MLflow's method of this name."""
        return self._model


def _has_numbers(column: Any) -> bool:
    return bool(column.dtype.kind in "iuf" and column.notna().any())


def _parsed_times(column: Any) -> Any:
    """Convert a pandas column of ISO 8601 text, as in a JSON request. Leave any other as it is."""
    with suppress(pa.ArrowException):
        values = pa.array(column, from_pandas=True)
        if values.type in (pa.string(), pa.large_string()):
            has_zone = column.str.contains(_ENDS_IN_ZONE).any()
            times = values.cast(pa.timestamp("ns", "UTC" if has_zone else None))
            return times.to_pandas().set_axis(column.index)
    return column


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by name, to load the pyfunc flavour."""
    return _Pyfunc(api.load_model(path))


def _trained(model: Any) -> Model:
    model = getattr(model, "model_", model)
    if not isinstance(model, Model):
        kind = type(model).__name__
        raise ParameterError(f"model must be a Model or a fitted estimator, not a {kind}.")
    return model


def _signature(model: Model) -> ModelSignature:
    """Return a signature with the model's columns and the shape of its predictions."""
    content = content_of(model)
    output = TensorSpec(np.dtype(np.float32), (-1, *content.objective.prediction_shape))
    return ModelSignature(Schema(_inputs(content)), Schema([output]))


def _inputs(content: ModelContent) -> list[ColSpec]:
    """Return the model's columns. If they are only numbered, as a matrix's, they go by position.

    They take any type, which `predict` checks. MLflow's own types would refuse integers for floats,
    a categorical for text, and times that have a zone.
    """
    names = [column.name for column in content.columns]
    is_numbered = are_numbered(content.columns) or names == [*map(str, range(len(names)))]
    if is_numbered and content.label.base_margin is None:
        return [ColSpec(AnyType()) for _ in names]
    if content.label.base_margin is not None:
        names = list(dict.fromkeys([*names, column_behind(content.label.base_margin, names)]))
    # A name with a dot may be a column of its own, or a part of a struct or list.
    parents = {name[:at] for name in names for at, sign in enumerate(name) if sign == "." and at}
    inputs = [ColSpec(AnyType(), name, required="." not in name) for name in names]
    others = sorted(parents.difference(names))
    return [*inputs, *(ColSpec(AnyType(), name, required=False) for name in others)]
