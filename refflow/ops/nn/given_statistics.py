"""Normalisation and its gradients from statistics that the caller has, as formulas in other ops."""

from refflow.core.value import Value
from refflow.ops.elementwise.elementary import rsqrt
from refflow.ops.reductions import reduce_mean, sum_to, unreduced


def normalized(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    offset: Value | None,
    epsilon: float,
) -> Value:
    """All the tensors broadcast against x."""
    y = (x - mean) * rsqrt(variance + epsilon)
    y = y if scale is None else y * scale
    return y if offset is None else y + offset


def input_gradient(
    dy: Value, x: Value, mean: Value, inverse_std: Value, axes: tuple[int, ...]
) -> Value:
    """That of x, from that of its normalised form and its statistics over `axes`."""
    mean, scale = (unreduced(part, x.shape, axes) for part in (mean, inverse_std))
    y = (x - mean) * scale
    along, level = (reduce_mean(g, axes=axes, keepdims=True) for g in (dy * y, dy))
    return (dy - level - y * along) * scale


def affine_gradients(dy: Value, y: Value, gamma: Value) -> tuple[Value, ...]:
    """Those of y, beta and gamma in y * gamma + beta."""
    return dy * gamma, *(sum_to(part, shape=gamma.shape) for part in (dy, dy * y))
