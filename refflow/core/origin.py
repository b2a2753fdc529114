"""On whose behalf ops run: which line of the user's program, in which phase of a step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from refflow.core.errors import user_site

Phase = Literal["forward", "backward", "update"]


class _Origin(threading.local):
    phase: Phase = "forward"
    site = ""
    """Set while ops run for a line that is not on the stack: in a replay, or going backward."""
    subject = ""
    """The op whose gradient is being taken, or the variable that is being served."""
    is_wanted = False
    """Finding a line takes a walk up the stack, so autodiff does it only for a listener."""


origin = _Origin()


def current_site() -> str:
    return origin.site or user_site()


@contextmanager
def on_behalf(phase: Phase | None = None, *, site: str = "", subject: str = "") -> Iterator[None]:
    """Labels the ops run inside, for listeners. What is left out stays as it is."""
    previous = origin.phase, origin.site, origin.subject
    origin.phase = phase or origin.phase
    origin.site = site or origin.site
    origin.subject = subject or origin.subject
    try:
        yield
    finally:
        origin.phase, origin.site, origin.subject = previous
