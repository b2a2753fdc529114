"""Lays a chain of pending nodes over the threads of one kernel, and launches it."""

import math
from collections import Counter
from collections.abc import Sequence

from refflow.core.value import Shape
from refflow.engines.cuda.arrays import Node, Strides, View, device
from refflow.engines.cuda.codegen import Geometry, Step
from refflow.engines.cuda.kernels import THREADS, Argument, Kernel, ceil_divide, power_of_two
from refflow.engines.cuda.stepwise import Stepwise
from refflow.engines.cuda.sweep import Run, Sweep, extent

_PER_LANE = 16
_ENOUGH_BLOCKS = 2048

_MOST_STEPWISE = 2**26
"""Elements in all the steps of a chain. More would take too much memory, so it is fused at once."""

_runs_of: Counter[Kernel] = Counter()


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
        return extent(self.frame, run)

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
        sweep = Sweep(self.frame, outer, inner, geometry)
        stored = self.writes | {self.root: destination}
        steps, arguments = [], sweep.first_arguments()
        for node in self.nodes:
            if node.kind == "scalar":
                arguments.append(node.argument)
            elif node in self.reads:
                arguments += sweep.place(self.reads[node])
                if node.kind == "lookup":
                    arguments.append(node.payload[1])
            if is_stored := node in stored:
                arguments += sweep.place(stored[node])
            detail = node.payload if node.kind in ("apply", "reduce") else None
            operands = tuple([self.nodes[operand] for operand in node.operands])
            steps.append(
                Step(node.kind, node.dtype, detail, operands, self._is_per_row(node), is_stored)
            )
        kernel = sweep.kernel(steps)
        if self._is_worth_fusing(kernel, arguments):
            sweep.launch(kernel, arguments)
        else:
            Stepwise(sweep, stored).run(self.nodes)
        for node, view in self.writes.items():
            node.settle(view)

    def _is_worth_fusing(self, kernel: Kernel, arguments: Sequence[Argument]) -> bool:
        """Compiling takes as long as thousands of launches, and most chains run a few times."""
        gpu = device()
        if not gpu.runs_before_fusing or math.prod(self.frame) * len(self.nodes) > _MOST_STEPWISE:
            return True
        _runs_of[kernel] += 1
        return _runs_of[kernel] > gpu.runs_before_fusing and gpu.has_prepared(kernel, arguments)
