"""refflow's own engines as backends. They compute in the declared dtype, as programs do."""

from typing import Any

from conformance.cases.evaluate import Interpreter, global_value
from conformance.worker import Case
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.graph import Graph
from refflow.core.value import TensorType, Value
from refflow.dist import installations
from refflow.dist.layout import MAX_RANKS, Layout
from refflow.dist.transport import Transport
from refflow.dist.world import world
from refflow.engines.loading import load_engine
from refflow.engines.loops import jit
from refflow.io.golden import from_storage, layout_from_json, to_storage
from refflow.runtime.host import from_numpy, shards_of, to_numpy


class NumpyBackend:
    """All ranks run in this one process."""

    engine_name = "numpy"
    ranks = MAX_RANKS

    def __init__(self) -> None:
        self.engine = load_engine(self.engine_name)
        self.transport = Transport()

    def interpreter(self, layouts: dict[str, Layout]) -> Interpreter:
        return Interpreter(layouts)

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        try:
            return self._results(case)
        except OpError as error:  # it may be a TypeError too, which would count as a crash
            raise OpError(str(error)) from error

    def _results(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        graph = Graph.from_json(case.graph)
        layouts = {name: layout_from_json(entry) for name, entry in case.layouts.items()}
        interpreter = self.interpreter(layouts)

        def value(name: str, given: Any, type: TensorType) -> Value:
            if name not in layouts:
                return from_numpy(from_storage(given, type.dtype))
            pieces = {rank: from_storage(piece, type.dtype) for rank, piece in given.items()}
            return global_value(pieces, type, layouts[name])

        with using(engine=self.engine, transport=self.transport):
            feeds = {k: value(f"input/{k}", x, graph.inputs[k]) for k, x in case.inputs.items()}
            outputs = interpreter.forward(graph, feeds, case.differentiate)
            seeds = [
                (outputs[at], value(f"cotangent/{at}", dy, outputs[at].type))
                for at, dy in case.cotangents.items()
            ]
            gradients = interpreter.gradients(seeds)
            return list(map(_returned, outputs)), {k: _returned(dx) for k, dx in gradients.items()}


def _returned(result: Value) -> Any:
    if result.layout is None:
        return to_storage(to_numpy(result))
    return {rank: to_storage(piece) for rank, piece in shards_of(result).items()}


class MpiBackend(NumpyBackend):
    """Each rank is an MPI process."""

    ranks, first_ranks = 8, 4
    process_per_rank = True
    launcher = staticmethod(installations.launcher)

    def __init__(self) -> None:
        super().__init__()
        self.transport = world()
        from mpi4py import MPI

        self.rank = self.transport.rank
        self.facts = {"library": MPI.get_vendor()[0]}


class JitBackend(NumpyBackend):
    """It compiles each loop at once, where a program waits until the loop is hot."""

    def __init__(self) -> None:
        super().__init__()
        self.engine = jit.create(patience=0)


class CudaBackend(NumpyBackend):
    engine_name = "cuda"
