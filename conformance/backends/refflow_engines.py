"""refflow's own engines as backends. They compute in the declared dtype, as programs do."""

from conformance.evaluate import backward, forward
from conformance.worker import Case
from refflow.core.dtypes import Array
from refflow.core.graph import Graph
from refflow.io.golden import from_storage, to_storage
from refflow.runtime.context import load_engine, using
from refflow.runtime.host import to_numpy


class NumpyBackend:
    engine_name = "numpy"

    def __init__(self) -> None:
        self.engine = load_engine(self.engine_name)

    def run(self, case: Case) -> tuple[list[Array], dict[str, Array]]:
        graph = Graph.from_json(case.graph)
        inputs = {
            name: from_storage(x, graph.inputs[name].dtype) for name, x in case.inputs.items()
        }
        with using(engine=self.engine):
            outputs, leaves = forward(graph, inputs, case.differentiate)
            seeds = {at: from_storage(dy, outputs[at].dtype) for at, dy in case.cotangents.items()}
            gradients = backward(outputs, seeds, leaves)
            return (
                [to_storage(to_numpy(y)) for y in outputs],
                {name: to_storage(to_numpy(dx)) for name, dx in gradients.items()},
            )


class CudaBackend(NumpyBackend):
    engine_name = "cuda"
