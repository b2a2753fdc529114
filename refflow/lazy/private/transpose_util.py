"""Permutations of axes."""

from collections.abc import Sequence

from refflow.ops._shapes import normal_axis


def get_perm_when_transpose_axis_to_last_dim(num_axes: int, axis: int) -> tuple[int, ...]:
    last = normal_axis(axis, num_axes)
    return (*(other for other in range(num_axes) if other != last), last)


def get_inversed_perm(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
