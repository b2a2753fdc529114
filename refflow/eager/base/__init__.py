"""What the functions on tensors build on: a tensor without its methods, and the types around it."""

from refflow.eager.base.tensor import (
    Leaf,
    Tensor,
    TensorBase,
    call,
    check_alike,
    factory,
    in_place,
    leader,
    wrap,
)
