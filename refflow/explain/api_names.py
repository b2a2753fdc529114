"""Which functions of the two APIs stand for which op, read from the code that they refer to."""

import importlib
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from refflow.core.op import Op

_SUBMODULES = {
    "eager": ("", "linalg", "nn.functional", "nn", "optim", "_C"),
    "lazy": ("", "math", "nn", "linalg", "layers", "random", "image", "optimizer"),
}
_MAX_DEPTH = 4
# Functions of every sort use these to prepare their operands.
_INCIDENTAL = {"cast", "identity", "reshape", "transpose", "broadcast_to", "relayout"}


@cache
def api_names() -> dict[str, dict[str, list[str]]]:
    """By op, and then by API."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for api, submodules in _SUBMODULES.items():
        for name, member in _members(api, submodules):
            for op in _ops_behind(name.rpartition(".")[2], member):
                found[op][api].append(name)
    return found


def _members(api: str, submodules: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    package = importlib.import_module(f"refflow.{api}")
    owners: dict[str, Any] = {}
    for path in submodules:
        owner: Any = package
        for step in filter(None, path.split(".")):
            owner = getattr(owner, step, None)
        owners[f"flow.{path}".rstrip(".")] = owner
    owners["Tensor"] = getattr(package, "Tensor", None)
    for prefix, owner in owners.items():
        for name, member in sorted(vars(owner).items()) if owner else ():
            if not name.startswith("_") and not isinstance(member, ModuleType | Op):
                yield f"{prefix}.{name}", member


def _ops_behind(name: str, member: object) -> set[str]:
    """The op of that name if the code leads to it, or else the only one that it starts with."""
    level, seen, nearest = [member], {id(member)}, set[str]()
    for _ in range(_MAX_DEPTH):
        referred = [other for item in level for other in _referred_to(item)]
        ops = {item.name for item in referred if isinstance(item, Op)}
        if namesakes := {op for op in ops if _bare(op) == _bare(name)}:
            return namesakes
        if not nearest and len(level) <= 2:
            nearest = ops - _INCIDENTAL or (ops if level == [member] else set())
        level = [item for item in referred if id(item) not in seen and _is_front_end(item)]
        seen.update(map(id, level))
    return nearest if len(nearest) == 1 else set()


def _bare(name: str) -> str:
    return name.lower().replace("_", "").removeprefix("reduce").removesuffix("update")


def _is_front_end(item: object) -> bool:
    home = getattr(item, "__module__", None) or ""
    return isinstance(item, partial | FunctionType) and home.startswith(("refflow", "functools"))


def _referred_to(item: object) -> list[object]:
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, type):
        return [method for name, method in vars(item).items() if name != "__init__"]
    if not isinstance(item, FunctionType):
        return []
    names = list(_names_in(item.__code__))
    found = [item.__globals__[name] for name in names if name in item.__globals__]
    for module in [x for x in found if inspect.ismodule(x) and x.__name__.startswith("refflow")]:
        found += [vars(module)[name] for name in names if name in vars(module)]
    return found + [cell.cell_contents for cell in item.__closure__ or ()]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
