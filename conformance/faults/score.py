"""Which faults the goldens catch, beside what fixed tolerances catch on the same cases."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from conformance import faults
from conformance.backends.refflow_engines import NumpyBackend
from conformance.faults._mutant import Mutant
from conformance.goldens.suite import Stored
from conformance.judging.judge import Answer, judge
from conformance.running.process import BackendProcess, adapter_command
from conformance.running.protocol import Backend, InProcess
from conformance.running.runner import values_only
from refflow.core.errors import RefflowError
from refflow.io.expected import Expected
from refflow.io.golden import Golden

DERIVED, ANSWERED = "derived bounds", "cases answered"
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

    def _false_alarms(self, golden: Golden) -> set[str]:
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
                    caught |= dict.fromkeys(failing - self._false_alarms(golden), case.id)
                if caught.keys() == self._rules:
                    break
        return caught


def false_alarms(backends: Mapping[str, Backend], cases: list[Stored]) -> Counter[tuple[str, ...]]:
    """By backend, precision and rule, the cases failed. Under `ANSWERED`, the cases tried."""
    counts: Counter[tuple[str, ...]] = Counter()
    for golden in map(Stored.load, cases):
        precision = "half" if "float16" in golden.id.split("/")[1] else "other"
        for name, backend in backends.items():
            may_ask = backend.abilities().ranks or not golden.layouts
            if may_ask and (answer := backend.ask(golden)).status == "ok":
                rules = [ANSWERED, *(rule for rule in RULES if fails(rule, golden, answer))]
                counts.update((name, precision, rule) for rule in rules)
    return counts


def _opened(mutant: Mutant) -> Backend:
    if mutant.symptom == "abort":
        return BackendProcess(adapter_command(f"{faults.__name__}:{mutant.name}"), timeout=60)
    return InProcess(getattr(faults, mutant.name)())
