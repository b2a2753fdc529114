"""Cuts cases from a running program: one for each distinct op call, with the inputs that it had."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from conformance.cases.declared import LAWS, Question, seed_of
from conformance.cases.pieces import gradient_layout
from conformance.cases.variants.sizes import valid_cases
from conformance.goldens.generate import compact
from conformance.goldens.reference import solve_or_drop
from refflow.core.errors import RefflowError
from refflow.core.graph import Call, Graph, Reference
from refflow.dist.layout import Layout
from refflow.dist.world import world
from refflow.io.golden import Golden, write_group
from refflow.runtime.host import to_numpy
from refflow.runtime.listening import Listener, OpCall, listening


class Recorder(Listener):
    """Bounds grow without limit through a deep model, so each op is judged on its own."""

    def __init__(self, name: str, max_elements: int) -> None:
        self.name, self.max_elements = name, max_elements
        self.questions: list[Question] = []
        self.too_large = 0
        self._seen: set[Any] = set()

    def called(self, call: OpCall) -> None:
        if call.parent or not call.op.case_generators or all(x.is_literal for x in call.inputs):
            return
        key = call.op, repr(call.attrs), *((x.type, x.layout, x.is_literal) for x in call.inputs)
        if key in self._seen:
            return
        self._seen.add(key)
        if max(x.size for x in (*call.inputs, *call.results)) > self.max_elements:
            self.too_large += 1
        else:
            self.questions.append(self._question(call))

    def _question(self, call: OpCall) -> Question:
        op, outputs = call.op, tuple(f"y{at}" for at in range(len(call.results)))
        tensors = {op.input_name(at): x for at, x in enumerate(call.inputs) if not x.is_literal}
        references: list[Reference] = [
            x.with_node(None) if x.is_literal else op.input_name(at)
            for at, x in enumerate(call.inputs)
        ]
        graph = Graph({name: x.type for name, x in tensors.items()}, outputs=list(outputs))
        graph.calls.append(Call(op.name, tuple(references), call.attrs, outputs))
        dtype = next((x.dtype for x in call.inputs if x.dtype in op.dtypes), call.inputs[0].dtype)
        golden = Golden(
            f"{op.name}/{dtype.name}/{self.name}-{call.phase}{len(self.questions)}",
            graph,
            {name: np.array(to_numpy(x), order="C") for name, x in tensors.items()},
            is_random=True,
            free="ties" if _has_free_ties(call) else LAWS.get(op.name, ""),
        )
        if layouts := [x.layout for x in tensors.values() if x.layout]:
            # Real values leave no room for exact summands, so a partial input is given whole.
            whole = layouts[0].placement.broadcast()
            golden.layouts = {
                f"input/{name}": _on_cpu(gradient_layout(x.layout or whole))
                for name, x in tensors.items()
            }
        tracked = [name for name, x in tensors.items() if x.node is not None and name != "like"]
        wanted = tracked if call.phase == "forward" and golden.free != "ties" else []
        return Question(golden, wanted, seed_of(0, golden.id))


def _has_free_ties(call: OpCall) -> bool:
    return any(case.has_free_ties for case in valid_cases(call.op, int))


def _on_cpu(layout: Layout) -> Layout:
    """A case names ranks, and leaves the kind of device to the backend."""
    return layout._replace(placement=layout.placement._replace(device="cpu"))


@contextmanager
def recording_to(
    folder: Path, program: str, max_elements: int, is_whole: bool, say: Callable[[str], None]
) -> Iterator[None]:
    """The cases are written when the program has succeeded, as a group that has its name."""
    folder = folder.resolve()  # the program may change its directory
    name = re.sub(r"\W", "_", Path(program).name.removesuffix(".py"), flags=re.ASCII)
    recorder = Recorder(name, max_elements)
    with listening(recorder):
        yield
    notes = {"program": Path(program).name}
    goldens = [replace(g, notes=notes) for g in map(solve_or_drop, recorder.questions) if g]
    goldens = goldens if is_whole else list(map(compact, goldens))
    if world().rank:
        return
    if not goldens:
        raise RefflowError(f"{program} made no op call from which a case could be cut")
    write_group(folder, f"recorded_{name}", goldens)
    say(f"{len(goldens)} cases in {folder}")
    if useless := len(recorder.questions) - len(goldens):
        say(f"{useless} calls are left out, since no bound on them would check anything")
    if recorder.too_large:
        say(f"{recorder.too_large} calls are left out for their size; see --max-elements")
