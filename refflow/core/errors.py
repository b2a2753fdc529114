"""The exceptions that refflow raises, and where in the user's program they arose."""

import sys
from types import FrameType

_NOT_THE_USERS = frozenset({"refflow", "contextlib", "functools", "importlib", "runpy"})


class RefflowError(RuntimeError):
    """A fault in the user's program, files or set-up. The message names the cause."""


class OpError(RefflowError):
    """An op refuses its arguments. A rule gives the cause and the dispatcher adds the call."""

    op = ""
    operands = ""
    site = ""

    def __str__(self) -> str:
        message = ": ".join(filter(None, (self.op, super().__str__(), self.operands)))
        return f"{message} (at {self.site})" if self.site else message


class RangeError(OpError, IndexError):
    """An axis or an index lies outside its range."""


class DistributionError(OpError):
    """A placement, an SBP or a combination of them is impossible."""


class CommunicationError(RefflowError):
    """Ranks disagree on what to do next."""


class FormatError(RefflowError):
    """A file is damaged, or is not in a format that this release reads."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise OpError(cause)


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS


def user_site() -> str:
    """`file:line` of the innermost caller outside refflow."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
