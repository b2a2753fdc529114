"""Small functions of OneFlow's insides, under its names."""

import itertools
import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refflow.core import dtypes
from refflow.core.context import context
from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.dist.world import world
from refflow.eager.tensors import Tensor
from refflow.io.checkpoints import tensor_folders

_unique_numbers = itertools.count()


def UniqueStr(prefix: str) -> str:
    return f"{prefix}{next(_unique_numbers)}"


def cpu_broadcast(data: bytes | None, root: int) -> bytes:
    """The root's bytes, on every rank. The root waits for nobody."""
    transport = world()
    require(root in range(transport.size), f"there is no rank {root} to broadcast from")
    if transport.rank != root:
        return transport.receive(root).tobytes()
    if data is None:
        raise TypeError("the rank that broadcasts must give bytes")
    for rank in set(range(transport.size)) - {root}:
        transport.send(np.frombuffer(data, np.uint8), rank)
    return data


def _broadcast_py_object(obj: Any, src: int = 0) -> Any:
    return pickle.loads(cpu_broadcast(pickle.dumps(obj) if world().rank == src else None, src))


def is_tracing() -> bool:
    return context.trace is not None


def GetProtoDtype4OfDtype(dtype: DType) -> int:
    return tensor_folders.CODES[dtype]


def GetDTypeByDataType(code: int) -> DType:
    return tensor_folders.DTYPES_BY_CODE[code]


def convert_numpy_dtype_to_oneflow_dtype(numpy_dtype: DTypeLike) -> DType:
    return dtypes.named(np.dtype(numpy_dtype).name)


def convert_to_tensor_tuple(args: Tensor | Sequence[Tensor] | None) -> list[Tensor]:
    return [args] if isinstance(args, Tensor) else list(args or ())


def BalancedPartNums(total: int, part_size: int) -> list[int]:
    """The sizes of `part_size` parts, the longer ones first."""
    return [len(range(part, total, part_size)) for part in range(part_size)]


def BalancedRanges(total: int, part_size: int) -> list[tuple[int, int]]:
    ends = itertools.accumulate(BalancedPartNums(total, part_size), initial=0)
    return list(itertools.pairwise(ends))


def string_to_bool(env_str: str) -> bool:
    return env_str.lower() in {"1", "on", "true", "y", "yes"}


def parse_boolean_from_env(env_var: str, defalut_value: bool) -> bool:
    return string_to_bool(os.environ[env_var]) if env_var in os.environ else defalut_value
