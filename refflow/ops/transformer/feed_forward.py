"""Linear layers with what follows them, gates, and weighted sums."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, signed, uniform
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, HALF, Family
from refflow.core.value import Value
from refflow.ops._shapes import broadcast_shapes, common_dtype
from refflow.ops.elementwise._declare import elementwise_composite
from refflow.ops.elementwise.activations import gelu, gelu_tanh, relu, sigmoid, silu
from refflow.ops.elementwise.arithmetic import square
from refflow.ops.linalg.contractions import add_to, linear
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("feed_forward", FOLLOWS)

Activation = Literal["none", "relu", "sigmoid", "silu", "gelu", "gelu_tanh"]

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "none": lambda x: x,
    **{op.name: op for op in (relu, sigmoid, silu, gelu, gelu_tanh)},
}


def activated(x: Value, activation: Activation) -> Value:
    names = ", ".join(_ACTIVATIONS)
    require(activation in _ACTIVATIONS, f"the activation is one of {names}, not {activation!r}")
    return _ACTIVATIONS[activation](x)


@elementwise_composite(signed, family=_FAMILY)
def square_relu(x: Value) -> Value:
    """The square of max(x, 0)."""
    return square(relu(x))


@elementwise_composite(family=_FAMILY, linear_in=["x"])
def gated(x: Value, gate: Value, *, activation: Activation = "silu") -> Value:
    """x times an activation of the gate. With `silu` this is SwiGLU, and with `gelu` GEGLU."""
    return x * activated(gate, activation)


@gated.cases
def gated_cases(n: Extent) -> Cases:
    for name in ("silu", "gelu_tanh", "gelu", "relu", "sigmoid", "none"):
        yield Case(name, uniform(n(3), n(4)), signed(n(3), n(4), high=3), activation=name)


@composite(family=_FAMILY, axes="... [k], n k, n k, n -> ... n", precision=HALF)
def gated_linear(
    x: Value,
    weight: Value,
    gate_weight: Value,
    bias: Value | None = None,
    gate_bias: Value | None = None,
    *,
    activation: Activation = "silu",
) -> Value:
    """`gated` on two linear layers of x."""
    require(weight.shape == gate_weight.shape, "the two weights differ in shape")
    _check_biases(weight, bias, gate_bias)
    return gated(linear(x, weight, bias), linear(x, gate_weight, gate_bias), activation=activation)


def _check_biases(weight: Value, *biases: Value | None) -> None:
    fits = all(bias is None or bias.shape == weight.shape[:1] for bias in biases)
    require(fits, "a bias has one element for each row of the weight")


def merged_gated_linear(
    x: Value, weight: Value, bias: Value | None, *, activation: Activation
) -> Value:
    """`gated_linear`, where the second half of the weight's rows and of the bias is the gate's."""
    require(weight.ndim == 2 and weight.shape[0] % 2 == 0, "the weight needs an even count of rows")
    _check_biases(weight, bias)
    half = weight.shape[0] // 2
    given = [weight] if bias is None else [weight, bias]
    halves = (narrow(both, 0, start, half) for both in given for start in (0, half))
    return gated_linear(x, *halves, activation=activation)


@gated_linear.cases
def gated_linear_cases(n: Extent) -> Cases:
    weight, bias = uniform(n(3), n(4), low=-0.5, high=0.5), uniform(n(3))
    yield Case("swiglu", uniform(n(5), n(4)), weight, weight)
    x = uniform(n(2), 1, n(4))
    yield Case("geglu-with-biases", x, weight, weight, bias, bias, activation="gelu")
    yield Case("other-gate", uniform(2, 4), uniform(3, 4), uniform(1, 4)).refused()


@composite(family=_FAMILY, axes="... [k], n k, n, ... n -> ... n", precision=HALF)
def fused_linear(
    x: Value,
    weight: Value,
    bias: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: Activation = "none",
) -> Value:
    """An activation of alpha * x @ weight.T + bias + beta * addend.

    With a beta of zero, the addend is ignored even if it is NaN.
    """
    _check_biases(weight, bias)
    y = linear(x, weight, bias) if alpha == 1 else add_to(linear(x, weight) * alpha, bias)
    if addend is not None and beta:
        require(broadcast_shapes(addend.shape, y.shape) == y.shape, "the addend does not fit")
        y = y + (addend if beta == 1 else addend * beta)
    return activated(y, activation)


@fused_linear.variant
def fused_linear_variant(x: Value, *others: Value, alpha: float, **attrs: Any) -> Value | None:
    """BLAS scales the terms, and adds each straight into the bias."""
    if alpha == 1 or x.dtype.is_half:
        return None
    y: Value = fused_linear.formula(x * alpha, *others, **attrs)
    return y


@fused_linear.cases
def fused_linear_cases(n: Extent) -> Cases:
    layer = uniform(n(3), n(4), low=-0.5, high=0.5), uniform(n(3))
    yield Case("relu", uniform(n(5), n(4)), *layer, activation="relu")
    x, addend = uniform(n(2), n(5), n(4)), uniform(n(2), n(5), n(3))
    yield Case("added", x, *layer, addend, alpha=0.5, beta=-1.5)
    yield Case("other-bias", uniform(2, 4), uniform(3, 4), uniform(1)).refused()


@composite(family=_FAMILY, axes=EACH, widens=True, is_pointwise=True)
def fused_weighted_sum(*terms: Value, weights: tuple[float, ...], alpha: float = 1.0) -> Value:
    """alpha times the sum of the terms, each times its weight."""
    require(terms and len(terms) == len(weights), "it needs terms, and one weight for each")
    require(len({x.shape for x in terms}) == 1, "the terms differ in shape")
    fused_weighted_sum.check_dtype(common_dtype(*terms))
    weighted: list[Value] = list(map(operator.mul, terms, weights))
    return functools.reduce(operator.add, weighted) * alpha


fused_weighted_sum.shards_by_axes(linear_in=["terms"])


@fused_weighted_sum.cases
def fused_weighted_sum_cases(n: Extent) -> Cases:
    yield Case("three", *[uniform(n(5), n(3))] * 3, weights=(0.3, -1.5, 2.0), alpha=0.7)
    yield Case("eleven", *[uniform(4)] * 11, weights=tuple(k / 8 - 0.7 for k in range(11)))
    yield Case("too-few-weights", uniform(2), uniform(2), weights=(1.0,)).refused()
