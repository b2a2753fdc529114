"""The tensor class, and the few helpers that a function on tensors needs."""

from refflow.eager.base import Leaf, call, check_alike, in_place, leader, wrap
from refflow.eager.tensors.tensor import Tensor
