"""Clues from plain data: the statements that gave a line its numbers, lists and conditions."""

import itertools
import re
from collections.abc import Iterator, Set

from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.helpers import returns_right
from refflow.debug.blame.variables import OFF, Reading, relations_of
from refflow.debug.records import Statement
from refflow.debug.relations import Grade
from refflow.debug.syntax import is_loop, is_test, text_at
from refflow.debug.walk import Spot, Walk

_MOST_STATEMENTS = 100
_PRIVATE = ("0 or 1", "a size", "the world size", "the rank", "a flag")
_OPAQUE = ("a container", "an object", "the rank's object", "bounds", "a flag")
_GENERATOR = re.compile(r"rng|random|gen", re.I)
_MEASURING = re.compile(r"\blen\(|\.shape|\.size\(|numel")
_DRAWING = re.compile(r"\brandom\.(?!default_rng|RandomState|Random\b|seed)\w+\(")


def feed_call(evidence: Evidence, spot: Spot, role: str, is_main: bool = True) -> None:
    walk = evidence.walk
    # Otherwise the statement under way is only a distant caller of a library.
    if walk.sources.ranks[spot.rank].follows(spot.site):
        lengths = set(map(len, walk.relation(spot).rows)) or walk.piece_lengths
        use = "arithmetic" if spot.scales else "data" if spot.call.way == "host" else "a call"
        feed(evidence, walk.statement(spot), spot.rank, role, use * is_main, lengths)
    if "random" in spot.call.traits and is_main:
        seed = _seed(evidence, spot.call.statement or 0, "manual_seed")
        if seed and not evidence.facts & {"others are put right", "reduced in vain"}:
            evidence.at_line(seed, "starts an error")


def feed(
    evidence: Evidence,
    start: Statement | None,
    rank: int,
    role: str,
    use: str = "arithmetic",
    lengths: Set[int] = frozenset(),
) -> None:
    """Marks where the statement's wrong values began and, if it has a `use`, all its sources."""
    if start is None:
        return
    walk = evidence.walk
    readings = [Reading(walk, start, rank, x, lengths) for x in start.reads]
    origins = list(_origins(evidence, readings, use == "data", {start}))
    if use == "arithmetic" and role != "the optimizer" and not origins:
        origins = list(filter(_is_unwitting, readings))
    for origin in origins:
        _origin(evidence, origin, role if use else "a call nearby")
    if origins:
        evidence.at_line(start.site, "is misled" if use else "may be misled")
    if not use:
        return
    for test in [x for x in walk.guards(start, rank)[:1] if is_test(x.site)]:
        evidence.at_line(test.site, f"guards {role}", "this decides whether that runs")
        readings += [Reading(walk, test, rank, name) for name in test.reads]
    _sources(evidence, readings, role)
    if origins:
        evidence.facts.add("a wrong value")
    else:
        _private(evidence, readings, use, {start.site})


def _origins(
    evidence: Evidence, readings: list[Reading], is_data: bool, seen: set[Statement]
) -> Iterator[Reading]:
    """A value goes wrong at the line that reads nothing wrong."""
    for reading in readings:
        giver, look = reading.giver, reading.look
        if not giver or giver in seen or len(seen) > _MOST_STATEMENTS or look not in OFF + _OPAQUE:
            continue
        seen.add(giver)
        is_drawn = is_data or any(
            x.look == "the rank's object" and x.giver and _GENERATOR.search(text_at(x.giver.site))
            for x in reading.sources
        )
        if earlier := list(_origins(evidence, reading.sources, is_drawn, seen)):
            evidence.at_line(giver.site, "relays an error")
            yield from earlier
        elif look in OFF or (is_data and look == "the rank's object" and not giver.asks):
            yield reading


def _is_unwitting(reading: Reading) -> bool:
    """Whether a rank's share of a count is taken for one sum alone, under a name for the whole."""
    is_own = reading.giver is not None and not reading.is_argument and not reading.other_readers
    return is_own and reading.look == "a size" and not reading.name.isupper()


def _origin(evidence: Evidence, reading: Reading, role: str) -> None:
    walk, giver = evidence.walk, reading.giver
    assert giver is not None
    for source in (x for x in reading.sources if x.look not in ("the same", "a tensor")):
        evidence.at_line(giver.site, f"reads {source.look}")
    site, caller = walk.sources.ranks[reading.rank].place(giver)
    sizes = (x.giver for x in reading.sources if x.is_argument and x.look == "a size")
    measurer = next((x.site for x in sizes if x and _MEASURING.search(text_at(x.site))), None)
    seed = _seed(evidence, giver.number, "random.seed") if _DRAWING.search(text_at(site)) else None
    if other := seed or measurer or (returns_right(walk, site, caller, reading.rank) and caller):
        evidence.at_line(site, "helps an error")
        site = other
    weight = "may start an error" if role == "a call nearby" else "starts an error"
    for clue in (weight, f"misleads {role}", f"starts {reading.look}"):
        evidence.at_line(site, clue, str(reading))
    if _serves_well(reading):
        evidence.at_line(site, "serves another line well")


def _private(evidence: Evidence, readings: list[Reading], use: str, seen: set[str]) -> bool:
    """A variable with one use is a part of that line, written apart. Marks the deepest such."""
    has_found = False
    for reading in readings:
        giver, look = reading.giver, reading.look
        if not giver or giver.site in seen or giver.asks or is_loop(giver.site):
            continue
        if _is_stuck(reading) and "one piece for all" in evidence.facts:
            evidence.at_line(giver.site, "is 0 on every rank", str(reading))
        is_choice = look in _PRIVATE or bool(re.search("sbp|layout", reading.name))
        if is_choice and not (reading.other_readers or reading.name.isupper()):
            seen.add(giver.site)
            if not (_private(evidence, reading.sources, use, seen) or reading.is_argument):
                evidence.at_line(giver.site, "is the root of a line")
                evidence.at_line(giver.site, f"has one use, in {use}")
            has_found |= not reading.is_argument
    return has_found


def _is_stuck(reading: Reading) -> bool:
    """Whether it may be an offset that no rank moves."""
    is_named = not (reading.is_argument or reading.name.isupper())
    is_computed = all(isinstance(x.content, int) for x in reading.sources)
    return reading.look == "0 or 1" and reading.content == 0 and is_named and is_computed


def _sources(evidence: Evidence, readings: list[Reading], role: str) -> None:
    """Any of them may be the one that should have differed, or that should not have."""
    seen = {x.reader for x in readings}
    for reading in itertools.islice(waiting := list(readings), _MOST_STATEMENTS):
        giver, look = reading.giver, reading.look
        if look not in ("the same", "an object", "a tensor"):
            evidence.at_line(reading.reader.site, f"reads {look}")
        if giver and giver not in seen and _is_followed(reading):
            seen.add(giver)
            reason = str(reading) if look in ("a size", "a flag", "0 or 1") else ""
            evidence.at_line(giver.site, f"feeds {role}", reason)
            evidence.at_line(giver.site, f"{'passes' if reading.is_argument else 'gives'} {look}")
            waiting += reading.sources * (look not in ("the same", "0 or 1"))


def _is_followed(reading: Reading) -> bool:
    """What is plain to see is left out: the rank, the world size and the program's constants."""
    if reading.look in ("the same", "0 or 1"):
        return not reading.name.isupper()
    return reading.look != "a tensor" and not (reading.giver and reading.giver.asks)


def _serves_well(reading: Reading) -> bool:
    """Whether another line cuts right pieces by it."""
    walk, rank, others = reading.walk, reading.rank, reading.other_readers
    is_number = isinstance(reading.content, int) and not reading.is_argument
    return is_number and any(_cuts_right(walk, x, rank) for x in others[:4])


def _cuts_right(walk: Walk, statement: Statement, rank: int) -> bool:
    relations = relations_of(walk, statement, rank)
    return all(x.grade == Grade.EXACT for x in relations) and any(x.is_split for x in relations)


def _seed(evidence: Evidence, until: int, call: str) -> str | None:
    """The line of the last seed before a draw, if the ranks do not all take it alike."""
    sources = evidence.walk.sources
    seed = next((x for x in sources.ranks[0].before(until) if call in text_at(x.site)), None)
    if seed is None:
        return None
    reason = "after this seed, the ranks draw other numbers than one rank does"
    is_uneven = "rank" in text_at(seed.site) or sources.is_uneven(seed.site)
    evidence.at_line(seed.site, "seeds", reason * is_uneven)
    feed(evidence, seed, 0, "the seed")
    return seed.site if is_uneven else None
