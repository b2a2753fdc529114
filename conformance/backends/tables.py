"""What the adapters' tables of ops have in common."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

Tensor = Any
Tensors = tuple[Tensor, ...]
Ints = list[int]
Op = Callable[..., Any]
Function = TypeVar("Function", bound=Op)

HALF_AS_FLOAT32 = {"float16": "float32", "bfloat16": "float32"}
BOOL_AS_INT = {"bool": "int32"}
FLOAT8 = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


class Table(dict[str, Op]):
    """A framework's functions by refflow's op names. They take attributes by keyword."""

    def __init__(
        self, constant: Callable[[Any, str], Tensor], dtype_of: Callable[[Tensor], str]
    ) -> None:
        """`constant` makes a tensor of a number or an array. Both know dtypes by their names."""
        super().__init__()
        self.constant, self.dtype_of = constant, dtype_of
        self.is_on_cpu = True

    def enter(self, function: Function) -> Function:
        """Enters a function under its own name."""
        self[function.__name__.rstrip("_")] = function
        return function

    def scalar(self, number: Any, dtype: str) -> Tensor:
        """A number among a case's operands. refflow would keep it unrounded."""
        is_lost = dtype == "float16" and float(np.finfo(dtype).max) < abs(number) < np.inf
        offered(not is_lost, "a number takes the dtype of its tensor, which cannot hold it")
        return self.constant(number, dtype)

    def through(self, wider: Mapping[str, str], function: Op) -> Op:
        """Runs a function in a wider dtype, if that of its first operand has one."""

        def recast(x: Tensor, old: str, new: str) -> Tensor:
            fits = hasattr(x, "dtype") and self.dtype_of(x) == old
            return self["cast"](x, dtype=new) if fits else x

        @functools.wraps(function)
        def call(*operands: Tensor, **attrs: Any) -> Any:
            if (own := self.dtype_of(operands[0])) not in wider:
                return function(*operands, **attrs)
            result = function(*(recast(x, own, wider[own]) for x in operands), **attrs)
            if isinstance(result, tuple | list):
                return tuple(recast(y, wider[own], own) for y in result)
            return recast(result, wider[own], own)

        return call

    def chained(self, function: Op) -> Op:
        """For several calls that stand for one op, which would round half precision only once."""
        return self.through(HALF_AS_FLOAT32, function)

    def summing(self, function: Op) -> Op:
        """For one kernel that on a CPU adds half precision in half precision, or lacks it.

        OneFlow calls for sums in float32, so a port would have to cast around it too. Another
        device's kernel gets half precision as it is, since that kernel is what is to be judged.
        """
        widened = self.chained(function)

        @functools.wraps(function)
        def call(*operands: Tensor, **attrs: Any) -> Any:
            return (widened if self.is_on_cpu else function)(*operands, **attrs)

        return call

    def moved(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(x.ndim))
        order.insert(destination % x.ndim, order.pop(source))
        return x if order == sorted(order) else self["transpose"](x, perm=order)

    def corner(self, updates: Tensor, shape: Any) -> Tensor:
        """The updates of `scatter_along` that have an index. One may stand for all."""
        if not updates.ndim:
            return self["broadcast_to"](updates, shape=list(shape))
        rank = len(shape)
        return self["slice"](updates, starts=[0] * rank, sizes=list(shape), steps=[1] * rank)

    def channels_first(self, function: Op) -> Op:
        """Lets a kernel for [N, C, *space] take the attribute `channels_last`."""

        @functools.wraps(function)
        def call(*operands: Tensor, channels_last: bool = False, **attrs: Any) -> Tensor:
            if not channels_last:
                return function(*operands, **attrs)
            return self.moved(function(*(self.moved(x, -1, 1) for x in operands), **attrs), 1, -1)

        return call


def load_tables(package: str) -> None:
    """Imports each module of a package and of its subpackages, which enters their ops."""
    folders = importlib.import_module(package).__path__
    for module in pkgutil.walk_packages(folders, f"{package}."):
        importlib.import_module(module.name)


def require(condition: object, cause: str) -> None:
    """Refuses a call."""
    if not condition:
        raise ValueError(cause)


def offered(condition: object, limit: str) -> None:
    """Calls a case unsupported."""
    if not condition:
        raise NotImplementedError(limit)


def all_axes(x: Tensor, axes: Ints | None) -> Ints:
    """The axes counted from the front. None stands for all of them."""
    return list(range(x.ndim)) if axes is None else [range(x.ndim)[axis] for axis in axes]


def replaced(shape: Any, axis: int, *sizes: int) -> Ints:
    axis = range(len(shape))[axis]
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def as_slices(starts: Ints, sizes: Ints, steps: Ints) -> tuple[slice, ...]:
    stops = [start + size * step for start, size, step in zip(starts, sizes, steps, strict=True)]
    return tuple(map(slice, starts, [stop if stop >= 0 else None for stop in stops], steps))


def slice_places(shape: Any, starts: Ints, steps: Ints) -> Any:
    """The coordinates of each element of a slice, along a last axis."""
    return (np.moveaxis(np.indices(tuple(shape)), 0, -1) * steps + starts).astype(np.int64)


def overhung(
    extents: Any, kernel: Ints, strides: Ints, pads: list[Ints], dilations: Ints
) -> list[Ints]:
    """The pads with which whole windows are those of `ceil_mode`."""
    result = []
    for n, k, s, (before, after), d in zip(extents, kernel, strides, pads, dilations, strict=True):
        span = (k - 1) * d + 1
        last = -(-(before + n + after - span) // s) * s
        last -= s * (last >= before + n and last > 0)
        result.append([before, max(last + span - before - n, after)])
    return result


def from_bits(array: Any) -> Any:
    """A case's uint16 is always bfloat16. JAX, TensorFlow and ONNX all teach numpy that name."""
    return array.view("bfloat16") if array.dtype == np.uint16 else array


def to_bits(array: Any) -> Any:
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def border(shape: Any, pads: list[Ints], mode: str) -> str:
    """numpy's name for a mode of padding. Unlike numpy, refflow reflects or wraps only once."""
    room = {"reflect": -1, "circular": 0}.get(mode)
    fits = room is None or all(
        max(both) <= max(n + room, 0) for n, both in zip(shape, pads, strict=True)
    )
    require(fits, "the padding is longer than its axis")
    return {"replicate": "edge", "circular": "wrap"}.get(mode, mode)


def within_dtype(limits: list[Any], dtype: str) -> list[Any]:
    """For integers, the limits of `clip` are whole numbers that the dtype holds. None stays."""
    if "int" not in dtype:
        return limits
    held = np.iinfo(dtype)
    return [at if at is None else int(min(max(at, held.min), held.max)) for at in limits]


def causal_mask(queries: int, keys: int, causal: str, offset: int) -> Any:
    """Whether each query of `attention` may see each key."""
    reach = {"none": keys, "top_left": offset, "bottom_right": keys - queries + offset}
    require(causal in reach, f"there is no causality {causal!r}")
    return np.tri(queries, keys, reach[causal], bool)


def fft_norm(divisor: str, inverse: bool) -> str:
    """numpy's name for what a Fourier transform divides by."""
    names = ["backward", "ortho", "forward"]
    return names[:: -1 if inverse else 1][["1", "sqrt(n)", "n"].index(divisor)]
