"""What one step of a formula or of a gradient rule may say about its error bound."""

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


def arbitrary(y: Value) -> Value:
    """A fresh y for which any number near it would do, as for a shift that is undone again.

    Its error is left out of the bound, where it would count twice instead of not at all.
    """
    context.engine.take_as_given(y)
    return y
