"""`torch.compile` as a backend: the PyTorch table, compiled forward and backward."""

from typing import Any

from conformance.backends.pytorch import PyTorchBackend
from conformance.backends.pytorch._table import OPS, Tensor, torch
from conformance.backends.pytorch.losses import ctc_loss
from conformance.backends.tables import require
from conformance.worker import Case

_UNTRACEABLE = (
    "truncated_normal",  # it draws again for as long as its draws tell it to
    "lazy_adam_update",  # it needs sparse tensors
    *(f"multi_tensor_{kind}_update" for kind in ("sgd", "momentum", "adam")),  # eager-only kernels
)


def _ctc_loss(log_probs: Tensor, targets: Tensor, *lengths: Tensor, **attrs: Any) -> Tensor:
    """The compiler needs the lengths as numbers, since the size of a buffer depends on them."""
    return ctc_loss(log_probs, targets, *(x.tolist() for x in lengths), **attrs)


class CompiledBackend(PyTorchBackend):
    timeout = 600

    def __init__(
        self,
        device: str = "cpu",
        tf32: str = "off",
        half_sums: str = "off",
        formulas: str = "on",
        compiler: str = "inductor",
    ) -> None:
        super().__init__(device, tf32, half_sums, formulas)
        known = torch.compiler.list_backends(exclude_tags=())
        require(compiler in known, f"torch.compile has no backend {compiler!r}")
        self.facts["compiler"] = compiler
        self._compiler = compiler
        for name in _UNTRACEABLE:
            OPS.pop(name, None)
        OPS["ctc_loss"] = _ctc_loss

    def evaluated(self, case: Case, tensors: dict[str, Tensor]) -> list[Tensor]:
        """The table's Python is traced away first, so that no graph break runs an op eagerly."""
        from torch._dynamo.exc import Unsupported
        from torch.fx.experimental.proxy_tensor import make_fx

        def calls(*inputs: Tensor) -> Any:
            return PyTorchBackend.evaluated(self, case, dict(zip(tensors, inputs, strict=True)))

        graph = make_fx(calls, _error_on_data_dependent_ops=False)(*tensors.values())
        for node in reversed(graph.graph.nodes):
            if getattr(node.target, "namespace", "") == "profiler":  # an optimizer's step has these
                graph.graph.erase_node(node)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        torch.compiler.reset()
        compiled = torch.compile(graph, backend=self._compiler, fullgraph=True, dynamic=False)
        try:
            return list(compiled(*tensors.values()))
        except Unsupported as error:  # a user's program would run that op eagerly
            raise NotImplementedError(f"it cannot be compiled: {error}") from error
