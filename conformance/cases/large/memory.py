"""Sets a call among others, which show what a kernel does to memory that is not its result."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from conformance.cases.declared import Question, Trial, seed_of
from conformance.cases.variants import operands
from conformance.cases.variants.operands import View, permuted, within_rows
from refflow.core.cases import signed
from refflow.core.errors import require
from refflow.core.graph import Call, Graph, Reference
from refflow.core.value import Shape, TensorType


def _channels_last(shape: Shape) -> View:
    return permuted(shape, (0, *range(2, len(shape)), 1))


def _swapped(shape: Shape) -> View:
    *batch, rows, columns = range(len(shape))
    return permuted(shape, (*batch, columns, rows))


def _rows_apart(shape: Shape) -> View:
    """Rows are dense and aligned, but a pitch apart, as those of a slice of a wider matrix are."""
    margin = min(shape[-1], 8)  # or short rows would be nearly all margin
    return within_rows(shape, shape[-1] + 2 * margin, margin, 1)


def _misaligned(shape: Shape) -> View:
    """Dense, but it starts one element into its storage."""
    count = math.prod(shape)
    stored, steps = within_rows((count,), count + 1, 1, 1)
    return stored, [*steps, ("reshape", {"shape": shape})]


def _ones_apart(shape: Shape) -> View:
    """Dense, but an axis of size one has a stride that fits no other, as a slice may leave it."""
    order = sorted(range(len(shape)), key=lambda axis: shape[axis] != 1)
    sizes, steps = permuted(shape, order)
    stored = tuple(size + (at == shape.count(1)) for at, size in enumerate(sizes))
    cut = {"starts": (0,) * len(shape), "sizes": sizes, "steps": (1,) * len(shape)}
    return stored, [("slice", cut), *steps]


_Views = dict[str, tuple[Callable[[Shape], View], int]]

EXPANDED: _Views = {
    "expanded": (operands.expanded, 2),
    "expanded-second": (partial(operands.expanded, axis=1), 3),
    "expanded-last": (partial(operands.expanded, axis=-1), 2),
}
"""A stride of zero along one axis, as a batch, the heads or the columns of an index may have."""
VIEWS: _Views = {
    "transposed": (operands.transposed, 2),
    "swapped": (_swapped, 2),
    "channels-last": (_channels_last, 3),
    "stepped": (operands.stepped, 1),
    "rows-apart": (_rows_apart, 2),
    "misaligned": (_misaligned, 1),
    "ones-apart": (_ones_apart, 2),
    **EXPANDED,
}
"""Each with the fewest axes that it needs."""


def viewed(trial: Trial, name: str, inputs: list[str]) -> Trial:
    view, ndim = VIEWS[name]
    fit = [x for x in inputs if x in trial.recipes and trial.inputs[x].ndim >= ndim]
    require(bool(fit), "no input can be such a view")
    return operands.through_views(trial, view, fit)


def _followed(question: Question, op: str, *others: str, **attrs: object) -> Question:
    graph = question.golden.graph
    first, *rest = graph.outputs
    calls = [*graph.calls, Call(op, (first, *others), attrs, ("after",))]
    golden = replace(question.golden, graph=Graph(dict(graph.inputs), calls, ["after", *rest]))
    return replace(question, golden=golden)


def _inputs_kept(question: Question, result: TensorType) -> Question:
    """The inputs are outputs too, so one that the kernel overwrites shows."""
    graph = question.golden.graph
    graph = replace(graph, outputs=[*graph.outputs, *graph.inputs])
    return replace(question, golden=replace(question.golden, graph=graph))


def _operand_rewritten(question: Question, result: TensorType) -> Question:
    """The call is made again after an operand is updated in place, as a weight is."""
    golden = question.golden
    require(len(golden.graph.calls) == 1, "its operands are views")
    (call,) = golden.graph.calls
    drawn = [x for x in call.inputs[:2] if f"input/{x}" in golden.recipes]
    require(bool(drawn), "no operand is drawn")
    name = str(drawn[-1])
    recipe = golden.recipes[f"input/{name}"]._replace(seed=seed_of(question.seed, "update"))
    first = replace(call, inputs=tuple("held" if x == name else x for x in call.inputs))
    again = replace(first, outputs=tuple(f"{y}_again" for y in call.outputs))
    # A result that is a view of the operand would see the write, so only the later ones are read.
    calls = [
        Call("identity", (name,), {}, ("held",)),
        first,
        Call("copy_in_place", ("held", "update"), {}, ()),
        again,
    ]
    type = golden.graph.inputs[name]
    golden = replace(
        golden,
        graph=Graph(golden.graph.inputs | {"update": type}, calls, list(again.outputs)),
        inputs=golden.inputs | {"update": recipe.sample(type)},
        recipes=golden.recipes | {"input/update": recipe},
    )
    return replace(question, golden=golden, differentiate=[])


def _cotangent_transposed(question: Question, result: TensorType) -> Question:
    return _followed(question, "transpose", perm=tuple(range(result.ndim))[::-1])


def _cotangent_expanded(question: Question, result: TensorType) -> Question:
    """The gradient of a sum is one number for each line, under a stride of zero.

    Equal terms round alike in a sum, so those numbers have few bits, and add up exactly.
    """
    if not question.differentiate:
        return question
    question = replace(question, cotangent=question.cotangent.with_bits(2))
    return _followed(question, "reduce_sum", axes=(result.ndim - 1,), keepdims=False)


def _cotangent_shared(question: Question, result: TensorType) -> Question:
    """A residual branch gets the same cotangent, so it shows if the backward kernel changes it."""
    question = _followed(question, "add", "residual")
    golden, recipe = question.golden, signed().recipe(seed_of(question.seed, "residual"))
    golden.graph.inputs["residual"] = result
    golden.inputs = golden.inputs | {"residual": recipe.sample(result)}
    golden.recipes = golden.recipes | {"input/residual": recipe}
    wanted = question.differentiate and [*question.differentiate, "residual"]
    return replace(question, differentiate=wanted)


USES: dict[str, tuple[Callable[[Question, TensorType], Question], int]] = {
    "inputs-kept": (_inputs_kept, 0),
    "rewritten": (_operand_rewritten, 0),
    "cotangent-transposed": (_cotangent_transposed, 2),
    "cotangent-expanded": (_cotangent_expanded, 1),
    "cotangent-shared": (_cotangent_shared, 1),
}
"""Each with the fewest axes that the first result needs."""


def after(earlier: Question, question: Question) -> Question:
    """Both calls in one graph, so that whatever the first leaves behind meets the second."""

    def renamed(reference: Reference) -> Reference:
        return f"earlier_{reference}" if isinstance(reference, str) else reference

    old, new = earlier.golden, question.golden
    calls = [
        replace(
            call,
            inputs=tuple(map(renamed, call.inputs)),
            outputs=tuple(f"earlier_{name}" for name in call.outputs),
        )
        for call in old.graph.calls
    ]
    graph = Graph(
        {f"earlier_{name}": x for name, x in old.graph.inputs.items()} | new.graph.inputs,
        calls + new.graph.calls,
        [*new.graph.outputs, *map(renamed, old.graph.outputs)],
    )
    golden = replace(
        new,
        graph=graph,
        inputs={f"earlier_{name}": x for name, x in old.inputs.items()} | new.inputs,
        recipes={k.replace("/", "/earlier_"): x for k, x in old.recipes.items()} | new.recipes,
    )
    wanted = [f"earlier_{name}" for name in earlier.differentiate] + question.differentiate
    return replace(question, golden=golden, differentiate=wanted)
