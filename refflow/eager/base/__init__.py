"""What the functions on tensors build on: a tensor without its methods, and the types around it."""

from refflow.eager.base.tensor import (
    Function,
    Leaf,
    Tensor,
    TensorBase,
    call,
    check_alike,
    in_place,
    leader,
    wrap,
)
