"""Serves `import oneflow`, and its submodules, from refflow's front ends.

A path under `oneflow` is the front end's module of that path, if there is one. The table `PATHS`
in the front end's `private` package adds the modules and names that OneFlow keeps elsewhere.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any

API_VARIABLE = "REFFLOW_API"
OTHER_API = {"eager": "lazy", "lazy": "eager"}
_SINGLE_CLIENT = "oneflow.compatible.single_client"
_NOT_BUILT = "refflow has not built it, or OneFlow has no such name"


class NotBuiltError(ModuleNotFoundError):
    """A module under `oneflow` is missing."""


class _FrontEnd(MetaPathFinder, Loader):
    """One API, under the name `root`. Paths are relative to that, and start with a dot."""

    def __init__(self, root: str, api: str) -> None:
        self._root, self._package = root, f"refflow.{api}"

    @cached_property
    def _private(self) -> dict[str, Mapping[str, Any] | Callable[[], Mapping[str, Any]]]:
        table = importlib.import_module(f"{self._package}.private").PATHS
        return {f".{path}" if path else "": names for path, names in table.items()}

    def _private_names(self, path: str) -> Mapping[str, Any]:
        names = self._private.get(path, {})
        return names() if callable(names) else names

    def _is_private(self, path: str) -> bool:
        return any(f"{known}.".startswith(f"{path}.") for known in self._private)

    def _offered(self, path: str) -> object:
        parent, _, last = path.rpartition(".")
        return vars(sys.modules[self._root + parent]).get(last) if path else None

    def _real_name(self, path: str) -> str | None:
        """A package may offer a module that lies in another folder, as the lazy `flow.env` does."""
        if not path:
            return self._package
        parent, _, last = path.rpartition(".")
        package, offered = sys.modules[self._root + parent], self._offered(path)
        name = offered.__name__ if isinstance(offered, ModuleType) else f"{package.__name__}.{last}"
        is_real = name.startswith("refflow.") and importlib.util.find_spec(name)
        return name if is_real else None

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname == "oneflow.compatible":
            return ModuleSpec(fullname, None, is_package=True)
        if not f"{fullname}.".startswith(f"{self._root}."):
            return None
        own = fullname.removeprefix(self._root)
        is_namespace = isinstance(self._offered(own), SimpleNamespace)
        if is_namespace or self._real_name(own) or self._is_private(own):
            return ModuleSpec(fullname, self, is_package=True)
        if sys._getframe(2).f_globals["__name__"] == "importlib.util":
            return None  # `importlib.util.find_spec` only asks
        raise NotBuiltError(f"No module named {fullname!r}: {_NOT_BUILT}", name=fullname)

    def exec_module(self, module: ModuleType) -> None:
        """Both names must give one module, or there would be two of each class and session."""
        path = module.__name__.removeprefix(self._root)
        if isinstance(namespace := self._offered(path), SimpleNamespace):
            sys.modules[module.__name__] = namespace  # type: ignore[assignment]
            return
        if real := self._real_name(path):
            module = sys.modules[self._root + path] = importlib.import_module(real)
        else:
            vars(module).update(self._private_names(path))
        self._serve_missing(module, path)
        if not path:
            self._adopt_modules()
            self._rehome_private_classes()

    def _serve_missing(self, module: ModuleType, path: str) -> None:
        vars(module).setdefault("__path__", [])  # in OneFlow it may be a package
        own = vars(module).get("__getattr__")
        if not isinstance(own, partial):
            vars(module)["__getattr__"] = partial(self._missing, path, own)

    def _missing(self, path: str, own: Callable[[str], Any] | None, name: str) -> Any:
        if name in (names := self._private_names(path)):
            return names[name]
        if self._is_private(f"{path}.{name}"):
            return importlib.import_module(f"{self._root}{path}.{name}")
        if own is not None:
            try:
                return own(name)
            except AttributeError:
                pass
        raise AttributeError(f"module '{self._root}{path}' has no attribute {name!r}: {_NOT_BUILT}")

    def _adopt_modules(self) -> None:
        """Configs and pickles go by a class's `__module__`, so that is under `oneflow` too."""
        for name, module in list(sys.modules.items()):
            if name.startswith(f"{self._package}."):
                path = name.removeprefix(self._package)
                self._serve_missing(module, path)
                for kind in _classes(vars(module)):
                    if kind.__module__ == name:
                        kind.__module__ = self._root + path
                        sys.modules[kind.__module__] = module

    def _rehome_private_classes(self) -> None:
        """A class is at home in the first module of the table that lists it."""
        homes: dict[type, str] = {}
        for path, names in reversed(self._private.items()):
            if not callable(names):
                homes |= dict.fromkeys(_classes(names), self._root + path)
        for kind, home in homes.items():
            if kind.__module__.startswith((f"{self._root}.", "refflow.core.")):
                source = sys.modules[kind.__module__].__file__  # for `inspect.getsource`
                vars(importlib.import_module(home)).setdefault("__file__", source)
                kind.__module__ = home


def _classes(names: Mapping[str, Any]) -> list[type]:
    return [x for name, x in names.items() if isinstance(x, type) and x.__qualname__ == name]


def explain_missing(error: BaseException, api: str) -> None:
    """Adds a note to an error for a name under `oneflow`, where there is more to say."""
    roots = "oneflow.", f"refflow.{api}."
    if isinstance(error, ModuleNotFoundError):
        name = error.name or ""
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = f"{error.obj.__name__}.{error.name}"
    elif isinstance(error, ImportError) and str(error).startswith("cannot import name '"):
        name = ".".join([error.name or "", str(error).split("'")[1]])
    else:
        return
    if not name.startswith(roots):
        return
    path, other = name.removeprefix(roots[0]).removeprefix(roots[1]), OTHER_API[api]
    try:
        attrgetter(path)(importlib.import_module(f"refflow.{other}"))
    except AttributeError:
        if _NOT_BUILT not in str(error):  # Python words a failed `from ... import` itself
            error.add_note(f"oneflow.{path}: {_NOT_BUILT}")
    else:
        error.add_note(f"The {other} API has this name: put --api {other} before PROGRAM.")


def serve_oneflow(api: str) -> None:
    sys.meta_path[:0] = _FrontEnd(_SINGLE_CLIENT, "lazy"), _FrontEnd("oneflow", api)
    os.environ[API_VARIABLE] = api
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "children"))
