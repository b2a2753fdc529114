"""`DataLoader(pin_memory=True)`."""

from typing import Any

from refflow.core.trees import map_leaves


def pin_memory(data: Any) -> Any:
    """A batch of the program's own class may have a `pin_memory` method, as a tensor has."""
    return map_leaves(lambda x: x.pin_memory() if hasattr(x, "pin_memory") else x, data)
