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
    """This rank's data, on PyTorch's CPU. It shares the memory of a local tensor."""
    if "torch" not in sys.modules:
        raise RefflowError("import torch before calling to_torch")
    array = flow_tensor.to_local().numpy()
    if flow_tensor.is_local:
        shared = flow.from_numpy(array)
        shared._device = flow_tensor.device
        flow_tensor.data = shared
    return sys.modules["torch"].from_numpy(array)
