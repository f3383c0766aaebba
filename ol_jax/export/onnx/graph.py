"""An ONNX graph under construction."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A value for each row. `shape` is that of one row, and the graph has the rows on an axis before it."""

    name: str
    shape: Shape
    dtype: np.dtype


Value = Tensor | np.ndarray
"""An array is the same for all rows, and is known while translating."""


class Graph:
    """Equal nodes and equal constants are stored once, so a function may repeat itself at no cost."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self._nodes: dict[Hashable, NodeProto] = {}
        self._constants: dict[Hashable, TensorProto] = {}
        self.flags: dict[str, Tensor] = {}
        """For each result that is flags cast to numbers, those flags."""

    def node(self, operator: str, *operands: Value | str, **attributes: Any) -> str:
        """Add an operator, and give the name of its result."""
        names = [self._name(operand) for operand in operands]
        key = operator, *names, repr(attributes)
        if key not in self._nodes:
            result = f"{operator}_{len(self._nodes)}"
            self._nodes[key] = helper.make_node(operator, names, [result], **attributes)
        return self._nodes[key].output[0]

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        return Tensor(self.node("Reshape", tensor, integers(-1, *shape)), shape, tensor.dtype)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return tensor
        name = self.node("Transpose", tensor, perm=[0, *(axis + 1 for axis in axes)])
        return Tensor(name, tuple(tensor.shape[axis] for axis in axes), tensor.dtype)

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        name = self.node("Cast", tensor, to=_type(dtype))
        if tensor.dtype == bool:
            self.flags[name] = tensor
        return Tensor(name, tensor.shape, np.dtype(dtype))

    def each_row(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        rows = self.node("Shape", self._inputs[0], end=1)
        shape = self.node("Concat", rows, integers(*value.shape), axis=0) if value.shape else rows
        return Tensor(self.node("Expand", value, shape), value.shape, value.dtype)

    def finish(self, name: str, outputs: Mapping[str, Value]) -> GraphProto:
        """The graph, without what no output needs."""
        results = {name: self.each_row(value) for name, value in outputs.items()}
        nodes = [helper.make_node("Identity", [tensor.name], [name]) for name, tensor in results.items()]
        needed = {tensor.name for tensor in results.values()}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        return helper.make_graph(
            nodes[::-1],
            name,
            [_declared(tensor.name, tensor) for tensor in self._inputs],
            [_declared(name, tensor) for name, tensor in results.items()],
            [constant for constant in self._constants.values() if constant.name in needed],
        )

    def _name(self, operand: Value | str) -> str:
        if not isinstance(operand, np.ndarray):
            return operand.name if isinstance(operand, Tensor) else operand
        key = operand.dtype, operand.shape, operand.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(operand, f"constant_{len(self._constants)}")
        return self._constants[key].name


def integers(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def _type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, tensor: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(tensor.dtype), ["rows", *tensor.shape])
