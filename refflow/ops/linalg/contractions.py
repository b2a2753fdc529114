"""Sums of products that are built on the matrix product, and the matrix inverse."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Draw, Extent, fractions, given, uniform
from refflow.core.dtypes import bool_, float32, float64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, FOLLOWS, HALF, Base, Family, Result
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._checks import refuse_where
from refflow.ops._shapes import broadcast_shapes, normal_axes, normal_axis, replaced
from refflow.ops.elementwise.arithmetic import abs_
from refflow.ops.index.indexing import gather_along
from refflow.ops.index.ordering import argmax
from refflow.ops.linalg.matrix_products import matmul, outer_sum
from refflow.ops.logic import equal, where
from refflow.ops.reductions import reduce_sum
from refflow.ops.shape.arranging import roll
from refflow.ops.shape.diagonals import diagonal, eye
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import (
    broadcast_to,
    full,
    reshape,
    swap_axes,
    transpose,
    with_unit_axes,
)
from refflow.ops.shape.slicing import concat, narrow

_FAMILY = Family("contractions", HALF)


@composite(family=_FAMILY, axes=EACH, precision=FOLLOWS, dtypes=matmul.dtypes)
def add_to(base: Base, term: Value) -> Value:
    """base + term, split as `base` is: a partial base stays partial, and gets the term once."""
    return base + term


add_to.shards_by_axes(linear_in=["base term"])


@add_to.vjp("base", "term")
def add_to_gradient(dy: Value) -> Value:
    return dy


@add_to.cases
def add_to_cases(n: Extent) -> Cases:
    yield Case("row", uniform(n(5), n(3)), uniform(n(3)))


def _rows_times(x: Value, matrix: Value) -> Value:
    return (
        x @ matrix if x.ndim > 1 else reshape(with_unit_axes(x, 0) @ matrix, shape=matrix.shape[1:])
    )


@composite(
    family=_FAMILY, axes="*batch [in], out in, out -> *batch out", dtypes=matmul.dtypes, widens=True
)
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """x times the transpose of the weight, plus the bias: a weight has one row per output."""
    require(x.ndim and weight.ndim == 2, "x needs an axis, and the weight must be a matrix")
    y = _rows_times(x, swap_axes(weight, 0, 1))
    if bias is None:
        return y
    require(broadcast_shapes(bias.shape, y.shape) == y.shape, "the bias does not fit the result")
    return add_to(y, bias)


@linear.vjp("x")
def linear_x_gradient(dy: Value, weight: Value) -> Value:
    return _rows_times(dy, weight)


@linear.vjp("weight")
def linear_weight_gradient(dy: Value, x: Value) -> Value:
    return outer_sum(dy, x)


@linear.vjp("bias")
def linear_bias_gradient(dy: Value) -> Value:
    return dy


@linear.cases
def linear_cases(n: Extent) -> Cases:
    weight, bias = uniform(n(3), n(4)), uniform(n(3))
    yield Case("rows", uniform(n(5), n(4)), weight, bias)
    yield Case("sequence-no-bias", uniform(n(2), n(5), n(4)), weight)
    yield Case("vector", uniform(n(4)), weight, bias)
    yield Case("other-size", uniform(2, 5), uniform(3, 4)).refused()


@composite(family=_FAMILY, axes="n, n -> ()", dtypes=matmul.dtypes, widens=True)
def dot(a: Value, b: Value) -> Value:
    """The sum of the products of two vectors' elements."""
    require(a.ndim == 1 and a.shape == b.shape, "it needs two vectors of one size")
    return reduce_sum(a * b)


@dot.cases
def dot_cases(n: Extent) -> Cases:
    yield Case("vectors", uniform(n(7)), uniform(n(7)))
    yield Case("empty", uniform(0), uniform(0))
    yield Case("other-size", uniform(3), uniform(1)).refused()


@composite(family=_FAMILY, axes="... 3@axis -> ... 3@axis", dtypes=matmul.dtypes, widens=True)
def cross(a: Value, b: Value, *, axis: int = -1) -> Value:
    """The cross product of the 3-vectors along `axis` of a and b, which broadcast."""
    ndim = len(broadcast_shapes(a.shape, b.shape))
    axis = normal_axis(axis, ndim) - ndim
    fits = all(x.ndim >= -axis and x.shape[axis] == 3 for x in (a, b))
    require(fits, "the axis must have size 3")

    def turned(x: Value, by: int) -> Value:
        return roll(x, shifts=(by,), axes=(axis,))

    return turned(a, -1) * turned(b, 1) - turned(a, 1) * turned(b, -1)


@cross.judged
def has_operands_of_one_rank(a: TensorType, b: TensorType, **_: Any) -> bool:
    return a.ndim == b.ndim


@cross.cases
def cross_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), 3), uniform(n(5), 3))
    yield Case("broadcast", uniform(3, n(4)), uniform(3, 1), axis=0)
    yield Case("other-size", uniform(2, 4), uniform(2, 4)).refused()


class _Term(NamedTuple):
    """A tensor with a label on each axis."""

    x: Value
    labels: Sequence[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> Shape:
        return tuple(self.x.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[Hashable]) -> Value:
        return transpose(self.x, perm=tuple(map(self.labels.index, labels)))

    def without(self, labels: Sequence[Hashable]) -> "_Term":
        """The sum over those labels."""
        if not labels:
            return self
        total = reduce_sum(self.x, axes=tuple(map(self.labels.index, labels)))
        return _Term(total, [label for label in self.labels if label not in labels])

    def on_diagonals(self) -> "_Term":
        x, labels = self.x, list(self.labels)
        while repeated := [label for label in labels if labels.count(label) > 1]:
            first = labels.index(repeated[0])
            second = labels.index(repeated[0], first + 1)
            require(x.shape[first] == x.shape[second], "a repeated subscript has two sizes")
            x = diagonal(x, axes=(first, second))
            labels = [
                *labels[:first],
                *labels[first + 1 : second],
                *labels[second + 1 :],
                repeated[0],
            ]
        return _Term(x, labels)


def _product(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    """One batched matrix product, which sums over every label that is not needed."""
    a = a.without([label for label in a.labels if label not in needed and label not in b.labels])
    b = b.without([label for label in b.labels if label not in needed and label not in a.labels])
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, down: list[Hashable], across: list[Hashable]) -> Value:
        shape = (*term.sizes(batch), math.prod(term.sizes(down)), math.prod(term.sizes(across)))
        return reshape(term.ordered([*batch, *down, *across]), shape=shape)

    product = matrices(a, rows, inner) @ matrices(b, inner, columns)
    shape = (*a.sizes([*batch, *rows]), *b.sizes(columns))
    return _Term(reshape(product, shape=shape), [*batch, *rows, *columns])


def _contracted(terms: list[_Term], result: Sequence[Hashable]) -> Value:
    """The product of the terms from left to right. An axis of size one broadcasts."""
    terms = [term.on_diagonals() for term in terms]
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.x.shape, strict=True):
            (sizes[label],) = broadcast_shapes((size,), (sizes.get(label, 1),))
    total, *rest = (
        term.without([x for x in term.labels if term.sizes([x]) != (sizes[x],)]) for term in terms
    )
    for position, term in enumerate(rest, 1):
        total = _product(total, term, set(result).union(*(x.labels for x in rest[position:])))
    return total.without([label for label in total.labels if label not in result]).ordered(result)


def _labels(subscripts: str, dots: int) -> list[Hashable]:
    """The axes under an ellipsis are numbered from the back, so that they broadcast."""
    require(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", subscripts), "the equation is malformed")
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *range(-dots if ellipsis else 0, 0), *after]


def _sides(equation: str) -> tuple[str, str]:
    """Without an arrow, the result has the subscripts that occur once."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    once = sorted(c for c in left if c.isalpha() and left.count(c) == 1)
    return left, right if arrow else "..." + "".join(once)


def _einsum_axes(*operands: TensorType, equation: str) -> str:
    """A subscript that one operand repeats takes a diagonal, and needs its axes whole."""
    left, right = _sides(equation)
    repeated = {c for term in left.split(",") for c in term if term.count(c) > 1}
    return re.sub(
        "[a-zA-Z]", lambda c: f" [{c[0]}] " if c[0] in repeated else f" {c[0]} ", f"{left}->{right}"
    )


@composite(family=_FAMILY, axes=_einsum_axes, dtypes=matmul.dtypes, widens=True)
def einsum(*operands: Value, equation: str) -> Value:
    """The sum of products that an equation such as `bij,bjk->bik` names, in numpy's notation."""
    left, right = _sides(equation)
    require(left.count(",") + 1 == len(operands), "the equation needs one term per operand")
    terms, most_dots = [], 0
    for x, subscripts in zip(operands, left.split(","), strict=True):
        dots = x.ndim - len(subscripts.replace("...", ""))
        terms.append(_Term(x, _labels(subscripts, dots)))
        require(len(terms[-1].labels) == x.ndim, f"{subscripts!r} does not name {x.ndim} axes")
        most_dots = max(most_dots, dots)
    result = _labels(right, most_dots)
    require(len(set(result)) == len(result), "a subscript of the result is repeated")
    require(set(right) <= {*left, "."}, "a subscript of the result is in no operand")
    return _contracted(terms, result)


@einsum.cases
def einsum_cases(n: Extent) -> Cases:
    i, j, k = n(2), n(3), n(4)
    yield Case("attention", uniform(i, j, 2, k), uniform(i, 5, 2, k), equation="bqhd,bkhd->bhqk")
    yield Case("bilinear", uniform(i, j), uniform(2, j, k), uniform(i, k), equation="bi,oij,bj->bo")
    yield Case("implicit", uniform(j, k), uniform(k, i), equation="kj,ji")
    yield Case("ellipsis", uniform(i, 1, j), uniform(k, j), equation="...j,...j->...")
    yield Case("diagonal", uniform(j, i, j), equation="iji->j")
    yield Case("outer", uniform(j), uniform(k), equation="i,j->ji")
    yield Case("other-size", uniform(2, 3), uniform(4, 2), equation="ij,jk->ik").refused()


@composite(
    family=_FAMILY,
    axes="*left *n@axes_a, *right *n@axes_b -> *left *right",
    dtypes=matmul.dtypes,
    widens=True,
)
def tensordot(a: Value, b: Value, *, axes_a: tuple[int, ...], axes_b: tuple[int, ...]) -> Value:
    """The sum of products over pairs of axes. The other axes of a come before those of b."""
    require(len(axes_a) == len(axes_b), "it needs as many axes of a as of b")
    axes_a, axes_b = normal_axes(axes_a, a.ndim), normal_axes(axes_b, b.ndim)
    partners = dict(zip(axes_b, axes_a, strict=True))
    labels_b = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    result = [label for label in (*range(a.ndim), *labels_b) if label not in axes_a]
    return _contracted([_Term(a, range(a.ndim)), _Term(b, labels_b)], result)


@tensordot.judged
def sums_over_equal_sizes(
    a: TensorType, b: TensorType, *, axes_a: tuple[int, ...], axes_b: tuple[int, ...]
) -> bool:
    """Only some frameworks stretch a summed axis of size 1."""
    return [a.shape[axis] for axis in axes_a] == [b.shape[axis] for axis in axes_b]


@tensordot.cases
def tensordot_cases(n: Extent) -> Cases:
    a, b = uniform(n(2), n(3), n(4)), uniform(n(4), n(5), n(2))
    yield Case("two-pairs", a, b, axes_a=(0, -1), axes_b=(2, 0))
    yield Case("outer", uniform(n(3)), uniform(n(2), n(4)), axes_a=(), axes_b=())
    yield Case("other-size", uniform(2, 3), uniform(2, 3), axes_a=(0,), axes_b=(1,)).refused()


def check_square(x: Value) -> int:
    """The order of matrices that can be eliminated."""
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "it needs square matrices")
    inverse.check_dtype(x.dtype)
    return x.shape[-1]


def beside_the_identity(x: Value) -> Value:
    unit = eye(rows=x.shape[-1], columns=x.shape[-1], dtype=x.dtype)
    return concat(x, broadcast_to(unit, shape=x.shape), axis=-1)


def rows_at(x: Value, index: Value) -> Value:
    return gather_along(
        x, broadcast_to(index, shape=replaced(index.shape, -1, x.shape[-1])), axis=-2
    )


@composite(
    family=_FAMILY, axes="... [n n] -> ... n n", precision=FLOAT32, dtypes=[float32, float64]
)
def inverse(x: Value) -> Value:
    """The inverse of each matrix in the last two axes. A singular one is an error.

    It is Gauss-Jordan elimination with partial pivoting, in which rows are marked, not swapped.
    """
    size = check_square(x)
    if not size:
        return x
    rest, rows = beside_the_identity(x), positions_along(-2, size, x.ndim)
    is_used, pivots = full(rows.shape, False, bool_), []
    for _ in range(size):
        column, rest = narrow(rest, -1, 0, 1), narrow(rest, -1, 1, rest.shape[-1] - 1)
        pivots.append(with_unit_axes(argmax(where(is_used, -1, abs_(column)), axis=-2), -1))
        divisor, is_pivot = rows_at(column, pivots[-1]), equal(rows, pivots[-1])
        refuse_where(equal(divisor, 0), "a matrix is singular")
        row = rows_at(rest, pivots[-1]) / divisor
        rest, is_used = where(is_pivot, row, rest - column * row), is_used | is_pivot
    return rows_at(rest, concat(*pivots, axis=-2))


inverse.shards_by_axes()


@inverse.vjp("x")
def inverse_gradient(dy: Value, y: Result) -> Value:
    transposed = swap_axes(y, -1, -2)
    return -(transposed @ dy @ transposed)


def well_conditioned(batch: int, size: int) -> Draw:
    """Matrices near the identity with their rows rotated, so that the pivots leave no doubt."""
    size = min(size, 513)  # the elimination is a loop, and no tier could afford more
    noise = (4 * fractions(batch, size, size, seed=size) - 2) / (8 * size)
    return given(np.roll(np.eye(size) + noise, 1, axis=-2))


@inverse.cases
def inverse_cases(n: Extent) -> Cases:
    yield Case("rotated-rows", well_conditioned(1, n(4)))
    needs_pivoting = [[0, 3, 1], [5, 1, -1], [1, -2, 7]]
    yield Case("batch", given([needs_pivoting, [[3, 1, 1], [-1, 5, 2], [2, 1, -7]]]))
    yield Case("tiny-pivot", given([[1e-6, 3], [5, 1]]))
    yield Case("singular", given([[1, 2], [2, 4]])).refused()
    yield Case("not-square", uniform(2, 3)).refused()
