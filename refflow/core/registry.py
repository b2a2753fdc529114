"""Every op, by name. Declaring an op enters it here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from refflow.core.errors import RefflowError

if TYPE_CHECKING:
    from refflow.core.op import Op

OPS: dict[str, Op[Any]] = {}


def register(op: Op[Any]) -> None:
    if op.name in OPS:
        raise RefflowError(f"an op named {op.name!r} is already declared")
    OPS[op.name] = op


def find(name: str) -> Op[Any]:
    if name not in OPS:
        raise RefflowError(f"there is no op named {name!r}")
    return OPS[name]
