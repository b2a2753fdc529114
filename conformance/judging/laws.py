"""What is checked where a backend may choose the values: the order of ties, and random streams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from conformance.cases.declared import Question
from conformance.goldens.reference import answer, solve
from conformance.goldens.watcher import Watcher
from refflow.core import dtypes, registry
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError
from refflow.core.op import Attrs, Composite
from refflow.core.value import Value
from refflow.engines.bounds.accuracy import STRICT, Accuracy
from refflow.io.expected import Expected
from refflow.io.golden import DAMAGE, Golden
from refflow.runtime.host import from_numpy

# A right generator exceeds each limit about once in 10**9 samples.
_DISTANCE_LIMIT = 3.3
_CORRELATION_LIMIT = 8.0
_COINCIDENCES = 21
"""Rare draws that may lie equally far apart by chance: the second term of Bernstein's bound."""


class Broken(Exception):
    """The results lack the property that stands in for their values."""


@dataclass
class Claimed(Golden):
    """A golden with the bounds of a profile, which it keeps if it is answered again."""

    accuracy: Accuracy = STRICT


def as_chosen(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    """What the results must be, given the choices that they show."""
    if golden.free not in ("mask", *_CHECKS):
        raise FormatError(
            f"{golden.id} leaves {golden.free!r} free, which this release cannot judge"
        )
    try:
        if golden.free == "mask":
            return _under_mask(golden, got)
        name, expected = f"output/{len(golden.outputs) - 1}", golden.outputs[-1]
        _CHECKS[golden.free](golden, got[name], expected.value)
    except DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise FormatError(f"{golden.id} cannot leave {golden.free!r} free: {cause}") from error
    return golden.results | {name: replace(expected, value=got[name].astype(expected.value.dtype))}


def _require(condition: Any, cause: str) -> None:
    if not np.all(condition):
        raise Broken(cause)


def _first_operand(golden: Golden) -> Array:
    """The op under test is the last call. Its operand may be a view of an input."""
    *views, call = golden.graph.calls
    if not views:
        return golden.inputs[str(call.inputs[0])].astype(np.float64)
    graph = replace(golden.graph, calls=views, outputs=[call.inputs[0]])
    return solve(Question(Golden(golden.id, graph, golden.inputs), [])).outputs[0].value


def _at_positions(x: Array, positions: Array, axis: int, are_distinct: bool = True) -> Array:
    positions = positions if positions.ndim == x.ndim else np.expand_dims(positions, axis)
    _require((positions >= 0) & (positions < x.shape[axis]), "a position lies outside the axis")
    if are_distinct:
        _require(np.diff(np.sort(positions, axis), axis=axis), "a position is given twice")
    return np.take_along_axis(x, positions, axis)


def _ties(golden: Golden, theirs: Array, ours: Array) -> None:
    x, axis = _first_operand(golden), golden.graph.calls[-1].attrs["axis"]
    picked, wanted = _at_positions(x, theirs, axis), _at_positions(x, ours, axis)
    _require(np.array_equal(picked, wanted, equal_nan=True), "a position points at the wrong value")


def _draws(golden: Golden, theirs: Array, ours: Array) -> None:
    call = golden.graph.calls[-1]
    _require(np.isfinite(theirs), "a draw is not finite")
    is_whole = dtypes.int64 in registry.find(call.op).dtypes
    if "high" in call.attrs:
        limits = [call.attrs["low"], call.attrs["high"]]
        # A scaled draw may be rounded onto its upper limit.
        is_open = is_whole or (limits == [0, 1] and "std" not in call.attrs)
        if not is_open:
            limits = [float(x) for x in np.array(limits).astype(golden.outputs[0].type.dtype.numpy)]
        is_below = theirs < limits[1] if is_open else theirs <= limits[1]
        _require((theirs >= limits[0]) & is_below, "a draw lies outside its range")
    if is_whole:
        _require(theirs % 1 == 0, "a draw is not a whole number")
    if "rate" in call.attrs:
        _check_rate(theirs != 0, ours != 0)
    if call.attrs.get("rate") in (0, 1):
        _require(theirs == ours, "a draw is impossible at this rate")
    _check_sample(theirs, ours, golden.outputs[-1].bound)


def _coins(golden: Golden, theirs: Array, ours: Array) -> None:
    """Hoeffding's inequality, on all the coins and on how they follow their probabilities."""
    chance = _first_operand(golden)
    is_possible = ((theirs == 0) & (chance < 1)) | ((theirs == 1) & (chance > 0))
    _require(is_possible, "a draw is impossible at its probability")
    for weights in (np.ones(chance.shape), chance - 0.5):
        surplus = abs(np.sum(weights * (theirs - chance)))
        limit = _DISTANCE_LIMIT * np.sqrt(np.sum(weights**2))
        _require(surplus <= limit, "the draws do not follow their probabilities")
    _check_sample(theirs - chance, ours - chance)
    _check_rate(theirs != 0, ours != 0)


def _permutation(golden: Golden, theirs: Array, ours: Array) -> None:
    _require(np.sort(theirs) == np.arange(ours.size), "it is not a permutation")
    _check_sample(theirs, ours)


def _picks(golden: Golden, theirs: Array, ours: Array) -> None:
    is_replaced = golden.graph.calls[-1].attrs["replacement"]
    weights = _at_positions(_first_operand(golden), theirs, -1, are_distinct=not is_replaced)
    _require(weights > 0, "a position without weight is drawn")
    _check_sample(theirs, ours)


_CHECKS = {
    "ties": _ties,
    "draws": _draws,
    "coins": _coins,
    "permutation": _permutation,
    "picks": _picks,
}


class _GivenMask(Watcher):
    def __init__(self, mask: Array, accuracy: Accuracy) -> None:
        super().__init__(accuracy=accuracy)
        self._mask = mask

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        is_mask = op.law == "draws"  # it is all that such an op draws
        return from_numpy(self._mask) if is_mask else super().decompose(op, inputs, attrs)


def _under_mask(golden: Golden, got: Mapping[str, Array]) -> dict[str, Expected]:
    """Any mask of the right density will do, if the values and the gradients all follow it."""
    call = golden.graph.calls[-1]
    if call.attrs["rate"] in (0, 1):
        return golden.results

    reference = {name: y.value for name, y in golden.results.items()}
    gradient, is_zero = f"gradient/{call.inputs[0]}", _first_operand(golden) == 0
    # Where the operand is zero, only a gradient that follows the mask shows whether it was kept.
    follows = gradient in reference and np.all(
        is_zero | ((reference[gradient] != 0) == (reference["output/0"] != 0))
    )

    def shown(results: Mapping[str, Array]) -> Array:
        is_kept = results["output/0"] != 0
        if follows:
            is_kept |= (results[gradient] != 0) & is_zero
        return np.asarray(is_kept.any(call.attrs.get("shared_axes", ()), keepdims=True))

    mask, ours = shown(got), shown(reference)
    _check_sample(mask, ours)
    _check_rate(mask, ours)
    asked = Question(replace(golden, layouts={}), list(golden.gradients))
    accuracy = golden.accuracy if isinstance(golden, Claimed) else STRICT
    results = answer(asked, _GivenMask(mask, accuracy)).results
    return {name: replace(results[name], parts=old.parts) for name, old in golden.results.items()}


def _check_rate(theirs: Array, ours: Array) -> None:
    """Where two masks of one law differ, either is as likely to be the one that is set.

    Unlike a test of the whole distribution, this sees an event that is rare.
    """
    extra, missing = np.count_nonzero(theirs & ~ours), np.count_nonzero(ours & ~theirs)
    cause = f"{theirs.sum()} of {theirs.size} draws are set, and {ours.sum()} of refflow's"
    _require(abs(extra - missing) <= 2 * _DISTANCE_LIMIT * np.sqrt(extra + missing), cause)


def _check_sample(sample: Array, reference: Array, slack: Array | float = 0) -> None:
    """Two samples of one law: the same distribution, and no stretch that repeats another.

    Rounding may move each draw of the reference by its `slack`.
    """
    if not (count := sample.size):
        return
    sample, reference = (x.astype(np.float64).ravel() for x in (sample, reference))
    slack = np.ravel(slack)
    gap = max(_lead(sample, reference - slack), _lead(reference + slack, sample)) / count
    cause = f"the draws have another distribution, which differs by {gap:.0%} of them"
    _require(gap <= _DISTANCE_LIMIT * np.sqrt(2 / count), cause)
    theirs, lag = _correlation(sample)
    limit = _CORRELATION_LIMIT / np.sqrt(count) + _COINCIDENCES * _rarity(sample) / count
    cause = f"the draws repeat: those {lag} apart have correlation {theirs:.2f}"
    _require(theirs <= limit or theirs <= 2 * _correlation(reference)[0], cause)


def _lead(first: Array, second: Array) -> int:
    """The most by which the first sample has more draws than the second up to some value."""
    values, counts = np.unique(first, return_counts=True)
    return int((counts.cumsum() - np.searchsorted(np.sort(second), values, "right")).max())


def _rarity(sample: Array) -> float:
    """The excess kurtosis. For a mask with few zeros, about one over their share."""
    squares = np.square(sample - sample.mean())
    return (
        max(float(np.square(squares).mean() / squares.mean() ** 2) - 3, 0) if squares.any() else 0
    )


def _correlation(sample: Array) -> tuple[float, int]:
    """The largest autocorrelation, and its lag."""
    centred = sample - sample.mean()
    if not (peak := np.abs(centred).max()):
        return 0.0, 0
    length = scipy.fft.next_fast_len(2 * sample.size, real=True)
    power = np.abs(scipy.fft.rfft((centred / peak).astype(np.float32), length)) ** 2
    by_lag = np.abs(scipy.fft.irfft(power, length)[: sample.size])
    lag = int(by_lag[1:].argmax()) + 1
    return float(by_lag[lag] / by_lag[0]), lag
