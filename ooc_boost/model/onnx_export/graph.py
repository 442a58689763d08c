"""Putting an ONNX graph together, one operator at a time. Values are known by their names."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from ooc_storage.errors import InputError, missing_extra

try:
    from onnx import helper, numpy_helper
except ImportError as error:
    raise missing_extra("Exporting to ONNX", "onnx", "onnx") from error

_ML_DOMAIN = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
# The oldest versions that have TreeEnsemble, which can test a value against a set.
_OPERATOR_SETS = {"": 21, _ML_DOMAIN: 5}
_FILE_VERSION = 10
_ROWS = "rows"


class Graph:
    """A graph under construction. Its own values get names that none of the `columns` has."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._taken = set(columns)
        self._numbers = count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}

    def input(self, column: str, dtype: type) -> str:
        """Declare an input with one value for each row, unless that has been done."""
        declared = helper.make_tensor_value_info(column, _element_type(dtype), [_ROWS])
        if not column or self._inputs.setdefault(column, declared) != declared:
            raise InputError(f"ONNX cannot have the column {column!r} as an input.")
        return column

    def constant(self, values: Any, dtype: type) -> str:
        """Add a number or an array to the graph."""
        name = self._free_name(f"constant_{next(self._numbers)}")
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, results: int = 1, **attributes: Any) -> str:
        """Add an operator, and return the first of its `results`. Arrays become tensors."""
        names = [self._free_name(f"{operator}_{next(self._numbers)}") for _ in range(results)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        domain = _ML_DOMAIN if operator in _ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        return names[0]

    def with_number(self, operator: str, value: str, number: float) -> str:
        """Apply an operator to a float64 value and a number."""
        return self.apply(operator, value, self.constant(number, np.float64))

    def cast(self, value: str, dtype: type) -> str:
        """Convert a value to NumPy's `dtype`."""
        return self.apply("Cast", value, to=_element_type(dtype))

    def replaced(self, value: str, where: str, number: float) -> str:
        """Put `number` in the place of a float64 value's items, wherever a mask is true."""
        return self.apply("Where", where, self.constant(number, np.float64), value)

    def clipped(self, value: str, low: float, high: float) -> str:
        """Clip a float64 value. Unlike ONNX's own operator, this is sure to keep NaN."""
        value = self.replaced(value, self.with_number("Less", value, low), low)
        return self.replaced(value, self.with_number("Greater", value, high), high)

    def rounded(self, value: str) -> str:
        """Round a float64 value to the nearest float32, and leave it as float64."""
        return self.cast(self.cast(value, np.float32), np.float64)

    def serialised(self, result: str, name: str, row_shape: tuple[int, ...]) -> bytes:
        """Return the file of a graph whose float32 output, `result`, has that name and shape."""
        name = self._free_name(name)
        nodes = [*self._nodes, helper.make_node("Identity", [result], [name])]
        shape = [_ROWS, *row_shape]
        output = helper.make_tensor_value_info(name, _element_type(np.float32), shape)
        inputs = list(self._inputs.values())
        graph = helper.make_graph(nodes, "ooc-boost", inputs, [output], self._constants)
        versions = [helper.make_opsetid(*entry) for entry in _OPERATOR_SETS.items()]
        model = helper.make_model(
            graph, opset_imports=versions, ir_version=_FILE_VERSION, producer_name="ooc-boost"
        )
        return bytes(model.SerializeToString())

    def _free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name


def _element_type(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
