"""ONNX Runtime as a backend. Each case becomes a model, which one execution provider must run.

Each public module of this package translates some families of ops, and registers them on import.
"""

import ctypes
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from conformance.backends.devices import Device, check_origin, is_on
from conformance.backends.formulas import with_formulas
from conformance.backends.ort._graph import OLDEST_OPSET, OPS, Symbol, code, model, node
from conformance.backends.tables import from_bits, load_tables, offered, require, to_bits
from conformance.worker import Case

load_tables(__name__)

_CPU = "CPUExecutionProvider"
_FELL_BACK = "fallback to CPU EP has been explicitly disabled"
_SILENT = 4


def _provider(device: Device) -> str:
    known = {
        x.removesuffix("ExecutionProvider").lower(): x
        for x in onnxruntime.get_available_providers()
    }
    kind = device.kind.removesuffix("executionprovider")
    require(kind in known, f"ONNX Runtime has no provider {kind}; it has {', '.join(known)}")
    return str(known[kind])


def _array(value: Any) -> Any:
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy().copy()
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(raw, np.uint16).reshape(value.shape())


class OnnxRuntimeBackend:
    decompose = True
    gradients = False
    refusals = (
        ArithmeticError,
        IndexError,
        ValueError,
        onnx.shape_inference.InferenceError,
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.RuntimeException,
    )

    def __init__(
        self, device: str = "cpu", tf32: str = "off", formulas: str = "on", options: str = ""
    ) -> None:
        """`options` are the provider's, as in `backend_type=htp,htp_arch=73`."""
        wanted = Device.named(device)
        self._provider = _provider(wanted)
        self._options = dict(pair.partition("=")[::2] for pair in options.split(",") if pair)
        OPS.is_on_cpu = self._provider == _CPU
        if OPS.is_on_cpu:
            wanted.check_among(1, "ONNX Runtime")
        elif wanted.number:
            self._options["device_id"] = str(wanted.number)
        if self._provider == "CUDAExecutionProvider":
            self._options.setdefault("use_tf32", str(int(is_on("tf32", tf32))))
        self._ops = with_formulas(OPS, formulas)
        self.facts = {
            "onnxruntime": onnxruntime.__version__,
            "provider": self._provider,
            "oldest opset": OLDEST_OPSET,
            **self._options,
        }

    def run(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        tensors = {
            name: Symbol(x.shape, case.dtype(name), from_bits(x), is_input=True)
            for name, x in case.inputs.items()
        }
        outputs = [node("Identity", y) for y in case.evaluate(self._ops, tensors, OPS.scalar)]
        proto, inputs = model(outputs)
        arrays = {x.name: np.asarray(to_bits(x.array), order="C") for x in inputs}
        as_value = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
        feeds = {x.name: as_value(arrays[x.name], code(x.dtype)) for x in inputs}
        try:
            found = self._session(proto).run_with_ort_values(None, feeds)
        except errors.NotImplemented as error:
            raise NotImplementedError(str(error).rpartition(" : ")[2]) from error
        except errors.Fail as error:
            offered(_FELL_BACK not in str(error), f"{self._provider} leaves a node to the CPU")
            raise
        return [_array(y) for y in found], {}

    def _session(self, proto: Any) -> Any:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _SILENT
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self._provider != _CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(),
            settings,
            [(self._provider, self._options)],
            enable_fallback=False,
            # Folding would compute all of a model without inputs on the host.
            disabled_optimizers=set() if proto.graph.input else {"ConstantFolding"},
        )
        check_origin(session.get_providers()[0], self._provider)
        return session
