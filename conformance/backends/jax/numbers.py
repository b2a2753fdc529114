"""Complex numbers, which refflow holds as pairs, and float8, which it holds as bits."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from conformance.backends.jax._table import OPS, translates
from conformance.backends.tables import FLOAT8, Ints, Tensor, fft_norm, offered, require


def _on_pairs(function: Any, *operands: Tensor) -> Tensor:
    require(all(x.shape[-1:] == (2,) for x in operands), "the last axis must hold pairs")
    return _paired(function(*(lax.complex(x[..., 0], x[..., 1]) for x in operands)))


def _paired(z: Tensor) -> Tensor:
    return jnp.stack([z.real, z.imag], -1) if jnp.iscomplexobj(z) else z


OPS["conjugate"] = partial(_on_pairs, jnp.conjugate)
for _name in "multiply divide abs matmul exp log sqrt power".split():
    OPS[f"complex_{_name}"] = partial(_on_pairs, getattr(jnp, _name))


@translates
def fft_c2c(x: Tensor, axes: Ints, inverse: bool, divisor: str) -> Tensor:
    offered(all(x.shape[:-1][axis] for axis in axes), "it defines nothing for an empty axis")
    transform = jnp.fft.ifftn if inverse else jnp.fft.fftn
    return _on_pairs(partial(transform, axes=axes, norm=fft_norm(divisor, inverse)), x)


@translates
def fft_r2c(x: Tensor, axes: Ints, onesided: bool, divisor: str) -> Tensor:
    transform = jnp.fft.rfftn if onesided else jnp.fft.fftn
    return _paired(transform(x, axes=axes, norm=fft_norm(divisor, False)))


@translates
def fft_c2r(x: Tensor, axes: Ints, is_odd: bool, divisor: str) -> Tensor:
    sizes = [x.shape[:-1][axis] for axis in axes]
    sizes[-1] = 2 * (sizes[-1] - 1) + is_odd
    require(sizes[-1] > 0, "one term gives no even size")
    return _on_pairs(partial(jnp.fft.irfftn, s=sizes, axes=axes, norm=fft_norm(divisor, True)), x)


@translates
def to_float8(x: Tensor, format: str, saturates: bool) -> Tensor:
    most = float(jnp.finfo(FLOAT8[format]).max)
    return (jnp.clip(x, -most, most) if saturates else x).astype(FLOAT8[format]).view("uint8")


@translates
def from_float8(bits: Tensor, format: str, dtype: str) -> Tensor:
    return bits.view(FLOAT8[format]).astype(dtype)
