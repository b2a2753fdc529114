"""The archives that `torch.save` writes, read without PyTorch and without running their pickle."""

import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError
from refflow.io.pickles import PERSISTENT, Builder, Name, read_pickle
from refflow.io.tensor_folders import PathLike

_STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16",
    "Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8",
    "Bool": "bool",
}  # fmt: skip


def _view(storage: Array, offset: int, shape: Any, strides: Any, *rest: object) -> Array:
    """numpy refuses a view that reaches outside the buffer."""
    size = storage.itemsize
    steps = [size * stride for stride in strides]
    return np.ndarray(shape, storage.dtype, storage.view(np.uint8).data, size * offset, steps)


def read_torch_file(path: PathLike, as_tensor: Callable[[Array], Any]) -> Any:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise FormatError(f"{path} is neither a checkpoint folder nor PyTorch's archive") from None

    def storage(args: tuple[Any, ...], _: object) -> Array:
        _, kind, key, *_ = args
        dtype = dtypes.named(_STORAGES[kind.name[1].removesuffix("Storage")])
        return np.frombuffer(archive.read(f"{root}data/{key}"), dtype.numpy)

    def builder_for(name: Name) -> Builder | None:
        if name == PERSISTENT or (name[0] == "torch" and name[1].endswith("Storage")):
            return storage
        if name == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda args, _: as_tensor(_view(*args))
        return (lambda args, _: args[0]) if name == ("torch._utils", "_rebuild_parameter") else None

    with archive:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            raise FormatError(f"{path} is an archive, but not one that torch.save wrote")
        root = pickles[0].removesuffix("data.pkl")
        return read_pickle(archive.read(pickles[0]), builder_for, str(path))
