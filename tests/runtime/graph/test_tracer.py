import json

import numpy as np
import pytest
from support.commands import script, succeeds
from support.shards import as_global

from refflow.core import autodiff, dtypes
from refflow.core.errors import RangeError, RefflowError
from refflow.core.graph import Graph
from refflow.core.value import TensorType
from refflow.dist.layout import Layout, Placement
from refflow.ops.elementwise.arithmetic import minimum
from refflow.ops.index.indexing import gather
from refflow.ops.nn.normalization import layer_norm
from refflow.ops.shape.shaping import cast
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.movement import box
from refflow.runtime.relayout import to_layout

PLACEMENT = Placement.of("cpu", range(3))
ROWS, WHOLE = Layout.of(PLACEMENT, ["S0"]), PLACEMENT.broadcast()


def step(x, weight):
    x = autodiff.track(x)
    y = minimum(to_layout(layer_norm(x, weight), WHOLE), float("inf"))
    (gradient,) = autodiff.gradients([(y, y)], [x])
    return cast(y, dtype=dtypes.float32), gradient


def test_a_traced_training_step_survives_json_and_gives_the_direct_result():
    random = np.random.default_rng(0)
    x, weight = (
        as_global(random.normal(size=(5, 4)), ROWS, random),
        from_numpy(random.normal(size=4)),
    )
    trace = Trace()
    with trace.recording():
        results = step(trace.input("x", x.type, ROWS), trace.input("weight", weight.type))
    assert [y.layout for y in results] == [y.layout for y in step(x, weight)]
    for result in results:
        trace.output(result)
    assert [call.op for call in trace.graph.calls][:3] == ["layer_norm", "relayout", "minimum"]

    graph = Graph.from_json(json.loads(json.dumps(trace.graph.to_json(), allow_nan=False)))
    replayed = run_graph(graph, {"x": x, "weight": weight})
    for got, wanted in zip(replayed, step(x, weight), strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(wanted))


def test_a_fault_at_run_time_names_the_line_that_was_traced():
    trace = Trace()
    with trace.recording():
        index = trace.input("index", TensorType((1,), dtypes.int64))
        trace.output(gather(from_numpy([1.0, 2.0]), index))
    with pytest.raises(RangeError, match=r"index 5 .*test_tracer.py:\d+"):
        run_graph(trace.graph, {"index": from_numpy([5])})


def test_shards_that_were_never_computed_are_no_constant():
    trace = Trace()
    with trace.recording(), pytest.raises(RefflowError, match="cannot make float64"):
        trace.output(box(trace.input("x", TensorType((3,), dtypes.float64)), ROWS))


def test_each_ranks_own_data_enters_and_leaves_global_tensors_on_every_run(tmp_path):
    program = """
        import oneflow as flow

        rank, both = flow.env.get_rank(), flow.placement("cpu", [0, 1])
        rows, copies, terms = flow.sbp.split(0), flow.sbp.broadcast, flow.sbp.partial_sum
        layer = flow.nn.Linear(1, 1, bias=False)
        flow.nn.init.ones_(layer.weight)

        def exchange(x):
            summed = x.clone()
            flow.comm.all_reduce(summed)
            own = flow.tensor([rank + 1.0])
            return [
                x.to_global(both, rows).sum().to_local(),
                x.to_global(both, copies).to_local(),
                x.to_global(both, terms).to_global(sbp=rows).to_local(),
                x.to_global(flow.placement("cpu", [1]), copies).to_global(both, copies).to_local(),
                own.to_global(both, rows).to_global(sbp=copies).to_local(),
                flow.tensor([5.0], placement=both, sbp=copies).to_local(),
                summed,
            ]

        class Step(flow.nn.Graph):
            def __init__(self):
                super().__init__()
                self.layer = layer
                self.add_optimizer(flow.optim.SGD(layer.parameters(), lr=1.0))

            def build(self, x):
                self.layer(x[:, None]).to_global(both, rows).sum().backward()
                return exchange(x)

        step = Step()
        for shift in range(3):
            x = flow.tensor([1.0, 2.0]) * (rank + 1) + shift
            assert [y.tolist() for y in step(x)] == [y.tolist() for y in exchange(x)]
        assert layer.weight.item() == 1 - 3 * 3 * (rank + 1) - 2 * (0 + 1 + 2)
    """
    succeeds("run", "-n", 2, script(tmp_path, program))
