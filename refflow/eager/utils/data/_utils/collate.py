"""Samples as tensors, one by one or as a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import float32
from refflow.eager.functions.creation import tensor
from refflow.eager.functions.joining import stack
from refflow.eager.tensors import Tensor


def _is_numeric(sample: Any) -> bool:
    return isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "SUO"


def default_convert(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return {key: default_convert(field) for key, field in sample.items()}
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", list)(map(default_convert, sample))
    return tensor(sample) if _is_numeric(sample) else sample


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the samples field by field. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first) or isinstance(first, int | float):
        # As in OneFlow, only arrays and Python's own floats give float64.
        rows, may_be_double = np.array(batch), isinstance(first, np.ndarray) or type(first) is float
        return tensor(rows, dtype=None if may_be_double or rows.dtype != np.float64 else float32)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError("the samples of a batch differ in length; give a collate_fn")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return getattr(first, "_make", list)(fields)
    raise TypeError(f"samples of type {type(first).__name__} need a collate_fn")
