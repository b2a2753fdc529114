"""Declares an elementwise op in one line, with the type, sharding and cases that all share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refflow.core.cases import Case, Cases, Draw, Extent, given, uniform
from refflow.core.dtypes import FLOATS, NUMBERS, DType, float32, int32
from refflow.core.op import Composite, Kind, Op, Primitive
from refflow.core.sharding import Signature, splits
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import broadcast_factors, broadcast_shapes, common_dtype

Domain = Callable[..., Draw]
FINITE = (0.0, 1.0, -1.0)
SPECIALS = (*FINITE, math.inf, -math.inf, math.nan)

positive: Domain = partial(uniform, low=0.125, high=4.0)


def elementwise(
    *domains: Domain,
    linear_in: Sequence[str] = (),
    returns: DType | None = None,
    specials: Sequence[float] = SPECIALS,
    **options: Any,
) -> Callable[[Callable[..., Any]], Primitive]:
    """A primitive. `domains` say where to draw each input; with none, it brings its own cases.

    Each entry of `linear_in` names inputs in which, together, the op is linear: "a b".
    """

    def declare(formula: Callable[..., Any]) -> Primitive:
        op = Primitive(formula, Kind.ELEMENTWISE, **options)

        @op.result_type
        def elementwise_type(*inputs: TensorType, **_: Any) -> TensorType:
            dtype = common_dtype(*inputs)
            op.check_dtype(dtype)
            return TensorType(broadcast_shapes(*(x.shape for x in inputs)), returns or dtype)

        _share_rules(op, domains, linear_in, specials)
        return op

    return declare


def elementwise_composite(
    *domains: Domain,
    linear_in: Sequence[str] = (),
    specials: Sequence[float] = SPECIALS,
    **options: Any,
) -> Callable[[Callable[..., Value]], Composite[Value]]:
    """The same for a formula written in other ops."""

    def declare(formula: Callable[..., Value]) -> Composite[Value]:
        op = Composite(formula, **{"widens": True, "is_pointwise": True, **options})
        _share_rules(op, domains, linear_in, specials)
        return op

    return declare


def broadcast_splits(*inputs: TensorType) -> list[Signature]:
    """Any axis of the result may be split; an input that is stretched along it stays whole."""
    shape = broadcast_shapes(*(x.shape for x in inputs))
    factors = [broadcast_factors(x.shape, shape) for x in inputs]
    signatures = splits(factors, range(len(shape)))
    return sorted(signatures, key=lambda signature: signature.outputs[0].axis or 0)


def _share_rules(
    op: Op[Value], domains: Sequence[Domain], linear_in: Sequence[str], specials: Sequence[float]
) -> None:
    op.shards_by_axes(linear_in)
    if domains:
        op.cases(partial(_cases, domains, specials))


def _cases(domains: Sequence[Domain], specials: Sequence[float], n: Extent) -> Cases:
    for name, shape in {"matrix": (n(5), n(6)), "0d": (), "empty": (0, n(3))}.items():
        yield Case(name, *(domain(*shape) for domain in domains))
    first, *others = domains
    if others:
        yield Case("row", first(n(5), n(3)), *(domain(n(3)) for domain in others))
        yield Case("outer", first(n(2), 1, n(3)), *(domain(n(5), 1) for domain in others))
        yield Case("scalar", *(domain(n(7)) for domain in domains[:-1]), 3).only(*NUMBERS)
        yield Case("scalar-first", 0.5, *(domain(n(7)) for domain in others)).only(float32)
        deep = first(2, 1, 2, 1, 3), *(domain(3, 1, 2, 1) for domain in others)
        yield Case("five-axes", *deep).only(float32, int32)
        mismatched = Case("mismatched", first(2, 3), *(domain(2) for domain in others))
        yield mismatched.refused()
    if specials and len(domains) <= 2:
        operands = [given([[x] for x in specials]), given(specials)][-len(domains) :]
        yield Case("specials", *operands).only(*FLOATS).values_only()
