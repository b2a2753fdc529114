"""Ranks the suspect lines, by a weight for each clue and for its meeting with a fact.

The weights are a conditional logit, which `benchmarks/debug_ranking.py` fits to known mistakes.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Set
from functools import cache
from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights.tsv")
Term = tuple[str, ...]


def terms(clues: Set[str], facts: Set[str]) -> Iterator[Term]:
    """A line's clues, alone and with each fact of the fault."""
    yield from ((x,) for x in clues)
    yield from itertools.product(clues, (f"if {x}" for x in facts))


@cache
def _weights() -> dict[Term, float]:
    rows = (line.split("\t") for line in WEIGHTS.read_text().splitlines())
    return {tuple(term): float(weight) for weight, *term in rows}


def ranked(clues: Mapping[str, Set[str]], facts: Set[str]) -> dict[str, float]:
    """Each line's chance of being the one to change, the likeliest first."""
    weights = _weights()
    odds = {
        site: math.exp(math.fsum(weights.get(x, 0) for x in terms(own, facts)))
        for site, own in clues.items()
    }
    total = sum(odds.values())
    return {site: odds[site] / total for site in sorted(odds, key=lambda x: -odds[x])}
