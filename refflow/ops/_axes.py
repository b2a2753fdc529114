"""The axis roles that whole families of ops share. `refflow.core.axes` explains the notation."""

from typing import Any

from refflow.core.op import AxesRule
from refflow.core.value import TensorType

ALONG_AXIS = "... [n]@axis -> ... n@axis"
OVER_AXES = "... [*n]@axes -> ... *n@axes"
PER_CHANNEL = "... channels@axis, channels -> ... channels@axis"


def reducing(along: str = "axes", sums: bool = False, results: int = 1) -> AxesRule:
    """The axes that an attribute names are dropped, or kept with size one."""
    star = "*" if along == "axes" else ""
    reduced = f"{star}n" if sums else f"[{star}n]"

    def reduction_axes(x: TensorType, *, keepdims: bool, **_: Any) -> str:
        result = f"... {star}n'@{along}" if keepdims else "..."
        return f"... {reduced}@{along} -> {', '.join([result] * results)}"

    return reduction_axes


def channel_axis(channels_last: bool) -> int:
    return -1 if channels_last else 1


def by_plane(*inputs: TensorType, channels_last: bool = False, **_: Any) -> str:
    """Each example's each channel is worked on alone."""
    channels = f"channels@{channel_axis(channels_last)}"
    return f"batch {channels} [*space] -> batch {channels} *space'"


def loss_axes(inputs: str, losses: str, reduction: str) -> str:
    return f"{inputs} -> {losses}" if reduction == "none" else f"[{inputs}] -> ()"
