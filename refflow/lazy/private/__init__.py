"""The modules that OneFlow does not document, but that real projects import.

`PATHS` has the form that `refflow.eager.private` describes. Up to 0.4, the Python sources lay in
`oneflow.python`; the single client has the same folders directly under it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from refflow import lazy as flow
from refflow.io import protos
from refflow.lazy.framework.blob import Blob, ConsistentBlob, MirroredBlob
from refflow.lazy.private import transpose_util

Names = Mapping[str, Any]


def _public(owner: object) -> Callable[[], Names]:
    return lambda: {name: x for name, x in vars(owner).items() if not name.startswith("_")}


def _blobs() -> Names:
    return {
        **dict.fromkeys(("BlobDef", "BlobDesc"), Blob),
        **dict.fromkeys(("ConsistentBlob", "LazyConsistentBlob"), ConsistentBlob),
        **dict.fromkeys(("MirroredBlob", "LazyMirroredBlob"), MirroredBlob),
    }


_SOURCES: dict[str, Callable[[], Names]] = {
    "framework.distribute": _public(flow.distribute),
    "framework.id_util": lambda: {"UniqueStr": flow.util.unique_str},
    "framework.remote_blob": _blobs,
    "framework.typing": _public(flow.typing),
    "ops.initializer_util": _public(flow.functions.initializers),
    "ops.transpose_util": _public(transpose_util),
}

PATHS: dict[str, Names | Callable[[], Names]] = {
    **protos.PATHS,
    **_SOURCES,
    **{f"python.{path}": names for path, names in _SOURCES.items()},
    "_oneflow_internal": lambda: {
        **_blobs(),
        "distribute": flow.distribute,
        "UniqueStr": flow.util.unique_str,
    },
    # Version 0.1 had these.
    "": lambda: {"function": flow.global_function},
    "keras.activations": lambda: {
        name: getattr(flow.math, name) for name in ("gelu", "relu", "sigmoid", "tanh")
    },
}
