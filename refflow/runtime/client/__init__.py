"""One client for all ranks: rank 0 alone runs the program, as in OneFlow's lazy API.

So whatever the program prints, writes or decides happens once. The other ranks wait, and make the
calls that rank 0 sends them. Between those calls, rank 0 behaves as a process on its own.

Where there is no such client, everything here simply makes the call that it is given.
"""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

import numpy as np

from refflow.core.context import Context, context, using
from refflow.core.errors import CommunicationError, RefflowError
from refflow.core.origin import current_site
from refflow.dist.transport import Transport

if TYPE_CHECKING:
    from refflow.runtime.client.shipping import Shipping

Result = TypeVar("Result")

_GRACE_SECONDS = 3.0
"""How long a rank waits for the one that failed to report the cause, and to end the run."""


class _Link:
    """Between the client and the other ranks. Like the transport, it belongs to the process."""

    current: ClassVar["_Link | None"] = None

    def __init__(self, transport: Transport, shipping: "Shipping") -> None:
        self.transport, self.shipping = transport, shipping
        self.everyone, self.lock = tuple(range(transport.size)), threading.RLock()
        self.listeners = context.listeners
        self.afterwards: list[Callable[[], object]] | None = None
        """What is to follow the call under way. It is None between calls."""

    def send(self, *messages: object) -> None:
        """If one cannot be packed, none is sent."""
        for data in [self.shipping.packed(message) for message in messages]:
            for rank in self.everyone[1:]:
                self.transport.send(np.frombuffer(data, np.uint8), rank)
                self.transport.bytes_sent[0] -= len(data)  # that counts what boxing moves

    def receive(self) -> Any:
        return self.shipping.unpacked(self.transport.receive(0).tobytes())

    def follow(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program decides what it means
        self.afterwards = []
        while (surroundings := self.receive()) is not None:
            folder, sys.path[:], site = surroundings
            with contextlib.suppress(OSError):  # this host may lack it, and yet need no file
                os.chdir(folder)
            call = self.receive()
            with contextlib.suppress(Exception):  # the client has met it too
                self.in_step(call, site)

    def in_step(self, call: Callable[[], Result], site: str) -> Result:
        """Returns on all ranks, or raises on all. Ranks that are at odds cannot go on."""
        try:
            with using(transport=self.transport, site=site):
                result = call()
        except Exception as error:
            if not self._all_end(well=False) or isinstance(error, CommunicationError):
                self._give_up(error, site)
            raise
        if not self._all_end(well=True):
            self._give_up(CommunicationError("another rank has failed"), site)
        return result

    def _all_end(self, well: bool) -> bool:
        try:
            return set(self.transport.share(self.everyone, "the end of a call", well)) == {well}
        except CommunicationError:
            return False

    def _give_up(self, error: Exception, site: str) -> NoReturn:
        if isinstance(error, CommunicationError):
            time.sleep(_GRACE_SECONDS)
        is_explained = isinstance(error, RefflowError)
        report = traceback.format_exception_only if is_explained else traceback.format_exception
        lines = [f"rank {self.transport.rank} failed in the call at {site}:\n", *report(error)]
        sys.stderr.write("".join(lines))
        self.transport.abort(1)
        sys.exit(1)


def run_as_client(program: Callable[[], None], transport: Transport, shipping: "Shipping") -> None:
    """Every rank calls this, and rank 0 runs the program."""
    link = _Link.current = _Link(transport, shipping)
    try:
        with using(transport=(alone := Transport())):
            Context.transport = alone  # for the threads that the program starts
            if transport.rank:
                link.follow()
            else:
                program()
    finally:
        _Link.current = Context.transport = None
        if not transport.rank:
            link.send(None)


def is_client() -> bool:
    return _Link.current is not None


def on_every_rank(function: Callable[..., Result], *args: Any) -> Result:
    """Each rank calls the function, with copies of the arguments. The result is this rank's."""
    if (link := _Link.current) is None:
        return function(*args)
    with link.lock:
        if link.afterwards is not None:
            return function(*args)
        if any(listener not in link.listeners for listener in context.listeners):
            raise RefflowError(
                "only rank 0 runs a lazy program, so the other ranks would not listen: use "
                "`refflow explain`, --verify or --trace, or import refflow.explain in the script"
            )
        call, site = partial(function, *args), current_site()
        afterwards = link.afterwards = []
        try:
            with _interrupts_put_off(afterwards):
                link.send((os.getcwd(), sys.path, site), call)
                return link.in_step(call, site)
        finally:
            link.afterwards = None
            for callback in afterwards:
                callback()


@contextlib.contextmanager
def _interrupts_put_off(afterwards: list[Callable[[], object]]) -> Iterator[None]:
    """So that a program which catches Ctrl-C finds the ranks in step, and can still save."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    again = partial(signal.raise_signal, signal.SIGINT)
    handler = signal.signal(signal.SIGINT, lambda *_: afterwards.append(again))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Local:
    """A function that stays with the client, with all that it refers to."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._function: Any = function

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class on_client(_Local):
    """Within a call on every rank, the client alone runs it, and the others get its result."""

    def __call__(self, *args: Any) -> Any:
        if (link := _Link.current) is None or link.afterwards is None:
            return self._function(*args)
        link.transport.share(link.everyone, "a step on the client", None)
        if link.transport.rank:
            if not (results := link.receive()):
                raise RefflowError("the client has failed")
            return results[0]
        results = []
        try:
            results.append(self._function(*args))
        finally:
            link.send(results)
        return results[0]


class after_the_call(_Local):
    """The program's own callback. It waits until the call is over, so that it may make others."""

    def __call__(self, *args: Any) -> None:
        if (link := _Link.current) is None or link.afterwards is None:
            self._function(*args)
        elif link.transport.rank == 0:
            link.afterwards.append(partial(self._function, *args))
