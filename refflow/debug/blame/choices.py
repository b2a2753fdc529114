"""Clues to a step that other tensors get and this one lacks: the list, test or flag that picks."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator

from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.helpers import returns_right
from refflow.debug.blame.slices import feed
from refflow.debug.blame.variables import Reading
from refflow.debug.causes import Cause
from refflow.debug.records import Held, Items, Statement
from refflow.debug.syntax import exchanges, is_loop, is_test, own_nodes, syntax_at, text_at
from refflow.debug.walk import Spot, Walk

_MOST_STATEMENTS, _MOST_TURNS = 60, 16
_TESTS = ast.If | ast.Compare | ast.Slice | ast.Set


def choices(evidence: Evidence, cause: Cause) -> None:
    walk, rank = evidence.walk, cause.spot.rank
    mended = [] if "reduced in vain" in evidence.facts else _mended(walk, cause)
    for step in itertools.islice(mended, 2):
        evidence.facts.add("others are put right")
        evidence.mention(step, "puts others right", f"{step.call.name} puts others right here")
        for guard in walk.guards(walk.statement(step), rank)[:2]:
            _chooser(evidence, guard, rank)
        _picker(evidence, cause, step)
    if "a gradient" in evidence.facts:
        _passed_over(evidence, cause)
    for step in _surplus(evidence, cause):
        _picker(evidence, cause, step)


def _mended(walk: Walk, cause: Cause) -> Iterator[Spot]:
    """The calls that put right other gradients, or other tensors that had drifted."""
    spot = cause.spot
    is_drift = any(walk.relation(x).form == "drift" for x in (spot, cause.chain[-1]))
    if not (is_drift or cause.chain[-1].call.phase == "backward" or walk.is_gradient(spot)):
        return
    own = {x.node for x in cause.chain}
    seen = {x.call.stack for x in cause.chain if cause.kind == "factor"}
    since = spot.call.time if "random" in spot.call.traits else 0
    for x in (x for back in (0, 1) for x in walk.results(spot.rank, spot.call.step - back)):
        is_step = x.scales if cause.kind == "factor" else x.call.way == "collective"
        is_other = not (x.node in own or x.call.stack in seen or "wrapper" in x.call.traits)
        if is_step and is_other and x.call.time > since:
            before = Spot.taken(x.node, x.rank)
            is_alike = walk.relation(before).form == "drift" if is_drift else walk.is_gradient(x)
            if is_alike and (x.joins or walk.grade(x) < walk.grade(before)):
                seen.add(x.call.stack)
                yield x


def _surplus(evidence: Evidence, cause: Cause) -> list[Spot]:
    """A call in a loop that is right for other tensors, and should not have had this one."""
    walk, user = evidence.walk, cause.user
    if user and "added by all" in evidence.facts and user.call.phase == "forward":
        return [user] * any(is_loop(x.site) for x in _own_guards(walk, user))
    steps = [x for x in (*cause.chain, user) if x and x.call.way == "collective"][:1]
    if not steps or not (steps[0] is user or evidence.facts & {"mixed", "a sum of copies"}):
        return []
    turns = (Spot.given(x, min(x.calls)) for x in walk.many.by_key[steps[0].node.key])
    return steps * any(walk.grade(x) < walk.grade(steps[0]) for x in turns)


def _own_guards(walk: Walk, spot: Spot) -> list[Statement]:
    """The innermost, but for a loop over numbers, such as the training steps."""
    guards = walk.guards(walk.statement(spot), spot.rank)[:2]
    return [x for x in guards if "range" not in x.words]


def _passed_over(evidence: Evidence, cause: Cause) -> None:
    """The loops and tests with a reduction in them, between a gradient and its use."""
    walk, spot = evidence.walk, cause.spot
    numbers = range(spot.call.statement or 0, cause.end.call.statement or 0)
    between = filter(None, map(walk.sources.ranks[spot.rank].at, numbers))
    guards = {x.site: x for x in between if x.site not in walk.sources.switches}
    for guard in (x for x in guards.values() if exchanges(x.site)):
        evidence.at_line(guard.site, "holds a reduction", "this may pass over a reduction")
        _chooser(evidence, guard, spot.rank)
        if "others are put right" not in evidence.facts and cause.kind == "share":
            _single_out(evidence, [guard], spot.rank, "this makes the ranks pass over a reduction")


def _chooser(evidence: Evidence, guard: Statement, rank: int) -> None:
    evidence.at_line(guard.site, "chooses", "this decides which tensors get the step")
    runs = evidence.walk.sources.ranks[rank].by_site[guard.site]
    turns = [x for x in runs if x.caller == guard.caller] if is_test(guard.site) else [guard]
    for turn in turns[:_MOST_TURNS]:
        feed(evidence, turn, rank, "the choice", "a choice")


def _picker(evidence: Evidence, cause: Cause, step: Spot) -> None:
    walk, rank = evidence.walk, step.rank
    script, guards = walk.sources.ranks[rank], _own_guards(walk, step)
    if step.call.phase == "backward":
        hooks = (x for x in script.before(step.call.statement or 0) if "register_hook" in x.words)
        guards = [y for x in hooks for y in walk.guards(x, rank)[:1]]
    tests = [y for x in guards if is_test(x.site) for y in script.by_site[x.site][:_MOST_TURNS]]
    way = [step, *walk.delivery(Spot.taken(step.node, rank), 4)]
    packing = [y for x in way if x.call.phase == "forward" and (y := walk.statement(x))]
    lists = [x for x in packing if any(isinstance(y.content, Items) for y in x.reads.values())]
    starts = [*(x for x in tests if _is_about(x, cause)), *guards, *lists]
    reason = f"this picks the tensors for {step.call.name}, and gets one wrong"
    if step is cause.user and not step.joins:  # a weight of 1 for each term is a choice too
        starts += packing[:2]
    _single_out(evidence, starts, rank, reason)


def _single_out(evidence: Evidence, starts: list[Statement], rank: int, reason: str) -> None:
    for counts, start in itertools.product((_selects, _names_a_part), starts):
        if pick := deepest(evidence.walk, start, rank, counts):
            evidence.single_out_line(pick.site, "picks", reason)
            return


def deepest(
    walk: Walk, start: Statement, rank: int, counts: Callable[[Statement], bool]
) -> Statement | None:
    """Of the statements that gave it lists, arrays and flags, the furthest back that `counts`."""
    found, waiting = None, [start]
    for statement in itertools.islice(waiting, _MOST_STATEMENTS):
        site, caller = walk.sources.ranks[rank].place(statement)
        is_trusted = site in walk.sources.switches or returns_right(walk, site, caller, rank)
        found = statement if counts(statement) and not is_trusted else found
        readings = (Reading(walk, statement, rank, x) for x in statement.reads)
        givers = [x.giver for x in readings if _carries_a_choice(x)]
        if "append" in statement.words:
            givers += [x for x in walk.guards(statement, rank)[:1] if is_test(x.site)]
        waiting += [x for x in dict.fromkeys(givers) if x and x not in waiting]
    return found


def _carries_a_choice(reading: Reading) -> bool:
    if isinstance(reading.content, int | float):
        return (
            reading.content in (0, 1) and not reading.name.isupper() and reading.look != "the rank"
        )
    return reading.look != "a tensor" or reading.only_picks


def _selects(statement: Statement) -> bool:
    """Whether it lists things, tests them or sets a flag."""
    syntax = syntax_at(statement.site)
    if syntax is None or any(x[:1].isupper() for x in syntax.words) or statement.asks:
        return False
    nodes = list(own_nodes(syntax.node))
    lists = (x for x in nodes if isinstance(x, ast.List | ast.Tuple) and len(syntax.assigns) < 2)
    return (
        any(isinstance(x.ctx, ast.Load) and (x.elts or syntax.returns) for x in lists)
        or any(isinstance(x, _TESTS) or getattr(x, "ifs", None) for x in (syntax.node, *nodes))
        or (any(x in (0, 1) for x in statement.gives.values()) and not is_loop(statement.site))
        or bool(re.search(r"\b(True|False)\)", text_at(statement.site)))
    )


def _names_a_part(statement: Statement) -> bool:
    """Whether it takes the weights of some module, or hands a module to a function."""
    syntax = syntax_at(statement.site)
    if syntax is None or any(x[:1].isupper() for x in syntax.words):
        return False
    is_call = isinstance(syntax.node, ast.Expr) and not (syntax.changes & statement.reads.keys())
    return "parameters" in syntax.words or (is_call and "comm" not in text_at(statement.site))


def _is_about(statement: Statement, cause: Cause) -> bool:
    """Whether it reads the very weight whose update is off."""
    update = cause.end.call
    maker = update.inputs[0].maker if "update" in update.traits else None
    held = (x.content for x in statement.reads.values() if isinstance(x.content, Held))
    return maker is not None and Held(maker) in held
