"""Fourier transforms. A complex number is a last axis of its real and imaginary parts."""

import math

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import float32, float64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import Value
from refflow.ops.elementwise.division import mod
from refflow.ops.elementwise.elementary import cos, sin
from refflow.ops.nn.windows import windows
from refflow.ops.shape.arranging import stack
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import as_dtype

_FAMILY = Family("spectra", FLOAT32)


@composite(
    family=_FAMILY, axes="... [time], [window] -> ... bins frames 2", dtypes=[float32, float64]
)
def stft(
    x: Value, window: Value, *, hop: int, normalized: bool = False, onesided: bool = True
) -> Value:
    """result[..., k, t] = the sum over j of window[j] * x[..., t * hop + j] * exp(-2 pi i j k / n).

    n is the window's size. `normalized` divides by sqrt(n), and `onesided` stops at k = n // 2.
    """
    require(x.ndim and window.ndim == 1, "it needs signals along the last axis, and a vector")
    (size,) = window.shape
    frames = windows(x, kernel=(size,), strides=(hop,), dilations=(1,))
    count = size // 2 + 1 if onesided else size
    turns = mod(positions_along(0, count, 2) * positions_along(1, size, 2), size)
    angles = as_dtype(turns, float64) * (-2 * math.pi / size)
    taper = window / math.sqrt(size) if normalized else window
    parts = ((as_dtype(wave(angles), x.dtype) * taper) @ frames for wave in (cos, sin))
    return stack(*parts, axis=-1)


stft.shards_by_axes(linear_in=["x", "window"], offered="...")


@stft.cases
def stft_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(3), 12), uniform(5), hop=3)
    yield Case("two-sided", uniform(n(11)), uniform(3), hop=2, normalized=True, onesided=False)
    yield Case("short-signal", uniform(3), uniform(4), hop=1).refused()
