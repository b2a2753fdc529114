"""Spellings that many functions share."""

from collections.abc import Callable
from typing import Any, Concatenate

from refflow.core.errors import require
from refflow.eager.base.sizes import as_ints, is_channels_last_by_default
from refflow.eager.base.tensor import Rest, Result
from refflow.eager.tensors import Tensor

Ints = Any
"""One integer for every spatial axis, or a sequence of them."""


def per_axis(given: Ints, count: int) -> tuple[int, ...]:
    sizes = as_ints(given)
    require(len(sizes) in (1, count), f"expected one size or {count}, but got {given}")
    return sizes if len(sizes) == count else sizes * count


def both_sides(padding: Ints, count: int) -> tuple[tuple[int, int], ...]:
    return tuple((size, size) for size in per_axis(padding, count))


def is_channels_last(data_format: str) -> bool:
    require(data_format in ("channels_first", "channels_last"), f"no layout is {data_format!r}")
    return data_format == "channels_last"


def default_format(count: int) -> str:
    return "channels_last" if is_channels_last_by_default(count) else "channels_first"


def require_spatial(name: str, input: Tensor, count: int) -> None:
    require(
        input.ndim == count + 2,
        f"{name}{count}d takes {count + 2} dimensions, but got shape {tuple(input.shape)}",
    )


def for_1d_2d_3d(
    function: Callable[Concatenate[int, Rest], Result],
) -> list[Callable[Rest, Result]]:
    """`function` with its first argument, the number of spatial axes, fixed at 1, 2 and 3."""

    def for_axes(count: int) -> Callable[Rest, Result]:
        def fixed(*args: Rest.args, **kwargs: Rest.kwargs) -> Result:
            return function(count, *args, **kwargs)

        fixed.__name__ = fixed.__qualname__ = f"{function.__name__.lstrip('_')}{count}d"
        fixed.__doc__ = function.__doc__
        return fixed

    return [for_axes(count) for count in (1, 2, 3)]
