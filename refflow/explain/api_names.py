"""Which functions of the two APIs stand for which op, read from the code that they refer to."""

import dis
import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial, reduce
from types import CodeType, FunctionType
from typing import NamedTuple

from refflow.core.op import Op
from refflow.core.registry import OPS

APIS = {
    "eager": ("", "linalg", "nn.functional", "nn", "optim", "Tensor"),
    "lazy": ("", "math", "nn", "linalg", "layers", "random", "optimizer"),
}
_MAX_DEPTH = 6
_OPERATORS = {"@": "matmul", "/": "divide"}
_INCIDENTAL = {"cast", "identity", "reshape", "transpose", "broadcast_to", "relayout", "divide"}
"""Functions of every sort use these on the side."""


class Names(NamedTuple):
    own: list[str]
    users: list[str]
    """Functions that call the op, under another name or among other ops."""


@cache
def api_names(api: str) -> dict[str, Names]:
    """By the name of the op."""
    found: dict[str, Names] = defaultdict(lambda: Names([], []))
    members = dict(_members(api))
    levels = {name: _ops_by_depth(member) for name, member in members.items()}
    namesakes = {
        id(members[name]): ops for name in members if (ops := _namesakes(name, levels[name]))
    }
    for name, member in members.items():
        own = _namesakes(name, levels[name]) or namesakes.get(id(member), set())
        for op in own:
            found[op].own.append(name)
        nearest = next(filter(None, (ops - _INCIDENTAL for ops in levels[name][:3])), set())
        for op in nearest - own:
            found[op].users.append(name)
    return found


def _members(api: str) -> Iterator[tuple[str, object]]:
    package = importlib.import_module(f"refflow.{api}")
    for path in APIS[api]:
        steps = path.split(".") if path else []
        for name, member in sorted(vars(reduce(getattr, steps, package)).items()):
            home = getattr(member, "__module__", None) or ""
            is_front_end = home.startswith(f"refflow.{api}") or isinstance(member, partial)
            if is_front_end and name == name.strip("_") and not name.endswith("Tensor"):
                yield ".".join(["flow", *steps, name]), member


def _namesakes(name: str, levels: list[set[str]]) -> set[str]:
    """Of the ops that a function leads to: those of its name, or else those that it shortens."""
    word = name.rpartition(".")[2]
    reached = set[str]().union(*levels)
    for spelling in (_bare(word), _bare(re.sub(r"[123]d$", "", word))):
        if found := {
            op for op in reached if spelling in (_bare(op), _bare(op).removesuffix("update"))
        }:
            return found
    return {
        op for op in levels[0] | levels[1] if _bare(op).startswith(_bare(word)) and "_" not in op
    }


def _bare(name: str) -> str:
    return name.lower().replace("_", "").removeprefix("reduce")


def _ops_by_depth(member: object) -> list[set[str]]:
    """The ops that its code names, then those that its helpers name, and so on."""
    level, seen, found = [member], {id(member)}, []
    for _ in range(_MAX_DEPTH):
        referred = [other for item in level for other in _referred_to(item)]
        found.append({item.name for item in referred if isinstance(item, Op)})
        level = [item for item in referred if id(item) not in seen]
        seen.update(map(id, level))
    return found


def _referred_to(item: object) -> list[object]:
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, staticmethod):
        return [item.__func__]
    if isinstance(item, dict | tuple):
        return list(item.values() if isinstance(item, dict) else item) if item is not OPS else []
    if isinstance(item, type):  # of its bases, only those that it shares with a few like it
        bases = item.__mro__[:-2] or (item,)
        return [x for base in bases for name, x in vars(base).items() if name != "__init__"]
    if not isinstance(item, FunctionType) or not item.__module__.startswith("refflow"):
        return []
    names = _names_in(item.__code__)
    found = [item.__globals__[name] for name in names if name in item.__globals__]
    for module in [x for x in found if inspect.ismodule(x) and x.__name__.startswith("refflow")]:
        found += [vars(module)[name] for name in names if name in vars(module)]
    found += [OPS[op] for symbol, op in _OPERATORS.items() if symbol in names]
    found += [cell.cell_contents for cell in item.__closure__ or ()]
    return [x for x in found if not isinstance(x, type)]


@cache
def _names_in(code: CodeType) -> list[str]:
    """Its global names, its attributes and its operators."""
    operators = [step.argrepr for step in dis.get_instructions(code) if step.opname == "BINARY_OP"]
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names_in(x)]
    return [*code.co_names, *operators, *inner]
