"""OneFlow 0.9.0 as a backend, through the PyTorch table. Give `--python` an interpreter with it."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.backends.pytorch import PyTorchBackend
from conformance.backends.pytorch._table import OPS, Namespace, Tensor, torch
from conformance.worker import Case, Json

# What it raises for a dtype without a kernel, an op without a gradient, or a PyTorch argument.
_LACKS = re.compile(
    r"Cannot find the kernel|OpKernelNotFoundError|Unimplemented|not implemented|"
    r"not support|only support|The gradient function for op",
    re.IGNORECASE,
)


kernels = Namespace("_C")


def _quantizing(kernel: str, x: Tensor, *grid: Tensor, bits: int, scheme: str, formula: str) -> Any:
    return getattr(kernels, kernel)(x, *(part.detach() for part in grid), formula, bits, scheme)


def _moving_min_max_observer(
    x: Tensor,
    *state: Tensor,
    momentum: float,
    bits: int,
    scheme: str,
    formula: str,
) -> tuple[Tensor, ...]:
    high, low, is_updating = (tensor.clone() for tensor in state)
    settings = bool(is_updating.item()), 1, formula, bits, scheme, momentum
    step = torch.zeros(1, dtype=torch.int64)
    return (*kernels.moving_average_min_max_observer(x, step, high, low, *settings), high, low)


_OWN_OPS: dict[str, Callable[..., Any]] = {
    "quantize": lambda x, *grid, **attrs: _quantizing("quantization", x.detach(), *grid, **attrs),
    "fake_quantize": partial(_quantizing, "fake_quantization"),
    "min_max_observer": lambda x, bits, scheme, formula, per_layer: tuple(
        kernels.min_max_observer(x, formula, bits, scheme, per_layer)
    ),
    "moving_min_max_observer": _moving_min_max_observer,
    "roc_auc_score": lambda labels, scores: kernels.roc_auc_score(labels, scores.float()).reshape(
        ()
    ),
    "sparse_cross_entropy": lambda probabilities, labels: kernels.sparse_cross_entropy(
        probabilities, labels, probabilities.shape[-1]
    ),
}
"""The kernels that OneFlow has and PyTorch's API lacks."""


class OneFlowBackend(PyTorchBackend):
    decompose = False
    framework = "oneflow"

    def __init__(self) -> None:
        super().__init__()
        OPS.update(_OWN_OPS)

    def tensor(self, array: Any, dtype: str) -> Tensor:
        if dtype == "bfloat16":
            raise NotImplementedError("it has no bfloat16 on a CPU")
        return torch.from_numpy(np.array(array, order="C")).clone()

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        try:
            return super().run(case)
        except (AttributeError, TypeError) as error:  # the table asks for more than its API has
            raise NotImplementedError(str(error).strip().partition("\n")[0]) from error
        except Exception as error:
            if found := _LACKS.search(str(error)):
                raise NotImplementedError(str(error)[found.start() :].partition("\n")[0]) from error
            raise


class GlobalOneFlowBackend(OneFlowBackend):
    """Its global tensors, on four processes."""

    ranks = 4
    process_per_rank = True

    def __init__(self) -> None:
        super().__init__()
        self.rank = torch.env.get_rank()

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        if not case.layouts:
            raise NotImplementedError("the oneflow backend takes the cases for one device")
        if any(call["op"] == "sync_batch_norm" for call in case.graph["calls"]):
            raise NotImplementedError("its batch_norm uses each rank's own statistics")
        for name, type in case.graph["inputs"].items():
            _refuse_empty_shards(type["shape"], case.layouts[f"input/{name}"])
        first = next(iter(case.layouts.values()))
        whole = first | {"sbp": ["B"] * len(first["mesh"])}
        Namespace.adopt = lambda tensor: _as_global(tensor, whole)
        return super().run(case)

    def given(self, case: Case, name: str, array: Any, dtype: str) -> Tensor:
        """A rank outside the placement takes part with a piece that is ignored."""
        piece = array.get(self.rank, next(iter(array.values())))
        return _as_global(self.tensor(piece, dtype), case.layouts[name])

    def arranged(self, case: Case, name: str, tensor: Tensor) -> Tensor:
        _refuse_empty_shards(list(tensor.shape), case.layouts[name])
        return _as_global(tensor, case.layouts[name])

    def returned(self, case: Case, name: str, tensor: Tensor) -> Any:
        is_held = self.rank in case.layouts[name]["ranks"]
        return {self.rank: self.array(tensor.detach().to_local())} if is_held else {}


def _as_global(tensor: Tensor, layout: Json) -> Tensor:
    whole = {"B": torch.sbp.broadcast, "P": torch.sbp.partial_sum}
    sbp = [whole[x] if x in whole else torch.sbp.split(int(x[2:-1])) for x in layout["sbp"]]
    ranks = np.reshape(layout["ranks"], layout["mesh"]).tolist()
    return tensor.to_global(placement=torch.placement("cpu", ranks), sbp=sbp)


def _refuse_empty_shards(shape: list[int], layout: Json) -> None:
    """OneFlow aborts on them."""
    smallest = list(shape)
    for sbp, count in zip(layout["sbp"], layout["mesh"], strict=True):
        if sbp.startswith("S"):
            smallest[int(sbp[2:-1])] //= count
    if 0 in smallest:
        raise NotImplementedError("it has no empty shards")
