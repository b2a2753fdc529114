"""One step of a recurrent network, from the sums that enter its gates."""

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Value
from refflow.ops.elementwise.activations import sigmoid
from refflow.ops.elementwise.elementary import tanh
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("recurrent", FOLLOWS)


def _gates(sums: Value, state: Value, count: int) -> list[Value]:
    require(state.ndim == 2, "the state has one row for each example")
    batch, width = state.shape
    require(sums.shape == (batch, count * width), f"the sums of {count} gates lie side by side")
    return [narrow(sums, 1, gate * width, width) for gate in range(count)]


@composite(family=_FAMILY, axes="batch [gates], batch [width] -> batch width", widens=True)
def lstm_step(sums: Value, cell: Value) -> tuple[Value, Value]:
    """The next hidden state and cell. The gates are input, forget, candidate and output.

    cell = sigmoid(forget) * cell + sigmoid(input) * tanh(candidate), and the hidden state is
    sigmoid(output) * tanh(cell).
    """
    admit, forget, candidate, output = _gates(sums, cell, 4)
    cell = sigmoid(forget) * cell + sigmoid(admit) * tanh(candidate)
    return sigmoid(output) * tanh(cell), cell


@lstm_step.cases
def lstm_step_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(3), 4 * n(2)), uniform(n(3), n(2)))
    yield Case("three-gates", uniform(3, 6), uniform(3, 2)).refused()


@composite(
    family=_FAMILY, axes="batch [gates], batch gates, batch [width] -> batch width", widens=True
)
def gru_step(from_input: Value, from_hidden: Value, hidden: Value) -> Value:
    """The next hidden state. The gates are reset, update and candidate, each in two parts.

    The sigmoid of the reset gate scales the hidden part of the candidate, whose tanh is then mixed
    with the old state. The sigmoid of the update gate is the share of the old state.
    """
    own, fed_back = _gates(from_input, hidden, 3), _gates(from_hidden, hidden, 3)
    reset, update = sigmoid(own[0] + fed_back[0]), sigmoid(own[1] + fed_back[1])
    candidate = tanh(own[2] + reset * fed_back[2])
    return candidate + update * (hidden - candidate)


@gru_step.cases
def gru_step_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(3), 3 * n(2)), uniform(n(3), 3 * n(2)), uniform(n(3), n(2)))
