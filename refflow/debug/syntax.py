"""What can be told of a statement of the user's program from its text alone."""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from refflow.explain.facts import split_site

_VARIABLES = {"rank": re.compile(r"environ.*RANK"), "world": re.compile(r"environ.*WORLD_SIZE")}


class Syntax(NamedTuple):
    """Its variables are named with their attributes, as `self.total`."""

    node: ast.stmt
    function: ast.FunctionDef | None
    guard: int | None
    """The line of the `if`, `for` or `while` that decides whether it runs."""
    reads: frozenset[str]
    assigns: frozenset[str]
    changes: frozenset[str]
    """Those that it may write into, as by `append` or by an index."""
    words: frozenset[str]
    asks: frozenset[str]

    @property
    def value(self) -> ast.expr | None:
        return getattr(self.node, "value", None)

    @property
    def returns(self) -> bool:
        return isinstance(self.node, ast.Return) or isinstance(self.value, ast.Yield)


def text_at(site: str) -> str:
    return linecache.getline(*split_site(site)).strip()


def syntax_at(site: str) -> Syntax | None:
    file, line = split_site(site)
    return statements_of(file).get(line)


def function_at(site: str) -> ast.FunctionDef | None:
    syntax = syntax_at(site)
    return syntax.function if syntax else None


def is_loop(site: str) -> bool:
    return text_at(site).startswith(("for ", "while "))


def is_test(site: str) -> bool:
    return text_at(site).startswith(("if ", "elif "))


def exchanges(site: str) -> bool:
    """Whether the line is a loop or a test with a reduction in its body."""
    syntax = syntax_at(site)
    body = syntax.node.body if syntax and isinstance(syntax.node, ast.If | ast.For) else []
    calls = (x for part in body for x in ast.walk(part) if isinstance(x, ast.Call))
    return any("reduce" in _name(x.func) for x in calls)


def statement_site(site: str) -> str:
    """The first line of the statement that a line is part of."""
    syntax = syntax_at(site)
    return f"{split_site(site)[0]}:{syntax.node.lineno}" if syntax else site


@cache
def statements_of(file: str) -> dict[int, Syntax]:
    """For each line, the innermost statement that it is part of."""
    found: dict[int, Syntax] = {}

    def visit(node: ast.AST, function: ast.FunctionDef | None, guard: int | None) -> None:
        if isinstance(node, ast.stmt):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            text = linecache.getline(file, node.lineno)
            found.update(dict.fromkeys(lines, _syntax(node, function, guard, text)))
        if isinstance(node, ast.If | ast.For | ast.While):
            guard = node.lineno
        elif isinstance(node, ast.FunctionDef):
            function = node
        for child in (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.expr)):
            visit(child, function, guard)
            if isinstance(child, ast.If) and _leaves(child.body[-1]):
                guard = child.lineno  # it also decides on what follows it

    try:
        visit(ast.parse("".join(linecache.getlines(file))), None, None)
    except SyntaxError:  # the file has changed since it was compiled
        return {}
    return found


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those of a statement, without the statements in its body."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield child
            yield from own_nodes(child)


def _leaves(node: ast.stmt) -> bool:
    return isinstance(node, ast.Continue | ast.Break | ast.Return)


def _name(node: ast.AST) -> str:
    """An attribute of anything but a variable begins with its dot."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return f"{'' if isinstance(node.value, ast.Subscript) else _name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _attribute_by_name(call: ast.Call) -> Iterator[str]:
    match call:
        case ast.Call(ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *_]):
            yield f"{_name(owner)}.{name}"


def _syntax(
    statement: ast.stmt, function: ast.FunctionDef | None, guard: int | None, text: str
) -> Syntax:
    reads, assigns, changes, words, inner = (set[str]() for _ in range(5))
    for node in own_nodes(statement):
        if isinstance(node, ast.Name | ast.Attribute):
            (assigns if isinstance(node.ctx, ast.Store) else reads).add(_name(node))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            changes.add(_name(node))
        elif isinstance(node, ast.Call):
            words.add(_name(node.func).rpartition(".")[2])
            reads.update(_attribute_by_name(node))
        elif isinstance(node, ast.comprehension):
            inner |= {_name(part) for part in ast.walk(node.target)}
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.AugAssign):
        reads |= assigns
    elif isinstance(value, ast.Call) and isinstance(statement, ast.Expr):
        changes.add(_name(getattr(value.func, "value", statement)))
        changes.update(map(_name, value.args if "shuffle" in words else ()))
    return Syntax(
        statement,
        function,
        guard,
        frozenset(reads - inner),
        frozenset(assigns - inner),
        frozenset(changes - {"", "self", "ctx"}),
        frozenset(words),
        frozenset(name for name, pattern in _VARIABLES.items() if pattern.search(text)),
    )
