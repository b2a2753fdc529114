"""The engine itself: its arrays, and how a primitive finds its kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.op import Attrs, Composite, Kind, Primitive
from refflow.core.value import Shape, TensorType, Value
from refflow.engines.base import Engine, Patch
from refflow.engines.cuda import fusion
from refflow.engines.cuda.arrays import Node, device, upload
from refflow.engines.cuda.primitives import KERNELS, assembled
from refflow.engines.host import NumpyEngine


class DeviceArray:
    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        node.hold(self)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    def __getitem__(self, index: tuple[Any, ...]) -> "DeviceArray":
        whole = index if ... in index else (*index, ...)
        return DeviceArray(fusion.viewed(self.node, lambda x: x[whole]))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Consumers must not write: values share memory. PyTorch refuses the flag that says so."""
        view = fusion.computed(self.node)
        if min(view.strides, default=0) < 0:  # few consumers take negative strides
            view = fusion.contiguous(self.node)
            self.node.settle(view)
        size = view.dtype.bytes
        address = device().export(view.buffer) + view.offset * size if view.size else 0
        return {
            "version": 3,
            "shape": view.shape,
            "typestr": view.dtype.numpy.str,
            "data": (address, False),
            "strides": None if view.is_contiguous else tuple(step * size for step in view.strides),
            "stream": 1,
        }


def _node(data: Any, type: TensorType) -> Node:
    if data.__class__ is DeviceArray:
        node: Node = data.node
        return node
    if isinstance(data, np.ndarray):  # a constant that was made while tracing
        return Node.of(upload(data, type.dtype))
    return Node.filled((), data, type.dtype)


def _folded(op: Primitive, scalars: Sequence[Node], attrs: Attrs, result: TensorType) -> Node:
    """Arithmetic on a kernel's constants, such as a learning rate, needs no kernel of its own."""
    numbers = [Value(x.payload, TensorType((), x.dtype)) for x in scalars]
    number = NumpyEngine().run(op, numbers, attrs, TensorType((), result.dtype)).item()
    return Node.filled(result.shape, number, result.dtype)


class CudaEngine(Engine):
    def __init__(self) -> None:
        device()

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        if op.kind is Kind.HOST:
            return self._on_host(op, inputs, attrs, result)
        nodes = [_node(x.data, x.type) for x in inputs]
        if op.kind is Kind.ELEMENTWISE and all(node.kind == "scalar" for node in nodes):
            node = _folded(op, nodes, attrs, result)
        elif op.kind is Kind.ELEMENTWISE:
            node = fusion.elementwise(op, nodes, result, attrs)
        elif op.name in KERNELS:
            node = KERNELS[op.name](result, *nodes, **attrs)
        elif op.kind is Kind.VIEW:
            node = fusion.viewed(nodes[0], lambda x: op.formula(x, **attrs))
        else:
            raise OpError("the cuda engine has no kernel for this primitive")
        if nodes and node is nodes[0] and inputs[0].data.__class__ is DeviceArray:
            return inputs[0].data
        return DeviceArray(node)

    def takes_whole(self, op: Composite[Any]) -> bool:
        return op.law == "draws"

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        if not self.takes_whole(op):
            return super().decompose(op, inputs, attrs)
        with using(engine=_DrawingEngine()):
            return super().decompose(op, inputs, attrs)

    def _on_host(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> DeviceArray:
        copies = [x if x.is_literal else Value(self.get(x.array), x.type) for x in inputs]
        return self.put(NumpyEngine().run(op, copies, attrs, result))

    def put(self, array: Array) -> DeviceArray:
        return DeviceArray(Node.of(upload(array, dtypes.of_array(array))))

    def get(self, data: DeviceArray | Array) -> Array:
        return data if isinstance(data, np.ndarray) else fusion.fetched(data.node)

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> DeviceArray:
        parts = [patch._replace(data=_node(patch.data, type)) for patch in patches]
        return DeviceArray(assembled(type, parts, has_gaps))


class _DrawingEngine(CudaEngine):
    """Gives the numpy engine's random values, bit for bit.

    Functions that are not correctly rounded, such as log, differ in their last bit between
    libdevice and numpy. So those run on the host.
    """

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        return (self._on_host if op.ulps > 1 else super().run)(op, inputs, attrs, result)
