"""A tensor inside a job, and how lazy functions call ops on it."""

from collections.abc import Callable
from typing import Any

from refflow.core.dtypes import DType, Scalar
from refflow.core.errors import OpError
from refflow.core.op import Op
from refflow.core.sharding import Sbp
from refflow.core.value import Shape, Value
from refflow.dist.layout import Layout
from refflow.lazy.scope import current_placement
from refflow.ops import arithmetic
from refflow.runtime.relayout import to_layout

INVALID_SPLIT_AXIS = -22


def _operator(op: Op[Value], reflected: bool = False) -> Callable[["Blob", Any], "Blob"]:
    return lambda self, other: call(op, other, self) if reflected else call(op, self, other)


class Blob:
    """While a job is traced, a blob has a shape, a dtype and an SBP, but no data."""

    __array_ufunc__ = None

    def __init__(self, value: Value, distribute: Sbp | None = None) -> None:
        self.value = value if value.layout else to_layout(value, current_placement().broadcast())
        self.distribute = distribute

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def split_axis(self) -> int:
        axis: int | None = self.value.layout.sbp[0].axis
        return INVALID_SPLIT_AXIS if axis is None else axis

    def with_distribute(self, distribute: Sbp | None) -> "Blob":
        """Asks the op that takes this blob to take it that way."""
        return Blob(self.value, distribute)

    def __repr__(self) -> str:
        return f"<blob {self.value!r}>"

    def __neg__(self) -> "Blob":
        return call(arithmetic.negative, self)

    __add__, __radd__ = _operator(arithmetic.add), _operator(arithmetic.add, True)
    __sub__, __rsub__ = _operator(arithmetic.subtract), _operator(arithmetic.subtract, True)
    __mul__, __rmul__ = _operator(arithmetic.multiply), _operator(arithmetic.multiply, True)
    __truediv__, __rtruediv__ = _operator(arithmetic.divide), _operator(arithmetic.divide, True)


def operand(blob: Blob) -> Value:
    """A blob's value, on the placement of the current scope."""
    if not isinstance(blob, Blob):
        raise OpError(f"a blob is needed here, not {type(blob).__name__}")
    placement, layout = current_placement(), blob.value.layout
    if blob.distribute is not None:
        return to_layout(blob.value, Layout(placement, (blob.distribute,) * len(placement.mesh)))
    is_alike = len(layout.sbp) == len(placement.mesh)
    return to_layout(
        blob.value, Layout(placement, layout.sbp) if is_alike else placement.broadcast()
    )


def call(op: Op[Value], *inputs: Blob | Scalar | None, **attrs: Any) -> Blob:
    return Blob(op(*(operand(x) if isinstance(x, Blob) else x for x in inputs), **attrs))
