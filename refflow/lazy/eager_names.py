"""The single client carried an early copy of the eager API. Those names lead to `refflow.eager`."""

from operator import attrgetter
from typing import Any

_NAMES = {
    "": "Generator Tensor autograd device no_grad placement sbp stateful_op",
    "nn": "Module Parameter Sequential init",
    "experimental": "optim",
}


def from_eager(package: str, name: str) -> Any:
    if name not in _NAMES[package].split():
        raise AttributeError(
            f"refflow has not built {'.'.join(filter(None, ['flow', package, name]))}"
        )
    import refflow.eager  # only now, since few lazy programs need it

    return attrgetter(f"nn.{name}" if package == "nn" else name)(refflow.eager)
