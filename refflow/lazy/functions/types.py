"""The dtypes of blobs, as a list and as numpy knows them."""

from typing import Any

from refflow.core.dtypes import ALL, DType
from refflow.core.errors import RefflowError
from refflow.lazy.framework.buffers import HostType, record, tensor_buffer

__all__ = ["convert_oneflow_dtype_to_numpy_dtype", "dtypes"]


def dtypes() -> list[DType]:
    return [*ALL, record, tensor_buffer]


def convert_oneflow_dtype_to_numpy_dtype(oneflow_dtype: DType) -> Any:
    if isinstance(oneflow_dtype, HostType):
        raise RefflowError(f"numpy has no dtype for {oneflow_dtype}")
    return oneflow_dtype.numpy.type
