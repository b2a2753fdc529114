"""Data parallelism over local tensors, with one process for each rank."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from refflow.core.context import context
from refflow.core.errors import DistributionError
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.eager.nn.modules.module import Module
from refflow.eager.tensors import Tensor
from refflow.eager.tensors.trees import through_function, tracked_in
from refflow.ops.shape.shaping import full_like
from refflow.runtime import collectives

Owner = TypeVar("Owner", bound=Module)


def DistributedDataParallel(
    module: Owner,
    *,
    broadcast_buffers: bool = True,
    broadcast_parameters: bool = True,
    bucket_size: int = 10,
) -> Owner:
    """The module itself, whose gradients are from now on averaged over the ranks."""
    if any(x.is_global for x in module.parameters()):
        raise DistributionError("DistributedDataParallel takes a module of local tensors")
    module._is_ddp_module = True
    if world().size == 1:
        return module
    if broadcast_parameters:
        _take_first_ranks(module.parameters())
    if broadcast_buffers:
        module.register_forward_pre_hook(_share_buffers)
    for parameter in _trained(module):
        parameter.register_hook(_averaged)
    module.register_forward_hook(_reach_every_parameter)
    return module


def _trained(module: Module) -> list[Tensor]:
    return [x for x in module.parameters() if x.requires_grad]


def _take_first_ranks(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        tensor.rebind(collectives.broadcast(tensor.value.with_node(None), 0))


def _share_buffers(module: Module, inputs: object) -> None:
    _take_first_ranks(module.buffers())


def _averaged(gradient: Tensor) -> Tensor:
    """Backward reaches leaves newest first, so every rank reduces them in one order."""
    return gradient.wrap(collectives.all_reduce(gradient.value.with_node(None)) / world().size)


def _reach_every_parameter(module: Module, inputs: object, result: Any) -> Any:
    """A parameter that only other ranks used gets zeros here, so this rank joins their sum."""
    if not context.grad_enabled:
        return result
    outputs = [y.value for y in tracked_in(result)]
    parameters = [x.value for x in _trained(module)]

    def pullback(cotangents: list[Value | None]) -> Sequence[Value | None]:
        return [*cotangents, *(full_like(x.with_node(None), 0) for x in parameters)]

    return through_function("DistributedDataParallel", result, outputs + parameters, pullback)
