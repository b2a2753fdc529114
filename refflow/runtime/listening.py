"""Lets tools watch a run: every op call and every boxing, with the line that it serves."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple

from refflow.core import autodiff
from refflow.core.context import Phase, context, using
from refflow.core.op import Attrs, Op, as_tuple
from refflow.core.origin import current_site
from refflow.core.value import Value
from refflow.dist.boxing import Plan, plan
from refflow.dist.choice import Choice
from refflow.dist.layout import Layout
from refflow.engines.shapes import DRY_RUN


@dataclass(eq=False)
class OpCall:
    """One call, with its inputs as they were given: before any boxing."""

    op: Op[Any]
    inputs: tuple[Value, ...]
    attrs: Attrs
    site: str
    phase: Phase
    subject: str
    parent: "OpCall | None"
    """The composite whose formula made this call."""
    choice: Choice | None = None
    """Set if the op ran on shards as one unit. What it runs on each shard is not reported."""
    boxings: list["Boxing"] = field(default_factory=list)
    results: tuple[Value, ...] = ()

    @property
    def outermost(self) -> "OpCall":
        """The call that the program made."""
        return self.parent.outermost if self.parent else self

    @property
    def boxings_by_input(self) -> dict[int, "Boxing"]:
        if self.choice is None:  # only `relayout` boxes without a signature
            return dict(enumerate(self.boxings))
        found, waiting = {}, self.boxings[::-1]
        for position, sbp in enumerate(self.choice.winner.inputs):
            is_next = waiting and waiting[-1].before is self.inputs[position]
            if is_next and waiting[-1].after.layout.sbp == sbp:
                found[position] = waiting.pop()
        return found

    @property
    def boxed_inputs(self) -> tuple[Value, ...]:
        """The inputs as the op's signature has them."""
        if not self.boxings:
            return self.inputs
        boxings = self.boxings_by_input
        return tuple(boxings[at].after if at in boxings else x for at, x in enumerate(self.inputs))

    @property
    def depends_on_ranks(self) -> bool:
        """Whether the result differs, by design, from what one device would give."""
        return depends_on_ranks(self.op, (x.layout for x in self.boxed_inputs))


def depends_on_ranks(op: Op[Any], layouts: Iterable[Layout | None]) -> bool:
    sbps = (sbp for layout in layouts if layout for sbp in layout.sbp)
    return op.is_rank_dependent and any(sbp.axis is not None for sbp in sbps)


@dataclass(eq=False)
class Boxing:
    before: Value
    after: Value
    site: str
    phase: Phase
    subject: str
    caller: str
    """The op, or else the runtime's function, that it serves: `to_numpy` or `all_reduce`, say."""
    is_for_signature: bool
    """Whether an op needed it. Otherwise it is a `relayout`, or data entering or leaving."""
    is_in_call: bool
    """Whether it is among the `boxings` of a call, which is reported after it."""

    @property
    def plan(self) -> Plan:
        target = self.after.layout
        return plan(self.before.shape, self.before.layout or target.placement.broadcast(), target)


Way = Literal["collective", "message", "to_global", "to_local", "host"]


class Crossing(NamedTuple):
    """A tensor passes between ranks, between local and global, or to or from the host."""

    way: Way
    name: str
    before: Value | None
    after: Value | None
    peer: int | None = None


class Listener:
    """Is told of each event as it ends. Ops that it runs itself are not reported or tracked.

    Tracing and type inference compute nothing, and are not reported.
    """

    def called(self, call: OpCall) -> None:
        """The calls inside a composite come before the composite itself."""

    def boxed(self, boxing: Boxing) -> None:
        """Comes before the call that needed it."""

    def crossed(self, crossing: Crossing) -> None:
        """Comes after the boxing that it took, if any."""


def listening(listener: Listener) -> using:
    """Reports what this thread runs."""
    return using(listeners=(*context.listeners, listener), wants_sites=True)


def report_call(
    perform: Callable[[], Any], op: Op[Any], inputs: tuple[Value, ...], attrs: Attrs
) -> Any:
    parent = context.call
    if _is_rehearsal() or (parent and parent.choice):
        return perform()
    site = parent.site if parent else current_site()
    call = OpCall(op, inputs, attrs, site, context.phase, context.subject, parent)
    context.call = call
    try:
        result = perform()
    finally:
        context.call = parent
    call.results = as_tuple(result)
    _tell(lambda listener: listener.called(call))
    return result


def report_boxing(before: Value, after: Value) -> None:
    if _is_rehearsal():
        return
    call = context.call
    site, caller = (call.site, call.op.name) if call else (current_site(), _runtime_entry())
    labels = site, context.phase, context.subject, caller
    boxing = Boxing(before, after, *labels, bool(call and call.choice), bool(call))
    if call:
        call.boxings.append(boxing)
    _tell(lambda listener: listener.boxed(boxing))


def report_crossing(
    way: Way, name: str, before: Value | None, after: Value | None, peer: int | None = None
) -> None:
    if context.listeners and context.call is None and context.engine.holds_data:
        _tell(lambda listener: listener.crossed(Crossing(way, name, before, after, peer)))


def _is_rehearsal() -> bool:
    """Tracing and type inference run without data. So does a dry run, but that is the run."""
    return not context.engine.holds_data and context.engine is not DRY_RUN


def _runtime_entry() -> str:
    """The public function through which the calls on the stack last entered this package."""
    frame: FrameType | None = sys._getframe(1)
    name = ""
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        if not frame.f_code.co_name.startswith(("_", "<")):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name


def _tell(tell: Callable[[Listener], None]) -> None:
    listeners = context.listeners
    with using(listeners=(), call=None), autodiff.recording(False):
        for listener in listeners:
            tell(listener)
