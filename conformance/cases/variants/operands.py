"""A declared case on other operands: views, one tensor twice, and wide integers."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases.declared import Question, Trial
from refflow.core.cases import Case, Draw, unit_stream
from refflow.core.context import using
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.graph import Call, Graph
from refflow.core.op import Attrs, Kind, Primitive
from refflow.core.traits import Role
from refflow.core.value import Shape, TensorType, Value
from refflow.engines.host import NumpyEngine
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.host import from_numpy

View = tuple[Shape, list[tuple[str, Attrs]]]
"""The shape that is stored, and the ops and attributes that make the operand of it."""


def permuted(shape: Shape, order: Sequence[int]) -> View:
    """The axes are stored in that order."""
    perm = tuple(order.index(axis) for axis in range(len(shape)))
    return tuple(shape[axis] for axis in order), [("transpose", {"perm": perm})]


def transposed(shape: Shape) -> View:
    return permuted(shape, range(len(shape))[::-1])


def within_rows(shape: Shape, width: int, start: int, step: int) -> View:
    leading = len(shape) - 1
    attrs = {"starts": (*[0] * leading, start), "sizes": shape, "steps": (*[1] * leading, step)}
    return (*shape[:-1], width), [("slice", attrs)]


def stepped(shape: Shape) -> View:
    return within_rows(shape, 2 * shape[-1] + 1, 1, 2)


def expanded(shape: Shape, axis: int = 0) -> View:
    stored = tuple(1 if at == axis % len(shape) else size for at, size in enumerate(shape))
    return stored, [("broadcast_to", {"shape": shape})]


def through_views(trial: Trial, view: Callable[[Shape], View], names: Sequence[str]) -> Trial:
    """The named inputs are stored in another arrangement, and reach the op as views of that."""
    graph, inputs = Graph(dict(trial.graph.inputs), [], trial.graph.outputs), dict(trial.inputs)
    views = {}
    for name in names:
        stored, steps = view(graph.inputs[name].shape)
        graph.inputs[name] = graph.inputs[name]._replace(shape=stored)
        inputs[name] = trial.recipes[name].sample(graph.inputs[name])
        views[name] = name
        for op, attrs in steps:
            graph.calls.append(Call(op, (views[name],), attrs, (f"{views[name]}_view",)))
            views[name] += "_view"
    operands = tuple(views.get(x, x) if isinstance(x, str) else x for x in trial.call.inputs)
    graph.calls.append(replace(trial.call, inputs=operands))
    return replace(trial, graph=graph, inputs=inputs)


def strided(trials: Sequence[Trial]) -> Iterator[Question]:
    """A full reduction cannot tell one order from another, so more than one case is transposed."""

    def drawn(trial: Trial, ndim: int) -> list[str]:
        return [name for name in trial.recipes if trial.inputs[name].ndim >= ndim]

    def repeatable(trial: Trial) -> list[str]:
        """Equal rows would be ties where the case asks for none."""
        names = [name for name in drawn(trial, 2) if trial.recipes[name].law != "distinct"]
        return [name for name in names if len(trial.inputs[name]) > 1][:1]

    for count, view, chosen in (
        (3, transposed, [drawn(trial, 2) for trial in trials]),
        (1, stepped, [drawn(trial, 1) for trial in trials]),
        (1, expanded, [repeatable(trial) for trial in trials]),
    ):
        fit = [(trial, names) for trial, names in zip(trials, chosen, strict=True) if names]
        for trial, names in fit[:count]:
            yield through_views(trial, view, names).question(view.__name__)


def can_alias(case: Case) -> bool:
    first, second, *_ = *case.operands, None, None
    return isinstance(first, Draw) and first.law != "given" and first == second


def with_alias(trial: Trial) -> Trial:
    """One tensor as the first two operands. Its gradient is the sum of theirs."""
    kept, dropped, *others = trial.call.inputs
    types = {name: x for name, x in trial.graph.inputs.items() if name != dropped}
    call = replace(trial.call, inputs=(kept, kept, *others))
    return replace(
        trial,
        graph=Graph(types, [call], trial.graph.outputs),
        inputs={name: trial.inputs[name] for name in types},
        recipes={name: x for name, x in trial.recipes.items() if name in types},
    )


def aliased(trials: Sequence[Trial]) -> Iterator[Question]:
    for trial in itertools.islice((x for x in trials if can_alias(x.case)), 1):
        yield with_alias(trial).question("aliased")


class _OverflowRefuser(NumpyEngine):
    """Languages disagree on what an integer that overflows becomes, so none is asked for."""

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        found = super().run(op, inputs, attrs, result)
        may_grow = op.kind in (Kind.ELEMENTWISE, Kind.SUM, Kind.PRODUCT)
        if may_grow and result.dtype.kind == "int" and op.dtypes[-1].is_floating_point:
            wide = [
                np.asarray(x.data, None if op.role(at) is Role.INDEX else np.float64)
                for at, x in enumerate(inputs)
            ]
            with np.errstate(all="ignore"):
                gaps = abs(op.formula(*wide, **attrs) - found)
            if not (gaps <= result.dtype.limits.max / 8).all():
                raise OpError("an integer overflows")
        return found


def refuse_overflow(trial: Trial) -> None:
    with using(engine=_OverflowRefuser()):
        run_graph(trial.graph, {name: from_numpy(x) for name, x in trial.inputs.items()})


def _shifted(x: Array, offset: int, seed: int) -> Array:
    """About half of the elements move away from zero, so that some differ only in low bits."""
    is_moved = unit_stream(seed, x.size).reshape(x.shape) < 0.5
    return np.asarray(x + np.sign(x) * is_moved * x.dtype.type(offset))


def widened(trial: Trial) -> Trial | None:
    """The same on integers that a narrower type or a float would lose."""
    names = [
        name
        for name, draw in zip(trial.call.inputs, trial.case.operands, strict=True)
        if isinstance(draw, Draw) and name in trial.recipes and draw.dtype is None
    ]
    most = int(trial.dtype.limits.max)
    offsets = [most // 4 * 3] + [most // 64, math.isqrt(most) // 8] * (trial.dtype.bytes > 1)
    for offset in offsets if names else ():
        inputs = trial.inputs | {
            str(k): _shifted(trial.inputs[str(k)], offset, trial.recipes[str(k)].seed)
            for k in names
        }
        try:
            refuse_overflow(replace(trial, inputs=inputs))
        except OpError:
            continue
        recipes = {name: x for name, x in trial.recipes.items() if name not in names}
        return replace(trial, inputs=inputs, recipes=recipes)
    return None


def wide_integers(trials: Sequence[Trial]) -> Iterator[Question]:
    """One in each integer dtype."""
    integral = (t for t in trials if t.dtype.kind == "int" and not t.op.law)
    for _, own in itertools.groupby(integral, lambda trial: trial.dtype):
        if trial := next(filter(None, map(widened, itertools.islice(own, 2))), None):
            yield trial.question("wide")
