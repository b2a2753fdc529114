"""Runs a chain with a launch for each step, from the few kernels that all chains share.

Each value is **dense**: it fills the frame in the order of the sweep, in the dtype that kernels
compute with. So an op needs one kernel for each such dtype, whatever its operands' strides. Sums
keep the sweep of the fused kernel, and so give its bits.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from refflow.core.dtypes import DType
from refflow.engines.cuda.arrays import Node, View, launch_each, row_major
from refflow.engines.cuda.codegen import Step
from refflow.engines.cuda.formulas import COPY, decoded, encoded, from_argument, rounded
from refflow.engines.cuda.kernels import Argument, Kernel, Pointer
from refflow.engines.cuda.sweep import Sweep


@cache
def _flat_kernel(lines: tuple[str, ...], inputs: tuple[DType | None, ...], result: DType) -> Kernel:
    """A thread for each element. An input without a dtype is a number."""
    names = [f"v{at}" for at in range(len(inputs))]
    body = [
        *(
            f"v{at} = {decoded(f'in{at}[item]', dtype) if dtype else f'in{at}'}"
            for at, dtype in enumerate(inputs)
        ),
        *(line.format(*names, y="y") for line in lines),
        f"out[item] = {encoded('y', result)}",
    ]
    head = [
        f"def kernel(count, {''.join(f'in{at}, ' for at in range(len(inputs)))}out):",
        "    item = int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x",
        "    if item < count:",
    ]
    return Kernel.from_source("\n".join([*head, *(f"        {line}" for line in body)]))


def _apply(lines: tuple[str, ...], operands: Sequence[Argument], result: View) -> None:
    inputs = tuple([x.dtype if isinstance(x, Pointer) else None for x in operands])
    launch_each(_flat_kernel(lines, inputs, result.dtype), result.size, *operands, result.pointer)


def _launch(sweep: Sweep, steps: Sequence[Step], *arguments: Argument) -> None:
    sweep.launch(sweep.kernel(steps), [*sweep.first_arguments(), *arguments])


def _copy(sweep: Sweep, source: View, target: View) -> None:
    steps = Step("load", source.dtype), Step("apply", target.dtype, COPY, (0,), is_stored=True)
    _launch(sweep, steps, *sweep.place(source), *sweep.place(target))


def _is_rounded(node: Node) -> bool:
    return node.dtype.is_half and (
        node.kind == "reduce" or (node.kind == "apply" and node.payload.rounds)
    )


class Stepwise:
    def __init__(self, sweep: Sweep, stored: Mapping[Node, View]) -> None:
        self.sweep, self.stored, self.frame = sweep, stored, sweep.frame
        axes = [axis for run in sweep.runs for axis in run]
        steps = dict(zip(axes, row_major(tuple(self.frame[axis] for axis in axes)), strict=True))
        self.strides = tuple(steps.get(axis, 0) for axis in range(len(self.frame)))

    def run(self, nodes: Iterable[Node]) -> None:
        """Each node comes after its operands."""
        values: dict[Node, View] = {}
        for node in nodes:
            operands, target = [values[x] for x in node.operands], self.stored.get(node)
            if node.kind == "load" and self._is_dense(node.payload):
                values[node] = node.payload
            elif node.kind == "reduce" and node.frame is None:  # a total for each segment
                self._reduce(node.payload, operands[0], self.stored[node])
            elif target is not None and self._is_dense(target):
                values[node] = self._computed(node, operands, target)
            else:
                dense = View.empty(self.frame, node.dtype.accumulator)
                values[node] = self._computed(node, operands, dense._replace(strides=self.strides))
                if target is not None:
                    sweep = self.sweep if node.shape == self.frame else self.sweep.at_row_starts()
                    _copy(sweep, values[node], target)

    def _is_dense(self, view: View) -> bool:
        is_plain = not (view.offset or view.dtype.is_half)
        return is_plain and view.strides_over(self.frame) == self.strides

    def _computed(self, node: Node, operands: Sequence[View], dense: View) -> View:
        match node.kind:
            case "load":
                _copy(self.sweep, node.payload, dense)
            case "scalar":
                _apply((f"{{y}} = {from_argument('{0}', node.dtype)}",), [node.argument], dense)
            case "apply":
                _apply(node.payload.lines, [x.pointer for x in operands], dense)
            case "lookup":
                self._look_up(node, operands[0], dense)
            case "reduce":
                totals = View.empty(node.shape, dense.dtype)
                self._reduce(node.payload, operands[0], totals)
                _copy(self.sweep, totals, dense)
        if _is_rounded(node):
            _apply((f"{{y}} = {rounded('{0}', node.dtype)}",), [dense.pointer], dense)
        return dense

    def _reduce(self, ufunc: str, x: View, totals: View) -> None:
        steps = Step("load", x.dtype), Step("reduce", x.dtype, ufunc, (0,), True, True)
        _launch(self.sweep, steps, *self.sweep.place(x), *self.sweep.place(totals))

    def _look_up(self, node: Node, index: View, dense: View) -> None:
        (table, jump), place = node.payload, self.sweep.place
        steps = (
            Step("load", index.dtype),
            Step("lookup", table.dtype, operands=(0,)),
            Step("apply", dense.dtype, COPY, (1,), is_stored=True),
        )
        _launch(self.sweep, steps, *place(index), *place(table), jump, *place(dense))
