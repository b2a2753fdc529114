"""Passes the blame from a helper function, which does what it is for, to its caller."""

import itertools
import re

from refflow.debug.alignment import is_telling
from refflow.debug.blame.variables import array_relation
from refflow.debug.records import Held, Statement
from refflow.debug.relations import Grade
from refflow.debug.syntax import function_at, statement_site, text_at
from refflow.debug.walk import Spot, Walk

_DISTRIBUTED = re.compile(r"rank|world|comm|to_local|to_global")


def stack_of(walk: Walk, spot: Spot) -> tuple[str, ...]:
    """A backward pass or a graph knows only the innermost line. Its statement knows the others."""
    stack, script = tuple(dict.fromkeys(spot.call.stack)), walk.sources.ranks[spot.rank]
    statement = script.of(spot.call)
    if len(stack) != 1 or statement is None or statement.site != statement_site(stack[0]):
        return stack
    return (*stack, *(x.site for x in script.callers(statement)))


def chosen_at(walk: Walk, spot: Spot) -> str:
    """The innermost line of a call's stack that is in no mere helper."""
    stack = stack_of(walk, spot)
    for depth, (site, caller) in enumerate(itertools.pairwise(stack)):
        is_autodiffs = spot.call.phase == "backward" and spot.call.stack[-2:-1] == (site,)
        is_tool = (is_wrapper(walk, site) and len(spot.call.inputs) < 2) or _is_formula(walk, site)
        is_proven = _serves_others(walk, spot, depth + 1) or returns_right(
            walk, site, caller, spot.rank
        )
        if is_autodiffs or not (is_tool or is_proven):
            return site
    return stack[-1] if stack else ""


def _body(walk: Walk, site: str) -> list[str]:
    """The lines that were run of the function around it, unless OneFlow prescribes that one."""
    function = function_at(site)
    if function is None or function.name in ("backward", "step", "build", "__init__", "__call__"):
        return []
    if function.name == "forward" and [x.arg for x in function.args.args[:1]] == ["self"]:
        return []
    return [text_at(x) for x in walk.sources.bodies[function]]


def is_wrapper(walk: Walk, site: str) -> bool:
    """Whether the line is in a short function that does little but exchange what it is given."""
    body = _body(walk, site)
    text = " ".join(body)
    is_plain = len(re.findall(r" [-+*/]=? |\bfor \w+ in (?!range)|\bif ", text)) <= 1
    return len(body) <= 4 and text.count("comm.") == 1 and is_plain and "return" in text


def _is_formula(walk: Walk, site: str) -> bool:
    """Whether the line is all of a function, which knows nothing of ranks."""
    body = _body(walk, site)
    return len(body) == 1 and body[0].startswith("return") and not _DISTRIBUTED.search(body[0])


def returns_right(walk: Walk, site: str, caller: str, rank: int) -> bool:
    """Whether the line's function returns what it should to another caller."""
    script, function = walk.sources.ranks[rank], function_at(site)
    if function is None or not caller or not walk.sources.is_shared(site):
        return False
    name, verdicts = f"{function.name}()", dict[str, bool]()
    runs = (x for line in walk.sources.bodies[function] for x in script.by_site.get(line, ())[:8])
    for statement in sorted((x for x in runs if name in x.gives), key=lambda x: x.number):
        if (other := script.place(statement)[1]) not in verdicts:
            verdicts[other] = _is_right(walk, statement, name, rank)
    return any(is_right for other, is_right in verdicts.items() if other != statement_site(caller))


def _is_right(walk: Walk, statement: Statement, name: str, rank: int) -> bool:
    content = statement.gives[name]
    if isinstance(content, Held) and (
        node := content.maker and walk.many.node(rank, content.maker)
    ):
        result = Spot.given(node, rank)
        is_own = (result.call.statement or 0) >= (statement.caller or 0)
        parts = list(walk.many.parts(result.slot).values())
        return is_own and walk.grade(result) == Grade.EXACT and is_telling(parts)
    alike = walk.sources.counterparts(statement, rank)
    relation = array_relation(walk, [x.gives.get(name) if x else None for x in alike])
    return relation is not None and relation.grade == Grade.EXACT and relation.is_split


def _serves_others(walk: Walk, spot: Spot, depth: int) -> bool:
    """Whether the innermost lines of its stack give a right result for another caller."""
    key = spot.node.key
    others = (
        Spot.given(nodes[0], min(nodes[0].calls))
        for other, nodes in walk.many.by_site[spot.site].items()
        if (other.name, other.stack[:depth]) == (key.name, key.stack[:depth])
        and other.step <= key.step
        and other.stack[depth : depth + 1] not in ((), key.stack[depth : depth + 1])
        and nodes[0].call.outputs
    )
    return any(
        walk.grade(x) == Grade.EXACT and is_telling(list(walk.many.parts(x.slot).values()))
        for x in others
    )
