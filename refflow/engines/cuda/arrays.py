"""Arrays on the device. One may be pending: an expression that no kernel has computed yet."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numba import cuda
from numpy.lib.stride_tricks import as_strided

from refflow.core.dtypes import Array, DType, Scalar
from refflow.core.value import Shape
from refflow.engines.cuda.kernels import (
    THREADS,
    Argument,
    Buffer,
    Device,
    Kernel,
    Pointer,
    ceil_divide,
)

Strides = tuple[int, ...]


@cache
def device() -> Device:
    if cuda.config.ENABLE_CUDASIM:
        from refflow.engines.cuda.simulator import Simulator

        return Simulator()
    from refflow.engines.cuda.gpu import Gpu

    return Gpu()


def row_major(shape: Shape) -> Strides:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


_ORIGIN = np.zeros(1, np.uint8)


class View(NamedTuple):
    """Elements in device memory. The offset and the strides count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Strides
    offset: int = 0

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> "View":
        return cls(
            device().allocate(math.prod(shape) * dtype.bytes), dtype, shape, row_major(shape)
        )

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.buffer, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or own == wanted for size, own, wanted in steps)

    def through(self, formula: Callable[[Array], Array]) -> "View":
        """Applies a numpy function that makes a view, by reading the strides that it gives.

        It runs on a stand-in whose memory must never be touched, so it may not copy.
        """
        result = formula(as_strided(_ORIGIN, self.shape, self.strides, writeable=False))
        moved = result.__array_interface__["data"][0] - _ORIGIN.ctypes.data
        return View(self.buffer, self.dtype, result.shape, result.strides, self.offset + moved)

    def placed(self, strides: Sequence[int]) -> list[Argument]:
        """How a kernel is told of it."""
        return [self.pointer, self.offset, *strides]

    def strides_over(self, shape: Shape) -> Strides:
        """The strides under which it broadcasts to `shape`."""
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return (0,) * (len(shape) - len(own)) + tuple(own)


class Node:
    """An array's content. Once computed it is a `load`, and lets go of its operands.

    | kind | `payload` |
    | load | a `View` |
    | scalar | a number that fills the shape |
    | apply | a `Formula` of the operands |
    | reduce | the ufunc that combines the operand along its last axis |
    | lookup | a `View` and a stride: elements lie the operand times that stride further on |
    """

    __slots__ = ("dtype", "frame", "handle", "kind", "members", "operands", "payload", "shape")

    def __init__(
        self,
        kind: Literal["load", "scalar", "apply", "reduce", "lookup"],
        shape: Shape,
        dtype: DType,
        payload: Any,
        operands: Sequence["Node"] = (),
        frame: Shape | None = None,
    ) -> None:
        self.kind, self.shape, self.dtype, self.payload = kind, shape, dtype, payload
        self.operands = operands
        self.frame = frame
        """The shape whose rows the pending reductions under this node run along, if any."""
        self.members: frozenset[int] = frozenset([id(self)]).union(*(x.members for x in operands))
        self.handle: Callable[[], object] = type(None)
        """The array that the program holds for this node, if it still does."""

    @classmethod
    def of(cls, view: View) -> "Node":
        return cls("load", view.shape, view.dtype, view)

    @classmethod
    def filled(cls, shape: Shape, number: Scalar, dtype: DType) -> "Node":
        return cls("scalar", shape, dtype, number)

    @property
    def is_pending(self) -> bool:
        return bool(self.operands)

    @property
    def argument(self) -> Argument:
        """How a kernel is told of a scalar."""
        if self.dtype.is_floating_point:
            return float(self.payload)
        return (int(self.payload) + 2**63) % 2**64 - 2**63  # uint64 travels as its bits

    def settle(self, view: View) -> None:
        self.kind, self.payload, self.operands, self.frame = "load", view, (), None
        self.members = frozenset([id(self)])

    def hold(self, handle: object) -> None:
        self.handle = weakref.ref(handle)


def launch_each(kernel: Kernel, count: int, *arguments: Argument) -> None:
    """Launches a thread for each of `count` items. The kernel takes `count` first."""
    if count:
        device().launch(
            kernel, ceil_divide(count, THREADS), min(count, THREADS), (count, *arguments)
        )


def upload(array: Array, dtype: DType) -> View:
    view = View.empty(array.shape, dtype)
    if array.size:
        device().upload(view.buffer, np.ascontiguousarray(array))
    return view


def download(view: View) -> Array:
    """The view must be contiguous."""
    array = np.empty(view.shape, view.dtype.numpy)
    if array.size:
        device().download(view.buffer, view.offset * view.dtype.bytes, array)
    return array
