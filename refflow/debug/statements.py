"""Follows the program's own statements, since many a mistake is in a line that calls no op.

An offset, a seed or a `return grad` leaves no trace among the ops. So each statement is recorded
with the statements that fed it, and with the plain values that it assigned.
"""

import ast
import linecache
import numbers
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from refflow.core.value import Value
from refflow.debug.records import Statement

_MOST_REPEATS = 400
"""A statement that runs more often than this is making data, and is followed no further."""
_SHOWN_ITEMS = 6


class _Syntax(NamedTuple):
    """An attribute is known by its last name, as `.total`, whichever object has it."""

    line: int
    guard: int | None
    reads: frozenset[str]
    assigns: frozenset[str]
    changes: frozenset[str]
    """Those that it may write into, as by `append` or by an index."""
    words: frozenset[str]
    passed: frozenset[str]
    """The names whose values it returns or assigns as they are."""
    returns: bool


def _name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return f".{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield child
            yield from _own_nodes(child)


def _syntax(statement: ast.stmt, guard: int | None) -> _Syntax:
    reads, assigns, changes, words, inner = (set[str]() for _ in range(5))
    for node in _own_nodes(statement):
        if isinstance(node, ast.Name | ast.Attribute):
            (assigns if isinstance(node.ctx, ast.Store) else reads).add(_name(node))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            changes.add(_name(node))
        elif isinstance(node, ast.Call):
            words.add(_name(node.func).lstrip("."))
        elif isinstance(node, ast.comprehension):
            inner |= {_name(part) for part in ast.walk(node.target)}
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.AugAssign):
        reads |= assigns
    elif isinstance(value, ast.Call) and isinstance(statement, ast.Expr):
        changes.add(_name(getattr(value.func, "value", statement)))
    passed = value.elts if isinstance(value, ast.Tuple) else [value]
    is_passing = isinstance(statement, ast.Return | ast.Assign)
    return _Syntax(
        statement.lineno,
        guard,
        frozenset(reads - inner),
        frozenset(assigns - inner),
        frozenset(changes - {""}),
        frozenset(words),
        frozenset(x.id for x in passed if is_passing and isinstance(x, ast.Name)),
        isinstance(statement, ast.Return) or isinstance(value, ast.Yield),
    )


@cache
def _statements_of(file: str) -> dict[int, _Syntax]:
    """For each line, the innermost statement that it is part of."""
    found: dict[int, _Syntax] = {}

    def visit(node: ast.AST, guard: int | None) -> None:
        if isinstance(node, ast.stmt):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            found.update(dict.fromkeys(lines, _syntax(node, guard)))
            if isinstance(node, ast.If | ast.For | ast.While):
                guard = node.lineno
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, guard)
                if isinstance(child, ast.If) and isinstance(
                    child.body[-1], ast.Continue | ast.Break | ast.Return
                ):
                    guard = child.lineno  # it also decides on what follows it

    try:
        visit(ast.parse("".join(linecache.getlines(file))), None)
    except SyntaxError:  # the file has changed since it was compiled
        return {}
    return found


def summary(value: object) -> str | None:
    """Plain data in a few words, which differ if the data does."""
    if value is None or isinstance(value, numbers.Number | np.generic | slice | range):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    if isinstance(value, str):
        return repr(value[:20])
    if isinstance(value, set | frozenset | dict):
        return f"{len(value)} items"
    if isinstance(value, list | tuple):
        items = [summary(item) for item in value[: _SHOWN_ITEMS * 8]]
        if None in items:
            return f"{len(value)} items"
        if len(value) <= _SHOWN_ITEMS:
            return f"[{', '.join(map(str, items))}]"
        return f"{len(value)} items #{zlib.crc32(str(items).encode()) % 4096:03x}"
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        if value.size <= _SHOWN_ITEMS:
            return summary(value.ravel().tolist())
        sample = value.flat[:: max(1, value.size // 1024)]
        return f"array{list(value.shape)} #{zlib.crc32(sample.tobytes()) % 4096:03x}"
    return None


def _held(value: object) -> Value | None:
    """The data of an eager tensor. No attribute is asked for, which could run the user's code."""
    return vars(value).get("_held") if hasattr(type(value), "_result_class") else None


@dataclass
class _Scope:
    caller: Statement | None
    given: dict[str, int] = field(default_factory=dict)
    """For each variable, the statement that last assigned it."""
    latest: dict[int, int] = field(default_factory=dict)
    """For each line, its last execution."""
    open: tuple[_Syntax, Statement] | None = None


class Follower:
    """`trace` is for `sys.settrace`. Only files under the folders are followed."""

    def __init__(
        self,
        folders: Sequence[Path],
        emit: Callable[[Statement], None],
        maker: Callable[[Value], int | None],
    ) -> None:
        self._folders, self._emit, self._maker = folders, emit, maker
        self._is_followed: dict[str, bool] = {}
        self._scopes: list[_Scope] = []
        self._anywhere: dict[str, int] = {}
        self._globals: dict[str, dict[str, int]] = {}
        self._repeats: Counter[str] = Counter()
        self._count = 0

    @property
    def current(self) -> int | None:
        statement = self._innermost()
        return statement.number if statement else None

    def flush(self) -> None:
        """Records the statements that are under way."""
        for scope in self._scopes:
            if scope.open:
                self._emit(scope.open[1])

    def trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        is_followed = self._is_followed.get(code.co_filename)
        if is_followed is None:
            is_followed = self._is_followed[code.co_filename] = self._is_programs(frame)
        if not is_followed or (code.co_name[0] == "<" and code.co_name != "<module>"):
            return None
        scope = _Scope(self._innermost())
        if code.co_name == "<module>":
            self._globals[code.co_filename] = scope.given
        elif scope.caller:
            parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            scope.given = dict.fromkeys(set(parameters) - {"self", "ctx"}, scope.caller.number)
        self._scopes.append(scope)
        return self._step

    def _is_programs(self, frame: FrameType) -> bool:
        path = Path(frame.f_code.co_filename).resolve()
        if frame.f_globals.get("__name__", "").partition(".")[0] == "refflow":
            return False
        inside = (path.relative_to(x) for x in self._folders if path.is_relative_to(x))
        return path.is_file() and any(
            not any(part == "site-packages" or part.startswith("python3") for part in rest.parts)
            for rest in inside
        )

    def _innermost(self) -> Statement | None:
        return next((scope.open[1] for scope in reversed(self._scopes) if scope.open), None)

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        scope = self._scopes[-1]
        if event == "return":
            self._close(scope, frame, argument)
            self._scopes.pop()
        elif event == "line":
            syntax = _statements_of(frame.f_code.co_filename).get(frame.f_lineno)
            if not (scope.open and scope.open[0] is syntax):
                self._close(scope, frame)
                if syntax:
                    self._open(scope, frame, syntax)
        return self._step

    def _open(self, scope: _Scope, frame: FrameType, syntax: _Syntax) -> None:
        file = frame.f_code.co_filename
        site = f"{file}:{syntax.line}"
        self._repeats[site] += 1
        if self._repeats[site] > _MOST_REPEATS:
            return
        guard = scope.latest.get(syntax.guard or 0, scope.caller.guard if scope.caller else None)
        self._count += 1
        scope.latest[syntax.line] = self._count
        statement, variables = (
            Statement(self._count, site, guard, set(), syntax.words),
            frame.f_locals,
        )
        for name in syntax.reads:
            is_plain = _held(variables.get(name, frame.f_globals.get(name))) is None
            tables = scope.given, self._globals.get(file, {}), self._anywhere
            found = [table[name] for table in tables if name in table][:1]
            (statement.uses if is_plain else statement.holders).update(found)
        statement.caller = scope.caller.number if scope.caller else None
        scope.open = syntax, statement
        is_parameter = set(frame.f_code.co_varnames[: frame.f_code.co_argcount]).__contains__
        for name in filter(is_parameter, syntax.passed) if syntax.returns else syntax.passed:
            held = _held(variables.get(name))
            if held is not None and (maker := self._maker(held)) is not None:
                statement.hands_on.append(maker)

    def _close(self, scope: _Scope, frame: FrameType, returned: object = None) -> None:
        if scope.open is None:
            return
        (syntax, statement), scope.open = scope.open, None
        variables = frame.f_locals
        for name in syntax.assigns:
            self._anywhere[name] = statement.number
            if name[0] == ".":
                value = getattr(variables.get("self"), "__dict__", {}).get(name[1:], self)
            else:
                scope.given[name], value = statement.number, variables.get(name, self)
            if (text := summary(value)) is not None:
                statement.values[name.lstrip(".")] = text
        for name in syntax.changes:
            for table in (scope.given, self._globals.get(frame.f_code.co_filename, {})):
                if name in table:
                    table[name] = statement.number
            self._anywhere[name] = statement.number
        if syntax.returns and scope.caller:
            scope.caller.uses.add(statement.number)
            if returned is not None and (text := summary(returned)) is not None:
                statement.values["the result"] = text
        self._emit(statement)
