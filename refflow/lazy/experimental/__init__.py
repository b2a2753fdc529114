"""`flow.experimental`."""

import importlib
from typing import Any

from refflow.core.dtypes import Array, DType, int32
from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.lazy import checkpoint, nn, scope
from refflow.lazy.eager_names import from_eager
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.session import environment
from refflow.lazy.framework.tracing import static
from refflow.lazy.framework.variables import assign, ssp_variable_proxy
from refflow.lazy.functions import arrays
from refflow.ops.index import padded_unique
from refflow.ops.optim import gradient_processing

__all__ = ["nn", "scope", "ssp_variable_proxy"]

name_scope = scope.namespace
logical_slice = arrays.slice_v2


def __getattr__(name: str) -> Any:
    if name == "unittest":  # the standard library's is slow to import
        return importlib.import_module("refflow.lazy.unittest")
    return from_eager("experimental", name)


def enable_typing_check(val: bool = True) -> None:
    """Demands annotations on the results of jobs and on the parameters of watches."""
    environment.checks_typing = val


def logical_slice_assign(
    x: Blob, value: Blob, slice_tup_list: arrays.Slices, name: str | None = None
) -> None:
    assign(x, arrays.slice_update(x, value, slice_tup_list))


def eager_assign_121(ref: Blob, value: Blob) -> Blob:
    assign(ref, value)
    return ref


def get_interface_blob_value(op_name: str) -> Array:
    variables = checkpoint.get_all_variables()
    if op_name not in variables:
        raise RefflowError(f"there is no variable named {op_name}")
    return variables[op_name].numpy()


def set_interface_blob_value(op_name: str, ndarray: Array) -> None:
    checkpoint.load_variables({op_name: ndarray}, ignore_mismatch=False)


@static
def square_sum(x: Value, name: str | None = None) -> Value:
    return gradient_processing.square_sum(x)


@static
def count_not_finite(x: Value, name: str | None = None) -> Value:
    return gradient_processing.count_not_finite(x)


@static
def multi_count_not_finite(x: Any = (), name: str | None = None) -> Value:
    return gradient_processing.count_not_finite(*x)


@static
def unique_with_counts(
    x: Value, out_idx: DType = int32, name: str | None = None
) -> tuple[Value, ...]:
    """The distinct values, each element's place among them, their counts and their number.

    The values and the counts are filled up with zeros to the size of x.
    """
    return padded_unique.unique_with_counts(x, out_idx)


@static
def indexed_slices_reduce_sum(
    indices: Value, values: Value, name: str | None = None
) -> tuple[Value, ...]:
    """The distinct indices, the sum of the slices of each, and their number."""
    return padded_unique.sums_by_index(indices, values)
