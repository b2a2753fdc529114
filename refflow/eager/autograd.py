"""`flow.autograd`."""

from contextlib import AbstractContextManager

from refflow.core import autodiff
from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.eager.tensors import Leaf, Tensor, attribute, method
from refflow.ops.shaping import full_like
from refflow.runtime.relayout import to_layout


def no_grad() -> AbstractContextManager[None]:
    return autodiff.recording(False)


def _seed(output: Tensor, gradient: Tensor | None) -> tuple[Value, Value]:
    if not output.requires_grad:
        raise RefflowError("backward starts from a tensor that does not require a gradient")
    if gradient is None and output.value.size != 1:
        raise RefflowError(f"backward from a tensor of shape {output.shape} needs a gradient")
    if gradient is not None and gradient.shape != output.shape:
        raise RefflowError(f"the gradient has shape {gradient.shape}, not {output.shape}")
    return output.value, full_like(output.value, 1) if gradient is None else gradient.value


@method("backward")
def backward(
    output: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    keep = retain_graph or create_graph
    found = autodiff.backpropagate([_seed(output, gradient)], create_graph=create_graph, keep=keep)
    with autodiff.recording(create_graph):
        for node, total in found.items():
            if isinstance(node, Leaf) and (leaf := node.owner()) is not None:
                if leaf.value.layout is not None:
                    total = to_layout(total, leaf.value.layout)
                leaf.grad = Tensor(total if leaf.grad is None else leaf.grad.value + total)


attribute("grad", lambda tensor: tensor._grad, lambda tensor, grad: setattr(tensor, "_grad", grad))
attribute("data", Tensor._untracked_alias, lambda tensor, data: tensor._become(data.detach()))
