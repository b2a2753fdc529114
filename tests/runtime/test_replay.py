import numpy as np
import pytest

from conformance.cases.declared import declared_ops, trials
from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.registry import OPS
from refflow.engines.host import NumpyEngine
from refflow.runtime.graphs import Trace, run_graph
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.replay import Replay

TYPES = dtypes.float16, dtypes.float32, dtypes.int64


def bits(results):
    return [(y.type, to_numpy(y).tobytes()) for y in results]


def test_every_op_gives_the_bits_of_a_plain_run():
    for op in declared_ops():
        for trial in trials(op):
            if trial.dtype in TYPES and not trial.case.is_refused:
                feeds = {name: from_numpy(array) for name, array in trial.inputs.items()}
                plain = bits(run_graph(trial.graph, feeds))
                assert bits(Replay(trial.graph).run(feeds)) == plain, trial.id


def traced(function, x):
    trace = Trace()
    with trace.recording():
        trace.output(function(trace.input("x", x.type)))
    return Replay(trace.graph)


def test_constant_repeated_and_unused_work_is_dropped():
    class Counting(NumpyEngine):
        def run(self, op, *rest):
            names.append(op.name)
            return super().run(op, *rest)

    def function(x):
        OPS["sin"](x)
        return OPS["tril"](OPS["exp"](x)) * 0.0 - OPS["exp"](x) * -0.0

    names, x = [], from_numpy(np.ones((2, 2)))
    replay = traced(function, x)
    with using(engine=Counting()):
        replay.run({"x": x})
        names.clear()
        replay.run({"x": x})
    assert names == ["exp", "where", "multiply", "multiply", "subtract"]


def test_a_large_pointwise_composite_follows_its_input():
    x = from_numpy(np.zeros(2**18))
    replay = traced(lambda x: OPS["softsign"](x + 1), x)
    for value in (0.0, 2.0):
        (y,) = replay.run({"x": x + value})
        np.testing.assert_array_equal(to_numpy(y), (value + 1) / (value + 2))


def test_an_unused_call_still_refuses():
    def function(x):
        OPS["mod"](x, x)
        return x

    replay = traced(function, from_numpy([1]))
    replay.run({"x": from_numpy([1])})
    with pytest.raises(OpError, match=r"mod: integer division by zero.*test_replay.py"):
        replay.run({"x": from_numpy([0])})
