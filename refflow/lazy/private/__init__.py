"""The modules that OneFlow does not document, but that real projects import.

`PATHS` has the form that `refflow.eager.private` describes.
"""

from collections.abc import Callable, Mapping
from typing import Any

PATHS: dict[str, Mapping[str, Any] | Callable[[], Mapping[str, Any]]] = {}
