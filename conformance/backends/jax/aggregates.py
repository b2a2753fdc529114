"""Reductions, scans, orders and products."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn

from conformance.backends.jax._table import OPS, translates
from conformance.backends.tables import (
    Ints,
    Tensor,
    Tensors,
    all_axes,
    causal_mask,
    offered,
    require,
)


def _reduction(
    function: Any, x: Tensor, axes: Ints | None, keepdims: bool, **options: Any
) -> Tensor:
    return function(x, axis=None if axes is None else tuple(axes), keepdims=keepdims, **options)


def _in_own_dtype(function: Any, x: Tensor, **attrs: Any) -> Tensor:
    """JAX widens sums and products of integers."""
    return _reduction(function, x, **attrs).astype(x.dtype)


def _norm(x: Tensor, function: Any, order: Any, **attrs: Any) -> Tensor:
    return _reduction(function, x, ord=order, **attrs)


for _name in "mean max min any all".split():
    OPS[f"reduce_{_name}"] = partial(_reduction, getattr(jnp, _name))
for _name in ("reduce_max", "reduce_min"):  # the gradient counts the ties
    OPS[_name] = OPS.summing(OPS[_name])
OPS.update(
    reduce_sum=partial(_in_own_dtype, jnp.sum),
    reduce_prod=partial(_in_own_dtype, jnp.prod),
    nansum=partial(_in_own_dtype, jnp.nansum),
    logsumexp=partial(_reduction, nn.logsumexp),
    variance=partial(_reduction, jnp.var),
    std=partial(_reduction, jnp.std),
    vector_norm=OPS.summing(partial(_norm, function=jnp.linalg.vector_norm)),
    matrix_norm=OPS.summing(partial(_norm, function=jnp.linalg.norm)),
    cumsum=lambda x, axis: jnp.cumsum(x, axis).astype(x.dtype),
    cumprod=lambda x, axis: jnp.cumprod(x, axis).astype(x.dtype),
    cumprod_gradient=lambda x, dy, axis: jax.vjp(partial(jnp.cumprod, axis=axis), x)[1](dy)[0],
    argmax=jnp.argmax,
    argmin=jnp.argmin,
    argsort=lambda x, axis, descending: jnp.argsort(x, axis, descending=descending).astype("int64"),
    matmul=jnp.matmul,
    dot=jnp.dot,
    einsum=lambda *operands, equation: jnp.einsum(equation, *operands).astype(operands[0].dtype),
    tensordot=lambda a, b, axes_a, axes_b: jnp.tensordot(a, b, (axes_a, axes_b)),
    cross=lambda a, b, axis: jnp.linalg.cross(*jnp.broadcast_arrays(a, b), axis=axis),
    inverse=jnp.linalg.inv,
    determinant=jnp.linalg.det,
)


@translates
def top_k(x: Tensor, k: int, axis: int, largest: bool) -> Tensors:
    """`lax.top_k` finds only the largest."""
    (axis,) = all_axes(x, [axis])
    require(k <= x.shape[axis], "k exceeds the axis")
    if largest:
        values, index = lax.top_k(x, k, axis=axis)
        return values, index.astype("int64")
    index = lax.slice_in_dim(OPS["argsort"](x, axis, False), 0, k, axis=axis)
    return jnp.take_along_axis(x, index, axis), index


@translates
def searchsorted(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    search = partial(jnp.searchsorted, side="right" if right else "left")
    for _ in range(sequence.ndim - 1):
        search = jax.vmap(search)
    return search(sequence, values).astype("int64")


@translates
def quantile(x: Tensor, levels: list[float], axis: int, interpolation: str) -> Tensor:
    require(all(0 <= level <= 1 for level in levels), "a level lies outside [0, 1]")
    return jnp.quantile(x, jnp.array(levels), axis, method=interpolation)


@translates
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    *,
    scale: float | None,
    **causality: Any,
) -> Tensor:
    offered(
        query.shape[3] == value.shape[3] and query.size and key.size,
        "its values are as wide as its keys, and not empty",
    )
    offered(query.dtype != "float64", "its softmax is always in float32")
    offered(query.dtype != "float16" or not OPS.is_on_cpu, "on a CPU it takes no float16")
    is_seen = causal_mask(query.shape[2], key.shape[2], **causality)[None, None]
    is_bias = mask is not None and mask.dtype != bool
    is_seen = is_seen if mask is None or is_bias else is_seen & mask
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    y = nn.dot_product_attention(query, key, value, mask if is_bias else None, is_seen, scale=scale)
    # It spreads a query that sees no key over all of them.
    sees = (is_seen & (mask > -jnp.inf) if is_bias else is_seen).any(3, keepdims=True)
    return jnp.where(sees, y.swapaxes(1, 2), 0)


@translates
@OPS.chained
def stft(x: Tensor, window: Tensor, hop: int, normalized: bool, onesided: bool) -> Tensor:
    require(len(window) <= x.shape[-1], "the window is longer than the signal")
    starts = jnp.arange(0, x.shape[-1] - len(window) + 1, hop)
    frames = x[..., jnp.arange(len(window))[:, None] + starts] * window[:, None]
    transform = jnp.fft.rfft if onesided else jnp.fft.fft
    spectra = transform(frames, axis=-2, norm="ortho" if normalized else None)
    return jnp.stack([spectra.real, spectra.imag], -1)
