"""Clues from tensors: the lines before, at and after the call at which the runs part."""

import itertools
import math
from collections.abc import Iterable, Iterator

from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.helpers import chosen_at
from refflow.debug.blame.slices import feed_call
from refflow.debug.causes import Cause
from refflow.debug.records import Items
from refflow.debug.relations import Grade, Relation
from refflow.debug.sources import last_name
from refflow.debug.syntax import function_at, text_at
from refflow.debug.walk import Spot, Walk
from refflow.debug.wording import relation_text, shape_text

_NEAR, _MOST_BEHIND = 12, 24
_MISFITS = ("ill matched", "other rows", "pieces on the wrong ranks")


def follow_trail(evidence: Evidence, cause: Cause) -> None:
    walk, start, user = evidence.walk, cause.spot, cause.user
    _anchor(evidence, cause, start, "the start")
    if user and user.node is not start.node:
        _anchor(evidence, cause, user, "the use")
    is_open = user is not None or walk.grade(start) < Grade.LOST  # it can still be put right
    _along(evidence, [start, *cause.path], "on the way" if is_open else "after the start")
    if user:
        _along(evidence, [user, *cause.sequel[:_NEAR]], "after the use")
    _handovers(evidence, cause.chain if is_open else cause.chain[:_NEAR], "hands on")


def _anchor(evidence: Evidence, cause: Cause, spot: Spot, role: str) -> None:
    if "wrapper" in spot.call.traits:
        return
    _note(evidence, spot, f"{role}, derived" if spot.is_derived else role)
    if not spot.is_derived:
        feed_call(evidence, spot, role)
        evidence.around_call(spot, role)
        _takers(evidence, spot)
    _kept_padding(evidence, spot)
    if not spot.is_derived or spot is cause.user:
        _behind(evidence, spot, role, shunned=set(cause.chain) - {spot})
    elif cause.kind == "local":  # autodiff is right, so look at what the program gave it
        way = (x for use in evidence.walk.inputs(spot) for x in evidence.walk.delivery(use))
        _handovers(evidence, [x for x in way if x.call.phase == "backward"], "hands on")


def _note(evidence: Evidence, spot: Spot, role: str) -> str:
    """The line's role, and what its call does to the relation between the runs."""
    walk = evidence.walk
    site = evidence.at_call(spot, role)
    if not (spot.is_input or spot.is_derived):
        after = _kind(walk.relation(spot))
        if after not in {_kind(walk.relation(x)) for x in walk.inputs(spot)}:
            evidence.at_line(site, f"makes {after}")
    return site


def _takers(evidence: Evidence, spot: Spot) -> None:
    """A line that lists all the pieces of a tensor does no harm, until another takes one."""
    script, statement = evidence.walk.sources.ranks[spot.rank], evidence.walk.statement(spot)
    given = statement.gives.items() if statement and spot.call.settings else ()
    for name in (x for x, content in given if isinstance(content, Items)):
        for site in (x for x in script.readers[spot.site, last_name(name)] if "rank" in text_at(x)):
            evidence.single_out_line(site, "takes from a list")
            evidence.at_line(spot.site, "only lists")


def _kept_padding(evidence: Evidence, spot: Spot) -> None:
    """An input is longer than on one rank, and a cut just before could have seen to that."""
    walk = evidence.walk
    for use in [] if spot.is_input else walk.inputs(spot):
        (relation, other), made = walk.match(use), walk.maker(use)
        if made and relation.is_whole and other and use.size > math.prod(other.operand.shape):
            evidence.facts.add("padding")
            is_cut = [math.prod(x.shape) >= use.size for x in made.call.inputs] == [True]
            if is_cut and walk.changed_settings(made):
                evidence.single_out(made, "keeps padding", "this keeps padding", "cut it off here")
                feed_call(evidence, made, "the padding")


def _kind(relation: Relation) -> str:
    if relation.order == "same" or relation.form == "drift":
        return "one piece for all" if relation.order else "drift"
    if relation.grade > Grade.SHARE:
        is_scaled = relation.scale != 1
        return "a loss" if relation.grade == Grade.LOST else "a factor" if is_scaled else "disorder"
    if relation.form == "pieces":
        return "shuffled pieces" if relation.order else "pieces"
    return {"equal": "a whole", "elements": "loose pieces"}.get(relation.form, "a share")


def _ends(chain: list[Spot]) -> list[Spot]:
    return list(dict.fromkeys(chain[:_NEAR] + chain[-_NEAR:]))


def _along(evidence: Evidence, chain: list[Spot], role: str) -> None:
    walk, first = evidence.walk, chosen_at(evidence.walk, chain[0])
    later = [x for x in chain[1:] if "wrapper" not in x.call.traits and not x.is_input]
    own = [x for x in later if not x.is_derived and x.call.phase != "update"]
    near = _ends(own) if role == "on the way" else own[:_NEAR]
    sites = [x for x in dict.fromkeys(_note(evidence, y, role) for y in near) if x != first]
    for site in sites[:1]:
        evidence.at_line(site, f"first {role}")
    for site in sites[-1:] * (role == "on the way"):
        evidence.at_line(site, f"last {role}")
    for spot in itertools.islice((x for x in later if x.is_derived and x.site != chain[0].site), 1):
        evidence.at_call(spot, f"derived {role}")
    for spot in [x for x in near if x.joins][:1]:
        evidence.at_call(spot, f"joins {role}")
        evidence.around_call(spot, "the next join")
    for spot in near[:4] + [x for x in near[4:] if x.scales]:
        if spot.scales or walk.changed_settings(spot):
            is_factor = spot.scales and role == "on the way" and chain[0].slot.is_float
            feed_call(evidence, spot, "a later call", is_main=is_factor and spot.is_copy)


def _behind(evidence: Evidence, end: Spot, role: str, shunned: set[Spot]) -> None:
    """The lines that made its inputs, by how many lines away they are."""
    walk = evidence.walk
    inputs = [] if end.is_input else walk.inputs(end)
    uses = [x for x in inputs if shunned.isdisjoint((x, walk.maker(x)))] + [end] * end.is_input
    for made, lines in itertools.islice(_ancestors(walk, end, uses), _MOST_BEHIND):
        if lines and not made.is_derived and "wrapper" not in made.call.traits:
            _note(evidence, made, f"{('just', 'shortly', 'long')[min(lines, 3) - 1]} before {role}")
        if lines and _is_first_piece(walk, made):
            reason = "every rank takes the same piece here"
            evidence.single_out(
                made, "takes one piece for all", reason, "take the rank's own piece"
            )
        if lines < 3 and not made.is_derived and (made.call.settings or not made.call.inputs):
            feed_call(evidence, made, "an earlier call", is_main=not lines and made.scales)
    for use in uses:
        _handovers(evidence, walk.delivery(use, 3), "delivers")
        relation = walk.relation(use)
        if relation.is_split and relation.grade == Grade.EXACT:
            shape = shape_text(use.slot.operands[use.rank].shape)
            cut = cut_of(walk, use)
            reason = f"an input {shape} is {relation_text(relation)}, from here on"
            is_apart = chosen_at(walk, cut) != chosen_at(walk, end)
            evidence.at_call(cut, f"cuts {_kind(relation)}", reason * is_apart)
            feed_call(evidence, cut, "a cut", is_main=not evidence.facts.isdisjoint(_MISFITS))


def _is_first_piece(walk: Walk, result: Spot) -> bool:
    """Whether all ranks cut the same part out of a tensor, of which one rank takes more."""
    twin, inputs = walk.alignment.twin_slot(result.slot), result.call.inputs
    if twin is None or len(inputs) != 1 or result.is_derived or result.slot.operand.layout:
        return False
    is_alike = len(set(result.slot.content)) == 1 < len(result.node.calls)
    is_part = result.size < math.prod(twin.operand.shape) == math.prod(inputs[0].shape)
    return is_alike and is_part and walk.grade(result) == Grade.LOST


def _ancestors(walk: Walk, end: Spot, uses: Iterable[Spot]) -> Iterator[tuple[Spot, int]]:
    waiting, seen = [(x, end, 0) for x in uses], {end.node}
    for use, user, lines in waiting:
        if (made := walk.maker(use)) and made.node not in seen and made.call.phase != "update":
            seen.add(made.node)
            lines += chosen_at(walk, made) != chosen_at(walk, user)
            yield made, lines
            waiting += [(x, made, lines) for x in walk.inputs(made)]


def cut_of(walk: Walk, use: Spot) -> Spot:
    """The call that made pieces of a whole, before any that only copied or reshaped them."""
    first = walk.kept_form(use)[0]
    while made := walk.maker(first):
        inputs = made.call.inputs
        if [math.prod(x.shape) for x in inputs] != [made.size] or made.call.way:
            return made
        first = Spot.taken(made.node, made.rank)
    return first


def _handovers(evidence: Evidence, chain: list[Spot], role: str) -> None:
    """The lines that pass these results on as they are, where a step could have been taken."""
    walk, sites = evidence.walk, {}
    for spot in (x for x in _ends(chain) if not x.is_input and "wrapper" not in x.call.traits):
        own = [spot.site] * (spot.is_copy and not spot.is_derived)
        for site in own + [x.site for x in walk.sources.handovers(spot.node, spot.rank)]:
            if site not in own or _only_copies(walk, spot):
                relation = walk.relation(spot)
                sites[site] = "" if relation.is_whole else relation_text(relation)
    backwards = [x for x in sites if (y := function_at(x)) and y.name == "backward"]
    is_due = "of share" in evidence.facts or {"of local", "derived"} <= evidence.facts
    if is_due and role == "hands on" and "at hand" not in evidence.facts:
        for site in [x for x in backwards if function_at(x) is function_at(backwards[0])][-1:]:
            evidence.single_out_line(site, "hands on a gradient")
    for site, state in sites.items():
        evidence.at_line(site, role, f"what this line passes on is {state}" * bool(state))
    for site, end in zip([*sites][:1] + [*sites][-1:], ("first", "last"), strict=False):
        evidence.at_line(site, f"{role} {end}")


def _only_copies(walk: Walk, spot: Spot) -> bool:
    statement = walk.statement(spot)
    return statement is not None and len(walk.sources.nodes(statement, spot.rank)) == 1
