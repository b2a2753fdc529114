"""Samples as tensors, one by one or as a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refflow import eager as flow
from refflow.core.trees import map_leaves
from refflow.eager.tensors import Tensor


def _is_numeric(sample: Any) -> bool:
    return isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "SUO"


def default_convert(sample: Any) -> Any:
    return map_leaves(lambda x: flow.tensor(x) if _is_numeric(x) else x, sample)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the samples field by field. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return flow.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first) or isinstance(first, int | float):
        return flow.tensor(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError("the samples of a batch differ in length; give a collate_fn")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return getattr(first, "_make", list)(fields)
    raise TypeError(f"samples of type {type(first).__name__} need a collate_fn")
