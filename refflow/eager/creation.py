"""Functions that make tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.value import Value
from refflow.eager.sizes import as_shape
from refflow.eager.tensors import Tensor, method
from refflow.ops.random import random_normal, random_uniform
from refflow.ops.shaping import full, full_like
from refflow.runtime.host import from_numpy
from refflow.runtime.random import default_generator


@method("__init__")
def _construct(self: Tensor, data: Value) -> None:
    self._held = data


def manual_seed(seed: int) -> None:
    default_generator.reseed(seed)


def tensor(data: Any, dtype: DType | None = None, requires_grad: bool = False) -> Tensor:
    array = np.asarray(data)
    if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray):
        dtype = dtypes.float32
    return Tensor(from_numpy(array, dtype)).requires_grad_(requires_grad)


def _factory(fill: Callable[[Value], Value]) -> Callable[..., Tensor]:
    def create(*size: Any, dtype: DType | None = None, requires_grad: bool = False) -> Tensor:
        like = full(as_shape(size), 0, dtype or dtypes.float32)
        return Tensor(fill(like)).requires_grad_(requires_grad)

    return create


zeros = _factory(lambda like: like)
ones = _factory(lambda like: full_like(like, 1))
rand = _factory(lambda like: random_uniform(like, default_generator.next_key()))
randn = _factory(lambda like: random_normal(like, default_generator.next_key()))


def zeros_like(input: Tensor) -> Tensor:
    return Tensor(full_like(input.value, 0))
