"""What a kernel is, and what a device does with it. A kernel takes pointers, integers and floats.

Kernels call no device functions, because Numba compiles those only where there is a driver.
"""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType

THREADS = 256
"""The largest block."""


class Buffer:
    """Device memory, freed when the last array that uses it is dropped."""

    __slots__ = ("address", "device")

    def __init__(self, device: "Device", address: Any) -> None:
        self.device, self.address = device, address

    def __del__(self) -> None:
        self.device.free(self.address)


class Pointer(NamedTuple):
    buffer: Buffer
    dtype: DType


Argument = Pointer | int | float


def stored_as(dtype: DType) -> DType:
    """Kernels read and write Booleans and half precision as bits."""
    return dtypes.uint8 if dtype is dtypes.bool_ else dtypes.int16 if dtype.is_half else dtype


class Kernel:
    """A function for Numba, made when first needed. It is launched with one set of types."""

    def __init__(self, source: str, build: Callable[[Any], Callable[..., None]]) -> None:
        """`build` is given the `libdevice` to use. `source` identifies the result."""
        self.source = source
        self.fingerprint = hashlib.sha256(source.encode()).hexdigest()
        self.name = f"refflow_{self.fingerprint[:16]}"
        """What the driver knows it by."""
        self.build = build

    @classmethod
    def from_source(cls, source: str) -> "Kernel":
        """The source defines `kernel`, and may use the scalar types by their numpy names."""

        def build(libdevice: Any) -> Callable[..., None]:
            types = {dtype.name: dtype.numpy.type for dtype in dtypes.STORABLE}
            scope: dict[str, Any] = {"cuda": cuda, "libdevice": libdevice, "np": np, **types}
            exec(compile(source, "<fused kernel>", "exec"), scope)
            function: Callable[..., None] = scope["kernel"]
            return function

        return cls(source, build)


def kernel_family(factory: Callable[..., Callable[..., None]]) -> Callable[..., Kernel]:
    """For a function that makes a kernel from dtypes or flags: one cached `Kernel` for each."""

    @cache
    def member(*parameters: object) -> Kernel:
        module = inspect.getsource(inspect.getmodule(factory) or factory)
        return Kernel(f"{module}{factory.__name__}{parameters}", lambda _: factory(*parameters))

    return member


class Device(ABC):
    """Work runs in the order in which it is given."""

    runs_before_fusing = 0
    """How often a chain of ops runs step by step before it is worth a kernel of its own."""

    def has_prepared(self, kernel: Kernel, arguments: Sequence[Argument]) -> bool:
        """Whether a kernel `from_source` can start at once. If not, it is compiled meanwhile."""
        return True

    @abstractmethod
    def allocate(self, size: int) -> Buffer: ...

    @abstractmethod
    def free(self, address: Any) -> None: ...

    @abstractmethod
    def upload(self, buffer: Buffer, array: Array) -> None: ...

    @abstractmethod
    def download(self, buffer: Buffer, start: int, array: Array) -> None:
        """Fills a contiguous array from the bytes at `start`, once all earlier work is done."""

    @abstractmethod
    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Argument]
    ) -> None: ...

    @abstractmethod
    def export(self, buffer: Buffer) -> int:
        """The buffer's address, for another library."""


def power_of_two(count: int) -> int:
    """The least one that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)
