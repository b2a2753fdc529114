"""The one op whose result is promoted from integers to floats."""

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import INTEGERS, float32, int32, int64
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Value
from refflow.ops._shapes import common_dtype
from refflow.ops.elementwise._declare import elementwise_composite
from refflow.ops.shape.shaping import cast

_FAMILY = Family("promotion", FOLLOWS)


@elementwise_composite(uniform, signed, family=_FAMILY, dtypes=INTEGERS, widens=False)
def true_divide(a: Value, b: Value) -> Value:
    """a / b for integers, in float32. Division by zero gives an infinity or NaN."""
    true_divide.check_dtype(common_dtype(a.type, b.type))
    return cast(a, dtype=float32) / cast(b, dtype=float32)


@true_divide.cases
def true_divide_cases(n: Extent) -> Cases:
    yield Case("by-zero", given([3, -3, 0]), given([0, 0, 0])).only(int32, int64)
