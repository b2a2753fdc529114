"""Refusals that depend on the data, and so cannot be made by a type rule."""

from refflow.core.dtypes import int32
from refflow.core.errors import OpError, RangeError
from refflow.core.value import Value
from refflow.ops.index.indexing import checked_index
from refflow.ops.shape.shaping import as_dtype


def refuse_where(is_wrong: Value, cause: str) -> None:
    """Raises if any element is true. Every engine can check an index, so this is put as one."""
    try:
        checked_index(as_dtype(is_wrong, int32), size=1)
    except RangeError:
        raise OpError(cause) from None
