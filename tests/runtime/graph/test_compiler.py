from functools import partial

import numpy as np
import pytest

from conformance.cases.declared import declared_ops, trials
from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.registry import OPS
from refflow.engines.counting import CountingEngine
from refflow.runtime.graph.compiler import Compiled
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.tracer import Trace, opaque
from refflow.runtime.host import from_numpy, to_numpy

TYPES = dtypes.float16, dtypes.float32, dtypes.int64


def bits(results):
    return [(y.type, to_numpy(y).tobytes()) for y in results]


def test_every_op_gives_the_bits_of_a_plain_run():
    for op in declared_ops():
        for trial in trials(op):
            if trial.dtype in TYPES and not trial.case.is_refused:
                feeds = {name: from_numpy(array) for name, array in trial.inputs.items()}
                compiled = Compiled(partial(run_graph, trial.graph))
                assert bits(compiled(feeds)) == bits(compiled(feeds)), trial.id


def warmed_up(function, x):
    """The second call compiles."""
    trace = Trace()
    with trace.recording():
        trace.output(function(trace.input("x", x.type)))
    compiled = Compiled(partial(run_graph, trace.graph))
    for _ in range(2):
        compiled({"x": x})
    return lambda x: compiled({"x": x})[0]


def test_constant_repeated_and_unused_work_is_dropped():
    def function(x):
        OPS["sin"](x)
        return OPS["tril"](OPS["exp"](x)) * 0.0 - OPS["exp"](x) * -0.0

    engine, x = CountingEngine(), from_numpy(np.ones((2, 2)))
    with using(engine=engine):
        compiled = warmed_up(function, x)
        engine.names.clear()
        compiled(x)
    assert engine.names == ["exp", "where", "multiply", "multiply", "subtract"]


def test_a_large_pointwise_composite_follows_its_input():
    x = from_numpy(np.zeros(2**18))
    compiled = warmed_up(lambda x: OPS["softsign"](x + 1), x)
    for value in (0.0, 2.0):
        np.testing.assert_array_equal(to_numpy(compiled(x + value)), (value + 1) / (value + 2))


def test_an_unused_call_still_refuses():
    def function(x):
        OPS["mod"](x, x)
        return x

    compiled = warmed_up(function, from_numpy([1]))
    with pytest.raises(OpError, match=r"mod: integer division by zero.*test_compiler.py"):
        compiled(from_numpy([0]))


def test_an_opaque_call_is_made_on_every_run_though_nothing_uses_it():
    def function(x):
        opaque("note", lambda y: seen.append(to_numpy(y).item()) or [], [])(x + 1)
        return x

    seen = []
    warmed_up(function, from_numpy(1))(from_numpy(5))
    assert seen == [2, 2, 6]


def test_a_shape_that_depends_on_data_is_not_frozen():
    compiled = warmed_up(lambda x: OPS["argwhere"](x > 0) * 2, from_numpy([1, 1, 1]))
    assert to_numpy(compiled(from_numpy([0, 0, 1]))).tolist() == [[4]]
