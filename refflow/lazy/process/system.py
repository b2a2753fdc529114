"""`flow.system`."""

from typing import Any

from refflow.lazy.experimental import eager_assign_121
from refflow.lazy.framework.blob import Blob


def assign(
    ref: Blob, value: Blob, validate_shape: Any = None, use_locking: Any = None, name: Any = None
) -> Blob:
    return eager_assign_121(ref, value)
