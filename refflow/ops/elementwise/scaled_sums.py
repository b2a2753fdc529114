"""Sums whose terms have a factor, as formulas in other ops."""

from refflow.core.dtypes import bool_
from refflow.core.value import Value, literal
from refflow.ops.logic import where


def _times(x: Value, factor: Value) -> Value:
    return x if factor.is_literal and factor.number == 1 else x * factor


def plus_product(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + _times(a * b, factor)


def plus_quotient(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + _times(a / b, factor)


def weighted_sum(x: Value, y: Value, beta: Value, alpha: Value) -> Value:
    """beta x + alpha y. With a beta of zero, x is ignored even if it is NaN."""
    is_ignored = beta.is_literal and beta.number == 0
    return (where(literal(False, bool_), x, beta) if is_ignored else _times(x, beta)) + _times(
        y, alpha
    )
