"""How a global tensor shows itself in a notebook."""

import html

from refflow.eager.base import Tensor
from refflow.io import svg
from refflow.runtime.host import shards_of


def picture(tensor: Tensor) -> str | None:
    """Each rank's piece. Nothing is sent for it. A local tensor keeps its plain text."""
    value = tensor.value
    if value.layout is None:
        return None
    shards = shards_of(value) if svg.fits_numbers(value.shape) else None
    picture = svg.layout_svg(value.type, value.layout, shards)
    return f"<div><code>{html.escape(repr(value))}</code><br>{picture}</div>"
