"""Which faults the goldens catch, beside what fixed tolerances catch on the same cases."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from conformance import faults, worker
from conformance.backends.refflow_engines import NumpyBackend
from conformance.faults._mutant import Mutant
from conformance.judge import judge
from conformance.process import BackendProcess, adapter_command
from conformance.protocol import Abilities, Answer, Backend, request_for
from conformance.runner import values_only
from conformance.suite import Stored
from refflow.core.errors import RefflowError
from refflow.io.expected import Expected
from refflow.io.golden import Golden

DERIVED = "derived bounds"
_TORCH = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
TOLERANCES: dict[str, Callable[[str], tuple[float, float]]] = {
    "rtol 1e-4, atol 1e-5 (OneFlow's tests)": lambda dtype: (1e-4, 1e-5),
    "rtol 1e-3, atol 1e-7 (ONNX's)": lambda dtype: (1e-3, 1e-7),
    "by dtype (torch.testing)": _TORCH.__getitem__,
}
RULES = (DERIVED, *TOLERANCES)


class InProcess(Backend):
    """An adapter that is trusted not to crash or hang, without the cost of a process."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def abilities(self) -> Abilities:
        return Abilities.of(worker.greeting(self._adapter))

    def ask(self, golden: Golden) -> Answer:
        reply, tensors = worker.respond(self._adapter, *request_for(golden))
        return Answer(reply["status"], reply.get("message", ""), tensors)


def fails(rule: str, golden: Golden, answer: Answer) -> bool:
    def tolerant(result: Expected) -> Expected:
        if not result.type.dtype.is_floating_point:
            return result
        relative, absolute = TOLERANCES[rule](result.type.dtype.name)
        bound = absolute + relative * np.abs(np.nan_to_num(result.value, posinf=0, neginf=0))
        return replace(result, bound=np.asarray(bound), typical=None)

    if rule != DERIVED:
        gradients = {name: tolerant(dx) for name, dx in golden.gradients.items()}
        golden = replace(golden, outputs=list(map(tolerant, golden.outputs)), gradients=gradients)
    return judge(golden, answer).is_failure


class Scorer:
    def __init__(self, cases: list[Stored], rules: Iterable[str] = RULES) -> None:
        self._cases, self._rules = cases, set(rules)
        self._load = cache(Stored.load)

    def false_alarms(self, golden: Golden) -> set[str]:
        """The rules under which the backend without any fault fails a case."""
        answer = InProcess(NumpyBackend()).ask(golden)
        return {rule for rule in self._rules if fails(rule, golden, answer)}

    def catches(self, mutant: Mutant) -> dict[str, str]:
        """For each rule that catches the fault, the first case that does.

        A case counts only if the fault shows there as planted, and a right backend passes it.
        """
        caught: dict[str, str] = {}
        symptom = {"results": "ok", "refusal": "refused", "abort": "crashed"}[mutant.symptom]
        with contextlib.closing(_opened(mutant)) as backend:
            for case in (c for c in self._cases if c.id.partition("/")[0] in mutant.ops):
                golden = self._load(case)
                answer = backend.ask(golden)
                if answer.status == "refused":  # as the runner does
                    golden = values_only(golden)
                    answer = backend.ask(golden)
                if answer.status == "crashed" != symptom:
                    raise RefflowError(f"{mutant.name} is broken on {case.id}: {answer.message}")
                waiting = self._rules - caught.keys() if answer.status == symptom else ()
                if failing := {rule for rule in waiting if fails(rule, golden, answer)}:
                    caught |= dict.fromkeys(failing - self.false_alarms(golden), case.id)
                if caught.keys() == self._rules:
                    break
        return caught


def _opened(mutant: Mutant) -> Backend:
    if mutant.symptom == "abort":
        return BackendProcess(adapter_command(f"{faults.__name__}:{mutant.name}"), timeout=60)
    return InProcess(getattr(faults, mutant.name)())
