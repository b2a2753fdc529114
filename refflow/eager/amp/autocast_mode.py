"""`flow.autocast`."""

import warnings
from contextlib import AbstractContextManager

from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.dtypes import DType
from refflow.training.precision import casting_to, half_dtype


def is_autocast_enabled() -> bool:
    return half_dtype() is not None


def autocast(
    device_type: str,
    dtype: DType | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> AbstractContextManager[None]:
    """A context, or a decorator. It acts on the ops of that device alone."""
    if device_type == "cuda":
        return casting_to((dtype or dtypes.float16) if enabled else None)
    if device_type != "cpu":
        raise RuntimeError(f"autocast's device_type is 'cuda' or 'cpu', not {device_type!r}")
    if enabled:
        warnings.warn("as in OneFlow, autocast('cpu') changes nothing", stacklevel=2)
    return using()
