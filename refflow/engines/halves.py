"""float16 to float32 and back in a few vectorised passes. numpy converts one element at a time.

The bits are numpy's. Each function is for an array that fits in the cache.
"""

import numpy as np

from refflow.core.dtypes import Array

_REBIAS = np.float32(2.0**112)
"""The ratio between a float32 and the float16 that has the same exponent field."""
_LEAST_NORMAL, _OVERFLOW = np.float32(2.0**-14), np.float32(2.0**16)
_SUBNORMAL = np.float32(2.0**-140)


def widen(x: Array, out: Array) -> None:
    largest = max(int(x.view(np.int16).max()), int(x.view(np.uint16).max()) - 0x8000)
    if largest > 0x7C00 or not _SUBNORMAL * _REBIAS:  # a NaN, or the CPU is set to flush to zero
        np.copyto(out, x)
        return
    bits = out.view(np.int32)
    np.copyto(bits, x.view(np.int16))
    bits <<= 13
    bits &= ~0x70000000
    out *= _REBIAS
    if largest == 0x7C00:
        _overflow(out)


def narrow(x: Array, out: Array) -> None:
    size = np.abs(x)
    largest = size.max()
    if largest != largest:
        np.copyto(out, x, "same_kind")
        return
    if largest > _OVERFLOW:
        size.clip(0, _OVERFLOW, size)
    # A number 2^13 times as large rounds the sum to 11 bits. This one has a float16's exponent
    # field in its own low bits, so the low half of the sum is the float16.
    rounder = size.clip(_LEAST_NORMAL, _OVERFLOW).view(np.int32)
    rounder >>= 23
    rounder *= 2**23 + 2**10
    rounder += (13 << 23) - (113 << 10)
    size += rounder.view(np.float32)
    bits, signs = out.view(np.uint16), np.signbit(x).view(np.uint8).astype(np.uint16)
    np.copyto(bits, size.view(np.uint32), "unsafe")
    signs <<= 15
    bits |= signs


def round_to_half(x: Array, out: Array) -> None:
    """`narrow` and then `widen`. `out` may be x."""
    signs, size = x.view(np.uint32) & 0x80000000, np.abs(x, out)
    rounder = size.clip(_LEAST_NORMAL, _OVERFLOW).view(np.int32)
    rounder &= 0x7F800000
    rounder += 13 << 23
    size += rounder.view(np.float32)
    size -= rounder.view(np.float32)
    if not size.max() < _OVERFLOW:
        _overflow(size)
    bits = out.view(np.uint32)
    bits |= signs


def _overflow(x: Array) -> None:
    """What is too large for float16 becomes infinite."""
    x *= _REBIAS
    x /= _REBIAS
