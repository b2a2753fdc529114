"""Compares stored answers with today's, and expands those that are stored abridged."""

from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases.declared import Question
from conformance.goldens.reference import solve
from refflow.core.errors import FormatError, RefflowError
from refflow.io.expected import Expected
from refflow.io.golden import DAMAGE, Golden


def _has_same_values(old: Expected, new: Expected) -> bool:
    """The last bits of float64 vary by machine, and do not count."""
    if (old.type, old.parts, old.value.shape) != (new.type, new.parts, new.value.shape):
        return False
    dtype = old.type.dtype
    if not dtype.is_floating_point:
        return np.array_equal(old.value, new.value)
    # Half precision is stored as float32, where a last bit may round either way.
    noise = 2.0**-23 if dtype.is_half else 2.0**-50
    slack = np.maximum(old.bound, new.bound) * min(noise / dtype.roundoff, 1)
    return bool(np.allclose(old.value, new.value, 0, slack, equal_nan=True))


def _is_same_answer(old: Expected, new: Expected) -> bool:
    if old.is_abridged or new.is_abridged:
        old, new = old.abridged(), new.abridged()
    return (
        _has_same_values(old, new)
        and old.is_unbiased == new.is_unbiased
        and bool(np.allclose(old.bound, new.bound, 0.01, 1e-37))
    )


def _question(golden: Golden) -> Any:
    given = [(name, x.tobytes()) for name, x in golden.given.items()]
    flags = golden.is_refused, golden.is_random, golden.free
    return golden.graph.to_json(), flags, golden.layouts, list(golden.results), given


def difference(old: Golden, new: Golden) -> str:
    """What changed in meaning, if anything did."""
    if _question(old) != _question(new):
        return "the call or its inputs differ"
    changed = (k for k, y in new.results.items() if not _is_same_answer(old.results[k], y))
    return next((f"{name} differs" for name in changed), "")


def staleness(old: Golden, new: Golden) -> str:
    """The same for a set that is kept current, whose typical errors must be today's too."""
    if cause := difference(old, new):
        return cause
    changed = (k for k, y in new.results.items() if not _is_same_typical(old.results[k], y))
    return next((f"the typical error of {name} differs" for name in changed), "")


def _is_same_typical(old: Expected, new: Expected) -> bool:
    if old.is_abridged or new.is_abridged:
        old, new = old.abridged(), new.abridged()
    if old.typical is None or new.typical is None:
        return old.typical is new.typical
    return bool(np.allclose(old.typical, new.typical, 0.01, 1e-37))


def widened_bounds(old: Golden, new: Golden) -> list[str]:
    """The results whose bounds have grown, if nothing else has changed."""
    if _question(old) != _question(new):
        return []
    changed = [k for k, y in new.results.items() if not _is_same_answer(old.results[k], y)]
    return changed if all(_has_widened(old.results[k], new.results[k]) for k in changed) else []


def _has_widened(old: Expected, new: Expected) -> bool:
    if old.is_abridged or new.is_abridged:
        old, new = old.abridged(), new.abridged()
    if not _has_same_values(old, new):
        return False
    return _is_same_answer(replace(old, bound=np.maximum(old.bound, new.bound)), new)


def answered_anew(golden: Golden) -> Golden:
    try:
        return solve(Question(golden, list(golden.gradients), is_optional=False))
    except (*DAMAGE, RefflowError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise FormatError(f"{golden.id} cannot be computed: {cause}") from error


def expanded(golden: Golden) -> Golden:
    """Computes abridged results in full, and checks the values against their frozen digests.

    The bounds are today's, so that a set outlives a change in how an op's formula rounds.
    """
    if not any(result.is_abridged for result in golden.results.values()):
        return golden
    whole = answered_anew(golden)
    for name, old in golden.results.items():
        new = whole.results.get(name)
        if new is None or not _has_same_values(old, new.abridged() if old.is_abridged else new):
            raise FormatError(
                f"{golden.id}: {name} is stored abridged, and this release computes it otherwise"
            )
    return whole
