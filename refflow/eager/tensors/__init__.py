"""The tensor class, and the types that describe a tensor: its device, placement and size."""

from refflow.eager.tensors.tensor import (
    Function,
    Leaf,
    Tensor,
    attribute,
    call,
    check_alike,
    in_place,
    leader,
    method,
    wrap,
)
