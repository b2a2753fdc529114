"""All that is in force while ops run, for each thread. `with using(...)` changes it for a while.

The fields' types come from the layers that read them, and are imported for type checkers only.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import ContextDecorator
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

if TYPE_CHECKING:
    from refflow.core.op import Attrs, Op, Vjp
    from refflow.core.value import Value
    from refflow.dist.choice import Policy
    from refflow.dist.layout import Placement
    from refflow.dist.transport import Transport
    from refflow.eager.base.watching import Watcher
    from refflow.engines.base import Engine
    from refflow.lazy.framework.job import Job
    from refflow.runtime.graph.tracer import Trace
    from refflow.runtime.listening import Listener, OpCall

    class Casting(Protocol):
        def run(self, op: Op[Any], inputs: tuple[Any, ...], attrs: Attrs) -> Any: ...

    class Saving(Protocol):
        def keep(self, rule: Vjp, arguments: list[Any]) -> tuple[Vjp, list[Any]]: ...


Phase = Literal["forward", "backward", "update"]


class Context(threading.local):
    # How ops run
    default_engine: ClassVar[Callable[[], Engine]]
    """`refflow.runtime` fills it."""
    policy: Policy = "eager"
    """The rule by which a signature is chosen."""
    casting: Casting | None = None
    """Gives a call's inputs other dtypes, for mixed precision. The ops inside are left alone."""
    transport: Transport | None = None
    """Stands in for the process's own, so that one rank of several can simulate them all."""
    default_layout: tuple[Any, Any] | None = None
    """The placement and the SBP of eager tensors that are made without a placement."""

    # Gradients
    grad_enabled = True
    saving: Saving | None = None
    """What to keep in place of a gradient rule and its arguments."""
    seed_hook: Callable[[Value], Value] | None = None
    """What `backward` does to each cotangent that it starts from, such as scaling a loss."""

    # Tracing
    trace: Trace | None = None
    tracer: Trace | None = None
    """The trace that records the next call. It is None inside a call that is being recorded."""
    watcher: Watcher | None = None
    job: Job | None = None

    # What `flow.scope` sets for the functions of a lazy job
    placement: Placement | None = None
    is_mirrored = False
    name_prefix = ""
    scope_options: Mapping[str, Any] = MappingProxyType({})

    # Who listens, and on whose behalf ops run
    listeners: tuple[Listener, ...] = ()
    call: OpCall | None = None
    """The innermost call under way, while anyone listens."""
    phase: Phase = "forward"
    site = ""
    """Set while ops run for a line that is not on the stack: in a replay, or going backward."""
    subject = ""
    """The op whose gradient is being taken, or the variable that is being served."""
    wants_sites = False
    """Finding a line takes a walk up the stack, so autodiff does it only for a listener."""

    locate: Callable[[], str] | None = None
    """Stands in for `user_site`, for a tool that wants to know more of a line."""

    @cached_property
    def engine(self) -> Engine:
        return Context.default_engine()


context = Context()


class using(ContextDecorator):
    """Sets fields of the context on entry, and puts back what they held on exit."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._outer: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        self._outer.append({name: getattr(context, name) for name in self._settings})
        vars(context).update(self._settings)

    def __exit__(self, *exception: object) -> None:
        vars(context).update(self._outer.pop())

    def _recreate_cm(self) -> using:
        """Each call of a decorated function, on whichever thread, has its own values to restore."""
        return using(**self._settings)
