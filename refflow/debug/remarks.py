"""What a report says of a fault: the likeliest line, what was measured, and other suspects."""

from collections.abc import Iterator
from typing import NamedTuple

from refflow.debug.blame import Blame
from refflow.debug.blame.evidence import Reason
from refflow.debug.blame.helpers import chosen_at
from refflow.debug.blame.patterns import plainly
from refflow.debug.causes import Cause
from refflow.debug.relations import Grade
from refflow.debug.syntax import statement_site, text_at
from refflow.debug.walk import Spot, Walk
from refflow.debug.wording import by_rank, difference_text, number_text

_MOST_SUSPECTS, _LEAST_CHANCE = 4, 0.02


class Remark(NamedTuple):
    site: str
    text: str


def quoted(site: str) -> str:
    return f"> {text}" if (text := text_at(site)) else ""


def remarks_on(found: Blame, cause: Cause | None, opening: str) -> list[Remark]:
    walk, pattern, reasons = found.evidence.walk, found.pattern, found.evidence.reasons
    first, *others = list(found.chances)[:_MOST_SUSPECTS] or [""]
    reason = reasons.get(first, Reason(""))
    texts = [f"{opening}: {pattern.problem}", quoted(first), reason.text, *pattern.details]
    texts += _measurements(walk, cause.spot) if cause else []
    remarks = [Remark(first, x) for x in (*texts, f"remedy: {reason.remedy or pattern.remedy}")]
    measured = dict(_measured(walk, cause, pattern.problem)) if cause else {}
    measured |= {x: y for x, y in list(found.evidence.mentions.items())[:2] if x not in measured}
    others = [x for x in others if found.chances[x] >= _LEAST_CHANCE]
    for site in (x for x in dict.fromkeys([*others, *measured]) if x != first):
        why = measured.get(site) or reasons.get(site, Reason("")).text
        text = ": ".join(filter(None, ["or else this line" * (site in others), why]))
        remarks += [Remark(site, text), Remark(site, quoted(site))]
    callers = (
        cause.spot.call.stack[1:3] if cause and "wrapper" not in cause.spot.call.traits else ()
    )
    named = {x.site for x in remarks}
    remarks += [Remark(x, "called from here") for x in callers if x not in named]
    return [x for x in remarks if x.text]


def _measured(walk: Walk, cause: Cause, problem: str) -> Iterator[Remark]:
    """Whichever line is to blame, these two are certain."""
    is_off = walk.grade(cause.spot) > Grade.SHARE
    start = "the runs first part here" if is_off else "it begins here"
    for spot, text in ((cause.user, "it is first used here"), (cause.spot, start)):
        if spot and "wrapper" not in spot.call.traits:
            site, state = statement_site(chosen_at(walk, spot)), plainly(walk, spot)
            yield Remark(site, text if problem.startswith(state) else f"{text}: {state}")


def _measurements(walk: Walk, spot: Spot) -> list[str]:
    """The settings of its call that differ, and the element that is furthest off."""
    texts, settings = [], {} if "random" in spot.call.traits else walk.changed_settings(spot)
    for name, wanted in list(settings.items())[:2]:
        own = by_rank([number_text(x.settings.get(name)) for x in spot.node.calls.values()])
        texts.append(f"{spot.call.name}'s {name} is {own}, and {number_text(wanted)} on one rank")
    other = walk.match(spot).other
    return [*texts, difference_text(walk.many.parts(spot.slot), other and walk.one.whole(other))]
