"""Puts one golden to a backend."""

import contextlib
from dataclasses import replace

from conformance.cases.declared import Question
from conformance.cases.evaluate import has_steps
from conformance.goldens.frozen import expanded
from conformance.goldens.reference import UselessCase, solve
from conformance.judging.judge import Answer, Fault, Verdict, judge
from conformance.running.protocol import Backend
from refflow.core import registry
from refflow.core.errors import OpError
from refflow.core.graph import Graph
from refflow.core.op import Primitive
from refflow.io.golden import Golden
from refflow.runtime.graph.passes import decomposed


def verdict_on(backend: Backend, golden: Golden, with_gradients: bool = True) -> Verdict:
    """A backend that asks for it gets a composite that it lacks as the ops that define it."""
    abilities = backend.abilities()
    ranks = max((layout.placement.ranks[-1] + 1 for layout in golden.layouts.values()), default=0)
    if ranks > abilities.ranks:
        return judge(golden, Answer("unsupported", f"it does not have {ranks} ranks"))
    stored = golden
    if not (asks_gradients := abilities.gradients and with_gradients):
        golden = values_only(golden)
    asked, answer = golden, backend.ask(golden)
    may_decompose = abilities.decompose and not (golden.is_refused or has_steps(golden.graph))
    while answer.status == "unsupported" and may_decompose and (simpler := _simpler(asked.graph)):
        asked = replace(golden, graph=simpler)
        answer = backend.ask(asked)
    is_decomposed = asked is not golden
    if answer.status == "ok":  # only an answer needs the results in full, which are dear
        golden = expanded(stored) if asks_gradients else values_only(expanded(stored))
    verdict = judge(golden, answer)
    if answer.status in ("refused", "unsupported") and golden.gradients:
        verdict = _blamed(verdict, golden, backend.ask(values_only(asked)))
    elif is_decomposed and verdict.status == "failed":
        # The ops of a formula do not know the composite's own gradient at kinks, nor its bound.
        with contextlib.suppress(UselessCase):
            question = Question(asked, list(golden.gradients), is_optional=False)
            verdict = judge(solve(question), answer)
    return replace(verdict, is_decomposed=is_decomposed)


def values_only(golden: Golden) -> Golden:
    layouts = {k: x for k, x in golden.layouts.items() if k.startswith(("input/", "output/"))}
    return replace(golden, cotangents={}, gradients={}, layouts=layouts)


def _blamed(verdict: Verdict, golden: Golden, answer: Answer) -> Verdict:
    """Judges the values alone: one of the wrong shape makes the backward pass raise, too."""
    if answer.status != "ok":
        return verdict
    if (values := judge(values_only(expanded(golden)), answer)).is_failure:
        return values
    cause = f"the values are right, but going backward: {verdict.faults[0].message}"
    return replace(verdict, faults=[Fault(cause, "gradient/")])


def _simpler(graph: Graph) -> Graph | None:
    """A size that depends on data cannot be written into a graph, which is traced without any."""
    try:
        simpler = decomposed(graph)
    except OpError:
        return None
    ops = [registry.find(call.op) for call in simpler.calls] if simpler else []
    return None if any(isinstance(op, Primitive) and op.is_dynamic for op in ops) else simpler
