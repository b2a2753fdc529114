"""`oneflow._utils`, with which programs bucket gradients and pass errors between processes."""

import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from refflow.eager.functions.joining import cat
from refflow.eager.functions.viewing import reshape, split
from refflow.eager.tensors import Tensor


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return cat([reshape(x, -1) for x in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = split(flat, [x.numel() for x in tensors])
    return [reshape(part, x.shape) for part, x in zip(parts, tensors, strict=True)]


class ExceptionWrapper:
    """The exception that is being handled, as its type and text, which can be pickled."""

    def __init__(self, exc_info: Any = None, where: str = "in background") -> None:
        kind, error, frames = exc_info or sys.exc_info()
        self.exc_type: Any = kind
        self.exc_msg = "".join(traceback.format_exception(kind, error, frames))
        self.where = where

    def reraise(self) -> NoReturn:
        message = f"{self.exc_type.__name__} {self.where}:\n{self.exc_msg}"
        try:
            error = self.exc_type(message)
        except TypeError:  # it takes other arguments
            error = RuntimeError(message)
        raise error
