"""Holds elementwise work and row reductions back, so that a chain can run as one kernel.

Fusing changes no bits: every op still rounds its own result.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Primitive
from refflow.core.value import Shape, TensorType
from refflow.engines.cuda.arrays import Node, View, download, row_major
from refflow.engines.cuda.codegen import identity
from refflow.engines.cuda.formulas import COPY, Formula, formula_of
from refflow.engines.cuda.program import Program

_MOST_MEMBERS = 48
"""A longer chain would run out of registers, and out of room for its arguments."""


def per_row(frame: Shape) -> Shape:
    return (*frame[:-1], 1)


def applied(formula: Formula, operands: Sequence[Node], shape: Shape, dtype: DType) -> Node:
    frame = None
    for operand in operands:
        if operand.frame is None:
            fits = operand.shape == shape
        else:
            fits = shape in (operand.frame, per_row(operand.frame)) and frame in (
                None,
                operand.frame,
            )
            frame = operand.frame if fits else frame
        if operand.is_pending and not fits:
            computed(operand)
    node = Node("apply", shape, dtype, formula, operands, frame)
    if len(node.members) > _MOST_MEMBERS and any(operand.is_pending for operand in operands):
        computed(max(operands, key=lambda operand: len(operand.members)))
        return applied(formula, operands, shape, dtype)
    return node


def elementwise(op: Primitive, operands: Sequence[Node], result: TensorType, attrs: Attrs) -> Node:
    inputs = tuple([operand.dtype for operand in operands])
    formula = formula_of(op, inputs, tuple(attrs.items()), result.dtype)
    if result.dtype.is_half and any(operand.kind == "scalar" for operand in operands):
        formula = formula._replace(rounds=True)  # `maximum` may pass an unrounded literal on
    return applied(formula, operands, *result)


def stretched(x: Node, shape: Shape) -> Node:
    return applied(COPY, [x], shape, x.dtype)


def converted(x: Node, dtype: DType) -> Node:
    """Between a dtype and a wider one of its kind."""
    if x.dtype is dtype:
        return x
    formula = Formula((f"{{y}} = {dtype.accumulator.name}({{0}})",), rounds=dtype.is_half)
    return applied(formula, [x], x.shape, dtype)


def looked_up(table: View, jump: int, index: Node) -> Node:
    """`table` has the result's shape. Each element is read `index * jump` further on."""
    if index.is_pending:
        computed(index)
    return Node("lookup", table.shape, table.dtype, (table, jump), [index])


def computed(node: Node) -> View:
    if node.kind != "load":
        view = View.empty(node.shape, node.dtype)
        write(node, view)
        node.settle(view)
    result: View = node.payload
    return result


def contiguous(node: Node) -> View:
    """The elements in row-major order, from the start of their buffer."""
    view = computed(node)
    return view if view.is_contiguous and not view.offset else computed(stretched(node, node.shape))


def fetched(node: Node) -> Array:
    view = computed(node)
    return download(view if view.is_contiguous else contiguous(node))


def viewed(x: Node, formula: Callable[[Array], Array]) -> Node:
    if x.kind == "scalar":
        return Node.filled(formula(np.broadcast_to(False, x.shape)).shape, x.payload, x.dtype)
    return Node.of(computed(x).through(formula))


def reshaped(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    try:
        return viewed(x, lambda array: array.reshape(shape, copy=False))
    except ValueError:  # no strides can say it
        return Node.of(contiguous(x)._replace(shape=shape, strides=row_major(shape)))


def write(node: Node, destination: View) -> None:
    if destination.size:
        root = node if node.is_pending else stretched(node, destination.shape)
        Program(root).run(destination)


def reduced(ufunc: str, x: Node, axes: Sequence[int]) -> Node:
    """The result keeps the reduced axes, with size one."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    axes = [axis for axis in axes if x.shape[axis] != 1]
    if not math.prod(x.shape):
        return Node.filled(shape, identity(ufunc, x.dtype), x.dtype)
    if not axes:
        return x
    is_by_row = axes == [len(shape) - 1] and (x.shape[-1] <= 16384 or math.prod(shape) >= 512)
    if x.frame not in (None, x.shape if is_by_row else None) or len(x.members) >= _MOST_MEMBERS:
        computed(x)
    if is_by_row:
        return Node("reduce", shape, x.dtype, ufunc, [x], x.shape)

    # One pass takes axes that form a single run in memory, cut into segments if it is long.
    program = Program(Node("reduce", shape, x.dtype.accumulator, ufunc, [x]))
    partial = Node.of(program.run_partly(axes))
    rest = [*axes, len(shape)]
    return reshaped(converted(reduced(ufunc, partial, rest), x.dtype), shape)
