"""How the numpy engine runs one primitive on large arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType, of_array
from refflow.core.op import Attrs, Primitive
from refflow.core.value import TensorType, Value
from refflow.engines.loops.loop import Compiler, Link, Loop, program_of
from refflow.engines.shortcuts import ON_SYMBOLS
from refflow.ops.shape.shaping import cast

LARGE = 2**17
"""Elements. From here on, temporaries leave the cache."""


def elementwise(
    op: Primitive,
    inputs: Sequence[Value],
    attrs: Attrs,
    result: TensorType,
    compiler: Compiler | None,
) -> Array | None:
    """None if the formula does as well."""
    types = tuple([x.type for x in inputs])
    loop = _loop(op, types, tuple(attrs.items()), result, compiler)
    return loop([x.data for x in inputs])[0] if loop else None


def converted(x: Array, dtype: DType, compiler: Compiler | None = None) -> Array:
    """`astype`, which is slow for half precision. An array that has the dtype is not copied."""
    if x.size < LARGE or x.dtype == dtype.numpy:
        return np.asarray(x, dtype.numpy)
    types, result = (TensorType(x.shape, of_array(x)),), TensorType(x.shape, dtype)
    loop = _loop(cast, types, (("dtype", dtype),), result, compiler)
    assert loop is not None
    return loop([x])[0]


@lru_cache(maxsize=1024)
def _loop(
    op: Primitive,
    types: tuple[TensorType, ...],
    attrs: tuple[tuple[str, Any], ...],
    result: TensorType,
    compiler: Compiler | None,
) -> Loop | None:
    links, outputs = [Link.of(op, range(len(types)), dict(attrs), result.dtype)], [len(types)]
    if result.size < LARGE or (program := program_of(types, links, outputs)) is None:
        return None
    loop = Loop(result.shape, types, links, outputs, compiler)
    is_one_ufunc = [step.kind for step in program.steps if step.computes] == ["ufunc"]
    return None if is_one_ufunc and op not in ON_SYMBOLS and not loop.is_worth_sharing else loop
