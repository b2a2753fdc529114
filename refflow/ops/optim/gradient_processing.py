"""What is done to gradients between the backward pass and the update.

The totals here have no sharding rule. They are sharded op by op, so each logical element counts
once whether its tensor is split, broadcast or partial.
"""

import functools
import math
from typing import Any

import numpy as np

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import float32, float64, int64, promote
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import TensorType, Value
from refflow.ops.elementwise.arithmetic import abs_, add, add_n, clip, sign, square
from refflow.ops.elementwise.powers import power
from refflow.ops.logic import equal, isfinite, where
from refflow.ops.reductions import reduce_sum
from refflow.ops.reductions.vector_norms import vector_norm
from refflow.ops.shape.shaping import as_dtype, flattened, reshape
from refflow.ops.shape.slicing import concat

_FAMILY = Family("training", FLOAT32)


@composite(family=_FAMILY, axes=EACH, widens=True)
def regularized_gradient(
    weight: Value, gradient: Value, scale: Value | None = None, *, l1: float = 0.0, l2: float = 0.0
) -> Value:
    """scale * gradient + l1 * sign(weight) + l2 * weight, in the dtype of the weight."""
    require(gradient.shape == weight.shape, "the gradient must have the shape of the weight")
    gradient = as_dtype(gradient, weight.dtype)
    gradient = gradient if scale is None else gradient * as_dtype(scale, weight.dtype)
    gradient = gradient + l1 * sign(weight) if l1 else gradient
    return gradient + l2 * weight if l2 else gradient


@regularized_gradient.variant
def regularized_gradient_variant(
    weight: Value, *others: Value, l1: float, l2: float
) -> Value | None:
    """The three terms in any order."""
    scaled = regularized_gradient.formula(weight, *others)
    return add_n(scaled, l1 * sign(weight), l2 * weight) if l1 and l2 else None


regularized_gradient.shards_by_axes()


@regularized_gradient.cases
def regularized_gradient_cases(n: Extent) -> Cases:
    weight, gradient = signed(n(5), n(3)), uniform(n(5), n(3))
    yield Case("all-terms", weight, gradient, 0.3, l1=0.25, l2=0.75).values_only()
    yield Case("zero-weight", given([-1, 0, 2]), uniform(3), l1=0.25).values_only()


def _widened(tensors: tuple[Value, ...]) -> list[Value]:
    require(tensors, "it needs at least one tensor")
    dtype = functools.reduce(promote, (x.dtype for x in tensors)).accumulator
    return [as_dtype(x, dtype) for x in tensors]


@composite(family=_FAMILY, axes="*_ -> ()")
def square_sum(*tensors: Value) -> Value:
    """The sum of the squares of all elements of all tensors. Half precision gives float32."""
    return functools.reduce(add, (reduce_sum(square(x)) for x in _widened(tensors)))


@composite(family=_FAMILY, axes="*_ -> ()")
def power_sum(*tensors: Value, order: float) -> Value:
    """The sum of |x|^order over all elements of all tensors: `global_norm` before its root.

    With an order of zero, it counts the elements that are not zero.
    """
    powers = (power(abs_(x), order) if order else abs_(sign(x)) for x in _widened(tensors))
    return functools.reduce(add, map(reduce_sum, powers))


def _joined(tensors: tuple[Value, ...]) -> Value:
    """A kernel may add the terms of all the tensors in one run."""
    return concat(*map(flattened, _widened(tensors)), axis=0)


@square_sum.variant
def square_sum_variant(*tensors: Value) -> Value:
    return reduce_sum(square(_joined(tensors)))


@power_sum.variant
def power_sum_variant(*tensors: Value, order: float) -> Value:
    total: Value = power_sum.formula(_joined(tensors), order=order)
    return total


@power_sum.cases
def power_sum_cases(n: Extent) -> Cases:
    yield Case("three", signed(n(5), n(3)), signed(n(4)), signed(), order=2.5)
    yield Case("order-0", given([[0, -3], [2, 0]]), given([0.5]), order=0).values_only()


@composite(family=_FAMILY, axes="*_ -> ()")
def global_norm(*tensors: Value, order: float = 2) -> Value:
    """The `vector_norm` of all elements of all tensors. Half precision gives float32."""
    norms = concat(
        *(reshape(vector_norm(x, order=order), shape=(1,)) for x in _widened(tensors)), axis=0
    )
    return vector_norm(norms, order=order) if order else reduce_sum(norms)


@global_norm.variant
def global_norm_variant(*tensors: Value, order: float) -> Value:
    return vector_norm(_joined(tensors), order=order)


@square_sum.cases
@global_norm.cases
def square_sum_and_global_norm_cases(n: Extent) -> Cases:
    yield Case("three", uniform(n(5), n(3)), uniform(n(4)), uniform())
    yield Case("squares-past-float16", uniform(n(6), low=300, high=400)).values_only()


@global_norm.cases
def global_norm_cases(n: Extent) -> Cases:
    yield Case("order-1", signed(n(5), n(3)), signed(n(4)), order=1)
    yield Case("largest", given([[1, -3], [2, 0.5]]), given([2.5]), order=math.inf)


@composite(family=_FAMILY, axes="*_ -> *_")
def clip_by_global_norm(
    *gradients: Value, limit: float, order: float = 2, epsilon: float = 0.0
) -> tuple[Value, ...]:
    """Each gradient times min(1, limit / (norm + epsilon)), and last their `global_norm`."""
    norm = global_norm(*gradients, order=order)
    factor = clipping_factor(norm, limit, epsilon)
    return (*(as_dtype(as_dtype(x, norm.dtype) * factor, x.dtype) for x in gradients), norm)


def clipping_factor(norm: Value, limit: float, epsilon: float = 0.0) -> Value:
    """What gradients of that norm are multiplied by, so that it does not exceed the limit."""
    return clip(limit / (norm + epsilon), high=1)


@clip_by_global_norm.cases
def clip_by_global_norm_cases(n: Extent) -> Cases:
    gradients = signed(n(5), n(3)), signed(n(4))
    yield Case("clipped", *gradients, limit=0.5).values_only()
    yield Case("within", *gradients, limit=1e4).values_only()
    yield Case("order-1", *gradients, limit=2.0, order=1, epsilon=1e-6).values_only()


@composite(family=_FAMILY, axes="*_ -> ()")
def count_not_finite(*tensors: Value) -> Value:
    """How many elements of all the tensors are NaN or infinite."""
    require(tensors, "it needs at least one tensor")
    return functools.reduce(add, (reduce_sum(as_dtype(~isfinite(x), int64)) for x in tensors))


@count_not_finite.cases
def count_not_finite_cases(n: Extent) -> Cases:
    yield Case("finite", uniform(n(5), n(3)), uniform(0))
    yield Case("two", uniform(n(5), n(3)), uniform(n(7)))
    yield Case("some", given([[1, np.nan], [-np.inf, 0]]), given([np.inf, 60000])).values_only()


@composite(family=_FAMILY, axes=EACH, dtypes=[float32, float64])
def dynamic_loss_scale_schedule(
    scale: Value, good_steps: Value, not_finite: Value, *, period: int, multiplier: float
) -> tuple[Value, Value]:
    """The next loss scale, and the next count of good steps.

    A step with gradients that are not finite divides the scale by `multiplier`, down to 1.
    `period` good steps in a row multiply it, up to the largest float32. Both restart the count.
    """
    is_good, good_steps = equal(not_finite, 0), good_steps + 1
    is_due = good_steps >= period
    raised = clip(scale * multiplier, high=float(float32.limits.max))
    scale = where(is_good, where(is_due, raised, scale), clip(scale / multiplier, low=1))
    return scale, where(is_good & ~is_due, good_steps, 0)


@dynamic_loss_scale_schedule.judged
def has_one_scale(*inputs: TensorType, **_: Any) -> bool:
    return all(x.size == 1 for x in inputs)


@dynamic_loss_scale_schedule.cases
def dynamic_loss_scale_schedule_cases(n: Extent) -> Cases:
    steps = {
        "good": (1024, 1, 0),
        "due": (1024, 2, 0),
        "at-the-top": (2.0**127, 2, 0),
        "overflow": (1024, 2, 5),
        "at-the-bottom": (1.5, 1, 1),
    }
    for name, (scale, good_steps, not_finite) in steps.items():
        operands = given([scale]), given([good_steps], int64), given([not_finite], int64)
        yield Case(name, *operands, period=3, multiplier=2.0).values_only()
