"""Makes goldens from the registry, and compares stored ones with today's code."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from conformance.cases import Trial, trials
from conformance.evaluate import backward, forward
from refflow.core.cases import signed
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, OpError, RefflowError
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.engines.bounds import BoundsEngine
from refflow.io.golden import Expected, Golden, read_group, write_group
from refflow.runtime.context import using
from refflow.runtime.movement import stored

SAFETY = 2
"""The running bound is first-order and the reference has errors of its own, so it is doubled."""


def make_golden(trial: Trial) -> Golden:
    golden = Golden(trial.id, trial.graph, trial.inputs, trial.case.is_refused)
    floats = [name for name, type in trial.graph.inputs.items() if type.dtype.is_floating_point]
    wanted = [name for name in floats if name != "like"] if trial.case.has_gradient else []
    with using(engine=BoundsEngine()):
        try:
            outputs, leaves = forward(trial.graph, trial.inputs, wanted)
        except OpError:
            if golden.is_refused:
                return golden
            raise
        if golden.is_refused:
            raise RefflowError(f"{trial.id} is declared as refused, but the op accepts it")
        golden.cotangents = {
            position: signed(*y.shape).sample(y.dtype, trial.seed_for(f"cotangent{position}"))
            for position, y in enumerate(outputs)
            if y.node is not None
        }
        golden.outputs = [_expected(y) for y in outputs]
        if golden.cotangents:
            gradients = backward(outputs, golden.cotangents, leaves)
            golden.gradients = {name: _expected(dx) for name, dx in gradients.items()}
    for name, expected in golden.results.items():
        if _checks_nothing(expected):
            raise RefflowError(f"{trial.id}: the bound on {name} is so wide that it checks nothing")
    return golden


def _expected(result: Value) -> Expected:
    data = stored(result)
    with np.errstate(over="ignore"):
        bound = (SAFETY * data.error).astype(np.float32)
    rounded_up = np.where(data.error > 0, np.nextafter(bound, np.float32(np.inf)), bound)
    return Expected(result.type, np.array(data.value), rounded_up)


def _checks_nothing(expected: Expected) -> bool:
    """Whether a decision is in doubt, or zeros would pass for most of a result that is not zero."""
    if not expected.type.dtype.is_floating_point:
        return bool(expected.bound.any())
    if not np.isfinite(expected.bound).all():
        return True
    finite = np.isfinite(expected.value)
    largest = np.abs(expected.value[finite]).max(initial=0)
    return bool(largest > 1e-3 and np.median(expected.bound[finite]) >= largest)


def goldens_of(op: Op[Any], seed: int = 0) -> list[Golden]:
    return [make_golden(trial) for trial in trials(op, seed)]


def differences(stored: list[Golden], fresh: list[Golden]) -> Iterator[str]:
    """What changed in meaning. The last bits of float64 vary by machine, and do not count."""
    old, new = ({golden.id: golden for golden in goldens} for goldens in (stored, fresh))
    yield from (f"{case_id}: it is no longer generated" for case_id in old if case_id not in new)
    for case_id, golden in new.items():
        if case_id not in old:
            yield f"{case_id}: it is not stored"
        elif _question(old[case_id]) != _question(golden):
            yield f"{case_id}: the call or its inputs differ"
        else:
            for name, expected in golden.results.items():
                if not _is_same_answer(old[case_id].results[name], expected):
                    yield f"{case_id}: {name} differs"


def _question(golden: Golden) -> Any:
    arrays: Iterable[Array] = (*golden.inputs.values(), *golden.cotangents.values())
    bits = [array.tobytes() for array in arrays]
    return golden.graph.to_json(), golden.is_refused, list(golden.results), bits


def _is_same_answer(old: Expected, new: Expected) -> bool:
    if old.type != new.type or not old.type.dtype.is_floating_point:
        return old.type == new.type and np.array_equal(old.value, new.value)
    slack = np.maximum(old.bound, new.bound) * 2.0**-53 / old.type.dtype.roundoff
    with np.errstate(invalid="ignore"):
        is_near = np.abs(old.value - new.value) <= slack
    is_equal = (old.value == new.value) | (np.isnan(old.value) & np.isnan(new.value))
    return bool((is_near | is_equal).all() and np.allclose(old.bound, new.bound, 0.01, 1e-37))


def stored_differences(folder: Path, name: str, fresh: list[Golden]) -> list[str]:
    path = folder / f"{name}.json"
    if not path.exists():
        return [f"{name}: it has no goldens in {folder}"]
    return list(differences(read_group(path), fresh))


def generate(folder: Path, ops: Iterable[Op[Any]], seed: int = 0) -> list[str]:
    """Writes the goldens of each op whose meaning changed, and returns those ops' names.

    Nothing is written until everything has been computed.
    """
    changed = {}
    for op in ops:
        fresh = goldens_of(op, seed)
        try:
            is_current = not stored_differences(folder, op.name, fresh)
        except FormatError:
            is_current = False
        if not is_current:
            changed[op.name] = fresh
    folder.mkdir(parents=True, exist_ok=True)
    for name, goldens in changed.items():
        write_group(folder, name, goldens)
    return list(changed)
