"""How a fault is planted in refflow's numpy backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from conformance.backends.refflow_engines import NumpyBackend
from conformance.cases.evaluate import Interpreter
from refflow.core import registry
from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op, as_tuple
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.runtime.host import from_numpy, to_numpy

Kernel = Callable[..., Any]
Planted = TypeVar("Planted", bound=Callable[..., Any])
Symptom = Literal["results", "refusal", "abort"]


@dataclass(frozen=True)
class Mutant:
    name: str
    family: str
    ops: tuple[str, ...]
    """The subjects of the cases in which it can show."""
    interpreter: Callable[[Mapping[str, Layout]], Interpreter]
    symptom: Symptom = "results"


MUTANTS: dict[str, Mutant] = {}


class FaultyBackend(NumpyBackend):
    mutant: Mutant

    def interpreter(self, layouts: dict[str, Layout]) -> Interpreter:
        return self.mutant.interpreter(layouts)


def _enter(mutant: Mutant) -> None:
    assert mutant.name not in MUTANTS, mutant.name
    MUTANTS[mutant.name] = mutant


def _family(planted: Any) -> str:
    return str(planted.__module__.rpartition(".")[2])


def plant(
    name: str,
    family: str,
    ops: str,
    kernel: Kernel,
    sharded: bool = False,
    symptom: Symptom = "results",
) -> None:
    """`kernel` gets the op, then its arguments. Where it returns None, the op runs as it should."""

    class Faulty(Interpreter):
        def apply(self, op: str, inputs: list[Value], attrs: Attrs) -> tuple[Value, ...]:
            is_struck = op in ops.split() and bool(self.layouts) == sharded
            found = kernel(registry.find(op), *inputs, **attrs) if is_struck else None
            return super().apply(op, inputs, attrs) if found is None else as_tuple(found)

    _enter(Mutant(name, family, tuple(ops.split()), Faulty, symptom))


def in_ops(ops: str, **options: Any) -> Callable[[Planted], Planted]:
    """Plants a kernel that is written in ops, under its own name."""

    def declare(kernel: Planted) -> Planted:
        plant(kernel.__name__, _family(kernel), ops, kernel, **options)
        return kernel

    return declare


def in_steps(subjects: str) -> Callable[[type[Interpreter]], type[Interpreter]]:
    """Plants a subclass of the interpreter, under its name in snake case."""

    def declare(interpreter: type[Interpreter]) -> type[Interpreter]:
        name = "".join(f"_{c.lower()}" if c.isupper() else c for c in interpreter.__name__)[1:]
        _enter(Mutant(name, _family(interpreter), tuple(subjects.split()), interpreter))
        return interpreter

    return declare


def on_arrays(formula: Callable[..., Any], dtypes: str = "") -> Kernel:
    """The first result comes from a numpy formula, in the dtypes named. Gradients stay right."""

    def kernel(op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
        if (dtypes and inputs[0].dtype.name not in dtypes.split()) or not inputs[0].size:
            return None
        y, *others = as_tuple(op(*inputs, **attrs))
        with np.errstate(all="ignore"):
            wrong = formula(*map(to_numpy, inputs), **attrs)
            return None if wrong is None else (holding(y, wrong), *others)

    return kernel


def in_numpy(ops: str, dtypes: str = "") -> Callable[[Planted], Planted]:
    def declare(formula: Planted) -> Planted:
        plant(formula.__name__, _family(formula), ops, on_arrays(formula, dtypes))
        return formula

    return declare


def holding(y: Value, array: Array) -> Value:
    """y's place in the graph, with other values."""
    return from_numpy(np.asarray(array).astype(y.dtype.numpy).reshape(y.shape)).with_node(y.node)
