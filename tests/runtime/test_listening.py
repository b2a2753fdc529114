import sys

import numpy as np
from support.shards import as_global

from refflow.core import autodiff
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.ops.elementwise.activations import relu
from refflow.ops.nn.normalization import layer_norm
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.host import shards_of
from refflow.runtime.listening import Listener, listening
from refflow.runtime.relayout import to_layout

PLACEMENT = Placement.of("cpu", range(3))
ROWS, COLUMNS = Layout.of(PLACEMENT, ["S0"]), Layout.of(PLACEMENT, ["S1"])


class Log(Listener):
    def __init__(self):
        self.calls, self.boxings = [], []

    def called(self, call):
        self.calls.append(call)

    def boxed(self, boxing):
        self.boxings.append(boxing)


FIRST_LINE = sys._getframe().f_lineno + 4


def model(x, w):
    y = x @ w
    y = relu(y)
    return to_layout(layer_norm(y), COLUMNS)


def operands():
    random = np.random.default_rng(0)
    x, w = random.normal(size=(6, 5)), random.normal(size=(5, 4))
    return as_global(x, COLUMNS, random), autodiff.track(as_global(w, ROWS, random))


def step(forward):
    x, w = operands()
    y = forward(x, w)
    return shards_of(autodiff.gradients([(y, y)], [w])[0])


def lines(log, phase):
    calls = [call for call in log.calls if call.phase == phase and call.parent is None]
    return [(call.op.name, int(call.site.rpartition(":")[2]) - FIRST_LINE) for call in calls]


def test_listening_changes_neither_results_nor_traffic_and_hears_every_byte():
    sent = world().bytes_sent
    sent.clear()
    unheard, unheard_bytes = step(model), sent.total()
    with listening(log := Log()):
        heard = step(model)
    np.testing.assert_equal(heard, unheard)
    assert sent.total() == 2 * unheard_bytes
    assert sum(sum(b.plan.bytes_sent(8).values()) for b in log.boxings) == unheard_bytes > 0


def test_calls_carry_their_choice_and_boxings():
    with listening(log := Log()):
        model(*operands())
    assert lines(log, "forward") == [("matmul", 0), ("relu", 1), ("layer_norm", 2), ("relayout", 2)]
    matmul, activation, _, asked = log.calls
    assert matmul.choice.winner.outputs == [("P",)]
    assert [
        (b.plan.collective, b.is_for_signature) for b in activation.boxings + asked.boxings
    ] == [
        ("reduce-scatter", True),
        ("all-to-all", False),
    ]


def test_a_replay_and_its_backward_pass_name_the_lines_that_were_traced():
    x, w = operands()
    trace = Trace()
    with listening(log := Log()):
        with trace.recording():
            trace.output(model(trace.input("x", x.type, x.layout), trace.input("w", w.type, ROWS)))
        assert log.calls == log.boxings == []
        step(lambda x, w: run_graph(trace.graph, {"x": x, "w": w})[0])
    assert [line for _, line in lines(log, "forward")] == [0, 1, 2, 2]
    backward = [line for _, line in lines(log, "backward")]
    assert backward == sorted(backward, reverse=True)
    assert set(backward) == {0, 1, 2}
    assert log.calls[-1].subject == "matmul"
