"""What a report says, and what can be told of a tensor: where it was cut, scaled or passed on."""

from dataclasses import dataclass, field
from typing import NamedTuple

from refflow.debug.alignment import Alignment
from refflow.debug.causes import Cause, Spot, Walk
from refflow.debug.relations import Grade
from refflow.debug.runs import Node, Slot
from refflow.debug.sources import Lead, Sources, is_wrapper
from refflow.debug.wording import difference_text, relation_text, shape_text

_MOST_LEADS = 4


class Remark(NamedTuple):
    site: str
    text: str


@dataclass
class Diagnosis:
    site: str
    problem: str
    remedy: str
    details: list[str] = field(default_factory=list)
    related: list[Remark] = field(default_factory=list)
    is_certain: bool = True
    """It is not if the two runs were given different work, so that they could not agree."""

    def move_to(self, site: str, problem: str) -> None:
        """Another line is likelier to be the one to change."""
        if site != self.site:
            self.related.insert(0, Remark(self.site, self.problem))
            self.site, self.problem = site, problem


def title(node: Node) -> str:
    call = node.call
    if (
        call.phase == "backward"
        and call.subject not in ("", "accumulate_grad")
        and len(call.stack) == 1
    ):
        return f"the gradient of {call.subject}"
    return "the data" if call.way == "host" else call.name


def with_leads(found: Diagnosis, leads: list[Lead], problem: str) -> Diagnosis:
    """Blames the statement that most likely chose the number, if one stands out."""
    for lead in leads[:_MOST_LEADS]:
        if lead is leads[0] and lead.weight > 2 and lead.site != found.site:
            found.move_to(lead.site, problem)
            found.details.insert(0, lead.values)
        elif lead.site != found.site:
            found.related.append(
                Remark(lead.site, f"it depends on this line{': ' * bool(lead.values)}{lead.values}")
            )
    return found


class Evidence:
    def __init__(self, alignment: Alignment, sources: Sources, walk: Walk) -> None:
        self._alignment, self._sources, self._walk = alignment, sources, walk
        self._one, self._many = alignment.one, alignment.many

    def state(self, spot: Spot) -> str:
        return relation_text(self._walk.match(spot).relation)

    def difference(self, spot: Spot) -> str:
        other = self._walk.match(spot).other
        return difference_text(self._many.parts(spot.slot), other and self._one.whole(other))

    def leads(self, spot: Spot) -> list[Lead]:
        is_same = len(set(spot.slot.content)) == 1 and len(spot.node.calls) > 1
        is_same &= (
            self._walk.match(spot).relation.form != "equal" and "update" not in spot.call.traits
        )
        start = self._sources.statement(spot.node, spot.rank)
        return self._sources.leads(spot.rank, start, is_same, "update" in spot.call.traits)

    def splits(self, spot: Spot) -> list[Remark]:
        """Where each input that is in pieces became so."""
        found = []
        for x in self._walk.inputs(spot):
            match = self._walk.match(x)
            if match.grade == Grade.EXACT and match.relation.form != "equal":
                first = self._walk.cut(x)
                shape = shape_text(x.slot.operands[x.rank].shape)
                text = f"its input {shape} is {relation_text(match.relation)}, from here on"
                found += [Remark(site, text) for site in first.node.key.stack[:2]]
                if leads := self.leads(first):
                    found.append(Remark(leads[0].site, "this line chooses those pieces"))
        return found

    def handovers(self, chain: list[Spot]) -> list[str]:
        """The lines at which a reduction could stand, and the tensor only passes."""
        found = []
        for spot in chain:
            if spot.slot.side == "outputs":
                given = [x.pieces for x in spot.call.inputs]
                if given == [spot.call.outputs[0].pieces] and spot.call.way is None:
                    is_written = spot.call.phase != "backward" or len(spot.call.stack) > 1
                    found += [spot.node.site] * is_written
                found += self._sources.handovers(spot.node, spot.rank)
        return list(dict.fromkeys(found))

    def settings(self, spot: Spot) -> list[str]:
        twins = self._one.by_key.get(spot.node.key, [])
        texts = []
        for name in self._walk.changed_settings(spot)[:2]:
            wanted = twins[min(spot.node.turn, len(twins) - 1)].call.settings[name]
            own = [_number(call.settings.get(name)) for call in spot.node.calls.values()]
            listed = (
                f"{own[0]} on every rank" if len(set(own)) == 1 else f"{', '.join(own[:4])} by rank"
            )
            texts.append(
                f"{spot.call.name}'s {name} is {listed}, and {_number(wanted)} on one rank"
            )
        return texts

    @staticmethod
    def joining(cause: Cause, spot: Spot, calls: int = 16) -> str | None:
        """The line, in the function that made a tensor, from which the ranks next join it."""
        outer = spot.node.key.stack[1:]
        for later in cause.path[:calls]:
            if later.call.way in ("collective", "to_global"):
                stack = later.call.stack
                return next((x for at, x in enumerate(stack) if stack[at + 1 :] == outer), None)
        return None

    def onward(self, cause: Cause) -> list[Remark]:
        """Work on local indices has no counterpart until the ranks' results are joined."""
        for at, spot in enumerate(cause.path[:16] if not cause.spot.slot.is_float else ()):
            if spot.call.way in ("collective", "to_global") and spot.call.phase == "forward":
                text = "it passes through here, and is still off when the ranks join their results"
                sites = dict.fromkeys(
                    [*(x.node.site for x in cause.path[:at]), *spot.call.stack[:3]]
                )
                return [Remark(site, text) for site in sites if not is_wrapper(site)][-6:]
        return []

    def is_weight(self, spot: Spot) -> bool:
        other = self._walk.match(spot).other
        weights = (Slot(node, "inputs", 0).content for node in self._one.updates())
        return other is not None and other.content in weights

    def has_larger_batch(self, spot: Spot) -> bool:
        """Each rank has as many samples as the one rank has, and the model is replicated."""
        other = self._walk.match(spot).other
        if other is None or self.is_weight(spot) or len(set(spot.slot.content)) == 1:
            return False
        shapes = [
            {x.call.inputs[0].shape for x in run.updates()} for run in (self._one, self._many)
        ]
        is_joined = any(node.call.way in ("collective", "to_global") for node in self._many.nodes)
        return (
            is_joined and shapes[0] == shapes[1] and other.operand.shape == spot.slot.operand.shape
        )

    def normaliser(self, spot: Spot) -> str | None:
        """The line that last scaled each rank's share: of a gradient, that is the loss's."""
        if spot.call.phase == "backward" or self._is_gradient(spot):
            loss = self._walk.loss_before(spot)
            return loss and loss.node.site
        inputs = self._walk.inputs(spot)
        return self._walk.share_chain(inputs[0])[-1].node.site if inputs else None

    def _is_gradient(self, spot: Spot) -> bool:
        inputs = self._walk.inputs(spot)
        return bool(inputs) and self._walk.share_chain(inputs[0])[0].call.phase == "backward"

    def last_reduction(self, use: Spot) -> list[Remark]:
        spot = self._walk.maker(use)
        for _ in range(8):
            if spot is None or not (inputs := self._walk.inputs(spot)):
                break
            if spot.call.way == "collective" and "wrapper" not in spot.call.traits:
                found = [
                    Remark(site, "it was already reduced here") for site in spot.call.stack[:2]
                ]
                if self._walk.match(inputs[0]).relation.form == "sum":
                    text = "each rank's share is scaled here, to a summand"
                    found.insert(0, Remark(self.normaliser(spot) or "", text))
                return found
            spot = self._walk.maker(inputs[0])
        return []


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
