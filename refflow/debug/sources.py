"""Which of the program's statements decided on a number, an index or an array."""

import ast
import bisect
import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from refflow.debug.records import Call, Process, Statement
from refflow.debug.runs import Node, Run
from refflow.explain.facts import split_site

_WHO_AM_I = re.compile(r"get_(local_)?rank\(|get_world_size\(|environ.*(RANK|WORLD_SIZE)")
_ONLY_ASKS = re.compile(r"[\w\s,.]+=[\w\s,.()\[\]'\"]+(#.*)?")
_SAMPLING = re.compile(r"Sampler|^set_epoch$")
_SEEDING = re.compile(r"seed|^default_rng$|^RandomState$")
_RATES = re.compile(r"\blr\b|[a-z]LR\b|[sS]chedul|learning_rate")
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "now", "default_timer", "getpid"}
_MOST_STATEMENTS = 2000


def text_at(site: str) -> str:
    return linecache.getline(*split_site(site)).strip()


def is_wrapper(site: str, may_loop: bool = False) -> bool:
    """Whether the line is in a function of a few lines, which does no arithmetic of its own."""
    if (node := _function_at(site)) is None:
        return False
    kinds = (ast.If,) if may_loop else (ast.BinOp, ast.AugAssign, ast.For, ast.If)
    return len(node.body) <= 4 and not any(isinstance(x, kinds) for x in ast.walk(node))


def _function_at(site: str) -> ast.FunctionDef | None:
    """The innermost, unless it is a `forward` or `backward`, which has no caller to blame."""
    file, line = split_site(site)
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    found = [
        x
        for x in nodes
        if isinstance(x, ast.FunctionDef) and x.lineno <= line <= (x.end_lineno or 0)
    ]
    return found[-1] if found and found[-1].name not in ("forward", "backward") else None


def is_formula(site: str) -> bool:
    """Whether the line is all of a function, which knows nothing of ranks."""
    node = _function_at(site)
    is_aware = re.search(r"rank|world|comm|to_local|to_global", text_at(site))
    return (
        node is not None
        and len(node.body) == 1
        and not is_aware
        and isinstance(node.body[0], ast.Return)
    )


class Lead(NamedTuple):
    """A statement that may be at fault, with what it gave in the two runs."""

    site: str
    values: str
    weight: int


class _Statements:
    """Those of one process."""

    def __init__(self, process: Process) -> None:
        self.all = process.statements
        self.by_site: dict[str, list[int]] = defaultdict(list)
        for number in sorted(self.all):
            self.by_site[self.all[number].site].append(number)
        self.files = {split_site(site)[0] for site in self.by_site}
        self.reads: dict[int | None, list[int]] = defaultdict(list)
        self.handovers: dict[int, list[Statement]] = defaultdict(list)
        for number, call in enumerate(process.calls):
            if call.way == "host" and call.inputs:
                self.reads[call.statement].append(number)
        self.readers: dict[str, set[str]] = defaultdict(set)
        """For each line, the others that use what it assigns."""
        for statement in self.all.values():
            for number in filter(self.all.__contains__, statement.uses - {statement.caller}):
                self.readers[self.all[number].site].add(statement.site)
            for number in statement.hands_on:
                self.handovers[number].append(statement)

    def of(self, call: Call) -> Statement | None:
        """A backward pass or a graph runs on behalf of a statement that is long over."""
        current = self.all.get(call.statement or 0)
        numbers = self.by_site.get(call.stack[0]) if call.stack else None
        if not numbers or (current and current.site == call.stack[0]):
            return current
        return self.all[numbers[max(bisect.bisect(numbers, call.statement or 0) - 1, 0)]]

    def behind(self, starts: Iterable[int | None]) -> Iterator[Statement]:
        """The statements, and all that fed them, nearest first."""
        waiting = list(dict.fromkeys(starts))
        seen = set(waiting)
        for number in waiting:
            if number in self.all and len(seen) < _MOST_STATEMENTS:
                yield (statement := self.all[number])
                waiting += sorted(statement.uses - seen, reverse=True)
                seen |= statement.uses

    def latest(self, before: int, pattern: re.Pattern[str], in_text: bool = False) -> list[int]:
        """The last execution so far of each line that matches, latest first."""
        found = []
        for site, numbers in self.by_site.items():
            words = [text_at(site)] if in_text else self.all[numbers[0]].words
            if numbers[0] <= before and any(map(pattern.search, words)):
                found.append(numbers[bisect.bisect(numbers, before) - 1])
        return sorted(found, reverse=True)


class Sources:
    def __init__(self, one: Run, many: Run) -> None:
        self._many = many
        self._one = _Statements(one.processes[0])
        self._ranks = [_Statements(process) for process in many.processes]

    def statement(self, node: Node, rank: int) -> int | None:
        found = self._ranks[rank].of(node.calls[rank])
        return found.number if found else None

    def reads(self, rank: int, start: int | None) -> list[Node]:
        """The tensors whose values, as Python's numbers, went into a statement."""
        own = self._ranks[rank]
        numbers = (n for x in own.behind([start]) for n in own.reads.get(x.number, ()))
        return [node for n in sorted(numbers) if (node := self._many.node(rank, n))]

    def is_followed(self, rank: int, site: str) -> bool:
        return split_site(site)[0] in self._ranks[rank].files

    def uses_clock(self, rank: int, start: int | None) -> bool:
        return any(x.words & _CLOCKS for x in self._ranks[rank].behind([start]))

    def handovers(self, node: Node, rank: int) -> list[str]:
        """The lines that passed a result on as it was."""
        number = self._many.processes[rank].calls.index(node.calls[rank])
        return [x.site for x in self._ranks[rank].handovers.get(number, ())]

    def seeding(self, rank: int, before: int | None) -> list[str]:
        own = self._ranks[rank]
        return [own.all[number].site for number in own.latest(before or 0, _SEEDING)]

    def guards(self, call: Call, rank: int | None) -> list[Statement]:
        """The conditions and loops around a call, innermost first. None is the one-rank run."""
        own = self._one if rank is None else self._ranks[rank]
        found, statement = [], own.of(call)
        while statement and (statement := own.all.get(statement.guard or 0)):
            found.append(statement)
        return found

    def deciders(self, call: Call) -> list[str]:
        """The innermost condition around a call of the one-rank run, and what that goes by."""
        found = self._one.behind(x.number for x in self.guards(call, None)[:1])
        return list(
            dict.fromkeys(x.site for x in found if not self._asks(x) and not _is_constant(x))
        )

    def tests_of(self, calls: Iterable[Call]) -> Iterator[tuple[int, Statement]]:
        """On each rank, the conditions that stand around these calls of the one-rank run."""
        guards = {x.site for call in calls for x in self.guards(call, None)}
        for site in sorted(x for x in guards if text_at(x).startswith(("if ", "elif "))):
            for rank, own in enumerate(self._ranks):
                yield from ((rank, own.all[number]) for number in own.by_site.get(site, ()))

    def choosers(self, call: Call, rank: int) -> list[str]:
        """The lines that pick the items for which a loop makes the call."""
        guards = self.guards(call, rank)
        loop = next((x for x in guards if text_at(x.site).startswith("for ")), None)
        if loop is None:
            return []
        own = self._ranks[rank]
        tests = [x for x in guards[: guards.index(loop)] if loop.number in x.uses | x.holders]
        fed = [
            own.all[n] for x in (*tests, loop) for n in sorted(x.uses, reverse=True) if n in own.all
        ]
        lists = [x for x in fed if x is not loop and x.number != loop.caller and _is_listing(x)]
        # A loop over all that its function is given leaves the choice to the caller.
        callers = [x for x in fed if x.number == loop.caller]
        is_filtered = " if " in text_at(loop.site) or "[" in text_at(loop.site)
        found = (*lists, *tests, *[loop] * is_filtered, *callers, loop)
        return list(dict.fromkeys(x.site for x in found))

    def leads(
        self, rank: int, start: int | None, is_same: bool = False, is_rate: bool = False
    ) -> list[Lead]:
        """Likeliest first. With `is_same`, the ranks should have differed and did not."""
        own, found = self._ranks[rank], {}
        rates = own.latest(start or 0, _RATES, in_text=True) if is_rate else []
        guards = [own.all[number].guard for number in rates]
        nearest = own.all[start].uses if start is not None and start in own.all else set()
        for statement in own.behind([start, *rates, *guards]):
            if (
                statement.site in found
                or self._asks(statement)
                or (_is_constant(statement) and not statement.uses)
            ):
                continue
            alone, *each = (self._values(x, own, statement) for x in (self._one, *self._ranks))
            varies = len({str(x) for x in each if x}) > 1
            is_direct = bool(_WHO_AM_I.search(text_at(statement.site))) or any(
                self._asks(own.all[number]) for number in statement.uses if number in own.all
            )
            is_variable = any(
                name.isidentifier() and not name.isupper() for name in statement.values
            )
            is_variable &= not text_at(statement.site).startswith("for ")
            is_private = is_variable and len(own.readers[statement.site]) <= 1
            is_data = any("#" in value or "[" in value for value in statement.values.values())
            differs = bool(alone) and alone != each[rank]
            is_seed = is_direct and any(map(_SEEDING.search, statement.words))
            is_near = statement.number in nearest and is_private
            weight = max(
                5 * (is_seed or any(map(_SAMPLING.search, statement.words))),
                4 * (is_same and is_variable and "0" in statement.values.values()),
                4 * (is_direct and varies and is_variable and (is_private or not is_data)),
                4
                * (
                    is_near and any(map(self._asks, own.behind([statement.number]))) and not is_same
                ),
                4 * (is_near and differs and (is_data or not is_same)),
                5
                * (
                    is_same
                    and is_private
                    and is_data
                    and differs
                    and not self._inherits(own, statement)
                ),
                3 * (is_rate and is_variable and differs),
                3 * (is_direct and statement.number == start),
                3 * (is_direct and differs and is_private and (is_data or not is_same)),
                3 * (is_near and differs and is_same and "range" in str(statement.values)),
                3 * (is_rate and (is_direct or varies)),
                2
                * ((is_direct and bool(statement.values)) or (is_variable and (varies or differs))),
                is_near or (is_direct and "placement" not in statement.words),
                statement.number in (*rates, *guards) or (is_same and is_private),
            )
            # A function that only works with the number that it is given leaves it to its caller.
            caller = own.all.get(statement.caller or 0)
            if (
                caller
                and caller.number in statement.uses
                and weight > 2
                and not is_direct
                and differs
                and caller.number != start
            ):
                found[caller.site] = Lead(caller.site, _compared(alone, each, rank), weight)
            found[statement.site] = Lead(statement.site, _compared(alone, each, rank), weight)
        return sorted((x for x in found.values() if x.weight), key=lambda lead: -lead.weight)

    def _inherits(self, own: _Statements, statement: Statement) -> bool:
        """Whether an array that it is made of already differs from the one rank's."""
        for source in (own.all[n] for n in statement.uses - {statement.caller} if n in own.all):
            alone = self._values(self._one, own, source)
            if any(
                name.isidentifier() and "[" in text and alone.get(name, text) != text
                for name, text in source.values.items()
            ):
                return True
        return False

    def holders(self, call: Call, rank: int) -> list[str]:
        """The lines that assigned the tensors with which the statement under way works."""
        own = self._ranks[rank]
        current = own.all.get(call.statement or 0)
        numbers = sorted(current.holders if current else (), reverse=True)
        return [own.all[number].site for number in numbers if number in own.all]

    @staticmethod
    def _asks(statement: Statement) -> bool:
        """Whether it does no more than ask for the rank, or for their number."""
        text = text_at(statement.site)
        is_plain = statement.words <= {"get_rank", "get_local_rank", "get_world_size", "int", "get"}
        return is_plain and bool(_WHO_AM_I.search(text) and _ONLY_ASKS.fullmatch(text))

    @staticmethod
    def _values(other: _Statements, own: _Statements, statement: Statement) -> dict[str, str]:
        turn = own.by_site[statement.site].index(statement.number)
        numbers = other.by_site.get(statement.site, [])[turn : turn + 1]
        return other.all[numbers[0]].values if numbers else {}


def _is_listing(statement: Statement) -> bool:
    return any("items" in value or value[0] in "['" for value in statement.values.values())


def _is_constant(statement: Statement) -> bool:
    return bool(statement.values) and all(map(str.isupper, statement.values))


def _compared(alone: dict[str, str], each: list[dict[str, str]], rank: int) -> str:
    names = sorted(each[rank], key=lambda name: len({x.get(name) for x in (alone, *each)}) == 1)
    if not names:
        return ""
    name = names[0]
    values = [x.get(name, "unset") for x in each]
    if any("#" in value for value in values):
        if len(set(values)) > 1:
            return f"{name} differs from rank to rank"
        return f"{name} is the same on every rank"
    listed = f"{', '.join(values[:4])}{', ...' * (len(values) > 4)} by rank"
    text = f"{values[0]} on every rank" if len(set(values)) == 1 else listed
    return f"{name} is {text}" + (f", and {alone[name]} on one rank" if name in alone else "")
