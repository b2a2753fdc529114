"""JAX as a backend. Each case is jitted, and its gradients come from `jax.vjp`.

Each public module of this package translates some families of ops, and registers them on import.
"""

import re
from typing import Any

import jax

from conformance.backends.devices import Device, is_on
from conformance.backends.formulas import with_formulas
from conformance.backends.jax._placing import OnDevice, OnMeshes
from conformance.backends.jax._table import OPS, SIZED_BY_DATA
from conformance.backends.pieces import PER_RANK
from conformance.backends.tables import Tensor, load_tables, offered
from conformance.worker import Case

load_tables(__name__)

_HOST_DEVICES = 8


class JaxBackend:
    decompose = True
    refusals = (ArithmeticError, AssertionError, IndexError, TypeError, ValueError)

    def __init__(self, device: str = "cpu", tf32: str = "off", formulas: str = "on") -> None:
        wanted = Device.named(device)
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_num_cpu_devices", _HOST_DEVICES)
        precision = "tensorfloat32" if is_on("tf32", tf32) else "highest"
        jax.config.update("jax_default_matmul_precision", precision)
        try:
            devices = jax.devices("METAL" if wanted.kind == "mps" else wanted.kind)
        except RuntimeError:
            devices = []
        wanted.check_among(len(devices), "JAX")
        self._devices = devices[wanted.number :]
        OPS.is_on_cpu = wanted.kind == "cpu"
        self._ops = with_formulas(OPS, formulas)
        self.ranks = len(self._devices)
        self.facts = {
            "jax": jax.__version__,
            "model": self._devices[0].device_kind,
            "matmul precision": precision,
        }

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        with jax.default_device(self._devices[0]):
            place = self._place(case)
            outputs, gradients = self._results(case, place)
            return (
                [place.returned(f"output/{at}", y) for at, y in enumerate(outputs)],
                {name: place.returned(f"gradient/{name}", dx) for name, dx in gradients.items()},
            )

    def _place(self, case: Case) -> OnDevice:
        if not case.layouts:
            return OnDevice(self._devices[0])
        for op in (call["op"] for call in case.graph["calls"]):
            offered(not re.fullmatch(PER_RANK, op), f"its partitioner has no {op} for each rank")
            offered(op not in SIZED_BY_DATA, f"its partitioner needs jit, and {op} cannot have it")
        return OnMeshes(self._devices, case.layouts)

    def _results(self, case: Case, place: OnDevice) -> Any:
        def results(given: dict[str, Tensor]) -> Any:
            tensors = {name: place.entered(name, x) for name, x in given.items()}
            inputs = {name: tensors[f"input/{name}"] for name in case.inputs}

            def forward(leaves: dict[str, Tensor]) -> Any:
                found = case.evaluate(self._ops, inputs | leaves, OPS.scalar)
                outputs = [place.arranged(f"output/{at}", y) for at, y in enumerate(found)]
                return {at: outputs[at] for at in case.cotangents}, outputs

            leaves = {name: inputs[name] for name in case.differentiate}
            if not leaves:
                return forward({})[1], {}
            seeded, pull_back, outputs = jax.vjp(forward, leaves, has_aux=True)
            (gradients,) = pull_back({at: tensors[f"cotangent/{at}"] for at in seeded})
            return outputs, {k: place.arranged(f"gradient/{k}", dx) for k, dx in gradients.items()}

        arrays = {f"input/{name}": x for name, x in case.inputs.items()}
        arrays |= {f"cotangent/{at}": dy for at, dy in case.cotangents.items()}
        is_static = SIZED_BY_DATA.isdisjoint(call["op"] for call in case.graph["calls"])
        given = {name: place.given(name, x) for name, x in arrays.items()}
        return (jax.jit(results) if is_static else results)(given)
