"""Chains of ops that backends run as one kernel."""

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import NUMBERS, Scalar, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, HALF, Family, Parameter
from refflow.core.value import Value, literal
from refflow.ops._axes import (
    PER_CHANNEL,
)
from refflow.ops._shapes import holds_its_fill
from refflow.ops.elementwise.activations import gelu
from refflow.ops.nn.normalization import bias_add
from refflow.ops.nn.softmax import softmax
from refflow.ops.random import dropout
from refflow.ops.shape.diagonals import tril
from refflow.ops.shape.shaping import reshape, swap_axes, transpose
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("fused", FOLLOWS)

_KEY = given(20, int64)


@composite(family=_FAMILY, axes=PER_CHANNEL, widens=True)
def fused_bias_add_gelu(x: Value, bias: Parameter, *, axis: int) -> Value:
    """gelu(bias_add(x, bias))."""
    return gelu(bias_add(x, bias, axis=axis))


@fused_bias_add_gelu.cases
def fused_bias_add_gelu_cases(n: Extent) -> Cases:
    yield Case("last-axis", uniform(n(5), n(3)), uniform(n(3)), axis=-1)
    yield Case("middle-axis", uniform(n(2), n(3), n(3)), uniform(n(3)), axis=1)


@composite(
    family=_FAMILY,
    axes="[... channels@axis], channels, *_ -> ... channels@axis",
    widens=True,
    law="mask",
)
def fused_bias_add_dropout(
    x: Value, bias: Parameter, key: Value, *, axis: int, rate: float
) -> Value:
    """dropout(bias_add(x, bias))."""
    return dropout(bias_add(x, bias, axis=axis), key, rate=rate)


@fused_bias_add_dropout.cases
def fused_bias_add_dropout_cases(n: Extent) -> Cases:
    x, bias = signed(n(7), n(6), low=1), uniform(n(6), low=-0.5, high=0.5)
    yield Case("last-axis", x, bias, _KEY, axis=-1, rate=0.3)


@composite(family=_FAMILY, axes="... [rows columns] -> ... rows columns", dtypes=NUMBERS)
def fused_scale_tril(x: Value, *, diagonal: int = 0, fill: Scalar = 0, scale: Scalar = 1) -> Value:
    """tril(x * scale). The fill is not scaled."""
    return tril(x * literal(scale, x.dtype), diagonal=diagonal, fill=fill)


fused_scale_tril.judged(holds_its_fill)


@fused_scale_tril.cases
def fused_scale_tril_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(2), n(4), n(5)), diagonal=1, fill=1, scale=3)


@composite(
    family=_FAMILY, axes="[... rows columns], *_ -> ... rows columns", widens=True, law="mask"
)
def fused_scale_tril_softmax_dropout(
    x: Value, key: Value, *, diagonal: int = 0, fill: float = 0.0, scale: float = 1.0, rate: float
) -> tuple[Value, Value]:
    """The softmax of `fused_scale_tril` along the last axis, after dropout and before it."""
    weights = softmax(fused_scale_tril(x, diagonal=diagonal, fill=fill, scale=scale))
    return dropout(weights, key, rate=rate), weights


@fused_scale_tril_softmax_dropout.cases
def fused_scale_tril_softmax_dropout_cases(n: Extent) -> Cases:
    yield Case("causal", uniform(n(2), n(4), n(4)), _KEY, fill=-10000.0, scale=0.5, rate=0.25)


@composite(
    family=_FAMILY,
    axes="[time] batch [width] -> batch heads time time, batch heads time head_size",
    precision=HALF,
    widens=True,
)
def fused_self_attention_query_mul_key_and_value(
    x: Value, *, head_size: int, alpha: float = 1.0
) -> tuple[Value, Value]:
    """alpha * query @ key.T as [B, heads, S, S], and the value as [B, heads, S, head_size].

    x is [S, B, heads * 3 * head_size]: each head's query, key and value lie side by side.
    """
    fits = x.ndim == 3 and head_size > 0 and x.shape[2] % (3 * head_size) == 0
    require(fits, "x must be [sequence, batch, heads * 3 * head_size]")
    heads = reshape(x, shape=(*x.shape[:2], x.shape[2] // (3 * head_size), 3 * head_size))
    heads = transpose(heads, perm=(1, 2, 0, 3))
    query, key, value = (narrow(heads, 3, part * head_size, head_size) for part in range(3))
    return (query @ swap_axes(key, 2, 3)) * alpha, value


@fused_self_attention_query_mul_key_and_value.cases
def fused_self_attention_query_mul_key_and_value_cases(n: Extent) -> Cases:
    yield Case("three-heads", uniform(n(3), n(2), 18), head_size=2, alpha=0.5)
    yield Case("other-width", uniform(2, 2, 8), head_size=2).refused()
