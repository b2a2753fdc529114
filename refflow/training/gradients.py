"""What takes all gradients at once. They may lie on several placements, as in a pipeline."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from refflow.core.value import Value
from refflow.ops.elementwise.arithmetic import add
from refflow.ops.elementwise.elementary import sqrt
from refflow.ops.optim.gradient_processing import (
    clipping_factor,
    count_not_finite,
    global_norm,
    square_sum,
)
from refflow.ops.shape.shaping import as_dtype
from refflow.runtime.host import to_numpy
from refflow.runtime.relayout import to_layout


def _by_placement(values: Iterable[Value]) -> Iterable[list[Value]]:
    stages = defaultdict(list)
    for x in values:
        stages[x.layout and x.layout.placement].append(x)
    return stages.values()


def _beside(scalar: Value, other: Value) -> Value:
    return scalar if other.layout is None else to_layout(scalar, other.layout.placement.broadcast())


def not_finite(gradients: Iterable[Value]) -> int:
    """How many of their elements are NaN or infinite. Every process calls this."""
    return sum(to_numpy(count_not_finite(*own)).item() for own in _by_placement(gradients))


class Clipping(NamedTuple):
    """Scales gradients down together, until their joint norm is within the limit."""

    limit: float
    order: float = 2.0
    epsilon: float = 1e-6

    def norm(self, gradients: Sequence[Value]) -> Value:
        if self.order == 2:
            sums = [_beside(square_sum(*own), gradients[0]) for own in _by_placement(gradients)]
            return sqrt(functools.reduce(add, sums))
        if not self.order:  # OneFlow and PyTorch count the tensors that are not zero
            gradients = [global_norm(x, order=0) for x in gradients]
        stages = [global_norm(*own, order=self.order) for own in _by_placement(gradients)]
        norms = [_beside(norm, gradients[0]) for norm in stages]
        return norms[0] if len(norms) == 1 else global_norm(*norms, order=self.order or 1)

    def applied(self, gradients: Sequence[Value], norm: Value) -> list[Value]:
        factor = clipping_factor(norm, self.limit, self.epsilon)
        return [as_dtype(as_dtype(x, norm.dtype) * _beside(factor, x), x.dtype) for x in gradients]
