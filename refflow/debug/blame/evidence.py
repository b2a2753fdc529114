"""What speaks for and against each line of the program, as the one to change."""

from collections import defaultdict
from typing import NamedTuple

from refflow.debug.blame.helpers import chosen_at, stack_of
from refflow.debug.syntax import statement_site
from refflow.debug.walk import Spot, Walk


class Reason(NamedTuple):
    """What a report says of a line."""

    text: str
    remedy: str = ""


class Evidence:
    """A clue is a few words on a line's part in the fault. `weights.tsv` says how much it tells."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.facts: set[str] = set()
        """Those of the fault as a whole."""
        self.clues: dict[str, set[str]] = defaultdict(set)
        self.reasons: dict[str, Reason] = {}
        """For each line the first that was given, unless it was singled out."""
        self.mentions: dict[str, str] = {}
        """Lines that a reader needs in order to understand the fault, whichever is to blame."""

    def at_line(self, site: str, clue: str, reason: str = "", remedy: str = "") -> None:
        site = statement_site(site)
        if site and site not in self.walk.sources.switches:
            self.clues[site].add(clue)
            if reason:
                self.reasons.setdefault(site, Reason(reason, remedy))

    def at_call(self, spot: Spot, clue: str, reason: str = "", remedy: str = "") -> str:
        """It goes to the line that chose the call, which is returned."""
        chosen = chosen_at(self.walk, spot)
        self.at_line(chosen, clue, reason, remedy)
        return chosen

    def mention(self, spot: Spot, clue: str, text: str) -> None:
        self.mentions.setdefault(statement_site(self.at_call(spot, clue)), text)

    def around_call(self, spot: Spot, clue: str) -> None:
        """The lines in helpers below the one that chose the call, and the line above it."""
        stack, chosen = stack_of(self.walk, spot), chosen_at(self.walk, spot)
        depth = stack.index(chosen) if stack else 0
        for site in stack[:depth]:
            self.at_line(site, f"helps {clue}")
        for site in stack[depth + 1 : depth + 2]:
            is_shared = self.walk.sources.is_shared(chosen)
            self.at_line(site, f"{'is one caller of' if is_shared else 'calls'} {clue}")

    def single_out_line(self, site: str, clue: str, reason: str = "", remedy: str = "") -> None:
        if reason:
            self.reasons[statement_site(site)] = Reason(reason, remedy)
        self.at_line(site, clue)
        self.at_line(site, "is singled out")
        self.facts.add("a line is singled out")

    def single_out(self, spot: Spot, clue: str, reason: str = "", remedy: str = "") -> None:
        """For the call that a pattern itself points to."""
        self.single_out_line(chosen_at(self.walk, spot), clue, reason, remedy)
        self.around_call(spot, "what is singled out")
