"""Boolean algebra on each bit of two's complement integers."""

from typing import Any

import numpy as np

from refflow.core.cases import uniform
from refflow.core.dtypes import INTEGERS, Array, bool_
from refflow.core.traits import FOLLOWS, Family
from refflow.ops.elementwise._declare import elementwise

_FAMILY = Family("bitwise", FOLLOWS)

_on_two = elementwise(uniform, uniform, family=_FAMILY, dtypes=(bool_, *INTEGERS))


@_on_two
def bitwise_and(a: Array, b: Array) -> Any:
    """The bits that are set in both."""
    return np.bitwise_and(a, b)


@_on_two
def bitwise_or(a: Array, b: Array) -> Any:
    """The bits that are set in either."""
    return np.bitwise_or(a, b)


@_on_two
def bitwise_xor(a: Array, b: Array) -> Any:
    """The bits that are set in exactly one."""
    return np.bitwise_xor(a, b)


@elementwise(uniform, family=_FAMILY, dtypes=(bool_, *INTEGERS))
def bitwise_not(x: Array) -> Any:
    """The bits that are not set."""
    return np.invert(x)
