"""Runs a composite or a gradient rule on large arrays as a graph, whose chains become loops.

The graph gives the bits that the ops give one by one. So it is made only once they have done enough
work to pay for that.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from numpy import ndarray

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.context import context, using
from refflow.core.errors import OpError, RefflowError
from refflow.core.graph import Call, Graph, Reference
from refflow.core.op import Attrs, Composite, Kind, as_tuple
from refflow.core.sharding import Window
from refflow.core.value import TensorType, Value
from refflow.engines import large, tables
from refflow.engines.host import NumpyEngine
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.flattening import Flattening
from refflow.runtime.graph.loops import LOOP

WORTH_TRACING = 2**21
"""Elements, over all the calls with the same types."""
_MOST_PLANS = 512
_LARGEST_CONSTANT = 2**16
_CHEAP = set(
    """add subtract multiply negative abs maximum minimum where equal not_equal greater
    greater_equal less less_equal logical_and logical_or logical_not cast""".split()
)

Function = Callable[..., Any]


class _Operand(NamedTuple):
    """What a plan depends on. Formulas treat 0, 1 and half-precision numbers in their own ways."""

    type: TensorType
    is_tracked: bool
    fixed: Any = None
    spelling: str = ""

    @classmethod
    def of(cls, x: Value, is_tracked: bool) -> "_Operand | None":
        data, is_tracked = x.data, is_tracked and x.node is not None
        is_number = data.__class__ is float and data not in (0, 1) and not x.type.dtype.is_half
        if data.__class__ is ndarray or is_number:
            return cls(x.type, is_tracked)
        is_fixed = x.is_literal or isinstance(data, Window)
        return cls(x.type, is_tracked, data, repr(data)) if is_fixed else None


class _Question(NamedTuple):
    """For a backward pass: the results with a gradient, the inputs wanted, and those with terms."""

    seeded: tuple[int, ...]
    wanted: tuple[int, ...]
    continued: tuple[int, ...] = ()


def _feeds(prefix: str, values: Any) -> dict[str, Value]:
    return {f"{prefix}{at}": x for at, x in values}


def _refuse(_: object) -> None:
    raise RefflowError("a gradient that is postponed must stay so")


class _Traced:
    """One trace of a function. The same function gives the same names each time."""

    def __init__(self, function: Function, operands: Sequence[_Operand]) -> None:
        self.trace = trace = Flattening()
        with trace.recording():
            inputs = [
                Value(x.fixed, x.type) if x.spelling else trace.input(f"x{at}", x.type)
                for at, x in enumerate(operands)
            ]
            pairs = zip(inputs, operands, strict=True)
            self.inputs = [autodiff.track(x) if own.is_tracked else x for x, own in pairs]
            self.result = function(*self.inputs)
        self.results = as_tuple(self.result)
        if not all(y.__class__ is Value and y.layout is None for y in self.results):
            raise RefflowError("it gives something else than local values")
        self.forward = trace.graph.calls.copy()
        self.outputs = [trace.reference(y) for y in self.results]
        made = {y for call in self.forward for y in call.outputs}
        if len(made.intersection(self.outputs)) < len(self.outputs):
            raise RefflowError("a result is no new value")

    def differentiated(self, question: _Question) -> tuple[list[Call], list[Reference | None]]:
        trace, inputs, results = self.trace, self.inputs, self.results
        with trace.recording():
            seeds = [(inputs[at], trace.input(f"sum{at}", inputs[at].type)) for at in question[2]]
            seeds += [(results[at], trace.input(f"dy{at}", results[at].type)) for at in question[0]]
            found = autodiff.gradients(seeds, [inputs[at] for at in question[1]], at_leaf=_refuse)
        gradients = [None if dx is None else trace.reference(dx) for dx in found]
        return trace.graph.calls[len(self.forward) :], gradients

    def to_save(self, backward: Sequence[Call], most_steps: int) -> list[str]:
        """What the backward pass reads, but for what a few quick steps can compute again."""
        read = {x for call in backward for x in call.inputs}
        steps: dict[Reference, float] = {}
        saved = []
        for call in self.forward:
            own = math.inf
            if call.kernel and call.kernel[0].kind is Kind.VIEW:
                own = 0
            elif call.kernel and call.op in _CHEAP and call.kernel[1].size >= large.LARGE:
                own = 1
            for y in call.outputs:
                steps[y] = own + sum(steps.get(x, 0) for x in call.inputs)
                if y in read and steps[y] > most_steps:
                    saved.append(y)
                    steps[y] = 0
        return saved

    def graph(self, calls: Sequence[Call], outputs: Sequence[Reference]) -> Graph:
        return self.trace.optimized(Graph({}, list(calls), list(outputs)), _LARGEST_CONSTANT)


def _has_loops(graph: Graph) -> bool:
    return any(call.op == LOOP for call in graph.calls)


class _Plan:
    def __init__(self, function: Function, operands: Sequence[_Operand]) -> None:
        self.function, self._operands = function, operands
        traced = _Traced(function, operands)
        self.is_tuple = isinstance(traced.result, tuple)
        self.tracked = tuple(at for at, y in enumerate(traced.results) if y.node is not None)
        self.saved: list[str] = []
        self.is_linear = False
        """Whether its gradients read nothing of the forward pass."""
        self._backward: dict[_Question, tuple[Graph, list[bool]]] = {}
        if self.tracked:
            wanted = tuple(at for at, x in enumerate(operands) if x.is_tracked)
            calls, gradients = traced.differentiated(question := _Question(self.tracked, wanted))
            is_compiled = getattr(context.engine, "compiler", None) is not None
            self.saved = traced.to_save(calls, most_steps=8 if is_compiled else 1)
            self._backward[question] = graph, _ = self._backward_graph(traced, calls, gradients)
            read = {x for call in graph.calls for x in call.inputs}
            self.is_linear = read.isdisjoint([*self.saved, *_feeds("x", enumerate(operands))])
        self.forward = traced.graph(traced.forward, [*traced.outputs, *self.saved])
        graphs = [self.forward, *(graph for graph, _ in self._backward.values())]
        self.pays = any(map(_has_loops, graphs))

    def backward(self, question: _Question) -> tuple[Graph, list[bool]]:
        """The graph, and whether it gives a gradient for each input that is wanted."""
        if question not in self._backward:
            with using(grad_enabled=True, saving=None):
                traced = _Traced(self.function, self._operands)
            self._backward[question] = self._backward_graph(
                traced, *traced.differentiated(question)
            )
        return self._backward[question]

    def _backward_graph(
        self, traced: _Traced, calls: list[Call], gradients: list[Reference | None]
    ) -> tuple[Graph, list[bool]]:
        outputs = [dx for dx in gradients if dx is not None]
        missing = {*outputs, *(x for call in calls for x in call.inputs)}.difference(self.saved)
        again = []
        for call in reversed(traced.forward):
            if not missing.isdisjoint(call.outputs):
                again.append(call)
                missing.update(x for x in call.inputs if x not in self.saved)
        return traced.graph([*again[::-1], *calls], outputs), [dx is not None for dx in gradients]


class _FusedNode(Node):
    """It adds each of its terms to those of a gradient so far, in the order that the ops would."""

    __slots__ = ()

    def release(self) -> None:
        if not self.saved[0].is_linear:
            self.saved = None

    def add_terms(self, pending: dict[Node, Any], dy: Any, wanted: Container[Node]) -> bool:
        plan, inputs, saved = self.saved
        asked = tuple(at for at, x in enumerate(inputs) if x.node in wanted)
        sums = {at: pending[inputs[at].node] for at in asked if inputs[at].node in pending}
        terms = [*dy.values(), *sums.values()]
        if _can_fuse() and not context.grad_enabled and all(map(_is_array, terms)):
            graph, has_gradient = plan.backward(_Question(tuple(sorted(dy)), asked, tuple(sums)))
            feeds = _feeds("x", enumerate(inputs)) | _feeds("dy", dy.items())
            totals = iter(run_graph(graph, saved | feeds | _feeds("sum", sums.items())))
            found = [next(totals).with_node(None) if has else None for has in has_gradient]
        else:
            pullback = autodiff.recomputing(lambda *xs: as_tuple(plan.function(*xs)), inputs, sums)
            every = pullback([dy.get(at) for at in range(len(plan.forward.outputs) - len(saved))])
            found = [every[at] for at in asked]
        pending.update(
            (inputs[at].node, dx) for at, dx in zip(asked, found, strict=True) if dx is not None
        )
        return True


def _hollow(x: Value) -> Value:
    """Zeros that take no memory, in its place."""
    if not _is_array(x):
        return x
    zeros = ndarray(x.shape, x.dtype.numpy, bytes(x.dtype.bytes), strides=(0,) * x.ndim)
    return Value(zeros, x.type, node=x.node)


def _is_array(x: Any) -> bool:
    return x.__class__ is Value and x.data.__class__ is ndarray


def _can_fuse() -> bool:
    return context.engine.__class__ is NumpyEngine and not (context.listeners or context.casting)


_plans: OrderedDict[Hashable, _Plan | int | None] = OrderedDict()
"""Until there is a plan, the elements so far. None if no plan helps."""


def _plan(name: Hashable, function: Function, inputs: Sequence[Value], is_tracked: bool) -> Any:
    operands: list[Any] = [_Operand.of(x, is_tracked) for x in inputs]
    if None in operands:
        return None
    key = name, context.engine, *operands
    plan = _plans.pop(key, 0)
    if isinstance(plan, int) and (plan := plan + max(x.size for x in inputs)) >= WORTH_TRACING:
        plan = None
        with suppress(RefflowError):  # if the fault is real, the ops meet it again
            plan = made if (made := _Plan(function, operands)).pays else None
    _plans[key] = plan
    if len(_plans) > _MOST_PLANS:
        _plans.popitem(last=False)
    return plan if isinstance(plan, _Plan) else None


def _run(
    name: tuple[Any, str], function: Function, inputs: Sequence[Value], is_tracked: bool
) -> Any:
    """None leaves the call to the ops."""
    if (plan := _plan(name, function, inputs, is_tracked)) is None:
        return None
    try:
        with autodiff.recording(False):
            outputs = run_graph(plan.forward, _feeds("x", enumerate(inputs)))
    except OpError:  # the ops meet it again, and know what to call it
        return None
    count = len(outputs) - len(plan.saved)
    results = [y.with_node(None) for y in outputs[:count]]
    if plan.tracked:
        kept = list(map(_hollow, inputs)) if plan.is_linear else inputs
        saved = plan, kept, dict(zip(plan.saved, outputs[count:], strict=True))
        parents = [x.node for x in inputs if x.node is not None]
        node = _FusedNode(name[0].name, results[0].type, parents, saved)
        for at in plan.tracked:
            results[at].node = autodiff.result_node(node, at, results[at].type)
    return tuple(results) if plan.is_tuple else results[0]


def composite(op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    """Its result, or None if it should run op by op. Some input is large."""
    if not _can_fuse():
        return None
    nodes = [x.node for x in inputs if x.node is not None] if context.grad_enabled else []
    engine: Any = context.engine
    is_looked_up = not nodes and tables.has_table(op, inputs) and _is_array(inputs[0])
    if is_looked_up and (found := tables.looked_up(op, inputs[0], attrs, engine)) is not None:
        return found
    is_special = context.saving is not None or Node.has_nested or len(set(nodes)) < len(nodes)
    if nodes and is_special:
        return None
    return _run((op, repr(attrs)), partial(_decomposed, op, attrs), inputs, bool(nodes))


def _decomposed(op: Composite[Any], attrs: Attrs, *inputs: Value) -> Any:
    with using(casting=None):  # a backward pass may run it again under mixed precision
        return context.engine.decompose(op, inputs, attrs)


def rule(function: Function, *arguments: Any) -> Any:
    """What a gradient rule gives, when it is not itself differentiated."""
    result = None
    if _can_fuse() and getattr(function, "__closure__", True) is None:
        places = [at for at, x in enumerate(arguments) if x.__class__ is Value]
        others = [None if x.__class__ is Value else x for x in arguments]
        bound = partial(_with_values, function, others, places)
        result = _run((function, repr(others)), bound, [arguments[at] for at in places], False)
    return function(*arguments) if result is None else result


def _with_values(function: Function, others: list[Any], places: list[int], *values: Value) -> Any:
    given = dict(zip(places, values, strict=True))
    return function(*(given.get(at, x) for at, x in enumerate(others)))
