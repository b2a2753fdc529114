"""Decides whether a backend's answer agrees with a golden, and says where it does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from refflow.core.dtypes import Array
from refflow.io.golden import Expected, Golden, from_storage

Status = Literal["passed", "failed", "crashed", "unsupported"]


@dataclass
class Answer:
    """What came back for one case. Only `ok` has tensors."""

    status: Literal["ok", "refused", "unsupported", "crashed"]
    message: str = ""
    tensors: Mapping[str, Array] = field(default_factory=dict)


@dataclass
class Verdict:
    id: str
    status: Status
    faults: list[str] = field(default_factory=list)
    is_decomposed: bool = False


def judge(golden: Golden, answer: Answer) -> Verdict:
    if answer.status in ("unsupported", "crashed"):
        return Verdict(golden.id, answer.status, [answer.message])
    if golden.is_refused:
        faults = [] if answer.status == "refused" else ["it accepts a call that must be refused"]
    elif answer.status == "refused":
        faults = [f"it refuses a valid call: {answer.message}"]
    else:
        faults = [
            f"{name} {fault}"
            for name, expected in golden.results.items()
            if (fault := _fault(expected, answer.tensors.get(name)))
        ]
        faults += [
            f"{name} is not asked for" for name in answer.tensors if name not in golden.results
        ]
    return Verdict(golden.id, "failed" if faults else "passed", faults)


def _fault(expected: Expected, got: Array | None) -> str:
    if got is None:
        return "is missing"
    got = from_storage(got, expected.type.dtype)
    if got.dtype != expected.type.dtype.numpy:
        return f"has dtype {got.dtype}, not {expected.type.dtype.name}"
    if got.shape != expected.type.shape:
        return f"has shape {got.shape}, not {expected.type.shape}"
    ratios = excess(expected, got)
    wrong = np.count_nonzero(ratios > 1)
    if not wrong:
        return ""
    worst = np.unravel_index(np.argmax(ratios), ratios.shape)
    return (
        f"is wrong in {wrong} of {got.size} elements; the worst is {[int(i) for i in worst]}: "
        f"got {got[worst].item()!r}, allowed {expected.value[worst].item()!r} "
        f"± {expected.bound[worst]:.3g}"
    )


def excess(expected: Expected, got: Array) -> Array:
    """Each element's error as a multiple of its bound. It is right up to 1."""
    if not expected.type.dtype.is_floating_point:
        return np.where(got == expected.value, 0.0, np.inf)
    got, value = got.astype(np.float64), expected.value
    largest = float(expected.type.dtype.limits.max)
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(np.abs(got - value) / expected.bound, nan=np.inf, posinf=np.inf)
        may_overflow = np.abs(value) + expected.bound > largest
        has_overflowed = may_overflow & (got == np.copysign(np.inf, value))
    is_same = (got == value) | (np.isnan(got) & np.isnan(value))
    return np.where(is_same | has_overflowed, 0.0, ratios)
