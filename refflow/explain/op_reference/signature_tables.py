"""An op's signatures along one mesh axis, for an example call."""

import itertools
import math
from typing import Any, NamedTuple

from refflow.core import dtypes
from refflow.core.cases import Case, Draw
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.op import Attrs, Op, Primitive, as_tuple
from refflow.core.sharding import B, P, Signature, split
from refflow.core.value import TensorType, Value, as_values
from refflow.dist.layout import Layout, Placement
from refflow.engines.shapes import DRY_RUN
from refflow.runtime import sharded
from refflow.runtime.listening import Boxing, Listener, listening

_MAX_TRIALS = 256
_PAIR = Placement.of("cpu", range(2))


class SignatureTable(NamedTuple):
    inputs: tuple[Value, ...]
    attrs: Attrs
    signatures: list[Signature]
    is_declared: bool
    """Otherwise the op is sharded op by op, and these are the ways in which it needs no boxing."""


def signature_table(op: Op[Any]) -> SignatureTable | None:
    """For the op's first valid case. Signatures are left out if there are too many to try."""
    cases = (case for generate in op.case_generators for case in generate(int))
    case = next((case for case in cases if not case.is_refused and case.operands), None)
    if case is None:
        return None
    inputs, attrs = _example_inputs(op, case), op.defaults | case.attrs
    if isinstance(op, Primitive) or op.sharding_rule:
        listed = sharded.signatures(op, [x.type for x in inputs], attrs)
        return SignatureTable(inputs, attrs, list(dict.fromkeys(listed)), True)
    return SignatureTable(inputs, attrs, _found_by_trial(op, inputs, attrs), False)


def _example_inputs(op: Op[Any], case: Case) -> tuple[Value, ...]:
    allowed = [dtype for dtype in op.dtypes if dtype in case.dtypes] or op.dtypes
    dtype = dtypes.float32 if dtypes.float32 in allowed else allowed[-1]
    operands = [
        Value(None, TensorType(x.shape, x.dtype or dtype)) if isinstance(x, Draw) else x
        for x in case.operands
    ]
    return as_values(tuple(operands))


class _Boxings(Listener):
    def __init__(self, inputs: list[Value]) -> None:
        self.given, self.count = {id(x.data) for x in inputs}, 0

    def boxed(self, boxing: Boxing) -> None:
        # Slicing a whole tensor that the formula made is part of running on shards.
        self.count += boxing.plan.collective != "local" or id(boxing.before.data) in self.given


def _found_by_trial(op: Op[Any], inputs: tuple[Value, ...], attrs: Attrs) -> list[Signature]:
    choices = [[B] if x.is_literal else [*map(split, range(x.ndim)), P, B] for x in inputs]
    if math.prod(map(len, choices)) > _MAX_TRIALS:
        choices[1:] = [[sbp for sbp in own if sbp in (split(0), B)] for own in choices[1:]]
    found = []
    for sbps in itertools.islice(itertools.product(*choices), _MAX_TRIALS):
        operands = [
            x if x.is_literal else Value({}, x.type, Layout(_PAIR, (sbp,)))
            for x, sbp in zip(inputs, sbps, strict=True)
        ]
        with using(engine=DRY_RUN), listening(boxings := _Boxings(operands)):
            try:
                results = as_tuple(op(*operands, **attrs))
            except OpError:
                continue
        if not boxings.count:
            found.append(
                Signature(sbps, tuple(y.layout.sbp[0] if y.layout else B for y in results))
            )
    return found
