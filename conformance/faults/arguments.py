"""Calls that should raise, but return something or end the process."""

import os
import signal
from typing import Any

import numpy as np

from conformance.faults._mutant import holding, in_ops
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.runtime.host import to_numpy


def _die() -> None:
    """As a failed native check does, but without leaving a core file."""
    os.kill(os.getpid(), signal.SIGKILL)


@in_ops("transpose")
def repeated_axis_is_accepted(op: Op[Any], x: Value, perm: tuple[int, ...]) -> Any:
    return x if len(set(perm)) < len(perm) else None


@in_ops("gather")
def index_below_the_range_is_accepted(op: Op[Any], x: Value, index: Value, axis: int) -> Any:
    return op(x, holding(index, np.maximum(to_numpy(index), 0)), axis=axis)


@in_ops("gather gather_along")
def index_is_not_checked(op: Op[Any], x: Value, index: Value, axis: int) -> Any:
    return op(x, holding(index, to_numpy(index) % x.shape[axis]), axis=axis)


@in_ops("softmax")
def axis_wraps_around(op: Op[Any], x: Value, axis: int) -> Any:
    return op(x, axis=axis % x.ndim)


@in_ops("add")
def shapes_are_not_checked(op: Op[Any], a: Value, b: Value) -> Any:
    is_mismatched = a.ndim and b.ndim and len({a.shape[-1], b.shape[-1]} - {1}) > 1
    return a if is_mismatched else None


@in_ops("broadcast_to", symptom="abort")
def negative_size_aborts(op: Op[Any], x: Value, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0:
        _die()


@in_ops("conv2d", symptom="abort")
def wrong_rank_aborts(op: Op[Any], x: Value, weight: Value, **attrs: Any) -> None:
    if weight.ndim != x.ndim:
        _die()


@in_ops("floor_divide", symptom="abort")
def integer_division_by_zero_aborts(op: Op[Any], a: Value, b: Value) -> None:
    if not b.dtype.is_floating_point and not to_numpy(b).all():
        _die()
