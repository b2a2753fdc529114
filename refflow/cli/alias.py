"""Serves `import oneflow`, and its submodules, from refflow's front ends."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType

OTHER_API = {"eager": "lazy", "lazy": "eager"}
_SINGLE_CLIENT = "oneflow.compatible.single_client"


class _OneFlowFinder(MetaPathFinder, Loader):
    def __init__(self, api: str) -> None:
        self._packages = {_SINGLE_CLIENT: "refflow.lazy", "oneflow": f"refflow.{api}"}

    def _real_name(self, name: str) -> str | None:
        for alias, package in self._packages.items():
            if name == alias or name.startswith(f"{alias}."):
                return _defined_as(package + name.removeprefix(alias))
        return None

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname == "oneflow.compatible":
            return ModuleSpec(fullname, None, is_package=True)
        real = self._real_name(fullname)
        if real is None or (real not in sys.modules and importlib.util.find_spec(real) is None):
            return None
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        """Both names must give one module, or there would be two of each class and session."""
        real = self._real_name(module.__name__)
        assert real is not None
        sys.modules[module.__name__] = importlib.import_module(real)


def _defined_as(name: str) -> str:
    """A package may offer a module that lies in another folder, as `flow.env` does."""
    parent, _, last = name.rpartition(".")
    offered = vars(importlib.import_module(parent)).get(last)
    return offered.__name__ if isinstance(offered, ModuleType) else name


def belongs_to_other_api(error: BaseException, api: str) -> bool:
    """Whether the error is for a name under `oneflow` that only the other API has."""
    if isinstance(error, ModuleNotFoundError):
        name, root = error.name or "", "oneflow."
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name, root = f"{error.obj.__name__}.{error.name}", f"refflow.{api}."
    else:
        return False
    if not name.startswith(root):
        return False
    try:
        attrgetter(name.removeprefix(root))(importlib.import_module(f"refflow.{OTHER_API[api]}"))
    except AttributeError:
        return False
    return True


def serve_oneflow(api: str) -> None:
    sys.meta_path.insert(0, _OneFlowFinder(api))
