"""Judges a variable of the program by what it holds on one rank and on each of several."""

import ast
import re
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from refflow.debug.records import Content, Held, Items, Statement, Stored
from refflow.debug.relations import Grade, Relation, relate
from refflow.debug.sources import is_other, last_name
from refflow.debug.syntax import own_nodes, syntax_at
from refflow.debug.walk import Spot, Walk
from refflow.debug.wording import by_rank, number_text, relation_text

Look = Literal[
    "a tensor",
    "an object",
    "a container",
    "the rank's object",  # one that was made from the rank or the world size, as a sampler is
    "0 or 1",  # as on one rank
    "the same",  # as on one rank
    "the rank",
    "the world size",
    "a local size",  # a rank's share of a count, under a name that says so
    "a size",  # the same under another name
    "a renamed size",
    "a padded size",
    "an offset",  # where the rank's piece begins or ends
    "a flag",  # true on some ranks
    "bounds",  # two numbers of the rank's own
    "pieces",
    "shuffled pieces",
    "other pieces",  # an array that does not make up the one rank's
    "another value",  # on every rank
    "stray values",  # each rank's own, by none of these rules
]
OFF: tuple[Look, ...] = ("other pieces", "another value", "stray values", "a renamed size")
_AWARE = re.compile(r"rank\b|DistributedSampler")
_SAYS_OWN = re.compile(
    r"local|partial|partition|shard|piece|micro|(^|_)(per|each|my|own|mine|part|chunk)(_|$)", re.I
)


def says_own(name: str) -> bool:
    """Whether a name shows that its writer knew it for one rank's share."""
    return bool(_SAYS_OWN.search(last_name(name)))


@dataclass
class Reading:
    """A variable, as one statement read it."""

    walk: Walk
    reader: Statement
    rank: int
    name: str
    lengths: Set[int] = frozenset()
    """Those of the pieces, by which an offset may rightly grow."""

    @cached_property
    def giver(self) -> Statement | None:
        return self.walk.sources.ranks[self.rank].at(self.reader.reads[self.name].giver)

    @property
    def content(self) -> Content:
        return self.reader.reads[self.name].content

    @property
    def is_argument(self) -> bool:
        return self.giver is not None and self.name not in self.giver.gives and "." not in self.name

    @cached_property
    def _contents(self) -> list[Content]:
        readers = self.walk.sources.counterparts(self.reader, self.rank)
        return [x.reads[self.name].content if x and self.name in x.reads else None for x in readers]

    @property
    def _alone(self) -> Content:
        """If the one rank does not run the line, it may still have the variable."""
        if self._contents[0] is not None or self.giver is None:
            return self._contents[0]
        giver = self.walk.sources.counterparts(self.giver, self.rank)[0]
        return giver.gives.get(self.name) if giver else None

    @property
    def _each(self) -> list[Content]:
        return [x for x in self._contents[1:] if x is not None]

    @cached_property
    def look(self) -> Look:
        own, alone = self.content, self._alone
        is_made = self.giver and not self.is_argument and self.giver.site in self.walk.many.by_site
        if isinstance(own, Held) or (own is None and is_made):  # a module, or a lazy job's blob
            return "a tensor"
        if own is None or isinstance(own, Items):
            return (
                "the rank's object" if self._is_aware() else "a container" if own else "an object"
            )
        if (covers := self._covers_turns()) is not None:
            return "pieces" if covers else "stray values"
        if isinstance(own, Stored) and self._relation:
            return self._of_array(own, self._relation)
        if isinstance(own, int) and isinstance(alone, int | None):
            return self._of_counts(own, alone) or self._of_values()
        return self._of_values()

    def _of_values(self) -> Look:
        if len(set(map(_text, self._each))) > 1:
            return "stray values"
        is_same = self._alone is None or _text(self._alone) == _text(self.content)
        if not is_same and is_other(self.content, self._alone):
            return "another value"
        return "0 or 1" if self.content in (0, 1) else "the same"

    def _is_aware(self) -> bool:
        syntax = syntax_at(self.giver.site) if self.giver and not self.is_argument else None
        return syntax is not None and bool(_AWARE.search(" ".join(syntax.reads)))

    @property
    def only_picks(self) -> bool:
        """Whether a tensor was named by a line that made none, as by a loop."""
        if self.giver is None or self.is_argument or any("()" in x for x in self.giver.reads):
            return False
        return self.giver.number not in self.walk.sources.ranks[self.rank].calls

    @property
    def other_readers(self) -> list[Statement]:
        key = self.giver.site if self.giver else "", last_name(self.name)
        readers = self.walk.sources.ranks[self.rank].readers.get(key, {})
        return [x for site, x in readers.items() if site != self.reader.site]

    @property
    def sources(self) -> list["Reading"]:
        """What its giver read."""
        giver = self.giver
        names = [x for x in giver.reads if not (self.is_argument and "(" in x)] if giver else []
        return [replace(self, reader=giver, name=x) for x in names if giver]

    def _of_array(self, own: Stored, relation: Relation) -> Look:
        if relation.grade > Grade.SHARE:
            is_pair = own.shape == (2,) and self._of_values() == "stray values"
            return "bounds" if is_pair else "other pieces"
        return (
            "the same" if relation.is_whole else "shuffled pieces" if relation.order else "pieces"
        )

    def _of_counts(self, own: int, alone: int | None) -> Look | None:
        each, ranks = [x for x in self._each if isinstance(x, int)], self.walk.alignment.ranks
        if len(set(each)) > 1:
            is_named = re.search(r"rank|stage|^me$|_id$", self.name, re.I)
            if each == list(range(ranks)) and (is_named or (self.giver and self.giver.asks)):
                return "the rank"
            if (
                re.search("rank|worker|local", self.name)
                and self.other_readers
                and min(each) == alone
            ):
                return "the rank"  # it is meant to differ
            if set(each) == {0, 1}:
                return "a flag"
            stride = each[1] - each[0]
            is_even = each[1:] == [x + stride for x in each[:-1]]
            is_end = each[-1] == alone and each[0] == stride and not self._is_tally()
            if is_even and (each[0] == (alone or 0) or is_end) and self._is_length(stride):
                return "an offset"
        elif alone == 1 < own and ranks % own == 0:
            return "the world size"
        elif (
            alone
            and alone < own < alone + ranks
            and own % ranks == 0
            and self._of_size() == "a size"
        ):
            return "a padded size"
        if alone and 0 < own < alone and (sum(each) == alone or max(each) - min(each) <= 1):
            return "a local size" if says_own(self.name) else self._of_size()
        return None

    def _is_tally(self) -> bool:
        syntax = syntax_at(self.giver.site) if self.giver else None
        return syntax is not None and isinstance(syntax.node, ast.AugAssign)

    def _is_length(self, stride: int) -> bool:
        """If the pieces are not known, an offset may grow by any size that it was made of."""
        behind = [y for x in self.sources for y in [x, *x.sources]]
        sizes = (x.content for x in behind if x.content == stride and x._alone != stride)
        return stride in self.lengths or (self.lengths == self.walk.piece_lengths and any(sizes))

    def _of_size(self) -> Look:
        """A size is measured, or divided. A sum or a product of sizes is a value like any other."""
        if self.is_argument:
            passed = [x.look for x in self.sources if x.content == self.content]
            return "another value" if "another value" in passed else "a size"
        syntax = syntax_at(self.giver.site) if self.giver else None
        nodes = list(own_nodes(syntax.node)) if syntax else []
        if syntax and isinstance(syntax.value, ast.Name) and isinstance(syntax.node, ast.Assign):
            return "a size" if self.name.endswith(f".{syntax.value.id}") else "a renamed size"
        is_divided = any(isinstance(x, ast.Div | ast.FloorDiv) for x in nodes)
        is_sum = any(isinstance(x, ast.Add | ast.Mult) for x in nodes)
        readers = [self.reader, *self.other_readers]
        is_tally = self._is_tally() and any(x.words & {"tensor", "array"} for x in readers)
        return "another value" if is_sum and not (is_divided or is_tally) else "a size"

    def _turns(self) -> list[list[str]]:
        sources = self.walk.sources
        place = sources.ranks[self.rank].place(self.reader)
        runs = (x.turns(place) for x in (sources.one, *sources.ranks))
        return [
            [_text(x.reads[self.name].content) for x in y if self.name in x.reads] for y in runs
        ]

    def _is_constant(self) -> bool:
        return len(set(self._turns()[0])) == 1

    def _covers_turns(self) -> bool | None:
        """If the ranks share out the turns of a loop: whether it takes the one rank's values."""
        wanted, *counts = self.walk.sources.counts(self.reader.site)
        if not max(counts) < wanted == sum(counts) or self._is_constant():
            return None
        alone, *each = self._turns()
        return sorted(alone) == sorted(x for turns in each for x in turns)

    @cached_property
    def _relation(self) -> Relation | None:
        return array_relation(self.walk, self._contents)

    def __str__(self) -> str:
        if self._relation:
            return f"{self.name} is {relation_text(self._relation)}"
        if isinstance(self.content, Stored | Held | None):
            return ""
        alone = "" if self._alone is None else f", and {_text(self._alone)} on one rank"
        return f"{self.name} is {by_rank(list(map(_text, self._each)))}{alone}"


def array_relation(walk: Walk, contents: list[Content]) -> Relation | None:
    """`contents` has the one rank's first."""
    processes = (*walk.one.processes, *walk.many.processes)
    arrays = [x.load(y) for x, y in zip(processes, contents, strict=True) if isinstance(y, Stored)]
    if not isinstance(contents[0], Stored) or len(arrays) < 2:
        return None
    return relate(arrays[1:], arrays[0], walk.alignment.ranks, walk.alignment.tolerance(0))


def relations_of(walk: Walk, statement: Statement, rank: int) -> list[Relation]:
    """Those of the tensors and the arrays that it gives."""
    results = (Spot.given(x, rank) for x in walk.sources.nodes(statement, rank)[-4:])
    alike = walk.sources.counterparts(statement, rank)
    arrays = ([x.gives.get(name) if x else None for x in alike] for name in statement.gives)
    found = [walk.relation(x) for x in results if x.call.outputs]
    return found + [y for x in arrays if (y := array_relation(walk, x))]


def _text(content: Content) -> str:
    if isinstance(content, Stored):
        return content.digest.hex()
    return f"{content.length} items" if isinstance(content, Items) else number_text(content)
