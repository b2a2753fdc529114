"""What is checked where a backend may choose the values: the order of ties, and random streams."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Op
from refflow.io.expected import SAFETY, Expected
from refflow.io.golden import Golden

# A right generator exceeds either limit less than once in 10**9 samples.
_KOLMOGOROV_LIMIT = 3.3
_CORRELATION_LIMIT = 8.0

_LAWS = {"dropout": "mask"}


class Broken(Exception):
    """The results lack the property that stands in for their values."""


def law_of(op: Op[Any]) -> str:
    is_drawn = op.input_names[:1] == ("like",) and "key" in op.input_names
    return _LAWS.get(op.name, "draws" if is_drawn else "")


def as_chosen(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    """What the results must be, given the choices that they show."""
    checks = {"ties": _ties, "draws": _draws, "mask": _mask}
    return golden.results | checks[golden.free](golden, got)


def _accepted(expected: Expected, got: Array) -> Expected:
    return replace(expected, value=got.astype(expected.value.dtype))


def _ties(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    name, expected = list(golden.results.items())[-1]
    call = golden.graph.calls[-1]
    x, axis = golden.inputs[str(call.inputs[0])].astype(np.float64), call.attrs["axis"]
    theirs, ours = (
        index if index.ndim == x.ndim else np.expand_dims(index, axis)
        for index in (got[name], expected.value)
    )
    if ((theirs < 0) | (theirs >= x.shape[axis])).any():
        raise Broken(f"{name} holds a position outside the axis")
    if (np.diff(np.sort(theirs, axis), axis=axis) == 0).any():
        raise Broken(f"{name} holds a position twice")
    picked, wanted = (np.take_along_axis(x, index, axis) for index in (theirs, ours))
    if not np.array_equal(picked, wanted, equal_nan=True):
        raise Broken(f"{name} points at other values than the right positions do")
    return {name: _accepted(expected, got[name])}


def _draws(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    sample = got["output/0"].astype(np.float64)
    if not np.isfinite(sample).all():
        raise Broken("output/0 is not finite")
    _check_sample(sample, golden.outputs[0].value.astype(np.float64))
    return {"output/0": _accepted(golden.outputs[0], got["output/0"])}


def _mask(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    """Any mask of the right density, as long as the values and the gradient both follow it."""
    call, y = golden.graph.calls[-1], golden.outputs[0]
    rate = call.attrs["rate"]
    if not 0 < rate < 1:
        return {}
    is_kept = got["output/0"] != 0
    _check_sample(is_kept.astype(np.float64), (y.value != 0).astype(np.float64))

    def scaled(expected: Expected, source: Array) -> Expected:
        value = np.where(is_kept, source.astype(np.float64) / (1 - rate), 0)
        dtype = expected.type.dtype
        # The rounded rate, one less it, the reciprocal and the product.
        error = (3 + rate / (1 - rate)) * dtype.roundoff * np.abs(value)
        floor = float(dtype.limits.smallest_normal) * is_kept
        return replace(
            expected,
            value=value,
            bound=np.maximum(SAFETY * (error + floor), expected.bound * is_kept),
        )

    results = {"output/0": scaled(y, golden.inputs[str(call.inputs[0])])}
    return results | {
        f"gradient/{k}": scaled(dx, golden.cotangents[0]) for k, dx in golden.gradients.items()
    }


def _check_sample(sample: Array, reference: Array) -> None:
    """Two samples of one law: the same distribution, and no stretch that repeats another."""
    count = sample.size
    if not count:
        return
    ordered = [np.sort(x, axis=None) for x in (sample, reference)]
    below = [np.searchsorted(x, np.concatenate(ordered), "right") for x in ordered]
    if (gap := np.abs(below[0] - below[1]).max() / count) > _KOLMOGOROV_LIMIT * np.sqrt(2 / count):
        raise Broken(f"output/0 has another distribution: the two differ by {gap:.0%} of all draws")
    (theirs, lag), (ours, _) = _correlation(sample), _correlation(reference)
    if theirs > max(_CORRELATION_LIMIT / np.sqrt(count), 3 * ours):
        raise Broken(f"output/0 repeats itself: draws {lag} apart have correlation {theirs:.2f}")


def _correlation(sample: Array) -> tuple[float, int]:
    """The largest autocorrelation, and its lag."""
    centred = sample.reshape(-1) - sample.mean()
    power = np.abs(np.fft.rfft(centred, 2 * centred.size)) ** 2
    by_lag = np.abs(np.fft.irfft(power)[: centred.size])
    if by_lag.size < 2 or not by_lag[0]:
        return 0.0, 0
    lag = int(by_lag[1:].argmax()) + 1
    return float(by_lag[lag] / by_lag[0]), lag
