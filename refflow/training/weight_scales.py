"""How widely to spread a weight's first values, from its shape and the activation after it."""

import math

from refflow.core.errors import RefflowError
from refflow.core.value import Shape

_LINEAR = ("linear", "sigmoid", *(f"conv{t}{n}d" for t in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def fan(shape: Shape, mode: str, channels_last: bool = False) -> float:
    """The connections into a unit, out of it, or their mean. The output channels come first."""
    window = math.prod(shape[1:-1] if channels_last else shape[2:])
    fans = {"fan_in": float(math.prod(shape[1:])), "fan_out": float(math.prod(shape[:1]) * window)}
    fans["fan_avg"] = sum(fans.values()) / 2
    if mode.lower() not in fans:
        raise RefflowError(f"the mode is fan_in, fan_out or fan_avg, not {mode!r}")
    return fans[mode.lower()]


def gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is a negative slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise RefflowError(f"no gain is known for {nonlinearity!r}")
    return _GAINS[nonlinearity]
