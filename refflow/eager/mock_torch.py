"""`flow.mock_torch`: while it is enabled, `import torch` gives `oneflow`."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from refflow.core.errors import RefflowError


def _is_torch(name: str) -> bool:
    return name.partition(".")[0] == "torch"


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if _is_torch(fullname) else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module("oneflow" + name.removeprefix("torch"))


_FINDER = _Finder()
_set_aside: dict[str, ModuleType] = {}
"""The modules of whichever `torch` is not in force. PyTorch cannot be imported twice."""


def is_enabled() -> bool:
    return _FINDER in sys.meta_path


def _switch(is_on: bool, callers_names: dict[str, Any]) -> None:
    if is_on == is_enabled():
        return
    leaving = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_torch(name)}
    sys.modules.update(_set_aside)
    _set_aside.clear()
    _set_aside.update(leaving)
    if is_on:
        sys.meta_path.insert(0, _FINDER)
    else:
        sys.meta_path.remove(_FINDER)
    if "torch" in leaving and callers_names.get("torch") is leaving["torch"]:
        del callers_names["torch"]
        if "torch" in sys.modules:
            callers_names["torch"] = sys.modules["torch"]


class _Switch:
    """Acts at once. As a context manager, it also switches back at the end."""

    def __init__(self, is_on: bool) -> None:
        self._before, self._callers_names = is_enabled(), sys._getframe(2).f_globals
        _switch(is_on, self._callers_names)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(self._before, self._callers_names)


def enable(lazy: bool | None = None) -> _Switch:
    if lazy:
        raise RefflowError("refflow has not built lazy=True, which invents the names it lacks")
    return _Switch(True)


def disable() -> _Switch:
    return _Switch(False)
