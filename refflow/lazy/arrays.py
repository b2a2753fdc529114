"""The functions on shapes, indices and matrices that stand directly under `flow`."""

from collections.abc import Sequence

from refflow.core.dtypes import DType
from refflow.lazy.blob import Blob, call, operand
from refflow.ops import indexing, shaping


def identity(x: Blob, name: str | None = None) -> Blob:
    return call(shaping.identity, x)


def cast(x: Blob, dtype: DType, name: str | None = None) -> Blob:
    return x if x.dtype is dtype else call(shaping.cast, x, dtype=dtype)


def reshape(x: Blob, shape: Sequence[int], name: str | None = None) -> Blob:
    return call(shaping.reshape, x, shape=tuple(map(int, shape)))


def transpose(a: Blob, perm: Sequence[int], *, name: str | None = None) -> Blob:
    return call(shaping.transpose, a, perm=tuple(perm))


def gather(
    params: Blob, indices: Blob, *, axis: int | None = None, name: str | None = None
) -> Blob:
    return call(indexing.gather, params, indices, axis=axis or 0)


def matmul(
    a: Blob,
    b: Blob,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Blob:
    left = shaping.swap_axes(operand(a), -1, -2) if transpose_a else operand(a)
    right = shaping.swap_axes(operand(b), -1, -2) if transpose_b else operand(b)
    return Blob(left @ right if alpha == 1 else left @ right * alpha)
