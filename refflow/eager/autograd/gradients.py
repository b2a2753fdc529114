"""Taking gradients, where they are kept, and the hooks that see them."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.context import context
from refflow.core.errors import DistributionError, RefflowError
from refflow.core.origin import on_behalf
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.eager.autograd.row_gradients import gradient_from, row_storage
from refflow.eager.base import Leaf, Tensor, TensorBase, check_alike, leader, wrap
from refflow.ops.shape.shaping import as_dtype, full_like
from refflow.runtime.relayout import to_layout
from refflow.training.rows import Gradient, Rows, rows_if_few

Tensors = Tensor | Sequence[Tensor]
Cotangents = Tensor | Sequence[Tensor | None] | None


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _seeds(outputs: Tensors, cotangents: Cotangents) -> list[tuple[Value, Value]]:
    outputs = _listed(outputs)
    given = [None] * len(outputs) if cotangents is None else _listed(cotangents)
    if len(given) != len(outputs):
        raise RefflowError(f"got {len(outputs)} tensors and {len(given)} gradients")
    seeds = []
    for position, (output, gradient) in enumerate(zip(outputs, given, strict=True)):
        y = output.value
        if y.node is None:
            raise RefflowError(
                f"element {position} of tensors does not require grad and does not have a grad_fn"
            )
        if gradient is None and y.size != 1:
            raise RefflowError("Grad can be implicitly created only for scalar outputs")
        if gradient is not None and gradient.shape != y.shape:
            raise RefflowError(f"the gradient has shape {gradient.shape}, not {output.shape}")
        if gradient is not None:
            check_alike(output, gradient)
        seeds.append(
            (y, full_like(y, 1) if gradient is None else as_dtype(gradient.value, y.dtype))
        )
    return seeds


@on_behalf("backward")
def backward(
    tensors: Tensors,
    grad_tensors: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    keep = bool(retain_graph or create_graph)
    seeds = _seeds(tensors, grad_tensors)
    if (scaled := context.seed_hook) is not None:
        seeds = [(y, scaled(dy)) for y, dy in seeds]
    at_leaf = autodiff.formed if create_graph else rows_if_few
    found = autodiff.backpropagate(seeds, create_graph=create_graph, keep=keep, at_leaf=at_leaf)
    with autodiff.recording(create_graph):
        for node, total in found.items():
            if isinstance(node, Leaf) and (leaf := node.owner()) is not None:
                if not leaf.requires_grad:
                    continue
                if isinstance(total, Rows) and total.zeros.layout != leaf._held.layout:
                    total = total.dense()
                if leaf.is_global and not isinstance(total, Rows):
                    with on_behalf(site=node.site):
                        total = to_layout(total, leaf._held.layout)
                gradient = _accumulate(leaf, total)
                for hook in node.after_accumulation:
                    if (replacement := hook(gradient)) is not None:
                        gradient = leaf._grad = replacement


def _backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    backward([self], [gradient], retain_graph, create_graph)


def _accumulate(tensor: Tensor, gradient: Gradient) -> Tensor:
    """Adds to `.grad`, in place unless the sum must be differentiated in turn."""
    old, is_nested = tensor._grad, context.grad_enabled
    if old is not None and (old._held.layout is None) != (tensor._held.layout is None):
        raise DistributionError(
            "a tensor and its .grad must both be global or both be local; convert the gradient "
            "as well, or set it to None"
        )
    if isinstance(gradient, Rows):
        if old is None:
            tensor._grad = gradient_from(gradient, tensor)
            return tensor._grad
        if (storage := row_storage(old)) is not None and storage.add(gradient):
            return old
        gradient = gradient.dense()
    if old is None:
        tensor._grad = _as_gradient_of(tensor, gradient, is_nested)
    elif is_nested or old.requires_grad:
        tensor._grad = tensor.wrap(old._laid_out(old.value + gradient))
    else:
        is_first = _is_cleared(old.value) and old.value.type == gradient.type
        old.rebind(old._laid_out(gradient if is_first else old.value + gradient))
        return old
    return tensor._grad


def _is_cleared(x: Value) -> bool:
    """Whether it is the broadcast zero that `zero_grad` left. Tools see the sum all the same."""
    engine, shards = context.engine, [x.data] if x.layout is None else x.shards.values()
    if context.listeners or context.trace or (x.layout and world().size > 1):
        return False
    return all(engine.is_uniform(data) and not engine.get(data).flat[:1].any() for data in shards)


@on_behalf("backward")
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    inputs = _listed(inputs)
    if not all(x.requires_grad for x in inputs):
        raise RefflowError("One of the differentiated Tensors does not require grad")
    found = autodiff.gradients(
        _seeds(outputs, grad_outputs),
        [x.value for x in inputs],
        create_graph=create_graph,
        keep=bool(retain_graph or create_graph),
    )
    if not allow_unused and any(dx is None for dx in found):
        raise RefflowError(
            "One of the differentiated Tensors appears to not have been used in the graph. "
            "Set allow_unused=True if this is the desired behavior."
        )
    if create_graph:
        values = [x.value for x in inputs]
        found = [None if dx is None else autodiff.depending_on(values, dx) for dx in found]
    return tuple(
        None if dx is None else _as_gradient_of(x, dx, create_graph)
        for x, dx in zip(inputs, found, strict=True)
    )


def _as_gradient_of(tensor: Tensor, gradient: Value, is_nested: bool) -> Tensor:
    if gradient.layout is None:  # a constant, which every rank has
        gradient = tensor._laid_out(gradient)
    return tensor.wrap(gradient.with_node(gradient.node if is_nested else None))


def _tracked_node(tensor: Tensor, wish: str) -> Node:
    if tensor.node is None:
        raise RefflowError(f"cannot {wish} a tensor that does not require a gradient")
    return tensor.node


class _Retainer:
    """The hook that fills the `.grad` of a tensor that is not a leaf. It runs after the others."""

    def __init__(self, tensor: Tensor) -> None:
        self._owner, self._node = weakref.ref(tensor), weakref.ref(_tracked_node(tensor, "retain"))

    def __call__(self, gradient: Value) -> Value:
        owner = self._owner()
        if owner is not None and owner.node is self._node():
            _accumulate(owner, gradient)
        return gradient


def retain_grad(self: Tensor) -> None:
    node = _tracked_node(self, "retain the gradient of")
    if not (self.is_leaf or self._retains_grad):
        self._retains_grad = True
        node.hooks = [*node.hooks, _Retainer(self)]


class RemovableHandle:
    def __init__(self, hooks_owner: Node, hook: Callable[[Value], Value]) -> None:
        self._node, self._hook = weakref.ref(hooks_owner), hook

    def remove(self) -> None:
        if (node := self._node()) is not None:
            node.hooks = [hook for hook in node.hooks if hook is not self._hook]


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    node, device = _tracked_node(self, "register a hook on"), self._device

    def on_value(gradient: Value) -> Value:
        given = wrap(gradient.unwatched(), device)
        returned = hook(given)
        if returned is not None:
            check_alike(given, returned)
        result = (given if returned is None else returned).value
        if result.type != gradient.type:
            raise RefflowError(f"a hook turned a gradient of {gradient.type} into {result.type}")
        return result

    node.hooks = sorted([*node.hooks, on_value], key=lambda hook: isinstance(hook, _Retainer))
    return RemovableHandle(node, on_value)


def _register_post_grad_accumulation_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> None:
    """The hook is given the leaf's `.grad` after each backward pass, and may return another."""
    node = _tracked_node(self, "register a hook on")
    if not isinstance(node, Leaf):
        raise RefflowError("only a leaf accumulates a gradient")
    node.after_accumulation.append(hook)


def clear_gradients(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """Zeros take a gradient's place, in its own tensor unless a later derivative needs that."""
    for leaf in leaves:
        if (table := getattr(leaf, "_table", None)) is not None:  # it is an embedding's shadow
            table.clear_gradient()
        if set_to_none or (old := leaf._grad) is None:
            leaf._grad = None
            continue
        if (storage := row_storage(old)) is not None and storage.clear():
            continue
        zeros = old._laid_out(full_like(old.value.with_node(None), 0))
        if old.requires_grad:
            leaf._grad = old.wrap(zeros)
        else:
            old.rebind(zeros)


def _zero_grad_(self: Tensor, set_to_none: bool = False) -> None:
    clear_gradients([self], set_to_none)


class GradFn:
    """The step that made a tensor."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def name(self) -> str:
        return self._node.name if isinstance(self._node, Leaf) else f"{self._node.name}_backward"

    @property
    def next_functions(self) -> tuple[tuple["GradFn", int], ...]:
        return tuple((GradFn(parent), 0) for parent in self._node.parents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GradFn) and other._node is self._node

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class GradientMethods(TensorBase):
    backward = _backward
    retain_grad = retain_grad
    register_hook = register_hook
    _register_post_grad_accumulation_hook = _register_post_grad_accumulation_hook
    _zero_grad_ = _zero_grad_

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            if not isinstance(gradient, Tensor):
                raise TypeError(
                    f"a gradient must be a tensor or None, not {type(gradient).__name__}"
                )
            leader(self, gradient)
            if gradient._held.type != self._held.type:
                raise RefflowError(
                    f"a tensor of {self._held.type} cannot have a gradient of {gradient._held.type}"
                )
        self._grad = gradient

    @property
    def data(self) -> Tensor:
        return self._untracked_alias()

    @data.setter
    def data(self, data: Tensor) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"the data must be a tensor, not {type(data).__name__}")
        self._become(data._untracked_alias())

    @property
    def retains_grad(self) -> bool:
        return self._retains_grad

    @property
    def grad_fn(self) -> GradFn | None:
        return None if self.node is None or self.is_leaf else GradFn(self.node)
