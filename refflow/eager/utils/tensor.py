"""`flow.utils.tensor`: exchange with PyTorch, which the calling program has imported."""

import sys
from typing import Any

from refflow import eager as flow
from refflow.core.errors import RefflowError
from refflow.eager.tensors import Tensor


def from_torch(torch_tensor: Any) -> Tensor:
    """The two share their memory."""
    return flow.from_numpy(torch_tensor.detach().numpy())


def to_torch(flow_tensor: Tensor) -> Any:
    """The two share their memory."""
    if "torch" not in sys.modules:
        raise RefflowError("import torch before calling to_torch")
    if flow_tensor.is_global or flow_tensor.is_cuda:
        raise RefflowError("to_torch takes a local tensor on the CPU")
    array = flow_tensor.numpy()
    flow_tensor.data = flow.from_numpy(array)
    return sys.modules["torch"].from_numpy(array)
