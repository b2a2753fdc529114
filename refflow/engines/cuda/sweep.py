"""How the threads of a row kernel go over a shape, and how it is told of each array."""

import math
from collections.abc import Sequence

from refflow.core.value import Shape
from refflow.engines.cuda.arrays import View, device
from refflow.engines.cuda.codegen import Geometry, Step, fused_kernel
from refflow.engines.cuda.kernels import Argument, Kernel, ceil_divide

_OUTER_AXES = 3
"""Every kernel takes this many, so that only an unusual tensor needs a kernel of its own."""

Run = list[int]
"""Axes that every array steps through as if they were one."""


def extent(frame: Shape, run: Run) -> int:
    return math.prod([frame[axis] for axis in run])


class Sweep:
    """The `outer` runs find a row, and the `inner` one goes along it."""

    def __init__(self, frame: Shape, outer: list[Run], inner: Run, geometry: Geometry) -> None:
        self.frame, self.geometry = frame, geometry
        self.runs: list[Run] = [[]] * (_OUTER_AXES - len(outer)) + [*outer, inner]

    def at_row_starts(self) -> "Sweep":
        geometry = self.geometry._replace(length=1, segments=1)
        return Sweep(self.frame, self.runs[:-1], self.runs[-1], geometry)

    def first_arguments(self) -> list[Argument]:
        return [*self.geometry, *[extent(self.frame, run) for run in self.runs[1:-1]]]

    def place(self, view: View) -> list[Argument]:
        strides = view.strides_over(self.frame)
        return view.placed([strides[run[-1]] if run else 0 for run in self.runs])

    def kernel(self, steps: Sequence[Step]) -> Kernel:
        return fused_kernel(tuple(steps), len(self.runs) - 1)

    def launch(self, kernel: Kernel, arguments: Sequence[Argument]) -> None:
        geometry = self.geometry
        blocks = ceil_divide(geometry.rows, geometry.slots) * geometry.segments
        device().launch(kernel, blocks, geometry.lanes * geometry.slots, arguments)
