"""Cases that no op declares: boxing, writes through views, backward calls and models."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from conformance.cases.declared import Question, seed_of
from conformance.cases.variants.sharding import (
    FOUR,
    GRID,
    LAST_TWO,
    THREE,
    TWO,
    laid_out,
    layout_name,
    placement_name,
)
from refflow.core import dtypes, registry
from refflow.core.cases import Draw, distinct, signed
from refflow.core.dtypes import DType
from refflow.core.graph import Call, Graph, Reference
from refflow.core.sharding import B, P, split
from refflow.core.value import Shape, TensorType, literal
from refflow.dist.layout import Layout, Placement
from refflow.io.golden import Golden, manifests, read_group

_SIGNED = signed()


class Script:
    """Writes a case call by call."""

    def __init__(self, subject: str, dtype: DType, name: str, seed: int) -> None:
        self.golden = Golden(f"{subject}/{dtype.name}/{name}", Graph(), {})
        self.dtype, self.seed = dtype, seed

    def draw(self, name: str, *shape: int, law: Draw = _SIGNED) -> str:
        type = self.golden.graph.inputs[name] = TensorType(shape, self.dtype)
        recipe = self.golden.recipes[f"input/{name}"] = law.recipe(seed_of(self.seed, name))
        self.golden.inputs[name] = recipe.sample(type)
        return name

    def call(self, op: str, *operands: str | float, **attrs: Any) -> str:
        result = f"t{len(self.golden.graph.calls)}"
        self._append(op, operands, attrs, result)
        return result

    def step(self, op: str, *operands: str | float) -> None:
        self._append(op, operands, {})

    def _append(
        self, op: str, operands: tuple[str | float, ...], attrs: dict[str, Any], *results: str
    ) -> None:
        inputs: list[Reference] = [
            x if isinstance(x, str) else literal(x, self.dtype) for x in operands
        ]
        self.golden.graph.calls.append(Call(op, tuple(inputs), attrs, results))

    def asking(self, *outputs: str, differentiate: bool = False) -> Question:
        self.golden.graph.outputs += outputs
        wanted = list(self.golden.inputs) if differentiate and self.dtype.is_floating_point else []
        return Question(self.golden, wanted, self.seed, is_optional=False)


def _layouts(placement: Placement, ndim: int) -> list[Layout]:
    sbps = [*map(split, range(ndim)), B, P]
    return [Layout(placement, sbp) for sbp in itertools.product(sbps, repeat=len(placement.mesh))]


class _Conversions(NamedTuple):
    name: str
    shape: Shape
    old: Placement
    new: Placement
    dtype: DType = dtypes.float32
    stride: int = 1
    """Of so many pairs of layouts, one is taken."""


_OBLONG = Placement.of("cpu", range(6), (2, 3))
_CONVERSIONS = (
    _Conversions("even", (8, 4), FOUR, FOUR),
    _Conversions("uneven", (5, 2, 8), THREE, THREE),
    _Conversions("empty-shards", (3, 2), FOUR, FOUR),
    _Conversions("long", (1025, 3), TWO, TWO),
    _Conversions("0d", (), FOUR, FOUR),
    _Conversions("uneven", (5, 3), TWO, TWO, dtypes.float16),
    _Conversions("uneven", (5, 3), TWO, TWO, dtypes.int64),
    _Conversions("uneven", (7, 5), GRID, GRID),
    _Conversions("disjoint", (5, 3), TWO, LAST_TWO),
    _Conversions("growing", (5, 4), TWO, FOUR),
    _Conversions("shrinking", (5, 4), FOUR, THREE),
    # Each shard is larger than the 64 KB that transports commonly send in one piece.
    _Conversions("large", (257, 129), TWO, TWO),
    _Conversions("uneven", (7, 5), _OBLONG, _OBLONG, stride=7),
    _Conversions("folding", (7, 5), FOUR, GRID, stride=3),
    _Conversions("unfolding", (7, 5), GRID, FOUR, stride=3),
)


def boxing(seed: int) -> Iterator[Question]:
    """A graph without calls: its input is its output, in another layout."""
    for name, shape, old, new, dtype, stride in _CONVERSIONS:
        pairs = itertools.product(_layouts(old, len(shape)), _layouts(new, len(shape)))
        for source, target in itertools.islice(pairs, 0, None, stride):
            ends = (f"{placement_name(x.placement)}-{layout_name(x.sbp)}" for x in (source, target))
            script = Script("boxing", dtype, f"{name}+{'-to-'.join(ends)}", seed)
            question = script.asking(script.draw("x", *shape), differentiate=True)
            yield laid_out(question, {"input/x": source, "output/0": target})


_VIEWS: dict[str, Callable[[Script, str], tuple[str, Shape]]] = {
    "whole": lambda s, x: (x, (4, 6)),
    "rows": lambda s, x: (s.call("slice", x, starts=(1, 0), sizes=(2, 6), steps=(1, 1)), (2, 6)),
    "columns": lambda s, x: (s.call("slice", x, starts=(0, 2), sizes=(4, 3), steps=(1, 1)), (4, 3)),
    "stepped": lambda s, x: (s.call("slice", x, starts=(1, 0), sizes=(2, 3), steps=(2, 2)), (2, 3)),
    "transposed": lambda s, x: (s.call("transpose", x, perm=(1, 0)), (6, 4)),
    "reshaped": lambda s, x: (s.call("reshape", x, shape=(3, 8)), (3, 8)),
    "slice-of-transposed": lambda s, x: (
        s.call(
            "slice", s.call("transpose", x, perm=(1, 0)), starts=(1, 1), sizes=(3, 2), steps=(2, 1)
        ),
        (3, 2),
    ),
}


def in_place(seed: int) -> Iterator[Question]:
    """A write must reach the base, and a view that was taken before it."""
    tested = (dtypes.float32, dtypes.float64, dtypes.int64)
    for dtype, op, name in itertools.product(tested, ("copy", "add", "multiply"), _VIEWS):
        script = Script(f"{op}_in_place", dtype, name, seed)
        base = script.call("identity", script.draw("x", 4, 6))
        earlier, _ = _VIEWS["columns"](script, base)
        view, shape = _VIEWS[name](script, base)
        script.step(f"{op}_in_place", view, script.draw("operand", *shape))
        yield script.asking(base, earlier, differentiate=dtype is dtypes.float64)


def _twice(s: Script, x: str, hidden: str, y: str) -> list[str]:
    s.step("backward", y, s.draw("dy", 5, 3))
    first = s.call("accumulated", x)
    s.step("backward", y, s.draw("dy2", 5, 3))
    return [first, s.call("accumulated", x)]


def _retained_leaf(s: Script, x: str, hidden: str, y: str) -> list[str]:
    s.step("retain_grad", x)
    return _twice(s, x, hidden, y)


def _retained_hidden(s: Script, x: str, hidden: str, y: str) -> list[str]:
    s.step("retain_grad", hidden)
    return [*_twice(s, x, hidden, y), s.call("accumulated", hidden)]


def _gradient_after_backward(s: Script, x: str, hidden: str, y: str) -> list[str]:
    s.step("backward", y, s.draw("dy", 5, 3))
    return [s.call("gradient_of", y, s.draw("dy2", 5, 3), x), s.call("accumulated", x)]


def _two_losses(s: Script, x: str, hidden: str, y: str) -> list[str]:
    s.step("backward", y, s.draw("dy", 5, 3))
    s.step("backward", s.call("multiply", hidden, hidden), s.draw("dy2", 5, 3))
    return [s.call("accumulated", x)]


def _second_order(s: Script, x: str, hidden: str, y: str) -> list[str]:
    dx = s.call("gradient_of", y, s.draw("dy", 5, 3), x)
    return [s.call("gradient_of", dx, s.draw("ddx", 5, 4), x)]


def backward_calls(seed: int) -> Iterator[Question]:
    writers = _twice, _retained_leaf, _retained_hidden, _gradient_after_backward, _two_losses
    for dtype, write in itertools.product(
        (dtypes.float32, dtypes.float64), (*writers, _second_order)
    ):
        script = Script("backward", dtype, write.__name__.strip("_").replace("_", "-"), seed)
        x = script.call("track", script.draw("x", 5, 4))
        hidden = script.call("matmul", x, script.draw("weight", 4, 3))
        yield script.asking(*write(script, x, hidden, script.call("sin", hidden)))


def repeated_calls(seed: int) -> Iterator[Question]:
    """Two calls that differ only in a number, which a cache of plans or kernels may overlook."""
    for op, sbp in itertools.product(("add", "multiply", "divide"), (None, split(0), P)):
        name = "two-scalars" + (f"+on3-{layout_name([sbp])}" if sbp else "")
        script = Script(op, dtypes.float32, name, seed)
        x = script.draw("x", 5, 3)
        question = script.asking(script.call(op, x, 3), script.call(op, x, 5), differentiate=True)
        yield laid_out(question, {"input/x": Layout(THREE, (sbp,))}) if sbp else question


def stopped_gradient(seed: int) -> Iterator[Question]:
    """On its own, the op has no gradient to compare."""
    script = Script("stop_gradient", dtypes.float32, "as-a-factor", seed)
    x = script.draw("x", 5, 3)
    product = script.call("multiply", x, script.call("stop_gradient", x))
    yield script.asking(product, differentiate=True)


def empty_shards(seed: int) -> Iterator[Question]:
    """Data for which zero is the wrong thing for a rank without rows to contribute."""
    rows = Layout(FOUR, (split(0),))
    for op, low in (("reduce_max", -2), ("reduce_min", 1), ("reduce_prod", 1), ("logsumexp", -2)):
        script = Script(op, dtypes.float32, "one-sign+on4-S0", seed)
        x = script.draw("x", 3, 5, law=distinct(low=low, high=low + 1))
        y = script.call(op, x, axes=(0,), keepdims=False)
        yield laid_out(script.asking(y, differentiate=True), {"input/x": rows})


def models(seed: int) -> Iterator[Question]:
    """The op calls of the example models' training steps, as `refflow golden record` cut them."""
    for path in manifests(Path(__file__).with_name("recorded")):
        for golden in read_group(path):
            (call,) = golden.graph.calls
            # An op may have gained attributes since, and a backend is given all of them.
            golden.graph.calls = [replace(call, attrs=registry.find(call.op).defaults | call.attrs)]
            inputs = {k: x for k, x in golden.layouts.items() if k.startswith("input/")}
            asked = replace(golden, cotangents={}, layouts=inputs, notes={})
            yield Question(asked, list(golden.gradients), seed_of(seed, golden.id))


def scripts(seed: int) -> Iterator[Question]:
    for write in (in_place, backward_calls, repeated_calls, stopped_gradient, empty_shards):
        yield from write(seed)
