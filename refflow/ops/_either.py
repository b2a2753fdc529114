"""Lets one step of a formula or of a gradient rule have a variant."""

from collections.abc import Callable

from refflow.core.context import context
from refflow.core.value import Value


def either(y: Value, other_way: Callable[[], Value]) -> Value:
    """y, whose error bound also admits another sound way to compute it. Only bounds take that.

    Integers have no bound. Where the other way gives other ones, frameworks disagree on the data,
    and no large case is made of it.
    """
    context.engine.admit(y, other_way)
    return y
