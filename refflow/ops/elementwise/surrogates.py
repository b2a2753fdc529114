"""How an op declares a gradient that is not the derivative of its value."""

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.errors import require
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Value
from refflow.ops.elementwise._declare import elementwise_composite
from refflow.ops.logic import isfinite, where
from refflow.ops.shape.shaping import stop_gradient

_FAMILY = Family("surrogates", FOLLOWS)


@elementwise_composite(family=_FAMILY, widens=False)
def straight_through(value: Value, stand_in: Value) -> Value:
    """`value`, with the gradient that `stand_in` would have in its place, wherever that is finite.

    Finite differences cannot confirm such a gradient, so it is tested by its formula.
    """
    require(value.type == stand_in.type, "the two must have one shape and dtype")
    zero = where(isfinite(stand_in), stand_in - stop_gradient(stand_in), 0)
    return stop_gradient(value) + zero


@straight_through.cases
def straight_through_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)), uniform(n(5), n(3))).at_kink()
