"""Elementwise activations."""

from refflow.core.cases import Case, Cases, Extent, given, signed
from refflow.core.dtypes import FLOATS, NUMBERS
from refflow.core.value import Value
from refflow.ops._elementwise import elementwise_composite
from refflow.ops.arithmetic import maximum
from refflow.ops.logic import where


@elementwise_composite(signed, dtypes=NUMBERS, widens=False)
def relu(x: Value) -> Value:
    """max(x, 0), which keeps NaN. The gradient at zero is zero."""
    return maximum(x, 0)


@relu.vjp("x")
def _(dy: Value, y: Value) -> Value:
    return where(y > 0, dy, 0)


@relu.cases
def _(n: Extent) -> Cases:
    yield Case("at-zero", given([-1, 0, 1])).only(*FLOATS).at_kink()
