"""Clues beside the faulty tensor's own way: steps taken in vain, by some ranks, or on the loss."""

import ast
import re
from collections.abc import Iterator

import numpy as np

from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.helpers import chosen_at
from refflow.debug.blame.slices import feed, feed_call
from refflow.debug.causes import Cause
from refflow.debug.relations import Grade, energy
from refflow.debug.runs import Node, Run, Slot
from refflow.debug.syntax import is_test, syntax_at, text_at
from refflow.debug.walk import Spot, Walk
from refflow.explain.lines import counted, rank_runs

_NEAR, _MOST_TURNS = 8, 16
_ALIKE = "let the ranks run it as one rank does"
_LOGGING = {"print", "info", "log", "write", "item", "numpy", "tolist", "append", "save"}
_OPTIMIZERS = re.compile(
    r"\blr\b|[a-z]LR\b|[sS]ched|learning_rate|\boptim(izer)?\.[A-Z]|param_groups|\bgroup\["
)


def side_branches(evidence: Evidence, cause: Cause) -> None:
    """What else the program makes of the faulty tensor may be the step, taken in vain."""
    walk = evidence.walk
    for first, *rest in _branches(walk, cause):
        end = rest[-1]
        if end.call.way == "collective" and len(rest) <= _NEAR // 2:
            _reduced_aside(evidence, cause, first, rest)
        elif not end.joins:
            _dead_end(evidence, end)


def _reduced_aside(evidence: Evidence, cause: Cause, share: Spot, way: list[Spot]) -> None:
    walk, end = evidence.walk, way[-1]
    copy = next(
        x for x in [share] * share.is_copy + way if x.site != share.site or x.is_copy or x is end
    )
    is_wasted = not _is_used(walk, end) and not end.gathers
    later = [x for x in (*cause.path, cause.user) if x and x.call.time > end.call.time]
    if len(end.slot.operands) < len(end.node.calls):
        reason = f"{end.call.name} gives the total to one rank; the others keep their own"
        note = evidence.single_out if "a gradient" in evidence.facts else evidence.at_call
        note(end, "reduces to one rank", reason, "use all_reduce")
    elif is_wasted and chosen_at(walk, copy) == chosen_at(walk, end):
        evidence.facts.add("reduced in vain")
        reason = "this makes a copy, and only the copy gets the result"
        evidence.single_out(end, "reduces in vain", reason, "work in place, or use the result")
    elif walk.grade(end) < Grade.LOST:
        evidence.facts.add("reduced aside")
        evidence.mention(end, "reduces aside", "it is reduced here")
        if is_wasted:
            evidence.facts.add("at hand")
            evidence.at_call(copy, "copies in vain", "this makes a copy, and only that is reduced")
        for passing in later[:1]:
            evidence.at_call(passing, "passes it by", "this does not take the reduced value")
        for path in walk.onward(end, _NEAR) if "a gradient" in evidence.facts else ():
            _dead_end(evidence, path[-1])


def _dead_end(evidence: Evidence, end: Spot) -> None:
    """A loss has no user either, since its backward pass starts from it."""
    if end.call.way != "host" and end.size > 1 and not _is_used(evidence.walk, end):
        syntax = syntax_at(end.site)
        is_bare = syntax is not None and isinstance(syntax.node, ast.Expr) and not end.joins
        is_dropped = is_bare and not re.search(r"_\(|yield", text_at(end.site))
        note = evidence.single_out if is_dropped else evidence.at_call
        note(end, "is a dead end", "the result of this is never used")
        for statement in evidence.walk.sources.handovers(end.node, end.rank):
            evidence.at_line(statement.site, "holds a dead end", "what this holds is never used")


def untied(evidence: Evidence) -> None:
    """Two weights that start alike, where the one rank has a single one."""
    walk = evidence.walk
    alone, together = ([x for x in y.updates() if not x.call.step] for y in (walk.one, walk.many))
    if len(together) <= len(alone) or not all(x.call.inputs[0].layout for x in together):
        return
    evidence.facts.add("more weights")
    for node in together:
        slot = Slot(node, "inputs", 0)
        made = walk.maker(Spot(slot, next(rank for rank, x in slot.operands.items() if x.pieces)))
        if made and not walk.sources.counts(made.site)[0]:
            evidence.at_call(made, "unties", "this makes two weights of what one rank keeps tied")


def _branches(walk: Walk, cause: Cause) -> Iterator[list[Spot]]:
    """The short ways that leave the faulty tensor's own, on its rank or on the first."""
    own = {x.slot for x in (*cause.chain, cause.user, *cause.sequel[:_NEAR]) if x}
    near = dict.fromkeys(cause.chain[:_NEAR] + cause.chain[-_NEAR:])
    starts = (Spot(x.slot, rank) for x in near if not x.is_input for rank in (0, x.rank))
    for start in dict.fromkeys(x for x in starts if x.rank in x.node.calls):
        for path in walk.onward(start, 2 * _NEAR):
            if path[-1].call.step == cause.spot.call.step and not any(
                x.slot in own or x.is_derived or x.call.phase == "update" for x in path[1:]
            ):
                yield path


def _is_used(walk: Walk, result: Spot) -> bool:
    """By more than its own line."""
    users = {x for rank in result.node.calls for x in walk.many.users(result.slot, rank)}
    return any(
        node.key.stack != result.node.key.stack
        or not node.call.outputs
        or _is_used(walk, Spot.given(node, min(node.calls)))
        for node in users
    )


def optimizer_lines(evidence: Evidence, spot: Spot) -> None:
    """Its settings are hidden state, which any line that deals with it may have changed."""
    walk = evidence.walk
    script, traced = walk.sources.ranks[spot.rank], walk.statement(spot)
    until = max(spot.call.statement or 0, traced.number + _MOST_TURNS if traced else 0)
    for statement in script.before(until):
        if _OPTIMIZERS.search(text_at(statement.site)):
            evidence.at_line(statement.site, "sets the optimizer", "this deals with the optimizer")
            feed(evidence, statement, spot.rank, "the optimizer")


def uneven_lines(evidence: Evidence, spot: Spot) -> None:
    """Those that the ranks run more or less often than one rank, and what makes it so."""
    walk = evidence.walk
    sources, lost = walk.sources, _one_ranks_lines(walk, spot)
    twin = walk.alignment.twin(spot.node)
    scripts = [(sources.one, twin.call.statement if twin else None)]
    scripts += [(sources.ranks[rank], x.statement) for rank, x in spot.node.calls.items()]
    earlier = {x.site: (script, x) for script, until in scripts for x in script.before(until or 0)}
    for site, (script, statement) in earlier.items():
        wanted, *counts = sources.counts(site)
        is_shared_out = sum(counts) == wanted and max(counts) < wanted
        if set(counts) == {wanted} or (statement.words & _LOGGING and site not in lost):
            continue
        others = [rank for rank, count in enumerate(counts) if count != wanted]
        how = counted(counts[others[0]], "time") if counts[others[0]] else "never"
        ranks = f"rank{'s' * (len(others) > 1)} {rank_runs(others)}"
        reason = f"one rank runs this line {counted(wanted, 'time')}, and {ranks} {how}"
        clue = "is shared out" if is_shared_out else "runs unevenly" if wanted else "is for ranks"
        evidence.at_line(site, clue, reason * (clue == "runs unevenly"), _ALIKE)
        if site in lost:
            evidence.at_line(site, "is missed")
        for guard in sources.guards(script, statement)[: clue == "runs unevenly"]:
            _parting(evidence, guard.site, others[0])


def _parting(evidence: Evidence, site: str, rank: int) -> None:
    """The loop or the test around an uneven line, unless that is itself only reached unevenly."""
    sources = evidence.walk.sources
    if not (is_test(site) and sources.is_uneven(site)):
        evidence.at_line(site, "parts the ways", "the ranks go other ways than one rank does")
        for turn in sources.ranks[rank].by_site.get(site, ())[:_MOST_TURNS]:
            feed(evidence, turn, rank, "the test", "a test")


def _one_ranks_lines(walk: Walk, spot: Spot) -> set[str]:
    """The last few on the one rank's way to this tensor."""
    twin, found = walk.match(spot).other, set()
    made = walk.one.maker(twin, 0) if twin and twin.side == "inputs" else twin
    for _ in range(_NEAR):
        if made and (line := walk.sources.one.of(made.node.call)):
            found.add(line.site)
        made = made and walk.one.maker(Slot(made.node, "inputs", 0), 0)
    return found


def scalings(evidence: Evidence, cause: Cause) -> None:
    """A wrong factor may come of any number that the loss or its gradient is scaled by."""
    walk, spot = evidence.walk, cause.spot
    chain, scale = cause.chain, walk.relation(cause.chain[-1]).scale
    if (spot.is_input or walk.is_gradient(spot)) and (loss := walk.loss_before(spot)):
        way = walk.kept_form(loss) if walk.grade(loss) == Grade.SHARE else [loss]
        evidence.at_call(loss, "is the loss", "this loss decides how large the gradients are")
        evidence.at_call(way[0], "starts the loss")
        feed_call(evidence, loss, "the loss", is_main=loss.scales or not loss.call.stack[1:])
        if "a sum of means" in evidence.facts or spot.is_derived:
            starts = (x for x in walk.sources.ranks[spot.rank].before(spot.call.statement or 0))
            for start in [x for x in starts if "backward" in x.words][:1]:
                evidence.at_line(start.site, "starts the backward pass")
        for divisor in (x for y in way[-4:] for x in walk.inputs(y)[1:2] if x.size == 1):
            for made in walk.delivery(divisor, 2):
                evidence.at_call(made, "scales the loss")
        chain = [*way[-_NEAR:], *chain]
    elif not spot.is_input and spot.call.inputs:
        chain = [*walk.delivery(Spot.taken(spot.node, spot.rank), 4), *chain]
    for x in (x for x in chain if x.scales):
        if (effect := _effect(walk, x)) == 1:
            is_idle = x.is_copy and x in cause.path
            (evidence.single_out if is_idle else evidence.at_call)(x, "scales as on one rank")
        else:
            is_along = (effect > 1) == (scale > 1)
            evidence.facts.add("a scaling adds to it" if is_along else "a scaling lessens it")
            evidence.at_call(x, "adds to the factor" if is_along else "lessens the factor")
            feed_call(evidence, x, "a factor")


def _effect(walk: Walk, spot: Spot) -> float:
    """By how much more the ranks multiply here than one rank does."""
    alone = walk.one.by_key.get(spot.node.key, ())
    own = _gain(walk.many, spot.node, spot.rank)
    ratio = own / (_gain(walk.one, alone[0], 0) if alone else 1)
    return ratio if walk.changed_settings(spot) or not alone else 1


def _gain(run: Run, node: Node, rank: int) -> float:
    slots = Slot(node, "inputs", 0), Slot(node, "outputs", 0)
    before, after = (energy(x.get(rank, x.get(-1, np.ones(1)))) for x in map(run.parts, slots))
    return after / before if before and after else 1
