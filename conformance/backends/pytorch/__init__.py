"""PyTorch as a backend: its own ops, and its own gradients through autograd.

Each public module of this package translates some families of ops, and registers them on import.
"""

import importlib
import pkgutil
from typing import Any

import numpy as np

from conformance.backends.pytorch._table import OPS, Namespace, Tensor, as_dtype, torch
from conformance.worker import Case


class PyTorchBackend:
    decompose = True
    framework = "torch"

    def __init__(self) -> None:
        Namespace.framework = self.framework
        for module in pkgutil.iter_modules(__path__):
            importlib.import_module(f"{__name__}.{module.name}")

    def tensor(self, array: Any, dtype: str) -> Tensor:
        if dtype == "bfloat16":
            array = (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return torch.tensor(np.asarray(array)).to(as_dtype(dtype))

    def array(self, tensor: Tensor) -> Any:
        if tensor.dtype != torch.bfloat16:
            return tensor.detach().numpy()
        return (self.array(tensor.float()).view(np.uint32) >> np.uint32(16)).astype(np.uint16)

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        tensors = {name: self.tensor(x, case.dtype(name)) for name, x in case.inputs.items()}
        leaves = [tensors[name].requires_grad_() for name in case.differentiate]
        outputs = case.evaluate(
            OPS, tensors, lambda x, dtype: torch.tensor(x, dtype=as_dtype(dtype))
        )
        for at, dy in case.cotangents.items():
            if (y := outputs[at]).requires_grad:
                y.backward(self.tensor(dy, str(y.dtype).split(".")[1]), retain_graph=True)
        found = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
        gradients = dict(zip(case.differentiate, map(self.array, found), strict=True))
        return list(map(self.array, outputs)), gradients
