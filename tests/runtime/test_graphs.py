import json

import numpy as np
import pytest
from support.shards import as_global

from refflow.core import autodiff, dtypes
from refflow.core.errors import RangeError
from refflow.core.graph import Graph
from refflow.core.value import TensorType
from refflow.dist.layout import Layout, Placement
from refflow.ops.elementwise.arithmetic import minimum
from refflow.ops.index.indexing import gather
from refflow.ops.nn.normalization import layer_norm
from refflow.ops.shape.shaping import cast
from refflow.runtime.graphs import Trace, run_graph
from refflow.runtime.host import from_numpy, to_numpy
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
        results = step(trace.input("x", x.type, ROWS), weight)
    assert [y.layout for y in results] == [y.layout for y in step(x, weight)]
    for result in results:
        trace.output(result)
    assert [call.op for call in trace.graph.calls][:3] == ["layer_norm", "relayout", "minimum"]

    graph = Graph.from_json(json.loads(json.dumps(trace.graph.to_json(), allow_nan=False)))
    replayed = run_graph(graph, {"x": x, **trace.captured})
    for got, wanted in zip(replayed, step(x, weight), strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(wanted))


def test_a_fault_at_run_time_names_the_line_that_was_traced():
    trace = Trace()
    with trace.recording():
        index = trace.input("index", TensorType((1,), dtypes.int64))
        trace.output(gather(from_numpy([1.0, 2.0]), index))
    with pytest.raises(RangeError, match=r"index 5 .*test_graphs.py:\d+"):
        run_graph(trace.graph, {"index": from_numpy([5]), **trace.captured})
