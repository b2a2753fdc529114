"""Limits on gradients."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from refflow.core import autodiff, dtypes
from refflow.core.origin import on_behalf
from refflow.core.value import Value
from refflow.eager.tensors import Tensor, wrap
from refflow.ops.elementwise.arithmetic import clip
from refflow.ops.optim.gradient_processing import clipping_factor, global_norm
from refflow.ops.shape.shaping import as_dtype, full
from refflow.runtime.relayout import to_layout


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [parameter.grad for parameter in listed if parameter.grad is not None]


def _beside(scalar: Value, other: Value) -> Value:
    """A scalar on the placement of another value, which may be another stage of a pipeline."""
    return scalar if other.layout is None else to_layout(scalar, other.layout.placement.broadcast())


def _norm(gradients: Sequence[Value], order: float) -> Value:
    if not order:  # OneFlow and PyTorch count the tensors that are not zero, not the elements
        gradients = [global_norm(x, order=0) for x in gradients]
    stages = defaultdict(list)
    for x in gradients:
        stages[x.layout and x.layout.placement].append(x)
    norms = [_beside(global_norm(*own, order=order), gradients[0]) for own in stages.values()]
    return norms[0] if len(norms) == 1 else global_norm(*norms, order=order or 1)


@on_behalf("update")
@autodiff.recording(False)
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns it."""
    gradients = _gradients(parameters)
    if not gradients:
        return wrap(full((), 0, dtypes.float32))
    norm = gradients[0].wrap(_norm([x.value for x in gradients], float(norm_type)))
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"the gradients' norm of order {norm_type} is non-finite")
    factor = clipping_factor(norm.value, float(max_norm), epsilon=1e-6)
    for x in gradients:
        x.assign(as_dtype(x.value, factor.dtype) * _beside(factor, x.value))
    return norm


@on_behalf("update")
@autodiff.recording(False)
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    for x in _gradients(parameters):
        x.assign(clip(x.value, low=-float(clip_value), high=float(clip_value)))
