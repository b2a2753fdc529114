"""Pickles that cannot run code when they are read, and pickles written under other names.

Reading never calls what a pickle names. Each class or function becomes a record of how the
pickle meant to use it, and the caller's builders then make objects from those records.
"""

import argparse
import collections
import contextlib
import copy
import io
import pathlib
import pickle
import pickletools
import types
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refflow.core.errors import FormatError, RefflowError
from refflow.io.checkpoints import configs

Name = tuple[str, str]
"""A module, and a class or function in it."""
Builder = Callable[[tuple[Any, ...], Any], Any]
"""Makes an object from the arguments and the state that were pickled for it."""

MAX_TUPLE_DEPTH = 100
MAX_TUPLE_ITEMS = 2**24

UNFRAMED_PROTOCOL = 3
PERSISTENT: Name = ("pickle", "persistent_id")
"""The name under which a builder is asked for objects that lie outside the pickle."""
_CONTAINERS = set, frozenset, list, dict, collections.OrderedDict, collections.defaultdict
_SCALARS = bool, int, float, complex, str, slice
_HARMLESS: dict[Name, type] = {
    (kind.__module__, kind.__name__): kind for kind in (*_CONTAINERS, *_SCALARS)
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
    ("_codecs", "encode"): lambda args, _: str.encode(args[0], "latin-1"),  # protocol 2's bytes
    ("argparse", "Namespace"): lambda _, state: argparse.Namespace(**state or {}),
    ("pathlib", "PosixPath"): lambda args, _: pathlib.Path(*args),
    ("collections", "Counter"): lambda args, _: collections.Counter(*args),
    ("types", "SimpleNamespace"): lambda _, state: types.SimpleNamespace(**state or {}),
}


def _portable(name: Name) -> Name:
    """numpy 1 and numpy 2 both read the older spelling."""
    return name[0].replace("numpy._core.", "numpy.core."), name[1]


def is_plain_data(name: Name) -> bool:
    return name in _HARMLESS or name in configs.CONTAINERS or _portable(name) in _BUILDERS


class _Record:
    """`copy.deepcopy` walks what was read, keeps what is shared, and builds each record once."""

    name: ClassVar[Name]
    args: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any]

    def __new__(cls, *args: Any) -> "_Record":
        record = super().__new__(cls)
        record.args, record.items = args, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = configs.content_only(state) if configs.is_config_part(self.name) else state

    def __setitem__(self, key: Any, item: Any) -> None:
        self.items[key] = item

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        args, state, items = copy.deepcopy((self.args, self.state, self.items), memo)
        built = memo[_Record][self.name](args, state)
        base: Any = collections.OrderedDict if isinstance(built, collections.OrderedDict) else dict
        for key, item in items.items():
            base.__setitem__(built, key, item)
        return built


def dict_builder(kind: type[dict[Any, Any]]) -> Builder:
    """For a program's own kind of dict, such as a config. None of its methods runs."""

    def build(args: tuple[Any, ...], state: Any) -> Any:
        if args:
            raise FormatError(f"it calls {kind.__name__}, and that could run code")
        built = dict.__new__(kind)
        if state:
            object.__getattribute__(built, "__dict__").update(state)
        return built

    return build


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, builder_for: Callable[[Name], Builder | None]) -> None:
        super().__init__(io.BytesIO(data))
        self._builder_for = builder_for
        self.builders: dict[Name, Builder] = {}

    def find_class(self, module: str, name: str) -> Any:
        key = _portable((module.replace("__builtin__", "builtins"), name))
        if key in _HARMLESS:
            return _HARMLESS[key]
        builder = configs.build if configs.is_config_part(key) else _BUILDERS.get(key)
        if (builder := builder or self._builder_for(key)) is None:
            raise FormatError(f"it names {module}.{name}, and loading that could run code")
        self.builders[key] = builder
        return type("Record", (_Record,), {"name": key})

    def persistent_load(self, pid: Any) -> Any:
        return self.find_class(*PERSISTENT)(*pid)


def check_limits(data: bytes) -> None:
    """Refuses what would exhaust the unpickler itself.

    It allocates by the lengths and the memo's indices that it is told. And it hashes a tuple by
    recursion, through a shared part as often as that occurs.
    """
    stack: list[tuple[int, int]] = []  # for each object, its depth and its items as a tuple
    marks: list[int] = []
    memo: dict[Any, tuple[int, int]] = {}
    for opcode, argument, _ in pickletools.genops(data):
        name, before = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith(("PUT", "MEMOIZE")):
            index = len(memo) if argument is None else argument
            if index > len(data):
                raise FormatError("it is damaged")
            memo[index] = stack[-1]
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else memo[argument])
        else:
            if pickletools.markobject in before:
                first = marks.pop() - before.index(pickletools.markobject)
            else:
                first = len(stack) - len(before)
            taken, stack[first:] = stack[first:], []
            # An opcode that fills an object leaves its first operand on the stack.
            size = _tuple_size(taken) if "TUPLE" in name else next(iter(taken), (0, 1))
            stack += [size] * len(opcode.stack_after)


def _tuple_size(items: list[tuple[int, int]]) -> tuple[int, int]:
    depth, count = 1 + max(items, default=(0, 0))[0], 1 + sum(count for _, count in items)
    if depth > MAX_TUPLE_DEPTH or count > MAX_TUPLE_ITEMS:
        raise FormatError(
            f"a tuple has more than {MAX_TUPLE_DEPTH} levels or {MAX_TUPLE_ITEMS:,} items"
        )
    return depth, count


def read_pickle(data: bytes, builder_for: Callable[[Name], Builder | None], where: str) -> Any:
    reader = _Reader(data, builder_for)
    try:
        check_limits(data)
        records = reader.load()
        memo: dict[Any, Any] = {_Record: reader.builders}
        return copy.deepcopy(records, memo)
    except RefflowError as error:
        cause = str(error)
    except RecursionError:
        cause = "it is nested too deeply"
    except Exception as error:  # a damaged pickle can raise any kind
        cause = f"it is damaged ({type(error).__name__}: {error})"
    raise FormatError(f"{where} cannot be loaded: {cause}")


def strings(data: bytes) -> set[str]:
    """Every string in a pickle, as far as it is whole."""
    found = set()
    with contextlib.suppress(ValueError):
        for _, argument, _ in pickletools.genops(data):
            if isinstance(argument, str):
                found.add(argument)
    return found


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
