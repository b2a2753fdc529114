"""`flow.autograd.Function`: an op whose gradient the user writes."""

import weakref
from collections.abc import Callable
from typing import Any

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.context import context
from refflow.core.errors import DistributionError, RefflowError
from refflow.core.value import Value
from refflow.eager.autograd.graph import Packed, saved_tensors_hooks
from refflow.eager.base import Tensor, wrap
from refflow.ops.shape.shaping import full
from refflow.runtime.relayout import to_layout


class FunctionContext:
    """What `forward` leaves for `backward`. The user may set any attribute."""

    def __init__(self, name: str, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._name = name
        self._saved: tuple[Tensor | Packed | None, ...] = ()
        self._saved_at = 0
        self._call: Callable[[], Node | None] = lambda: None
        self._result_positions: dict[int, int] = {}
        self._constants: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._saved += tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constants += tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty += tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(map(self._restored, range(len(self._saved))))

    def _restored(self, at: int) -> Tensor | None:
        """A saved result gets its node back here, since keeping it would be a reference cycle."""
        if (saved := self._saved[at]) is None:
            return None
        tensor = saved.unpack(saved.hollow.node) if isinstance(saved, Packed) else saved
        autodiff.check_intact(tensor._held, tensor._held.writes, self._saved_at, self._name)
        call, position = self._call(), self._result_positions.get(at)
        if call is None or position is None:
            return tensor
        node = autodiff.result_node(call, position, tensor._held.type)
        return tensor.wrap(tensor.value.with_node(node))

    def _seal(self) -> None:
        if isinstance(hooks := context.saving, saved_tensors_hooks):
            self._saved = tuple(
                Packed(x, hooks) if isinstance(x, Tensor) else x for x in self._saved
            )
        self._saved_at = autodiff.now()


class Function:
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define forward")

    @staticmethod
    def backward(ctx: Any, *out_grads: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define backward")

    def __call__(self, *inputs: Any) -> Any:
        return self.apply(*inputs)

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        needs = tuple(isinstance(x, Tensor) and x.requires_grad for x in inputs)
        ctx = FunctionContext(cls.__name__, needs)
        sources = [x.value for x, is_needed in zip(inputs, needs, strict=True) if is_needed]
        with autodiff.recording(False):
            returned = cls.forward(ctx, *inputs)
        if not (sources and context.grad_enabled):
            return returned
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        _link(cls, ctx, sources, outputs, [x for x in inputs if isinstance(x, Tensor)])
        return tuple(outputs) if isinstance(returned, tuple | list) else outputs[0]


def _link(
    function: type[Function],
    ctx: FunctionContext,
    sources: list[Value],
    outputs: list[Any],
    inputs: list[Tensor],
) -> None:
    """Replaces each tensor among the outputs by one whose gradient goes to `backward`."""
    places = [place for place, y in enumerate(outputs) if isinstance(y, Tensor)]
    if not places:
        raise TypeError(f"{function.__name__}.forward must return a tensor, or several")
    results = [outputs[place].value.with_node(None) for place in places]
    likes = [Value(None, y.type, y.layout) for y in results]
    devices, count = [outputs[place]._device for place in places], len(outputs)
    are_local = [x.layout is None for x in sources]
    tensor_needs = [x.requires_grad for x in inputs]

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        given: list[Tensor | None] = [None] * count
        for place, dy, like, device in zip(places, cotangents, likes, devices, strict=True):
            dy = full(like.shape, 0, like.dtype) if dy is None else dy.unwatched()
            is_constant = dy.layout is None and like.layout is not None
            given[place] = wrap(to_layout(dy, like.layout) if is_constant else dy, device)
        returned = function.backward(ctx, *given)
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        # OneFlow counts the tensors among the inputs, and PyTorch counts them all.
        needs = tensor_needs if len(found) == len(tensor_needs) else ctx.needs_input_grad
        if len(found) < len(needs) or any(dx is not None for dx in found[len(needs) :]):
            raise RefflowError(
                f"RuntimeError: function {function.__name__} returned an incorrect number of "
                f"gradients (expected {len(needs)}, got {len(found)})"
            )
        wanted = [dx for dx, is_needed in zip(found, needs, strict=False) if is_needed]
        if any(
            dx is not None and dx.is_local != x for dx, x in zip(wanted, are_local, strict=True)
        ):
            raise DistributionError(
                f"{function.__name__}.backward must give a global gradient for a global input, "
                "and a local one for a local input"
            )
        return [None if dx is None else dx.value for dx in wanted]

    since = autodiff.now()
    ctx._call = weakref.ref(autodiff.record_function(function.__name__, sources, results, pullback))
    for position, (place, result) in enumerate(zip(places, results, strict=True)):
        output = outputs[place]
        if any(output is constant for constant in ctx._constants):
            outputs[place] = output.detach()
        elif any(output is dirty for dirty in ctx._dirty):
            output.assign(result, since=since)
        else:
            outputs[place] = output.wrap(result)
            if not any(output is x for x in inputs):
                saved_at = (at for at, x in enumerate(ctx._saved) if x is output)
                ctx._result_positions |= dict.fromkeys(saved_at, position)
    ctx._seal()
