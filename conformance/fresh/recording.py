"""Makes goldens of what a program did: `refflow golden record`."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from conformance.cases.declared import Question, seed_of
from conformance.cases.pieces import SPARE_BITS, gradient_layout
from conformance.cases.variants.sharding import layout_name, placement_name
from conformance.cases.variants.sizes import valid_cases
from conformance.fresh.cutting import Cut, Cutter, cuts_in
from conformance.fresh.spool import Spool
from conformance.goldens.generate import compact
from conformance.goldens.reference import solve_or_drop
from refflow.core import dtypes, registry
from refflow.core.context import using
from refflow.core.dtypes import Array
from refflow.core.errors import CommunicationError, FormatError, RefflowError
from refflow.dist.layout import Layout
from refflow.dist.transport import Transport
from refflow.dist.world import world
from refflow.io import golden as golden_files
from refflow.io.expected import parts_of
from refflow.io.golden import Encoded, Golden, Group
from refflow.runtime.listening import listening

GROUP_BYTES = 2**26
"""A group is held in memory while it is written, so a new one begins after so many bytes."""

_MOST_NAMED = 6
_LEFT_OUT = {
    "large": "for their size; see --max-elements",
    "useless": "since no bound on them would check anything",
    "incomplete": "since only some ranks of their placement made them",
}


@contextlib.contextmanager
def recording_to(
    folder: Path, program: str, max_elements: int, is_whole: bool, say: Callable[[str], None]
) -> Iterator[None]:
    """Every rank enters this. When the program has succeeded, rank 0 writes the cases."""
    folder = folder.resolve()  # the program may change its directory
    recording = _Recording(Path(program).name, is_whole)
    golden_files.check_replaceable(folder / f"{recording.group}.json")
    with contextlib.closing(Spool()) as spool:
        with listening(Cutter(spool, max_elements)):
            yield
        try:
            spool.gather("the end of the recording")
        except CommunicationError as error:
            raise RefflowError(f"no cases are written, since {error}") from error
        if world().rank:
            return
        # The program may have left gradients off, or mixed precision on.
        with using(transport=Transport(), grad_enabled=True, casting=None, policy="eager"):
            recording.write(folder, cuts_in(spool))
    for line in recording.summary(folder):
        say(line)


class _Recording:
    def __init__(self, program: str, is_whole: bool) -> None:
        self._program, self._is_whole = program, is_whole
        self._name = re.sub(r"\W", "_", program.removesuffix(".py"), flags=re.ASCII)
        self.group = f"recorded_{self._name}"
        self._counts: Counter[str] = Counter()
        self._unsharded: set[Hashable] = set()

    def write(self, folder: Path, cuts: Iterable[Cut | None]) -> None:
        """It takes the place of the program's earlier recording, which may have been longer."""
        golden_files.write_groups(folder, self._groups(self._goldens(cuts)))
        if not self._counts["groups"]:
            cause = "".join(f"; {line}" for line in self._omissions())
            raise RefflowError(f"no case could be cut from {self._program}{cause}")
        for number in itertools.count(self._counts["groups"] + 1):
            try:
                group = Group(folder / f"{self._group_name(number)}.json")
            except FormatError:
                return
            if all(case.get("notes") == self._notes for case in group.cases.values()):
                group.path.unlink()
                golden_files.remove_tensors(folder, group.path.stem)

    def summary(self, folder: Path) -> Iterator[str]:
        counts = self._counts
        detail = f": {counts['sharded']} of ops on several ranks, and {counts['boxing']} of boxing"
        yield f"{counts['cases']} cases in {folder}" + detail * bool(
            counts["sharded"] + counts["boxing"]
        )
        yield from self._omissions()

    def _omissions(self) -> Iterator[str]:
        for kind, cause in _LEFT_OUT.items():
            if count := self._counts[kind]:
                yield f"{count} {'call is' if count == 1 else 'calls are'} left out {cause}"

    @property
    def _notes(self) -> dict[str, str]:
        return {"program": self._program}

    def _group_name(self, number: int) -> str:
        return f"{self.group}-{number}" if number > 1 else self.group

    def _groups(self, goldens: Iterator[Golden]) -> Iterator[Encoded]:
        for first in goldens:
            self._counts["groups"] += 1
            members = _up_to(GROUP_BYTES, itertools.chain([first], goldens))
            yield golden_files.encode_group(self._group_name(self._counts["groups"]), members)

    def _goldens(self, cuts: Iterable[Cut | None]) -> Iterator[Golden]:
        for number, cut in enumerate(cuts):
            if cut is None or cut.inputs is None:
                self._counts["large" if cut is None else "incomplete"] += 1
                continue
            for question in self._questions(cut, cut.inputs, number):
                if golden := solve_or_drop(question):
                    kind = "boxing" if not golden.graph.calls else "sharded"
                    self._counts.update({"cases": 1, kind: bool(golden.layouts)})
                    golden = replace(golden, notes=self._notes)
                    yield replace(golden, recipes={}) if self._is_whole else compact(golden)
                else:
                    self._counts["useless"] += 1

    def _questions(self, cut: Cut, inputs: dict[str, Array], number: int) -> Iterator[Question]:
        """A sharded call is also asked of one device, so that any backend can be judged on it."""
        question = _question(cut, inputs, f"{self._name}-{cut.phase}{number}")
        if cut.graph.calls and (key := _without_literals(cut)) not in self._unsharded:
            self._unsharded.add(key)
            yield question
        placements = {layout.placement for layout in cut.layouts.values()}
        if len({rank for placement in placements for rank in placement.ranks}) > 1:
            yield _sharded(question, cut.layouts)


def _up_to(most: int, goldens: Iterator[Golden]) -> Iterator[Golden]:
    for golden in goldens:
        yield golden
        most -= sum(x.nbytes for name, x in golden.given.items() if name not in golden.recipes)
        most -= sum(y.value.nbytes + y.bound.nbytes for y in golden.results.values())
        if most <= 0:
            return


def _without_literals(cut: Cut) -> Hashable:
    (call,) = cut.graph.calls
    types = (cut.graph.inputs[x] if isinstance(x, str) else x.dtype for x in call.inputs)
    return call.op, repr(call.attrs), *types, *cut.tracked


def _question(cut: Cut, inputs: dict[str, Array], name: str) -> Question:
    subject, dtype, free = "boxing", next(iter(cut.graph.inputs.values())).dtype, ""
    wanted = cut.tracked
    for call in cut.graph.calls:
        op = registry.find(call.op)
        given = [(cut.graph.inputs[x] if isinstance(x, str) else x).dtype for x in call.inputs]
        subject, dtype = op.name, next((d for d in given if d in op.dtypes), given[0])
        declared = valid_cases(op, int)
        has_ties = any(case.has_free_ties for case in declared)
        if has_ties or not any(case.has_gradient for case in declared):
            wanted = []
        free = "ties" if has_ties else op.law
    golden = Golden(f"{subject}/{dtype.name}/{name}", cut.graph, inputs, is_random=True, free=free)
    return Question(golden, wanted, seed_of(0, golden.id))


def _sharded(question: Question, layouts: dict[str, Layout]) -> Question:
    """A local operand counts as broadcast. So does a partial one that has no exact summands."""
    golden, layouts = question.golden, dict(layouts)
    inputs, placement = dict(golden.inputs), next(iter(layouts.values())).placement
    for name, x in golden.inputs.items():
        layout = layouts.setdefault(f"input/{name}", placement.broadcast())
        if (count := len(parts_of(x.shape, layout)[0].ranks)) > 1:
            # A law is checked on the whole inputs.
            if golden.free or (rounded := _with_room(x, count)) is None:
                layouts[f"input/{name}"] = gradient_layout(layout)
            else:
                inputs[name] = rounded
    sbps = [layout_name(layouts[f"input/{name}"].sbp) for name in inputs]
    label = "-".join([placement_name(placement), *sbps[:_MOST_NAMED]])
    if not golden.graph.calls:
        target = layouts["output/0"]
        label += f"-to-{placement_name(target.placement)}-{layout_name(target.sbp)}"
    golden = replace(golden, id=f"{golden.id}+{label}", inputs=inputs, layouts=layouts)
    return replace(question, golden=golden)


def _with_room(x: Array, summands: int) -> Array | None:
    """Without its last bits, so that the summands that it is given as add up exactly."""
    dtype = dtypes.of_array(x)
    if not dtype.is_floating_point:
        return None if dtype is dtypes.bool_ else x
    spare = max(SPARE_BITS, (2 * summands - 1).bit_length())
    bits, wide = dtype.limits.nmant + 1 - spare, x.astype(np.float64)
    if bits < 2 or not (np.abs(wide) <= float(dtype.limits.max) / 2**spare).all():
        return None
    fraction, exponent = np.frexp(wide)
    return np.asarray(np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits), x.dtype)
