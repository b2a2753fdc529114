"""What is in force while ops run: the engine, the rule for signatures, and who watches."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from refflow.core.errors import RefflowError
from refflow.core.op import Attrs, Op
from refflow.core.value import Value
from refflow.dist.choice import Policy
from refflow.engines.base import Engine

if TYPE_CHECKING:
    from refflow.runtime.listening import Listener, OpCall

ENGINE_VARIABLE = "REFFLOW_ENGINE"
ENGINES = {"numpy": "refflow.engines.host:NumpyEngine", "cuda": "refflow.engines.cuda:create"}

Tracer = Callable[[Op[Any], Sequence[Value], Attrs, Sequence[Value]], None]
Casting = Callable[[Op[Any], tuple[Any, ...]], tuple[Any, ...]]


@cache
def load_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise RefflowError(f"there is no engine {name!r}; the engines are {', '.join(ENGINES)}")
    module, _, factory = ENGINES[name].partition(":")
    engine: Engine = getattr(importlib.import_module(module), factory)()
    return engine


class _Context(threading.local):
    policy: Policy = "eager"
    tracer: Tracer | None = None
    casting: Casting | None = None
    """Gives a call's inputs other dtypes, for mixed precision. The ops inside are left alone."""
    listeners: "tuple[Listener, ...]" = ()
    call: "OpCall | None" = None
    """The innermost call under way, while anyone listens."""

    def __init__(self) -> None:
        self.engine = load_engine(os.environ.get(ENGINE_VARIABLE) or "numpy")


context = _Context()


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Changes fields of the context for a while."""
    previous = {name: getattr(context, name) for name in settings}
    vars(context).update(settings)
    try:
        yield
    finally:
        vars(context).update(previous)
