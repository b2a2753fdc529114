"""The statements that each process ran, and what fed them."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from refflow.debug.records import Call, Held, Process, Statement
from refflow.debug.runs import Node, Run
from refflow.debug.syntax import function_at, is_test, statement_site, syntax_at, text_at
from refflow.explain.facts import split_site

_MOST_STATEMENTS = 2000


def _is_plain(statement: Statement, name: str) -> bool:
    return not isinstance(statement.reads[name].content, Held)


class Script:
    """Those of one process."""

    def __init__(self, process: Process) -> None:
        self.process, self.all = process, dict(sorted(process.statements.items()))
        self.by_site: dict[str, list[Statement]] = defaultdict(list)
        self.readers: dict[tuple[str, str], dict[str, Statement]] = defaultdict(dict)
        """For a line and a variable that it gives: the first reading from each other line."""
        self.handovers: dict[int, list[Statement]] = defaultdict(list)
        self.calls: dict[int | None, list[int]] = defaultdict(list)
        self._turns: dict[tuple[str, str], list[Statement]] = defaultdict(list)
        for number, call in enumerate(process.calls):
            self.calls[call.statement].append(number)
        for statement in self.all.values():
            self._index(statement)
        self._files = {split_site(site)[0] for site in self.by_site}

    def _index(self, statement: Statement) -> None:
        self.by_site[statement.site].append(statement)
        self._turns[self.place(statement)].append(statement)
        for name, variable in statement.reads.items():
            if (giver := self.at(variable.giver)) and giver.site != statement.site:
                self.readers[giver.site, last_name(name)].setdefault(statement.site, statement)
        if statement.number not in self.calls:
            for content in statement.gives.values():
                if isinstance(content, Held) and self._is_older(content.maker, statement):
                    assert content.maker is not None
                    self.handovers[content.maker].append(statement)

    def _is_older(self, call: int | None, statement: Statement) -> bool:
        calls = self.process.calls
        return (
            call is not None
            and call < len(calls)
            and (calls[call].statement or 0) < statement.number
        )

    def at(self, number: int | None) -> Statement | None:
        return self.all.get(number or 0)

    def follows(self, site: str) -> bool:
        """Whether the line is in one of the program's own files."""
        return split_site(site)[0] in self._files

    def place(self, statement: Statement) -> tuple[str, str]:
        caller = self.at(statement.caller)
        return statement.site, caller.site if caller else ""

    def turns(self, place: tuple[str, str]) -> list[Statement]:
        return self._turns.get(place, [])

    def of(self, call: Call) -> Statement | None:
        """A backward pass or a graph runs on behalf of a statement that is long over."""
        current = self.at(call.statement)
        for site in map(statement_site, call.stack):
            if current and current.site == site:
                return current
            if site in self.by_site:
                return self.latest(site, call.statement or 0) or self.by_site[site][0]
        return current

    def latest(self, site: str, until: int) -> Statement | None:
        runs = self.by_site.get(site, [])
        count = bisect.bisect(runs, until, key=lambda x: x.number)
        return runs[count - 1] if count else None

    def before(self, until: int) -> list[Statement]:
        """The last execution so far of each line, latest first."""
        found = filter(None, (self.latest(site, until) for site in self.by_site))
        return sorted(found, key=lambda x: -x.number)

    def behind(
        self, start: Statement | None, follows: Callable[[Statement, str], bool] = _is_plain
    ) -> Iterator[Statement]:
        """The statement, and all that fed it through variables that it `follows`, nearest first."""
        waiting = [start] if start else []
        seen = {x.number for x in waiting}
        for statement in waiting:
            yield statement
            plain = {x.giver for name, x in statement.reads.items() if follows(statement, name)}
            if len(seen) < _MOST_STATEMENTS:
                waiting += filter(None, map(self.at, sorted(plain - seen, reverse=True)))
                seen |= plain

    def callers(self, statement: Statement) -> Iterator[Statement]:
        while caller := self.at(statement.caller):
            yield (statement := caller)


class Sources:
    def __init__(self, one: Run, many: Run) -> None:
        self._many = many
        self.one = Script(one.processes[0])
        self.ranks = [Script(process) for process in many.processes]
        scripts = (self.one, *self.ranks)
        sites = dict.fromkeys(site for script in scripts for site in script.by_site)
        self.switches = set(filter(self._is_switch, sites))
        """Lines that read or test a setting of the program, which is alike in both runs."""
        self.bodies: dict[object, list[str]] = defaultdict(list)
        """The other lines that were run, by their function."""
        for site in sites.keys() - self.switches:
            self.bodies[function_at(site)].append(site)

    def _is_switch(self, site: str) -> bool:
        syntax = syntax_at(site)
        if syntax is None or syntax.asks:
            return False
        if not (is_test(site) and all(x.isupper() for x in syntax.reads - syntax.words)):
            return "os.environ" in syntax.reads
        runs = (y for x in (self.one, *self.ranks) for y in x.by_site.get(site, ()))
        return len({repr([y for _, y in x.reads.values()]) for x in runs}) == 1

    def guards(self, script: Script, statement: Statement | None) -> list[Statement]:
        """The conditions and loops around it, innermost first."""
        found = []
        while statement and (statement := script.at(statement.guard)):
            found += [statement] * (statement.site not in self.switches)
        return found

    def is_shared(self, site: str) -> bool:
        """Whether several lines call the line's function."""
        runs = ((x, y) for x in self.ranks for y in x.by_site.get(site, ()))
        return len({script.place(statement) for script, statement in runs}) > 1

    def is_uneven(self, site: str) -> bool:
        """Whether some rank runs the line more often or less often than the one rank does."""
        return len(set(self.counts(site))) > 1

    def counterparts(self, statement: Statement, rank: int) -> list[Statement | None]:
        """The same turn of the same line: on the one rank, and then on each of the ranks."""
        place = self.ranks[rank].place(statement)
        turn = self.ranks[rank].turns(place).index(statement)
        runs = (script.turns(place) for script in (self.one, *self.ranks))
        return [x[turn] if turn < len(x) else None for x in runs]

    def nodes(self, statement: Statement, rank: int) -> list[Node]:
        numbers = self.ranks[rank].calls.get(statement.number, ())
        return [node for number in numbers if (node := self._many.node(rank, number))]

    def counts(self, site: str) -> list[int]:
        """How often the one rank runs a line, and then each rank. A lazy program has one."""
        return [len(x.by_site.get(site, ())) for x in (self.one, *self.ranks) if x.all]

    def reads(self, start: Statement | None, rank: int, only_off: bool = False) -> list[Node]:
        """The tensors whose values, as Python's numbers, went into a statement.

        With `only_off`, not those that went through a number which is as on one rank.
        """

        def follows(statement: Statement, name: str) -> bool:
            own = statement.reads[name].content
            if not (only_off and isinstance(own, int | float)):
                return not isinstance(own, Held)
            alone = self.counterparts(statement, rank)[0]
            return not alone or name not in alone.reads or is_other(own, alone.reads[name].content)

        behind = self.ranks[rank].behind(start, follows)
        nodes = (node for x in behind for node in self.nodes(x, rank))
        return sorted(filter(is_read, nodes), key=lambda node: node.calls[rank].time)

    def handovers(self, node: Node, rank: int) -> list[Statement]:
        """Those that passed a result on as it was."""
        number = self._many.processes[rank].calls.index(node.calls[rank])
        found = self.ranks[rank].handovers.get(number, [])
        return [x for x in found if not text_at(x.site).startswith("for ")]


def is_read(node: Node) -> bool:
    return node.call.way == "host" and bool(node.call.inputs)


def is_other(own: object, wanted: object) -> bool:
    if isinstance(own, float) and isinstance(wanted, float):
        return not math.isclose(own, wanted, rel_tol=2e-5)
    return own != wanted


def last_name(name: str) -> str:
    return name.rpartition(".")[2]
