"""`flow.comm`: messages between the programs of the ranks. Results are written into tensors."""

from collections.abc import Sequence

import numpy as np

from refflow.core.context import context, using
from refflow.core.dtypes import DType
from refflow.core.errors import CommunicationError, DistributionError
from refflow.core.value import TensorType, Value
from refflow.dist.world import world
from refflow.eager.base.devices import Device, DeviceLike, as_device
from refflow.eager.tensors import Tensor, wrap
from refflow.ops.shape.shaping import broadcast_to, reshape, with_unit_axes
from refflow.ops.shape.slicing import concat, narrow
from refflow.runtime import collectives
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.listening import report_crossing


def _local(tensor: Tensor) -> Value:
    if tensor.value.layout is not None:
        raise DistributionError("flow.comm takes local tensors; use to_global on a global one")
    return tensor.value.with_node(None)


def _row(tensor: Tensor) -> Value:
    return with_unit_axes(_local(tensor), 0)


def _one_per_rank(tensors: Sequence[Tensor] | None) -> Sequence[Tensor]:
    if tensors is None or len(tensors) != world().size:
        raise DistributionError(f"the list needs one tensor for each of {world().size} ranks")
    return tensors


def _rows(tensors: Sequence[Tensor] | None) -> Value:
    return concat(*map(_row, _one_per_rank(tensors)), axis=0)


def _write(tensor: Tensor, value: Value) -> None:
    if (value.size, value.dtype) != (tensor.value.size, tensor.dtype):
        raise CommunicationError(f"{value.type} arrived for a tensor of {tensor.value.type}")
    tensor.rebind(reshape(value, shape=tuple(tensor.shape)))


def _write_rows(tensors: Sequence[Tensor] | None, rows: Value) -> None:
    for position, tensor in enumerate(_one_per_rank(tensors)):
        _write(tensor, narrow(rows, 0, position, 1))


def barrier() -> None:
    world().share(tuple(range(world().size)), "barrier", None)


def all_reduce(tensor: Tensor) -> None:
    _write(tensor, collectives.all_reduce(_local(tensor)))


def reduce(tensor: Tensor, dst: int) -> None:
    total = collectives.reduce(_local(tensor), dst)
    if world().rank == dst:
        _write(tensor, total)


def broadcast(tensor: Tensor, src: int) -> None:
    _write(tensor, collectives.broadcast(_local(tensor), src))


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor) -> None:
    _write_rows(tensor_list, collectives.all_gather(_row(tensor)))


def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    _write(output_tensor, collectives.all_gather(_row(input_tensor)))


def gather(tensor: Tensor, gather_list: Sequence[Tensor] | None = None, dst: int = 0) -> None:
    rows = collectives.gather(_row(tensor), dst)
    if world().rank == dst:
        _write_rows(gather_list, rows)


def scatter(tensor: Tensor, scatter_list: Sequence[Tensor] | None = None, src: int = 0) -> None:
    like = broadcast_to(_local(tensor), shape=(world().size, *tensor.shape))
    _write(tensor, collectives.scatter(_rows(scatter_list) if world().rank == src else like, src))


def reduce_scatter(output: Tensor, input_list: Sequence[Tensor]) -> None:
    _write(output, collectives.reduce_scatter(_rows(input_list)))


def reduce_scatter_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    _write(output_tensor, collectives.reduce_scatter(_local(input_tensor)))


def all_to_all(output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor]) -> None:
    outgoing = with_unit_axes(_rows(input_tensor_list), 0)
    _write_rows(output_tensor_list, collectives.all_to_all(outgoing))


def _refuse_in_graph() -> None:
    if context.trace is not None:
        raise DistributionError("a graph cannot hold flow.comm.send or recv; use to_global")


def send(input: Tensor, dst: int, send_meta: bool = True) -> None:
    """The type always travels too, so that a receiver that expects another is told."""
    _refuse_in_graph()
    value = _local(input)
    report_crossing("message", "send", value, None, dst)
    with using(listeners=()):
        world().send(to_numpy(value).copy(), dst)
    world().send(np.array([input.is_cuda]), dst)


def recv(
    src: int,
    shape: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    _refuse_in_graph()
    with using(listeners=()):
        value = from_numpy(world().receive(src))
    report_crossing("message", "recv", None, value, src)
    sender = Device("cuda" if world().receive(src).item() else "cpu")
    expected = TensorType(value.shape if shape is None else tuple(shape), dtype or value.dtype)
    if value.type != expected:
        raise CommunicationError(f"recv expects {expected}, but rank {src} sent {value.type}")
    if out is None:
        return wrap(value, as_device(device, sender))
    _write(out, value)
    return out
