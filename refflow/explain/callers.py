"""A line of the program, with the calls and the module through which it was reached."""

import re
import sys
import weakref
from types import FrameType
from typing import Any

from refflow.core.context import context
from refflow.core.errors import is_users


class Site(str):
    """`file:line`. Graphs and autodiff keep it as it is, so it also serves what they run later."""

    callers: tuple[str, ...] = ()
    """Innermost first."""
    module: str = ""
    """With `*` for each index, so that repeated layers have one name."""


class Callers:
    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()

    def site(self) -> str:
        lines, modules, function = [], [], ""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_name != "_run_script":
            code = frame.f_code
            if is_users(frame):
                lines.append(f"{code.co_filename}:{frame.f_lineno}")
                function = function or ("" if code.co_name[0] == "<" else f"{code.co_name}()")
            elif code.co_qualname == "Module.__call__":
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        site = Site(lines[0] if lines else "")
        site.callers = tuple(dict.fromkeys(lines[1:]))
        name = self._path(modules[::-1]) or context.name_prefix.rstrip("-") or function
        site.module = re.sub(r"(?<![A-Za-z\d])\d+|\d+(?=-|$)", "*", name) if not modules else name
        return site

    def _path(self, modules: list[Any]) -> str:
        if not modules:
            return ""
        root = modules[0]
        if root not in self._names:
            self._names[root] = {id(x): name for name, x in root.named_modules()}
        known = [self._names[root][id(x)] for x in modules if id(x) in self._names[root]]
        parts = ["*" if part.isdecimal() else part for part in known[-1].split(".") if part]
        return ".".join([type(root).__name__, *parts])
