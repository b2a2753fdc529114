"""`flow.jit`. As in OneFlow, nothing is compiled: the decorators let PyTorch's programs run."""

from typing import Any


def script(obj: Any, *options: Any, **named: Any) -> Any:
    return obj


_script_if_tracing = script


def ignore(drop: Any = False, **named: Any) -> Any:
    return drop if callable(drop) else script
