"""Reverse-mode differentiation. Gradients are computed by ops, so they shard and nest."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from math import prod
from operator import add, attrgetter
from typing import Any, ClassVar, cast

from refflow.core.context import context, using
from refflow.core.errors import RefflowError
from refflow.core.op import Attrs, Kind, Op, Primitive, Vjp
from refflow.core.origin import current_site
from refflow.core.registry import OPS
from refflow.core.value import TensorType, Value, literal

Pullback = Callable[[list[Value | None]], Sequence[Value | None]]


_DEEPEST_REARRANGEMENT = 8
"""Forming one recurses, and a chain of views may be of any length."""
_VIEW = Kind.VIEW

now = itertools.count().__next__


def recording(enabled: bool) -> using:
    return using(grad_enabled=enabled)


class Writes:
    """When a mutable tensor, or a view of it, was last written. What was saved before is void."""

    __slots__ = ("last",)
    last_of_all = -1

    def __init__(self) -> None:
        self.last = -1

    def note(self, time: int) -> None:
        self.last = time
        Writes.last_of_all = max(time, Writes.last_of_all)


class Node:
    """Where one value's gradient collects. This base class is a leaf."""

    __slots__ = (
        "__weakref__",
        "hooks",
        "name",
        "order",
        "parents",
        "saved",
        "site",
        "type",
        "writes",
    )
    takes_postponed: ClassVar[bool] = False
    """Whether `pull` accepts a gradient that is not yet formed."""
    large: ClassVar[int] = 0
    """The size of a large tensor. It is zero until an engine meets one."""
    run_large_rule: ClassVar[Callable[..., Any]]
    """Runs a gradient rule on large tensors. `refflow.runtime` fills it."""
    has_nested: ClassVar[bool] = False
    """Whether this process has taken a gradient in order to differentiate it again."""

    def __init__(
        self, name: str, type: TensorType, parents: Sequence["Node"] = (), saved: Any = ()
    ) -> None:
        self.name = name
        self.type = type
        self.parents = parents
        self.saved = saved
        self.hooks: Sequence[Callable[[Value], Value]] = ()
        self.writes: Writes | None = None
        self.order = now()
        self.site = current_site() if context.wants_sites else ""

    def pull(self, dy: Any, wanted: Container["Node"]) -> Iterable[tuple["Node", Any]]:
        """What this node adds to the gradient of each wanted parent."""
        return ()

    def add_terms(self, pending: dict["Node", Any], dy: Any, wanted: Container["Node"]) -> bool:
        """A function's node may add to the pending gradients itself, and then says so."""
        return False

    def release(self) -> None:
        """Lets go of the tensors that were saved. A node that had none can be passed again."""


class Postponed(ABC):
    """What a rule may give for a gradient that is cheaper to form once all its terms are known."""

    def __init__(self, type: TensorType) -> None:
        self.type = type
        self.site, self.subject = context.site, context.subject

    @abstractmethod
    def __add__(self, other: "Value | Postponed") -> "Postponed":
        """It may change this one."""

    @abstractmethod
    def total(self) -> Value: ...


def formed(gradient: Any) -> Any:
    if not isinstance(gradient, Postponed):
        return gradient
    with using(site=gradient.site, subject=gradient.subject):
        return gradient.total()


def summed(a: Any, b: Any) -> Any:
    """Two terms of a gradient, of which either may be postponed."""
    return b + a if a.__class__ is Value and b.__class__ is not Value else a + b


def is_thin(part: TensorType, whole: TensorType) -> bool:
    """Whether a pass over the whole tensor would cost far more than the part needs."""
    return 0 < 16 * part.size <= whole.size


class _OpNode(Node):
    __slots__ = ()
    saved: Any
    """Each parent, with its rule and the rule's arguments."""

    def release(self) -> None:
        for _, _, arguments in self.saved:
            for saved in arguments:
                if saved.__class__ is Value and saved.data.__class__ is not float:
                    self.saved = None
                    return

    def pull(self, dy: Value, wanted: Container[Node]) -> list[tuple[Node, Value]]:
        parts, large = [], Node.large
        for parent, rule, arguments in self.saved:
            if parent not in wanted:
                continue
            if self.order < Writes.last_of_all:
                self._check_intact(rule, arguments)
            if context.grad_enabled:
                part = self._differentiable(rule, dy, arguments.copy())
            elif large and (prod(parent.type.shape) >= large or prod(dy.type.shape) >= large):
                part = Node.run_large_rule(rule.function, dy, *arguments)
            else:
                part = rule.function(dy, *arguments)
            parts.append((parent, part if part.type == parent.type else _fit(part, parent.type)))
        return parts

    def _differentiable(self, rule: Vjp, dy: Value, arguments: list[Any]) -> Any:
        if rule.result_at is not None:
            # The result is saved without its node, which would be a reference cycle.
            arguments[rule.result_at] = arguments[rule.result_at].with_node(self)
        part = rule.function(dy, *arguments)
        if isinstance(part, Postponed):  # it has no node yet, so its term takes the dependence
            return rule.function(depending_on(arguments, dy), *arguments)
        return depending_on(arguments, part)

    def _check_intact(self, rule: Vjp, arguments: list[Any]) -> None:
        for position, saved in enumerate(arguments):
            if isinstance(saved, Value):
                writes = self.writes if position == rule.result_at else saved.writes
                check_intact(saved, writes, self.order, self.name)


class _Rearranged(Postponed):
    """Postponed gradients of rearrangements of one tensor. Those of equal ones are added first.

    So a loop over `x.t()[i]` takes one pass over x, although it transposes x each time.
    """

    def __init__(self, dy: Postponed, type: TensorType, rule: Vjp, arguments: list[Any]) -> None:
        super().__init__(type)
        self.depth: int = 1 + getattr(dy, "depth", 0)
        self._terms = {(rule.function, dy.type, repr(arguments)): (dy, arguments)}
        self._rest: Any = None

    def __add__(self, other: Value | Postponed) -> Postponed:
        rest: Any = other
        if isinstance(other, _Rearranged):
            rest, self.depth = other._rest, max(self.depth, other.depth)
            for key, (dy, arguments) in other._terms.items():
                self._terms[key] = self._terms[key][0] + dy if key in self._terms else dy, arguments
        if rest is not None:
            self._rest = rest if self._rest is None else summed(self._rest, rest)
        return self

    def total(self) -> Value:
        terms = [key[0](formed(dy), *arguments) for key, (dy, arguments) in self._terms.items()]
        terms += [] if self._rest is None else [self._rest]
        return reduce(add, [_fit(formed(term), self.type) for term in terms])


class _ViewNode(_OpNode):
    """That of a view with all the elements of its one input."""

    __slots__ = ()
    takes_postponed = True

    def pull(self, dy: Any, wanted: Container[Node]) -> list[tuple[Node, Any]]:
        if dy.__class__ is not Value:
            ((parent, rule, arguments),) = self.saved
            is_shallow = getattr(dy, "depth", 0) < _DEEPEST_REARRANGEMENT
            if is_shallow and not any(x.__class__ is Value for x in arguments):
                return [(parent, _Rearranged(dy, parent.type, rule, arguments))]
            dy = formed(dy)
        return _OpNode.pull(self, dy, wanted)


class _VariadicNode(Node):
    """One call of the rule serves all the inputs, of which there may be thousands."""

    __slots__ = ()

    def pull(self, dy: Value, wanted: Container[Node]) -> Iterator[tuple[Node, Value]]:
        sources, rule, arguments = self.saved
        for source, part in zip(sources, rule.function(dy, *arguments), strict=True):
            if source in wanted:
                yield source, _fit(part, source.type)


class _GradientNode(Node):
    """A gradient depends on all that its rule read, if only as a step: its derivative is then zero.

    Without this node, the gradient of a ReLU would seem to have nothing to do with its input.
    """

    __slots__ = ()

    def pull(self, dy: Value, wanted: Container[Node]) -> list[tuple[Node, Value]]:
        return [(source, dy) for source in self.saved if source in wanted]


def depending_on(operands: Iterable[Any], gradient: Value) -> Value:
    """The gradient, with a derivative of zero for each operand that it does not otherwise use."""
    nodes = [x.node for x in operands if x.__class__ is Value and x.node is not None]
    if not nodes:
        return gradient
    source = [] if gradient.node is None else [gradient.node]
    return gradient.with_node(_GradientNode("gradient", gradient.type, source + nodes, source))


def check_intact(saved: Value, writes: Writes | None, saved_at: int, name: str) -> None:
    if writes is not None and writes.last > saved_at:
        raise RefflowError(
            f"the gradient of {name} needs a tensor of {saved.type} that has since been "
            "modified by an inplace operation; clone it before it is written"
        )


class _Cotangents(dict[int, Value]):
    """The gradients of a function's results, by position."""

    def __add__(self, other: "_Cotangents") -> "_Cotangents":
        shared = {position: self[position] + other[position] for position in self.keys() & other}
        return _Cotangents(self | other | shared)


class _ResultNode(Node):
    __slots__ = ()

    def pull(self, dy: Value, wanted: Container[Node]) -> Iterator[tuple[Node, _Cotangents]]:
        yield self.parents[0], _Cotangents({self.saved: dy})


class _FunctionNode(Node):
    __slots__ = ()

    def release(self) -> None:
        self.saved = None

    def pull(self, dy: _Cotangents, wanted: Container[Node]) -> Iterator[tuple[Node, Value]]:
        pullback, sources, count = self.saved
        found = pullback([dy.get(position) for position in range(count)])
        for source, gradient in zip(sources, found, strict=True):
            if gradient is not None and source in wanted:
                yield source, _fit(gradient, source.type)


def _fit(gradient: Value, type: TensorType) -> Value:
    if gradient.type == type:
        return gradient
    gradient = cast(Value, formed(gradient))
    if gradient.shape != type.shape:
        gradient = OPS["sum_to"](gradient, shape=type.shape)
    if gradient.dtype.is_complex and not type.dtype.is_complex:
        gradient = OPS["real_part"](gradient)
    return gradient if gradient.dtype is type.dtype else OPS["cast"](gradient, dtype=type.dtype)


def track(value: Value) -> Value:
    """The same data as a new leaf."""
    return value.with_node(Node("leaf", value.type))


def record(op: Op[Any], inputs: Sequence[Value], attrs: Attrs, result: Value) -> None:
    """Links a fresh result to its inputs, keeping what the op's own gradient rules ask for."""
    if not result.type.dtype.is_differentiable:
        return
    if op.is_variadic:
        sources, for_all = [value.node for value in inputs], op.vjps[0]
        kept = sources, for_all, [fetch(inputs, attrs, result) for fetch in for_all.fetches]
        result.node = _VariadicNode(op.name, result.type, list(filter(None, sources)), kept)
        return
    parents, saved = [], []
    for position, value in enumerate(inputs):
        if (node := value.node) is not None and (rule := op.vjps.get(position)):
            arguments = []
            for fetch in rule.fetches:
                arguments.append(fetch(inputs, attrs, result))
            parents.append(node)
            saved.append((node, rule, arguments))
    if parents:
        if context.saving is not None:
            saved = [
                (node, *context.saving.keep(rule, arguments)) for node, rule, arguments in saved
            ]
        is_view = op.__class__ is Primitive and op.kind is _VIEW and len(inputs) == 1
        kind = _ViewNode if is_view and result.size == inputs[0].size else _OpNode
        result.node = kind(op.name, result.type, parents, saved)


def record_function(
    name: str, inputs: Sequence[Value], results: Sequence[Value], pullback: Pullback
) -> Node:
    """Links fresh results to their inputs through one function of all their gradients."""
    sources = [value.node for value in inputs]
    parents = [node for node in sources if node is not None]
    call = _FunctionNode(name, results[0].type, parents, (pullback, sources, len(results)))
    for position, result in enumerate(results):
        result.node = result_node(call, position, result.type)
    return call


def result_node(call: Node, position: int, type: TensorType) -> Node | None:
    """A node for one result of a recorded function."""
    return _ResultNode(call.name, type, (call,), position) if type.dtype.is_differentiable else None


def recomputing(
    function: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    sums: Mapping[int, Any] | None = None,
) -> Pullback:
    """A pullback that keeps only the inputs, and runs `function` again to differentiate it.

    It continues `sums`, which are gradients of inputs so far, by position.
    """

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        nested = context.grad_enabled
        with recording(True):
            # Fresh nodes keep apart two inputs of which one was computed from the other.
            fresh = [x if x.node is None else OPS["identity"](x) for x in inputs]
            results = function(*fresh)
        seeds = [(fresh[at], total) for at, total in (sums or {}).items()]
        seeds += [(y, dy) for y, dy in zip(results, cotangents, strict=True) if dy is not None]
        return gradients(seeds, fresh, create_graph=nested, keep=True)

    return pullback


def backpropagate(
    seeds: Iterable[tuple[Value, Value]],
    targets: Iterable[Node] | None = None,
    *,
    create_graph: bool = False,
    keep: bool = False,
    at_leaf: Callable[[Postponed], Any] = formed,
) -> dict[Node, Any]:
    """The gradient at each target (by default, each leaf), from results and their cotangents.

    Saved values are released on the way, unless `keep` is set. `at_leaf` finishes a postponed
    gradient that goes no further.
    """
    roots = [(result.node, dy) for result, dy in seeds if result.node is not None]
    goals = None if targets is None else set(targets)
    nodes = _between([node for node, _ in roots], goals)
    wanted = set(nodes)
    pending: dict[Node, Any] = {}
    found = {}
    flat: set[Node] = set()
    if create_graph and not Node.has_nested:  # each write to a class empties Python's caches
        Node.has_nested = True
    with using(grad_enabled=create_graph, phase="backward", site=context.site, subject=""):
        for node, dy in roots:
            pending[node] = pending[node] + dy if node in pending else dy
        for node in reversed(nodes):
            is_goal = not node.parents if goals is None else node in goals
            dy = pending.pop(node, None)
            if node.__class__ is _GradientNode or (flat and node in flat):
                flat.update(node.parents)
                if dy is None and is_goal:
                    zero = literal(0, node.type.dtype)
                    found[node] = OPS["broadcast_to"](zero, shape=node.type.shape)
            if dy is None:
                continue
            if node.site:
                context.site, context.subject = node.site, node.name
            if dy.__class__ is not Value:
                if node.hooks or (is_goal if node.takes_postponed else node.parents):
                    dy = formed(dy)
                elif is_goal:
                    dy = at_leaf(dy)
            for hook in node.hooks:
                dy = hook(dy)
            if is_goal:
                found[node] = dy
            if wanted.isdisjoint(node.parents):
                continue
            if node.saved is None:
                raise RefflowError(
                    f"backward passes through {node.name} a second time, but its saved values "
                    "are released; give retain_graph=True the first time"
                )
            if dy.__class__ is Value or not node.add_terms(pending, dy, wanted):
                for parent, part in node.pull(dy, wanted):
                    earlier = pending.get(parent)
                    pending[parent] = part if earlier is None else summed(earlier, part)
            if not keep:
                node.release()
    return found


def gradients(
    seeds: Iterable[tuple[Value, Value]], inputs: Sequence[Value], **options: Any
) -> list[Any]:
    """The gradient of each input, or None where the results do not depend on it."""
    found = backpropagate(seeds, [x.node for x in inputs if x.node is not None], **options)
    return [None if x.node is None else found.get(x.node) for x in inputs]


def _between(roots: list[Node], goals: set[Node] | None) -> list[Node]:
    """The nodes on a path from a goal to a root, oldest first."""
    oldest = min((goal.order for goal in goals or ()), default=0)
    seen = set(roots)
    stack = list(seen)
    while stack:
        for parent in stack.pop().parents:
            if parent not in seen and parent.order >= oldest:
                seen.add(parent)
                stack.append(parent)
    nodes = sorted(seen, key=attrgetter("order"))
    if goals is None:
        return nodes
    reached = set(goals)
    for node in nodes:
        if not reached.isdisjoint(node.parents):
            reached.add(node)
    return [node for node in nodes if node in reached]
