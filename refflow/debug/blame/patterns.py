"""Names the pattern of a fault, with its usual remedy and the calls that make it up."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass, field

from refflow.core.sharding import B, P
from refflow.debug.alignment import is_telling
from refflow.debug.blame.choices import deepest
from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.helpers import chosen_at
from refflow.debug.blame.slices import feed_call
from refflow.debug.blame.trail import cut_of
from refflow.debug.causes import Cause
from refflow.debug.relations import Grade
from refflow.debug.runs import Key, Node, Slot
from refflow.debug.syntax import text_at
from refflow.debug.walk import Spot, Walk
from refflow.debug.wording import factor_text, relation_text, shape_text
from refflow.explain.facts import sbp_text

_NEAR = 8
"""Calls this close to one another belong to one step of the program's reasoning."""
_PACKING = re.compile(r"^(?!.*placement\().*(rank\b|world|concatenate|cat\()")
_ONCE = "give the ranks pieces that make up the one-rank tensor once"
_COUNT = "add up sums, and divide by the count over all ranks"
_REDUCTIONS = {
    "sum": "add up the ranks' values, as with all_reduce, before they are used",
    "mean": "average the ranks' values, as with all_reduce, before they are used",
    "extreme": "take the maximum or minimum over the ranks before it is used",
}
_HOLDINGS = {
    "equal": ("are identical copies of the whole", "declare them broadcast"),
    "sum": ("are summands", "declare them partial_sum"),
    "mean": (
        "are means over each rank's own share",
        "divide local sums by the global count, and declare those partial_sum",
    ),
}


@dataclass
class Pattern:
    name: str
    problem: str
    remedy: str
    details: list[str] = field(default_factory=list)
    is_certain: bool = True
    """It is not if the two runs were given different work, so that they could not agree."""


def title(node: Node) -> str:
    call = node.call
    is_derived = call.phase == "backward" and len(call.stack) == 1
    if is_derived and call.subject not in ("", "accumulate_grad"):
        return f"the gradient of {call.subject}"
    return "the data" if call.way == "host" else call.name


def _state(walk: Walk, spot: Spot) -> str:
    return relation_text(walk.relation(spot))


def plainly(walk: Walk, spot: Spot) -> str:
    subject = title(spot.node)
    if spot.is_input:
        subject = f"an input of {subject}"
    elif not subject.startswith("the "):
        subject = f"the result of {subject}"
    return f"{subject} is {_state(walk, spot)}"


def pattern_of(evidence: Evidence, cause: Cause) -> Pattern:
    if cause.spot.call.way == "to_global" and cause.kind in ("factor", "order", "local"):
        return _false_claim(evidence, cause.spot)
    return _BY_KIND[cause.kind](evidence, cause)


def _false_claim(evidence: Evidence, spot: Spot) -> Pattern:
    walk = evidence.walk
    layout, (local, *_) = spot.slot.operand.layout, walk.inputs(spot)
    assert layout is not None
    relation = walk.relation(local)
    fitting = f"split({relation.axis})" if relation.rows else "as what they are"
    has, remedy = _HOLDINGS.get(
        relation.form, (f"are {_state(walk, local)}", f"declare them {fitting}")
    )
    effect = f"the global tensor is {_state(walk, spot)}"
    if spot.call.phase == "backward" and P in layout.sbp:
        for x in (x for x in walk.delivery(local, 4) if x.call.way == "collective"):
            evidence.single_out(x, "sums copies", "to_local sums these anyway", "leave it out")
        problem = f"the ranks' gradients for a to_local {has}, but are added up: {effect}"
        remedy = "keep the tensor global, or divide what every rank computes by their number"
        return Pattern("a false grad_sbp", problem, remedy)
    effect = "only the first rank's is kept" if set(layout.sbp) == {B} else effect
    problem = f"the local tensors {has}, but are declared {sbp_text(layout.sbp)}: {effect}"
    if relation.rows and relation.axis in {x.axis for x in layout.sbp}:
        remedy = "give each rank the rows that the SBP gives to its place in the mesh"
        return Pattern("pieces on the wrong ranks", problem, remedy)
    return Pattern("a false sbp", problem, remedy)


def _ingredient(evidence: Evidence, cause: Cause) -> Pattern:
    walk, spot = evidence.walk, cause.spot
    other = walk.match(spot).other
    has_its_shape = other is not None and other.operand.shape == spot.slot.operand.shape
    if spot.call.phase == "update" and not spot.is_input and "clip" not in text_at(spot.site):
        problem = "the optimizer's settings are not those of the one-rank run"
        remedy = "the global batch is the same, so keep the rate and its schedule"
        return Pattern("the optimizer", problem, remedy)
    is_regrouped = any(walk.relation(x).is_split for x in walk.inputs(spot))
    if "random" in spot.call.traits and (is_regrouped or not has_its_shape):
        problem = f"{title(spot.node)} draws for each rank's own rows, not for the whole"
        remedy = "to compare the runs, turn it off or draw the whole and take a piece"
        return Pattern("other draws", problem, remedy, is_certain=False)
    if _is_weight(walk, cause):
        remedy = "start every rank from the same weights: seed alike, or broadcast them"
        return Pattern("other weights", plainly(walk, spot), remedy)
    if has_its_shape and _has_larger_batch(walk, spot):
        problem = (
            f"the two runs see different global batches: each of {len(spot.node.calls)} ranks "
            f"has its own {shape_text(spot.slot.operand.shape)}, as much as one rank has in all"
        )
        remedy = "divide the batch size by the number of ranks, and draw the same samples"
        return Pattern("other batches", problem, remedy, is_certain=False)
    if fused := _fused(evidence, spot):
        return fused
    if spot.call.inputs and not (spot.is_input or walk.relation(spot).order):
        remedy = "use the value that one rank uses, or this rank's own offset"
        return _edge(evidence, cause) or Pattern("a setting", plainly(walk, spot), remedy)
    details = ["so the two runs see different global batches, or other constants"]
    found = Pattern("other data", plainly(walk, spot), _ONCE, details * (spot.call.way == "host"))
    return _edge(evidence, cause) or found


def _is_weight(walk: Walk, cause: Cause) -> bool:
    weights = {Slot(node, "inputs", 0).content for node in walk.one.updates()}
    others = (walk.match(x).other for x in cause.chain[:5])
    return not walk.relation(cause.spot).order and any(x and x.content in weights for x in others)


def _has_larger_batch(walk: Walk, spot: Spot) -> bool:
    """Each rank has samples of its own, and no line gives it less than it gives one rank."""
    alone, own = (Counter[Key]() for _ in range(2))
    for sizes, run, at in ((alone, walk.one, 0), (own, walk.many, spot.rank)):
        for node in (x for x in run.nodes if at in x.calls and not x.calls[at].step):
            pieces = (y for x in node.calls[at].outputs for y in x.pieces.values())
            shapes = (x.shape for x in node.calls[at].outputs)
            is_float = any("f" in x.dtype for x in pieces)  # a sampler's indices do not count
            sizes[node.key] += is_float * sum(map(math.prod, shapes))
    return (
        len(set(spot.slot.content)) > 1
        and walk.relation(spot).form in ("drift", "none")
        and any(node.call.way in ("collective", "to_global") for node in walk.many.nodes)
        and not any(0 < own[key] < size for key, size in alone.items())
    )


def _edge(evidence: Evidence, cause: Cause) -> Pattern | None:
    """A constant fills up each piece, where only the first or the last has an edge."""
    walk = evidence.walk
    near = [*filter(None, map(walk.maker, walk.inputs(cause.spot)[:1])), *cause.chain[:2]]
    for spot in (x for x in near if not x.is_input):
        inputs = walk.inputs(spot)
        is_joining = sum(math.prod(x.shape) for x in spot.call.inputs) == spot.size
        constants = [x for x in inputs if not is_telling(list(walk.many.parts(x.slot).values()))]
        made = walk.maker(constants[0]) if constants else None
        if made and is_joining and any(len(set(x.slot.content)) > 1 for x in inputs):
            evidence.single_out(made, "fills an edge")
            problem = "every rank fills its edge with a constant, as if it had no neighbour"
            return Pattern("an edge", problem, "get the rows at the edge from the next rank")
    return None


def _swap(evidence: Evidence, cause: Cause) -> Pattern:
    """The input is right as what its maker gave, but the one rank has another tensor here."""
    walk, use = evidence.walk, cause.spot
    for x in [use, *walk.delivery(use, 4)]:
        if x.call.way in ("collective", "message") and "wrapper" not in x.call.traits:
            evidence.single_out(
                x, "exchanges", f"{x.call.name} delivers another tensor than one rank has"
            )
            feed_call(evidence, x, "an exchange")
    remedy = "take this rank's own piece or turn, and share what only one rank has made"
    return Pattern("another tensor", plainly(walk, use), remedy)


def _share(evidence: Evidence, cause: Cause) -> Pattern:
    walk, share, user = evidence.walk, cause.chain[-1], cause.user
    held = _state(walk, share)
    remedy = _REDUCTIONS.get(
        walk.relation(share).form, "gather the pieces, or reduce their results"
    )
    if walk.grade(share) == Grade.EXACT:
        return Pattern("one piece", f"this is only rank {share.rank}'s share: it is {held}", remedy)
    if user and share.size == user.size and (join := _reduction_after(walk, cause, user)):
        evidence.mention(join, "reduces too late", "the reduction is here")
        is_alone = len({x.slot for x in walk.inputs(user) if walk.grade(x) == Grade.SHARE}) < 2
        problem = f"{title(user.node)} comes before the reduction, while its input is {held}"
        found = Pattern(
            "too early" if is_alone else "a ratio of shares",
            problem,
            "reduce first, and apply this once",
        )
        for whole in [x for x in walk.inputs(user) if walk.relation(x).is_whole][:1]:
            found.name = "added by all"
            found.details.append("what every rank adds to its summand counts once for each rank")
            for made in walk.delivery(whole, 6):
                if made.joins and made.site == join.site:
                    is_alone = False
                    evidence.single_out(
                        made, "reduces twice", "this is added to, and reduced again"
                    )
                evidence.at_call(made, "makes the term")
        if is_alone and user.call.phase == "forward":
            evidence.single_out(user, "comes too early")
        return found
    if any(x.call.phase == "backward" for x in cause.chain):
        weights = {Spot.taken(x, share.rank).slot.content for x in walk.many.updates()}
        is_input = any(x.slot.content in weights for x in walk.inputs(cause.spot))
        problem = (
            f"{'an input' if is_input else 'a weight'}'s gradient is {held}, and is never reduced"
        )
        return Pattern(f"{'an input' if is_input else 'a weight'}'s share", problem, remedy)
    name = "a statistic" if len(cause.spot.call.inputs) == 1 else "a product"
    problem = f"the result of {title(cause.spot.node)} is {held}, and is used as if it were reduced"
    return Pattern(name, problem, remedy)


def _reduction_after(walk: Walk, cause: Cause, user: Spot) -> Spot | None:
    """The one that a share was on its way to."""
    for x in cause.sequel[:_NEAR] if "update" not in user.call.traits else ():
        if x.joins and x.size <= math.prod(x.call.inputs[0].shape):
            return x
        is_mixed = any(walk.relation(y).is_split for y in walk.inputs(x))
        if is_mixed or x.call.phase != user.call.phase or "update" in x.call.traits:
            break
    return None


def _factor(evidence: Evidence, cause: Cause) -> Pattern:
    walk, spot = evidence.walk, cause.spot
    scale = walk.relation(cause.chain[-1]).scale
    if copies := _sum_of_copies(walk, cause):
        evidence.single_out(copies, "sums copies")
        feed_call(evidence, copies, "an exchange")
        for x in walk.delivery(Spot.taken(copies.node, copies.rank), _NEAR):
            if x.joins:
                evidence.mention(x, "has summed before", "it was already reduced here")
        problem = f"{copies.call.name} adds up copies that are already whole, so the result is"
        return Pattern("a sum of copies", f"{problem} {factor_text(scale)}", "leave it out")
    if math.isnan(walk.relation(spot).scale):
        problem = "a mean of uneven means: each rank divides by its own count"
        return Pattern("uneven means", problem, _COUNT)
    if "wrapper" in spot.call.traits:
        problem = (
            "the ranks' losses sum to the one-rank loss, but DistributedDataParallel averages "
            f"their gradients, so every gradient is {factor_text(walk.relation(spot).scale)}"
        )
        return Pattern("averaged again", problem, "take the mean over the rank's own batch")
    if spot.call.way == "collective" and scale > 1:
        problem = (
            f"{spot.call.name} adds up the ranks' means, so the result is {factor_text(scale)}"
        )
        return Pattern("a sum of means", problem, "divide by the number of ranks")
    remedy = "divide by the global count once, and by the ranks only once"
    return Pattern("too large" if scale > 1 else "too small", plainly(walk, spot), remedy)


def _sum_of_copies(walk: Walk, cause: Cause) -> Spot | None:
    """It may be earlier in the backward pass, if what follows passes for a mean on the way."""
    spot = cause.spot
    results = walk.results(spot.rank, spot.call.step)
    earlier = [x for x in results if x.call.phase == "backward" and x.call.time < spot.call.time]
    for x in [*cause.chain, *earlier] if walk.relation(cause.chain[-1]).scale > 1 else ():
        if x.call.way == "collective" and "wrapper" not in x.call.traits:
            before, after = walk.relation(Spot.taken(x.node, x.rank)), walk.relation(x)
            if before.form == after.form == "equal" and after.scale > before.scale:
                return x
    return None


def _order(evidence: Evidence, cause: Cause) -> Pattern:
    walk, spot = evidence.walk, cause.spot
    remedy = "cut and join along the same dimension, and in the same order"
    if walk.grade(spot) == Grade.EXACT:
        problem = f"{plainly(walk, spot)}, unlike the tensor that it is used with"
        return Pattern("other rows", problem, remedy)
    name = "joined out of order" if spot.call.way == "collective" else "out of order"
    return Pattern(name, plainly(walk, spot), remedy)


def _local(evidence: Evidence, cause: Cause) -> Pattern:
    walk, spot, name = evidence.walk, cause.spot, title(cause.spot.node)
    if "per rank" in spot.call.traits:
        return _per_rank(evidence, spot)
    inputs = walk.inputs(spot)
    split = [x for x in inputs if walk.relation(x).is_split]
    is_apart = walk.alignment.twin(spot.node) is None and spot.node.key in walk.one.by_key
    is_own = len(inputs) > 1 and not spot.is_derived
    if combined := _combination(walk, cause):
        evidence.single_out(combined, "combines")
        problem = f"{title(combined.node)} does not make the whole of what the ranks gather"
        return Pattern("ill combined", problem, "add up sums, and take the best of the best")
    if spot.call.way == "collective" and split:
        problem = f"{name} mixes tensors that are {_state(walk, split[0])}"
        return Pattern("mixed", problem, "each rank has its own part, which needs no reduction")
    if scrambled := next(filter(None, (_scrambling(walk, x) for x in split if is_own)), None):
        evidence.single_out(scrambled, "scrambles")
        problem = f"{title(scrambled.node)} keeps the numbers of a piece, but not their places"
        return Pattern("scrambled", problem, "exchange the pieces, or transpose before a reshape")
    if len({x.slot for x in (inputs if is_apart else split)}) > 1:
        problem = f"the inputs of {name} are each right, but do not go together"
        found = Pattern(
            "ill matched", problem, "pair each piece, stage or micro-batch with its own"
        )
        for message in (
            y for x in inputs for y in walk.delivery(x)[-1:] if y.call.way == "message"
        ):
            evidence.at_call(message, "receives")
            for sent in walk.inputs(message):
                evidence.single_out(sent, "sends")
        if walk.alignment.twin(spot.node) and any(walk.relation(x).is_whole for x in inputs):
            found.name = "added by all"
            found.details.append("a whole tensor, such as a bias, counts in each rank's summand")
        return found
    if fused := _fused(evidence, spot):
        return fused
    if split and not walk.relation(spot).order:
        return _sees_a_piece(evidence, spot, split[0])
    return _edge(evidence, cause) or Pattern("unexplained", plainly(walk, spot), _ONCE)


def _per_rank(evidence: Evidence, spot: Spot) -> Pattern:
    walk, x, name = evidence.walk, spot.call.inputs[0], title(spot.node)
    earlier = walk.sources.ranks[spot.rank].before(spot.call.statement or 0)
    word = "".join(name.split("_")[:2])
    for made in (x for x in earlier if re.search(rf"nn\.\w*(?i:{word})", text_at(x.site))):
        evidence.at_line(made.site, "makes the module")
        evidence.at_line(made.site, "is singled out")
    if x.layout is None:
        problem = f"per-rank statistics: {name} sees only each rank's own {shape_text(x.shape)}"
        remedy = "synchronise the statistics, or normalise each sample by itself"
        return Pattern("per rank", problem, remedy)
    problem = (
        f"per-rank statistics: by design, {name} works on each rank's own piece of "
        f"{shape_text(x.shape)} {sbp_text(x.layout.sbp)}, not on the whole"
    )
    remedy = "make the input broadcast first, or synchronise the statistics"
    return Pattern("per rank", problem, remedy)


def _combination(walk: Walk, cause: Cause) -> Spot | None:
    """If the ranks gather what each has found: the call that should make the whole of that."""
    spot = cause.spot
    twin = walk.alignment.twin_slot(spot.slot)
    is_own = twin is not None and twin.operand.shape == spot.slot.operand.shape
    near = cause.chain[:3] if is_own else walk.delivery(Spot.taken(spot.node, spot.rank), 3)
    gather = next((x for x in near if x.gathers), None)
    if gather is None or not (is_own or gather.call.stack == spot.call.stack):
        return None
    later = [x for x in cause.path if x.call.time > gather.call.time and x.site != gather.site]
    return next((x for x in later if x.size < gather.size), None)


def _scrambling(walk: Walk, use: Spot) -> Spot | None:
    """The call since which the ranks' numbers are no longer rows or columns of the whole."""

    def is_loose(spot: Spot) -> bool:
        return walk.relation(spot).form == "elements" or not walk.alignment.twin(spot.node)

    way = walk.delivery(use, 12)
    loose = list(itertools.takewhile(is_loose, way))
    if walk.relation(use).form != "elements" or not loose:
        return None
    if way[-1].call.way == "collective":  # it stacks by rank, and what follows must sort that out
        later = [x for x in loose if x.call.stack[1:] != way[-1].call.stack[1:]]
        return later[-1] if later else None
    return loose[-1] if walk.relation(Spot.taken(loose[-1].node, use.rank)).rows else None


def _sees_a_piece(evidence: Evidence, spot: Spot, piece: Spot) -> Pattern:
    walk = evidence.walk
    problem = (
        f"{title(spot.node)} sees only each rank's own piece of a tensor that is "
        f"{_state(walk, piece)}, and its results do not make up the one-rank result"
    )
    if len({x.shape for x in piece.slot.operands.values()}) > 1 and spot.size == 1:
        details = ["the pieces are uneven, so a mean of their means is off"]
        return Pattern("uneven means", problem, _COUNT, details)
    return Pattern("one piece seen", problem, "apply it to the whole, or reduce its statistics")


def _fused(evidence: Evidence, spot: Spot) -> Pattern | None:
    """A product with a weight's pieces is here cut into several."""
    walk = evidence.walk
    way = (
        []
        if spot.is_input or len(spot.call.inputs) != 1
        else walk.delivery(Spot.taken(spot.node, spot.rank))
    )
    if not (
        way
        and walk.changed_settings(spot)
        and [x for x in walk.users(way[0]) if x.size < way[0].size][1:]
    ):
        return None
    product = next((x for x in way if len(x.call.inputs) > 1), None)
    weight = product and Spot(Slot(product.node, "inputs", 1), spot.rank)
    if (
        not weight
        or len(weight.slot.operand.shape) < 2
        or not (walk.relation(weight).is_split or weight.slot.operand.layout)
    ):
        return None
    data = [x for x in walk.delivery(weight) if x.call.way == "host"]
    cut = data[0] if data and weight.slot.operand.layout else cut_of(walk, weight)
    statement = walk.statement(cut) if cut.call.way == "host" else None
    packing = statement and deepest(
        walk, statement, cut.rank, lambda x: bool(_PACKING.search(text_at(x.site)))
    )
    if packing or not weight.slot.operand.layout:
        site = packing.site if packing else chosen_at(walk, cut)
        evidence.single_out_line(site, "cuts a fused weight")
    feed_call(evidence, cut, "a fused weight")
    problem = "a fused weight is cut so that its parts land on different ranks"
    return Pattern(
        "fused", problem, "split each part among the ranks, and fuse the rank's own pieces"
    )


_BY_KIND = {
    "ingredient": _ingredient,
    "swapped": _swap,
    "share": _share,
    "factor": _factor,
    "order": _order,
    "local": _local,
}
