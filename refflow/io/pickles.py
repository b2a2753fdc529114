"""Pickles that cannot run code when they are read, and pickles written under other names.

Reading never calls what a pickle names. Each class or function becomes a record of how the
pickle meant to use it, and the caller's builders then make objects from those records.
"""

import argparse
import collections
import copy
import io
import pickle
import pickletools
import types
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refflow.core.errors import FormatError

Name = tuple[str, str]
"""A module, and a class or function in it."""
Builder = Callable[[tuple[Any, ...], Any], Any]
"""Makes an object from the arguments and the state that were pickled for it."""

UNFRAMED_PROTOCOL = 3
PERSISTENT: Name = ("pickle", "persistent_id")
"""The name under which a builder is asked for objects that lie outside the pickle."""
_CONTAINERS = set, frozenset, list, dict, int, float, complex, slice, collections.OrderedDict
_HARMLESS: dict[Name, type] = {
    (kind.__module__, kind.__name__): kind for kind in (*_CONTAINERS, collections.defaultdict)
}


def _dtype(args: tuple[Any, ...], state: Any) -> Any:
    dtype = np.dtype(str(args[0]))
    if dtype.kind not in "biufcSU":
        raise ValueError(f"arrays of {dtype} are not read")
    return dtype.newbyteorder(state[1])


def _array(args: tuple[Any, ...], state: Any) -> Any:
    shape, dtype, is_fortran, data = state[-4:]
    return _items(data, dtype).reshape(shape, order="F" if is_fortran else "C").copy()


def _items(data: object, dtype: object) -> Any:
    if not isinstance(data, bytes) or not isinstance(dtype, np.dtype):
        raise ValueError("an array's data is not plain bytes")
    return np.frombuffer(data, dtype)


_BUILDERS: dict[Name, Builder] = {
    ("numpy", "dtype"): _dtype,
    ("numpy", "ndarray"): _array,
    ("numpy.core.multiarray", "_reconstruct"): _array,
    ("numpy.core.multiarray", "scalar"): lambda args, _: _items(args[1], args[0])[0],
    ("argparse", "Namespace"): lambda _, state: argparse.Namespace(**state or {}),
    ("types", "SimpleNamespace"): lambda _, state: types.SimpleNamespace(**state or {}),
}


def _portable(name: Name) -> Name:
    """numpy 1 and numpy 2 both read the older spelling."""
    return name[0].replace("numpy._core.", "numpy.core."), name[1]


def is_plain_data(name: Name) -> bool:
    return name in _HARMLESS or _portable(name) in _BUILDERS


class _Record:
    """`copy.deepcopy` walks what was read, keeps what is shared, and builds each record once."""

    name: ClassVar[Name]
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any) -> "_Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        args, state = copy.deepcopy((self.args, self.state), memo)
        return memo[_Record][self.name](args, state)


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, builder_for: Callable[[Name], Builder | None]) -> None:
        super().__init__(io.BytesIO(data))
        self._builder_for = builder_for
        self.builders: dict[Name, Builder] = {}

    def find_class(self, module: str, name: str) -> Any:
        key = _portable((module.replace("__builtin__", "builtins"), name))
        if key in _HARMLESS:
            return _HARMLESS[key]
        if (builder := _BUILDERS.get(key) or self._builder_for(key)) is None:
            raise FormatError(f"it names {module}.{name}, and loading that could run code")
        self.builders[key] = builder
        return type("Record", (_Record,), {"name": key})

    def persistent_load(self, pid: Any) -> Any:
        return self.find_class(*PERSISTENT)(*pid)


def read_pickle(data: bytes, builder_for: Callable[[Name], Builder | None], where: str) -> Any:
    reader = _Reader(data, builder_for)
    try:
        records = reader.load()
        memo: dict[Any, Any] = {_Record: reader.builders}
        return copy.deepcopy(records, memo)
    except Exception as error:  # a damaged pickle can raise any kind
        raise FormatError(
            f"{where} cannot be loaded: {str(error) or type(error).__name__}"
        ) from None


def renamed(data: bytes, rename: Callable[[Name], Name]) -> bytes:
    """A pickle of `UNFRAMED_PROTOCOL` with other names for its classes and functions."""
    parts, done = [], 0
    for opcode, argument, at in pickletools.genops(data):
        if opcode.name == "GLOBAL" and at is not None:
            module, name = str(argument).split(" ")
            new = "c{}\n{}\n".format(*_portable(rename((module, name))))
            parts += [data[done:at], new.encode()]
            done = data.index(b"\n", data.index(b"\n", at) + 1) + 1
    return b"".join([*parts, data[done:]])
