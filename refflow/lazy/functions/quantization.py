"""`flow.quantization`."""

from typing import Any

from refflow.core.dtypes import int64
from refflow.core.value import Value
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import checked, emit, traced
from refflow.lazy.framework.variables import assign, get_variable
from refflow.lazy.functions.initializers import zeros_initializer
from refflow.lazy.functions.naming import unused_name
from refflow.ops.nn import quantization as ops

_LAST_UPDATED_STEP = 1


def _attrs(bits: int, scheme: str, formula: str) -> dict[str, Any]:
    return {"bits": bits, "scheme": scheme, "formula": formula}


@traced
def min_max_observer(
    input: Value,
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    quantization_formula: str = "google",
    per_layer_quantization: bool = True,
    name: str | None = None,
) -> tuple[Value, ...]:
    attrs = _attrs(quantization_bit, quantization_scheme, quantization_formula)
    return ops.min_max_observer(input, per_layer=per_layer_quantization, **attrs)


def moving_average_min_max_observer(
    input: Blob,
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    quantization_formula: str = "google",
    momentum: float = 0.95,
    name: str | None = None,
) -> tuple[Any, Any]:
    """A train job moves the averages, while the variable `current_train_step` is at most 1."""
    job, dtype = current_job(), checked(input).dtype
    with scope.namespace(name or unused_name("MovingAverageMinMaxObserver")):
        state = [
            get_variable(part, (1,), kind, zeros_initializer(), trainable=False)
            for part, kind in (
                ("moving_max", dtype),
                ("moving_min", dtype),
                ("current_train_step", int64),
            )
        ]
    attrs = _attrs(quantization_bit, quantization_scheme, quantization_formula)

    def observed(x: Value, high: Value, low: Value, step: Value) -> tuple[Value, ...]:
        is_updating = (step <= _LAST_UPDATED_STEP) & job.desc.trains
        return ops.moving_min_max_observer(x, high, low, is_updating, momentum=momentum, **attrs)

    scale, zero_point, high, low = emit(
        "moving_average_min_max_observer", observed, [input, *state]
    )
    assign(state[0], high)
    assign(state[1], low)
    return scale, zero_point


@traced
def fake_quantization(
    input: Value,
    scale: Value,
    zero_point: Value,
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    quantization_formula: str = "google",
    name: str | None = None,
) -> Value:
    attrs = _attrs(quantization_bit, quantization_scheme, quantization_formula)
    return ops.fake_quantize(input, scale, zero_point, **attrs)
