"""`flow.utils.tensor`: exchange with PyTorch, which the calling program has imported."""

import sys
from typing import Any

from refflow.core.errors import RefflowError
from refflow.eager import mock_torch
from refflow.eager.base.sharing import shared_array
from refflow.eager.functions.creation import from_numpy
from refflow.eager.tensors import Tensor


def from_torch(torch_tensor: Any) -> Tensor:
    """The two share their memory."""
    return from_numpy(torch_tensor.detach().numpy())


def to_torch(flow_tensor: Tensor) -> Any:
    """This rank's data, on PyTorch's CPU. It shares the memory of a local tensor."""
    with mock_torch.disable():
        torch = sys.modules.get("torch")
    if torch is None:
        raise RefflowError("import torch before calling to_torch")
    array = shared_array(flow_tensor) if flow_tensor.is_local else flow_tensor.to_local().numpy()
    return torch.from_numpy(array)
