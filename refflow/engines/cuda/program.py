"""Lays a chain of pending nodes over the threads of one kernel, and launches it."""

import math
from collections.abc import Sequence

from refflow.core.value import Shape
from refflow.engines.cuda.arrays import Node, Strides, View, device
from refflow.engines.cuda.codegen import Geometry, Step, fused_kernel
from refflow.engines.cuda.kernels import THREADS, Argument, ceil_divide, power_of_two

_OUTER_AXES = 3
"""Every kernel takes this many, so that only an unusual tensor needs a kernel of its own."""

_PER_LANE = 16
_ENOUGH_BLOCKS = 2048

Run = list[int]
"""Axes that every array steps through as if they were one."""


class Program:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.nodes: dict[Node, int] = {}
        self._visit(root)
        frames = [node.operands[0].shape for node in self.nodes if node.kind == "reduce"]
        self.reduces = bool(frames)
        self._is_by_row = self.reduces and root.frame is not None
        self.frame: Shape = frames[0] if frames else root.shape
        self.reads = {
            node: node.payload if node.kind == "load" else node.payload[0]
            for node in self.nodes
            if node.kind in ("load", "lookup")
        }
        # What the program still holds is stored on the way, or it would be computed twice.
        self.writes = {
            node: View.empty(node.shape, node.dtype)
            for node in self.nodes
            if node is not root
            and node.is_pending
            and node.handle() is not None
            and (node.shape == self.frame or self._is_per_row(node))
        }

    def _visit(self, node: Node) -> None:
        if node not in self.nodes:
            for operand in node.operands:
                self._visit(operand)
            self.nodes[node] = len(self.nodes)

    def _is_per_row(self, node: Node) -> bool:
        is_one_wide = node.shape[-1:] in ((), (1,))
        return node.kind in ("scalar", "reduce") or (self._is_by_row and is_one_wide)

    def run(self, destination: View) -> None:
        strides = self._strides(destination)
        axes = [axis for axis, size in enumerate(self.frame) if size != 1]
        if self.reduces:
            outer, inner = self._runs(axes[:-1], strides), axes[-1:]
        else:
            *outer, inner = self._runs(axes, strides) or [[]]
        self._launch(
            self._geometry(outer, inner, strides, may_cut=not self.reduces),
            outer,
            inner,
            destination,
        )

    def run_partly(self, axes: Sequence[int]) -> View:
        """Reduces over the longest run of `axes`. The result has a new last axis, of segments."""
        strides = self._strides()
        inner = max(self._runs(axes, strides), key=self._extent)
        others = [axis for axis, size in enumerate(self.frame) if size != 1 and axis not in inner]
        outer = self._runs(others, strides)
        geometry = self._geometry(outer, inner, strides, may_cut=True)
        shape = tuple(1 if axis in inner else size for axis, size in enumerate(self.frame))
        partial = View.empty((*shape, geometry.segments), self.root.dtype)
        # The kernel stores a row's result at its segment, by the stride along the row.
        steps = tuple(
            1 if axis in inner else step for axis, step in enumerate(partial.strides[:-1])
        )
        self._launch(geometry, outer, inner, partial._replace(shape=self.frame, strides=steps))
        return partial

    def _strides(self, *more: View) -> list[Strides]:
        views = (*self.reads.values(), *self.writes.values(), *more)
        return [view.strides_over(self.frame) for view in views]

    def _runs(self, axes: Sequence[int], strides: list[Strides]) -> list[Run]:
        runs: list[Run] = []
        for axis in axes:
            if runs and all(own[runs[-1][-1]] == own[axis] * self.frame[axis] for own in strides):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs

    def _extent(self, run: Run) -> int:
        return math.prod([self.frame[axis] for axis in run])

    def _geometry(
        self, outer: list[Run], inner: Run, strides: list[Strides], may_cut: bool
    ) -> Geometry:
        length, rows = self._extent(inner), math.prod(map(self._extent, outer))

        def neighbours(run: Run) -> int:
            return sum(abs(own[run[-1]]) == 1 for own in strides)

        # Neighbouring threads should read neighbouring elements, along the rows or across them.
        is_across = bool(self.reduces and outer) and neighbours(outer[-1]) > neighbours(inner)
        lanes = min(power_of_two(ceil_divide(length, _PER_LANE)), THREADS)
        if is_across:
            lanes = min(lanes, THREADS // min(power_of_two(rows), 64))
        elif length >= 32:
            lanes = max(lanes, 32)
        slots = min(THREADS // lanes, power_of_two(rows))
        span = length
        if may_cut:
            span = lanes * _PER_LANE
            if self.reduces:  # segments are only worth their second pass until the GPU is full
                wanted = ceil_divide(_ENOUGH_BLOCKS, ceil_divide(rows, slots))
                span *= ceil_divide(length, wanted * span)
        lane_shift, slot_shift = (
            (slots.bit_length() - 1, 0) if is_across else (0, lanes.bit_length() - 1)
        )
        return Geometry(
            rows, length, span, ceil_divide(length, span), lanes, lane_shift, slots, slot_shift
        )

    def _launch(self, geometry: Geometry, outer: list[Run], inner: Run, destination: View) -> None:
        runs: list[Run] = [[]] * (_OUTER_AXES - len(outer)) + outer
        arguments: list[Argument] = [*geometry, *map(self._extent, runs[1:])]
        runs.append(inner)

        def place(view: View) -> list[Argument]:
            strides = view.strides_over(self.frame)
            return view.placed([strides[run[-1]] if run else 0 for run in runs])

        steps = []
        for node in self.nodes:
            stored = destination if node is self.root else self.writes.get(node)
            if node.kind == "scalar":
                arguments.append(_as_argument(node))
            elif node in self.reads:
                arguments += place(self.reads[node])
                if node.kind == "lookup":
                    arguments.append(node.payload[1])
            if stored is not None:
                arguments += place(stored)
            detail = node.payload if node.kind in ("apply", "reduce") else None
            operands = tuple([self.nodes[operand] for operand in node.operands])
            steps.append(
                Step(
                    node.kind,
                    node.dtype,
                    detail,
                    operands,
                    self._is_per_row(node),
                    stored is not None,
                )
            )

        blocks = ceil_divide(geometry.rows, geometry.slots) * geometry.segments
        kernel = fused_kernel(tuple(steps), len(runs) - 1)
        device().launch(kernel, blocks, geometry.lanes * geometry.slots, arguments)
        for node, view in self.writes.items():
            node.settle(view)


def _as_argument(scalar: Node) -> Argument:
    if scalar.dtype.is_floating_point:
        return float(scalar.payload)
    return (int(scalar.payload) + 2**63) % 2**64 - 2**63  # uint64 travels as its bits
