"""`flow.user_op_builder`: calls an op by its type name.

The name is one of OneFlow's below, or that of any op in refflow's registry, a user's own included.
"""

import inspect
import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Self

from refflow.core import registry
from refflow.core.dtypes import float64
from refflow.core.errors import RefflowError, require, user_site
from refflow.core.traits import Role
from refflow.core.trees import leaves, map_leaves
from refflow.core.value import Value
from refflow.lazy import math, nn, scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.tracing import static, traced
from refflow.lazy.framework.variables import assign
from refflow.lazy.functions import arrays
from refflow.ops import reductions
from refflow.ops.optim import gradient_processing
from refflow.ops.shape import arranging, shaping
from refflow.ops.shape.shaping import cast


def _schedule(
    count_not_finite: Blob,
    loss_scale: Blob,
    good_step_counter: Blob,
    increment_period: int,
    multiplier: float,
) -> None:
    scale, steps = traced(gradient_processing.dynamic_loss_scale_schedule)(
        loss_scale,
        good_step_counter,
        count_not_finite,
        period=increment_period,
        multiplier=multiplier,
    )
    assign(loss_scale, scale)
    assign(good_step_counter, steps)


@traced
def reduce_sum_like(x: Value, like: Value, axis: Sequence[int]) -> Value:
    return shaping.reshape(reductions.reduce_sum(x, axes=tuple(axis)), shape=like.shape)


@traced
def split_like(in_: Value, like: Sequence[Value], axis: int) -> tuple[Value, ...]:
    return arranging.split(in_, sizes=tuple(x.shape[axis] for x in leaves(like)), axis=axis)


_BROADCASTING = {"add": math.add, "sub": math.subtract, "mul": math.multiply, "div": math.divide}
_ONEFLOW_OPS: dict[str, Callable[..., Any]] = {
    "assign": assign,
    "batch_matmul": arrays.matmul,
    "bias_add": lambda a, b, axis: traced(registry.find("bias_add"))(a, b, axis=axis),
    "broadcast_matmul": arrays.matmul,
    "concat": lambda in_, axis, max_dim_size=None: arrays.concat(leaves(in_), axis),
    "dynamic_loss_scale_schedule": _schedule,
    "fused_cast_scale": lambda x, scale_by_tensor, scale=1.0: (
        arrays.cast(x, scale_by_tensor.dtype) * (scale_by_tensor * scale)
    ),
    "gather": lambda in_, indices, axis: arrays.gather(in_, indices, axis=axis),
    "leaky_relu": nn.leaky_relu,
    "matmul": arrays.matmul,
    "multi_square_sum": lambda x: static(gradient_processing.square_sum)(*leaves(x)),
    "multiply": math.multiply,
    "reduce_sum": math.reduce_sum,
    "reduce_sum_like": reduce_sum_like,
    "split_like": split_like,
    "where": arrays.where,
} | {f"broadcast_{name}": function for name, function in _BROADCASTING.items()}


def _call(type_name: str, inputs: dict[str, list[Blob]], attrs: dict[str, Any]) -> Any:
    if type_name in _ONEFLOW_OPS:
        function = _ONEFLOW_OPS[type_name]
        named = {"in_" if n == "in" else n: x[0] if len(x) == 1 else x for n, x in inputs.items()}
        _check_arguments(type_name, function, **named, **attrs)
        return function(**named, **attrs)
    op = registry.find(type_name)
    if len(inputs) > 1:
        wanted = op.input_names[: len(inputs)]
        require(set(wanted) == inputs.keys(), f"the inputs of {type_name} are {op.input_names}")
        inputs = {name: inputs[name] for name in wanted}
    blobs = list(itertools.chain(*inputs.values()))
    _check_arguments(type_name, op.formula, *blobs, **attrs)
    takes_floats = float64 in op.dtypes and Role.INDEX not in op.roles
    return traced(op, carries_integers=takes_floats, is_cast=op is cast)(
        *blobs, **{n: tuple(x) if isinstance(x, list) else x for n, x in attrs.items()}
    )


def _check_arguments(
    type_name: str, function: Callable[..., Any], /, *args: Any, **named: Any
) -> None:
    try:
        inspect.signature(function).bind(*args, **named)
    except TypeError as error:
        raise RefflowError(f"{type_name}: {error} (at {user_site()})") from None


class UserOp:
    def __init__(self, builder: "UserOpBuilder") -> None:
        self._name, self._type = scope.qualified(builder.name), builder.type_name
        self._inputs, self._outputs = dict(builder.inputs), dict(builder.outputs)
        self._attrs = map_leaves(lambda leaf: leaf, builder.attrs)
        self._blobs: list[Blob] = []
        self._is_consistent = builder.is_consistent

    def InferAndTryRun(self) -> Self:
        with scope.consistent_view() if self._is_consistent else nullcontext():
            self._blobs = leaves(_call(self._type, self._inputs, self._attrs))
        if len(self._blobs) != (declared := sum(self._outputs.values())):
            raise RefflowError(f"{self._type} has {len(self._blobs)} outputs, not {declared}")
        for blob in self._blobs:
            blob.op_name = self._name
        return self

    def RemoteBlobList(self) -> tuple[Blob, ...]:
        return tuple(self._blobs)

    def RemoteBlobDict(self) -> dict[str, list[Blob]]:
        rest = iter(self._blobs)
        return {name: list(itertools.islice(rest, n)) for name, n in self._outputs.items()}

    def SoleOutputBlob(self) -> Blob:
        (blob,) = self._blobs
        return blob


class UserOpBuilder:
    def __init__(self, op_name: str, op_type_name: str = "", is_consistent: bool = False) -> None:
        self.name, self.type_name, self.is_consistent = op_name, op_type_name, is_consistent
        self.inputs: dict[str, list[Blob]] = {}
        self.outputs: dict[str, int] = {}
        self.attrs: dict[str, Any] = {}

    def Op(self, op_type_name: str) -> Self:
        self.type_name = op_type_name
        return self

    def OpName(self, op_name: str) -> Self:
        self.name = op_name
        return self

    def Input(self, input_name: str, input_blob_list: Sequence[Blob]) -> Self:
        self.inputs[input_name] = list(input_blob_list)
        return self

    def InputSize(self, input_name: str, input_blob_size: int) -> Self:
        """Declares an input, whose blobs `Input` gives at each call of a module."""
        return self.Input(input_name, [])

    def Output(self, output_name: str, num: int = 1) -> Self:
        self.outputs[output_name] = num
        return self

    def Attr(self, attr_name: str, attr_value: Any, attr_type_name: Any = None) -> Self:
        self.attrs[attr_name] = attr_value
        return self

    def CheckAndComplete(self) -> Self:
        if self.type_name not in _ONEFLOW_OPS:
            registry.find(self.type_name)
        return self

    InitOpKernel = CheckAndComplete

    @property
    def user_op_module(self) -> Self:
        return self

    def Build(self) -> UserOp:
        return UserOp(self.CheckAndComplete())


def user_op_builder(op_name: str) -> UserOpBuilder:
    return UserOpBuilder(op_name)


def user_op_module_builder(op_type_name: str) -> UserOpBuilder:
    return UserOpBuilder(op_type_name, op_type_name)


def consistent_user_op_builder(op_name: str) -> UserOpBuilder:
    return UserOpBuilder(op_name, is_consistent=True)


def consistent_user_op_module_builder(op_type_name: str) -> UserOpBuilder:
    return UserOpBuilder(op_type_name, op_type_name, is_consistent=True)
