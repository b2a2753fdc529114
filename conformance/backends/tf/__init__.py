"""TensorFlow as a backend: its own ops, and its own gradients through `GradientTape`.

Each module of this package translates some families of ops, and registers them on import.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from conformance.backends.devices import Device, check_origin, is_on
from conformance.backends.formulas import with_formulas
from conformance.backends.tables import from_bits, load_tables, offered, to_bits
from conformance.backends.tf._steps import STEPS, Mutable, mutable, table
from conformance.backends.tf._table import OPS, Tensor
from conformance.worker import Case

load_tables(__name__)

_KINDS = {"cuda": "gpu", "rocm": "gpu", "mps": "gpu"}
_NO_KERNEL = "Could not satisfy device specification"


class TensorFlowBackend:
    decompose = True

    def __init__(self, device: str = "cpu", tf32: str = "off", formulas: str = "on") -> None:
        kind, number = Device.named(device)
        self._device = Device(_KINDS.get(kind, kind), number)
        found = tf.config.list_logical_devices(self._device.kind.upper())
        self._device.check_among(len(found), "TensorFlow")
        self._name = found[number].name
        OPS.is_on_cpu = kind == "cpu"
        tf.config.set_soft_device_placement(False)  # or it runs on the CPU what the device lacks
        tf.config.experimental.enable_tensor_float_32_execution(is_on("tf32", tf32))
        self._ops = with_formulas(OPS, formulas)
        self.facts = {"tensorflow": tf.__version__, "tf32": tf32}

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        try:
            with tf.device(self._name):
                outputs, gradients = self._results(case)
                return list(map(self._array, outputs)), {
                    k: self._array(dx) for k, dx in gradients.items()
                }
        except (tf.errors.NotFoundError, tf.errors.UnimplementedError) as error:
            raise NotImplementedError(error.message.splitlines()[0]) from error
        except tf.errors.InvalidArgumentError as error:
            offered(_NO_KERNEL not in error.message, error.message.partition("\n")[0])
            raise

    def _results(self, case: Case) -> tuple[list[Tensor], dict[str, Tensor]]:
        tensors = {name: tf.constant(from_bits(array)) for name, array in case.inputs.items()}
        leaves = {name: tensors[name] for name in case.differentiate}
        has_steps = any(call["op"] in STEPS for call in case.graph["calls"])
        with tf.GradientTape(persistent=has_steps) as tape:
            tape.watch(leaves)
            if has_steps:
                mutables = {name: Mutable(x) for name, x in tensors.items()}
                found = case.evaluate(table(self._ops, tape), mutables, mutable)
                outputs = [y.read() for y in found]
            else:
                outputs = case.evaluate(self._ops, tensors, OPS.scalar)
        if not leaves:
            return outputs, {}
        seeds = [tf.constant(from_bits(dy)) for dy in case.cotangents.values()]
        targets = [outputs[at] for at in case.cotangents]
        return outputs, tape.gradient(targets, leaves, seeds, unconnected_gradients="zero")

    def _array(self, result: Tensor) -> Any:
        tensor = tf.convert_to_tensor(result)
        place = tf.DeviceSpec.from_string(tensor.device)
        check_origin(Device(place.device_type.lower(), place.device_index), self._device)
        return to_bits(np.asarray(tensor.numpy()))
